//! `[server]`

use std::net::SocketAddr;
use std::num::NonZero;
use std::path::Path;
use std::time::Duration;

use hyper::header::HeaderName;
use ipnet::IpNet;
use serde::{Deserialize, Deserializer};

use crate::units::{self, Invalid, KIB, MIB};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "units::addresses")]
    pub listen: Vec<SocketAddr>,
    pub tls: Option<super::tls::Settings>,
    pub http2: bool,
    pub max_streams: u32,
    pub proxy_protocol: bool,
    pub underscores_in_headers: bool,
    pub workers: usize,
    pub backlog: u16,
    pub user: Option<String>,
    pub group: Option<String>,
    #[serde(deserialize_with = "units::networks")]
    pub trusted_proxies: Vec<IpNet>,
    #[serde(deserialize_with = "header_name")]
    pub client_address_header: HeaderName,
    #[serde(deserialize_with = "units::duration")]
    pub drain_timeout: Duration,
    #[serde(deserialize_with = "units::duration")]
    pub head_timeout: Duration,
    #[serde(deserialize_with = "units::duration")]
    pub body_timeout: Duration,
    #[serde(deserialize_with = "units::duration")]
    pub send_timeout: Duration,
    #[serde(deserialize_with = "units::duration")]
    pub idle_timeout: Duration,
    #[serde(deserialize_with = "units::size")]
    pub max_head: usize,
    pub max_connections: usize,
    #[serde(deserialize_with = "units::size")]
    pub max_buffered: usize,
    #[serde(deserialize_with = "units::size")]
    pub max_temp_files: usize,
}

fn header_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<HeaderName, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: Vec::new(),
            tls: None,
            http2: true,
            max_streams: 128,
            proxy_protocol: false,
            underscores_in_headers: false,
            workers: std::thread::available_parallelism().map_or(1, NonZero::get),
            backlog: 4096,
            user: None,
            group: None,
            trusted_proxies: Vec::new(),
            client_address_header: crate::request::FORWARDED_FOR,
            drain_timeout: Duration::from_secs(30),
            head_timeout: Duration::from_secs(10),
            body_timeout: Duration::from_secs(30),
            send_timeout: Duration::from_secs(60),
            // Longer than load balancers keep theirs, so that they never reuse a connection as we close it.
            idle_timeout: Duration::from_secs(620),
            max_head: 64 * KIB,
            max_connections: 10_000,
            max_buffered: 256 * MIB,
            max_temp_files: 2048 * MIB,
        }
    }
}

impl Settings {
    /// Checks the settings, and reads the files that they name.
    pub fn resolve(&mut self, folder: &Path) -> Result<(), Invalid> {
        if let Some(tls) = &mut self.tls {
            tls.load(folder, self.http2).map_err(|invalid| invalid.under("tls"))?;
        }
        Invalid::unless(
            !self.proxy_protocol || !self.trusted_proxies.is_empty(),
            "proxy_protocol",
            "needs `trusted_proxies`",
        )?;
        Invalid::unless(self.max_streams > 0, "max_streams", "must be at least 1")?;
        Invalid::unless((1..=1024).contains(&self.workers), "workers", "must be from 1 to 1024")?;
        Invalid::unless(self.max_connections > 0, "max_connections", "must be at least 1")?;
        Invalid::unless((256..=MIB).contains(&self.max_head), "max_head", "must be from 256 bytes to 1MiB")?;
        for (key, timeout) in [
            ("head_timeout", self.head_timeout),
            ("body_timeout", self.body_timeout),
            ("send_timeout", self.send_timeout),
            ("idle_timeout", self.idle_timeout),
        ] {
            Invalid::unless(!timeout.is_zero(), key, "must be more than zero")?;
        }
        Ok(())
    }
}
