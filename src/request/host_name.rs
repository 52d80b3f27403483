//! A host's name in the config: `example.com`, or `*.example.com` for every name below it.

use serde::Deserialize;

/// A wildcard is kept as its leading dot.
#[derive(Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub struct HostName(String);

impl HostName {
    pub fn is_plain(name: &str) -> bool {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
    }

    pub fn matches(&self, host: &[u8]) -> bool {
        let skipped = if self.0.starts_with('.') { host.len().saturating_sub(self.0.len()) } else { 0 };
        host[skipped..].eq_ignore_ascii_case(self.0.as_bytes())
    }
}

impl TryFrom<String> for HostName {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let name = if written.starts_with("*.") { &written[1..] } else { &written }.trim_end_matches('.');
        if Self::is_plain(name) || name.starts_with('[') && name.ends_with(']') {
            Ok(Self(name.into()))
        } else {
            Err(format!("{written:?} must be a name such as example.com or *.example.com, with no port"))
        }
    }
}
