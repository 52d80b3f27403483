//! How settings are written: durations, sizes, addresses, and values that may be one or a list.

mod address;

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use bytesize::ByteSize;
use jiff::{Span, SpanRelativeTo};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{DeserializeOwned, Error, IntoDeserializer, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Value;

pub use address::{PeerAddress, addresses, networks};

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

pub fn optional_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    duration(deserializer).map(Some)
}

/// Reads a number of bytes, or a size such as `"48MiB"`.
pub fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    usize::try_from(ByteSize::deserialize(deserializer)?.as_u64()).map_err(D::Error::custom)
}

pub fn optional_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    size(deserializer).map(Some)
}

/// Reads a table. An error names the key at fault.
pub fn read<'de, T: DeserializeOwned>(table: impl Deserializer<'de, Error = toml::de::Error>) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(table)
        .map_err(|error| Invalid::new(error.path().to_string().trim_start_matches('.'), error.inner().message()))
}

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
