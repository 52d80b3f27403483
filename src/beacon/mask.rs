//! `privacy.ip`: how much of an address is written, and where addresses are in text.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde::Deserialize;

use crate::request::percent;

/// What may be an address, plain or percent-encoded. Other escapes are matched so that their digits start none.
static CANDIDATE: LazyLock<Regex> = LazyLock::new(|| {
    let (v6, v4) = (r"[0-9a-f]{4}(?:(?::|%3a)[0-9a-f]{0,4}){2,7}", r"\d{1,3}(?:(?:\.|%2e)\d{1,3}){3}");
    Regex::new(&format!(r"(?i-u)%[0-9a-f]{{2}}|\\u[0-9a-f]{{4}}|{v6}|{v4}")).expect("a valid pattern")
});

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Mask {
    #[default]
    Full,
    Truncate,
    Omit,
}

impl Mask {
    pub fn address(self, address: IpAddr) -> Option<IpAddr> {
        match (self, address) {
            (Self::Full, _) => Some(address),
            (Self::Truncate, IpAddr::V4(address)) => Some(Ipv4Addr::from_bits(address.to_bits() >> 8 << 8).into()),
            (Self::Truncate, IpAddr::V6(address)) => Some(Ipv6Addr::from_bits(address.to_bits() >> 80 << 80).into()),
            (Self::Omit, _) => None,
        }
    }

    /// For where an address must stand: one that is omitted is all zeros.
    pub fn shown(self, address: IpAddr) -> IpAddr {
        self.address(address).unwrap_or(Ipv4Addr::UNSPECIFIED.into())
    }

    /// Masks the addresses in `text` that `is_sought` returns true for. JSON stays valid.
    pub fn text(self, text: &[u8], is_sought: impl Fn(&IpAddr) -> bool) -> Cow<'_, [u8]> {
        if self == Self::Full {
            return text.into();
        }
        CANDIDATE.replace_all(text, |found: &Captures| match parse(&found[0]).filter(&is_sought) {
            Some(address) => self.shown(address).to_string().into_bytes(),
            None => found[0].to_vec(),
        })
    }
}

fn parse(candidate: &[u8]) -> Option<IpAddr> {
    str::from_utf8(&percent::decode(candidate)).ok()?.parse().ok()
}

pub fn addresses(text: &[u8]) -> impl Iterator<Item = IpAddr> {
    CANDIDATE.find_iter(text).filter_map(|found| parse(found.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_found_as_clients_and_proxies_write_them() {
        for (text, expected) in [
            ("203.0.113.7:4711, ::ffff:198.51.100.9", "203.0.113.0:4711, ::ffff:198.51.100.0"),
            (r#"for="[2001:DB8:1:2::9]:80""#, r#"for="[2001:db8:1::]:80""#),
            ("2001:db8:1:2:3:4:5:6:9985", "2001:db8:1:::9985"),
            ("%22ip%22%3A%228%2E8%2E8%2E8%22&a=2001%3adb8%3a%3a9", "%22ip%22%3A%228.8.8.0%22&a=2001:db8::"),
            (r#""\u00228.8.8.8""#, r#""\u00228.8.8.0""#),
            (
                "2026:12:30 at 12:30:45, v1.2.3, 10.0.6099.71, std::bad",
                "2026:12:30 at 12:30:45, v1.2.3, 10.0.6099.71, std::bad",
            ),
        ] {
            assert_eq!(Mask::Truncate.text(text.as_bytes(), |_| true), expected.as_bytes(), "{text}");
        }
    }
}
