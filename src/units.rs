//! How settings are written: durations, sizes, addresses, and values that may be one or a list.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use ipnet::IpNet;
use jiff::{Span, SpanRelativeTo};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{Error, IntoDeserializer, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Value;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Reads a duration such as `"30s"` or `"400d"`.
pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    const EXPECTED: &str = r#"expected a duration with its unit, such as "30s", "5m" or "250ms""#;
    let text = String::deserialize(deserializer).map_err(|_| D::Error::custom(EXPECTED))?;
    text.parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .and_then(Duration::try_from)
        .map_err(|_| D::Error::custom(EXPECTED))
}

/// Reads a number of bytes, or a size such as `"48MiB"`.
pub fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    usize::try_from(ByteSize::deserialize(deserializer)?.as_u64()).map_err(D::Error::custom)
}

/// Wraps a reader for a key that may be absent.
macro_rules! optional {
    ($name:ident, $reader:ident, $type:ty) => {
        pub fn $name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<$type>, D::Error> {
            $reader(deserializer).map(Some)
        }
    };
}
optional!(optional_size, size, usize);

/// Reads one string, or a list of them.
pub fn one_or_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    struct OneOrList<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrList<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a string or a list of strings")
        }

        fn visit_str<E: Error>(self, text: &str) -> Result<Vec<T>, E> {
            Ok(vec![T::deserialize(text.into_deserializer())?])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(list))
        }
    }

    deserializer.deserialize_any(OneOrList(PhantomData))
}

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

/// Another program's settings, as text. Written without quotes, a name with dots makes tables in TOML.
pub fn flatten<'a>(
    table: impl IntoIterator<Item = (&'a String, &'a Value)>,
) -> Result<BTreeMap<String, String>, Invalid> {
    let mut flat = BTreeMap::new();
    for (name, value) in table {
        match value {
            Value::Table(inner) => {
                let inner = flatten(inner).map_err(|invalid| invalid.under(name))?;
                flat.extend(inner.into_iter().map(|(rest, text)| (format!("{name}.{rest}"), text)));
            }
            Value::String(text) => drop(flat.insert(name.clone(), text.clone())),
            Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => {
                drop(flat.insert(name.clone(), value.to_string()))
            }
            _ => return Err(Invalid::new(name, "expected a string, a number or a boolean")),
        }
    }
    Ok(flat)
}

/// A setting that parses but cannot work. `key` is a path such as `route[2].topic`.
#[derive(Debug)]
pub struct Invalid {
    pub key: String,
    pub message: String,
}

impl Invalid {
    pub fn new(key: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { key: key.into(), message: message.to_string() }
    }

    /// Fails with `message` unless `holds`.
    pub fn unless(holds: bool, key: &str, message: impl fmt::Display) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::new(key, message)) }
    }

    /// Places the key inside `table`.
    pub fn under(mut self, table: &str) -> Self {
        self.key = if self.key.is_empty() { table.to_owned() } else { format!("{table}.{}", self.key) };
        self
    }
}
