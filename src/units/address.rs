//! How addresses are written.

use std::fmt;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::one_or_list;

/// Reads one `host:port`, or a list of them.
pub fn addresses<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<SocketAddr>, D::Error> {
    let address = |text: String| {
        let found = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
        found.ok_or_else(|| D::Error::custom(format!(r#"{text:?} is not an address such as "127.0.0.1:8080""#)))
    };
    one_or_list(deserializer)?.into_iter().map(address).collect()
}

/// Reads one address or network, or a list of them.
pub fn networks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<IpNet>, D::Error> {
    let network = |text: String| {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network
            .map_err(|_| D::Error::custom(format!(r#"{text:?} is not an address or a network such as "10.0.0.0/8""#)))
    };
    one_or_list(deserializer)?.into_iter().map(network).collect()
}

/// A socket to connect to.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum PeerAddress {
    Unix(PathBuf),
    Tcp(String),
}

impl TryFrom<String> for PeerAddress {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let name = text.strip_prefix("tcp:").map_or(&*text, |name| name.trim_start_matches("//"));
        let is_tcp = name.rsplit_once(':').is_some_and(|(host, port)| {
            port.parse::<u16>().is_ok() && !host.is_empty() && (host.starts_with('[') || !host.contains(':'))
        });
        match text.strip_prefix("unix:") {
            Some(path) if !path.is_empty() => Ok(Self::Unix(path.into())),
            None if is_tcp => Ok(Self::Tcp(name.into())),
            _ => Err(r#"expected "unix:/path" or "tcp:host:port""#),
        }
    }
}

impl PeerAddress {
    /// Starts a relative path at `folder`.
    pub fn resolve(self, folder: &Path) -> Result<Self, String> {
        let Self::Unix(path) = self else { return Ok(self) };
        let path = folder.join(path);
        socket2::SockAddr::unix(&path).map_err(|error| format!("{}: {error}", path.display()))?;
        Ok(Self::Unix(path))
    }
}

impl fmt::Display for PeerAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(formatter, "unix:{}", path.display()),
            Self::Tcp(name) => write!(formatter, "tcp:{name}"),
        }
    }
}
