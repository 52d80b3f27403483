//! A host's name in the config: `example.com`, or `*.example.com` for every name below it.

use serde::Deserialize;

#[derive(Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub struct HostName(String);

impl HostName {
    pub fn is_plain(name: &str) -> bool {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
    }

    pub fn matches(&self, host: &[u8]) -> bool {
        match self.0.strip_prefix('*') {
            Some(ending) => host[host.len().saturating_sub(ending.len())..].eq_ignore_ascii_case(ending.as_bytes()),
            None => host.eq_ignore_ascii_case(self.0.as_bytes()),
        }
    }

    /// Of two names that match a host, the greater fits better.
    pub fn precision(&self) -> usize {
        if self.0.starts_with('*') { self.0.len() } else { usize::MAX }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for HostName {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let name = if written.starts_with("*.") { &written[1..] } else { &written }.trim_end_matches('.');
        if Self::is_plain(name) || name.starts_with('[') && name.ends_with(']') {
            Ok(Self(if name.starts_with('.') { format!("*{name}") } else { name.into() }.to_ascii_lowercase()))
        } else {
            Err(format!("{written:?} must be a name such as example.com or *.example.com, with no port"))
        }
    }
}
