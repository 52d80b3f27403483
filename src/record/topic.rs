//! A topic's name.

use std::fmt;
use std::ops::Deref;

use serde::Deserialize;

/// Kafka allows 249 bytes; this leaves room for the suffix.
const MAX_LENGTH: usize = 240;
const REJECTED_SUFFIX: &str = ".rejected";

/// A name that is safe, unescaped, as a Kafka topic, a syslog tag, a file name and a JSON string.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[serde(try_from = "String")]
pub struct Topic(String);

impl Topic {
    /// The default place for this topic's rejected records.
    pub fn rejected(&self) -> Self {
        Self(Self::rejected_name(self))
    }

    pub fn rejected_name(topic: &str) -> String {
        format!("{}{REJECTED_SUFFIX}", topic.strip_suffix(REJECTED_SUFFIX).unwrap_or(topic))
    }
}

impl std::borrow::Borrow<str> for Topic {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Topic {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let stem = name.strip_suffix(REJECTED_SUFFIX).unwrap_or(&name);
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if (1..=MAX_LENGTH).contains(&stem.len()) && name.bytes().all(allowed) && name != "." && name != ".." {
            Ok(Self(name))
        } else {
            Err(format!("{name:?} is not a topic: use 1 to {MAX_LENGTH} letters, digits, `.`, `_` or `-`"))
        }
    }
}

impl Deref for Topic {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// A topic, or a name with one `*` that stands for many.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct TopicPattern(String);

impl TopicPattern {
    /// `None` if it has a `*`.
    pub fn topic(&self) -> Option<Topic> {
        Topic::try_from(self.0.clone()).ok()
    }
}

impl TryFrom<String> for TopicPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match Topic::try_from(text.replacen('*', "x", 1)) {
            Ok(_) => Ok(Self(text)),
            Err(_) if text.contains('*') => {
                Err(format!("{text:?} is not a pattern of topics: use one `*`, with letters, digits, `.`, `_` or `-`"))
            }
            Err(message) => Err(message),
        }
    }
}

impl Deref for TopicPattern {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}
