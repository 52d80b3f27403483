//! One server that requests are passed to: its address, and whether it has failed lately.

use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use hyper::Uri;
use jiff::Timestamp;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;

use super::call::Failure;
use crate::logging::Throttle;
use crate::request::Refusal;
use crate::units::PeerAddress;

/// In seconds, as nginx's `fail_timeout`.
const AVOIDED_FOR: i64 = 10;

pub struct Upstream {
    pub address: PeerAddress,
    /// Its URL without the path.
    pub origin: String,
    /// The name and port as they were written.
    pub host: String,
    /// What takes the place of the part of a path that the route matched.
    pub path: Option<String>,
    pub(super) tls: Option<(TlsConnector, ServerName<'static>)>,
    /// A Unix time.
    avoided_until: AtomicI64,
    log: Throttle,
}

impl Upstream {
    pub fn parse(
        text: &str,
        folder: &Path,
        tls: impl FnOnce() -> Result<TlsConnector, String>,
    ) -> Result<Self, String> {
        let local = |address, origin, host| Self {
            address,
            origin,
            host,
            path: None,
            tls: None,
            avoided_until: 0.into(),
            log: Throttle::new(),
        };
        if text.starts_with("unix:") {
            let address = PeerAddress::try_from(text.to_owned())?.resolve(folder)?;
            return Ok(local(address, "http://localhost".into(), "localhost".into()));
        }
        let expected =
            || r#"expected "http://host:port", "https://host" or "unix:/path", with no user or query"#.to_owned();
        let url = text.parse::<Uri>().ok().filter(|url| url.query().is_none()).ok_or_else(expected)?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) = (url.scheme_str(), url.authority()) else {
            return Err(expected());
        };
        let port = match authority.as_str().strip_prefix(authority.host()) {
            Some("") => {
                if scheme == "https" {
                    443
                } else {
                    80
                }
            }
            Some(_) => authority.port_u16().ok_or_else(expected)?,
            None => return Err(expected()),
        };
        let (origin, name) = (format!("{scheme}://{authority}"), authority.host().trim_matches(['[', ']']).to_owned());
        let name = ServerName::try_from(name).map_err(|error| error.to_string());
        Ok(Self {
            path: (text.len() > origin.len()).then(|| url.path().into()),
            tls: if scheme == "https" { Some((tls()?, name?)) } else { None },
            ..local(PeerAddress::Tcp(format!("{}:{port}", authority.host())), origin, authority.to_string())
        })
    }

    /// As nginx's `$upstream_addr` has it.
    pub fn name(&self) -> String {
        if let PeerAddress::Tcp(name) = &self.address { name.clone() } else { self.address.to_string() }
    }

    pub(super) fn has_failed_lately(&self) -> bool {
        let until = self.avoided_until.load(Relaxed);
        until != 0 && Timestamp::now().as_second() < until
    }

    /// Logs a failure, and returns what the client is told of it.
    pub(super) fn note(&self, failure: &Failure) -> Refusal {
        let (cause, refusal) = match failure {
            Failure::Refused(refusal) => return *refusal,
            Failure::Unreachable(error) if error.kind() == std::io::ErrorKind::TimedOut => {
                ("cannot connect within connect_timeout".into(), Refusal::UpstreamTimeout)
            }
            Failure::Unreachable(error) => (format!("cannot connect: {error}"), Refusal::UpstreamFailed),
            Failure::Stale => ("it closed a kept connection as a request was sent".into(), Refusal::UpstreamFailed),
            Failure::Broken(error) => (format!("{error:#}"), Refusal::UpstreamFailed),
            Failure::Silent => ("it sent nothing within read_timeout".into(), Refusal::UpstreamTimeout),
        };
        if !matches!(failure, Failure::Stale) {
            self.avoided_until.store(Timestamp::now().as_second() + AVOIDED_FOR, Relaxed);
        }
        if self.log.allows() {
            tracing::warn!("upstream {}: {cause}", self.name());
        }
        refusal
    }
}
