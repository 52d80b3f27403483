//! `[privacy]`: what may be recorded of a client, and from which sites.

use std::net::IpAddr;

use hmac::{Hmac, KeyInit, Mac};
use hyper::HeaderMap;
use hyper::header::{self, HeaderName};
use jiff::Timestamp;
use serde::Deserialize;
use sha2::Sha256;
use uuid::Uuid;

use super::Redaction;
use super::mask::Mask;
use crate::request::cookies;
use crate::units::{self, Invalid};

const SP_ANONYMOUS: HeaderName = HeaderName::from_static("sp-anonymous");
const SEC_GPC: HeaderName = HeaderName::from_static("sec-gpc");

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    ip: Mask,
    opt_out_cookie: Option<String>,
    respect_gpc: bool,
    respect_dnt: bool,
    pub cookieless: bool,
    visitor_secret: Option<String>,
    #[serde(deserialize_with = "units::one_or_list")]
    allowed_origins: Vec<String>,
    #[serde(deserialize_with = "units::one_or_list")]
    pub record_headers: Vec<String>,
    #[serde(deserialize_with = "units::one_or_list")]
    pub record_cookies: Vec<String>,
    #[serde(deserialize_with = "units::one_or_list")]
    drop: Vec<String>,
    #[serde(deserialize_with = "units::one_or_list")]
    hash: Vec<String>,
    hash_secret: Option<String>,
    keep_raw: bool,
    #[serde(skip)]
    pub redaction: Redaction,
}

/// How much a client lets be recorded.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Consent {
    #[default]
    Full,
    /// Its events, with no cookie, id or address.
    Anonymous,
    OptedOut,
}

impl Settings {
    /// Brings the names to the form in which requests have them.
    pub fn resolve(mut self) -> Result<Self, Invalid> {
        let secret = self.visitor_secret.as_ref();
        Invalid::unless(secret.is_none() || self.cookieless, "visitor_secret", "needs `cookieless = true`")?;
        Invalid::unless(secret.is_none_or(|secret| secret.len() >= 16), "visitor_secret", "must be 16 bytes or more")?;
        let secret = self.hash_secret.as_deref().map(str::trim);
        Invalid::unless(self.hash.is_empty() || secret.is_some(), "hash", "needs a `hash_secret`")?;
        Invalid::unless(secret.is_none_or(|secret| secret.len() >= 16), "hash_secret", "must be 16 bytes or more")?;
        for (key, paths) in [("drop", &self.drop), ("hash", &self.hash)] {
            // A path that matches nothing would leak in silence.
            let is_odd =
                |path: &&String| path.split('.').any(|name| name.is_empty() || name == "*" || name != name.trim());
            if let Some(path) = paths.iter().find(is_odd) {
                return Err(Invalid::new(
                    key,
                    format!("{path:?} must be member names joined by dots, with no wildcard"),
                ));
            }
        }
        self.redaction = Redaction::new(&self.drop, &self.hash, secret);
        for origin in &mut self.allowed_origins {
            *origin = origin.trim_end_matches('/').to_ascii_lowercase();
            let host = origin.split_once("://").map(|(_, host)| host.strip_prefix("*.").unwrap_or(host));
            let is_origin = origin == "null" || host.is_some_and(|host| !host.is_empty() && !host.contains(['/', '*']));
            let message = format!("{origin:?} must be an origin such as https://example.com or https://*.example.com");
            Invalid::unless(is_origin, "allowed_origins", message)?;
            // Browsers leave the usual port out.
            let usual_port = if origin.starts_with("https:") { ":443" } else { ":80" };
            origin.truncate(origin.strip_suffix(usual_port).unwrap_or(origin).len());
        }
        for name in &mut self.record_headers {
            *name = HeaderName::try_from(&*name).map_err(|error| Invalid::new("record_headers", error))?.to_string();
            // These carry write keys, passwords and sessions.
            Invalid::unless(
                name != "authorization" && name != "cookie",
                "record_headers",
                format!("{name} holds secrets"),
            )?;
        }
        Ok(self)
    }

    pub fn consent(&self, headers: &HeaderMap) -> Consent {
        let asks = |name: HeaderName| headers.get(name).is_some_and(|value| value.as_bytes().starts_with(b"1"));
        // Consent banners record "accepted" in the same cookie as `false` or `0`.
        let has_cookie = |wanted: &String| {
            cookies::all(headers)
                .any(|(name, value)| name == wanted.as_bytes() && !matches!(value, b"" | b"0" | b"false"))
        };
        if self.opt_out_cookie.as_ref().is_some_and(has_cookie)
            || self.respect_gpc && asks(SEC_GPC)
            || self.respect_dnt && asks(header::DNT)
        {
            Consent::OptedOut
        } else if headers.contains_key(SP_ANONYMOUS) {
            Consent::Anonymous
        } else {
            Consent::Full
        }
    }

    /// Input that was not understood cannot be searched by path.
    pub fn withholds_raw(&self) -> bool {
        self.redaction.is_on() && !self.keep_raw
    }

    pub fn mask(&self, consent: Consent) -> Mask {
        if consent == Consent::Full { self.ip } else { Mask::Omit }
    }

    /// An id that every gateway with the secret gives this browser until midnight UTC, and that no one can trace back.
    pub fn daily_visitor(&self, address: IpAddr, user_agent: &[u8], now: Timestamp) -> Option<Uuid> {
        let mac = Hmac::<Sha256>::new_from_slice(self.visitor_secret.as_ref()?.as_bytes()).ok()?;
        let mac = mac.chain_update(format!("{} {address} ", now.as_second() / 86_400)).chain_update(user_agent);
        Some(uuid::Builder::from_custom_bytes(*mac.finalize().into_bytes().first_chunk()?).into_uuid())
    }

    /// An image has no `Origin`, so its `Referer` speaks for it. An app sends neither.
    pub fn allows_origin(&self, headers: &HeaderMap) -> bool {
        if self.allowed_origins.is_empty() {
            return true;
        }
        let named = |name: HeaderName| headers.get(name).filter(|value| !value.is_empty());
        let Some(page) = named(header::ORIGIN).or_else(|| named(header::REFERER)) else { return true };
        let page = String::from_utf8_lossy(page.as_bytes()).to_ascii_lowercase();
        let origin = page.match_indices(['/', '?', '#']).nth(2).map_or(&*page, |(end, _)| &page[..end]);
        self.allowed_origins.iter().any(|allowed| match allowed.split_once('*') {
            Some((scheme, domain)) => origin.starts_with(scheme) && origin.ends_with(domain),
            None => origin == allowed,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daily_visitor_changes_at_midnight_and_with_the_secret() {
        let id = |secret: &str, time: &str| {
            let settings = Settings { visitor_secret: Some(secret.into()), ..Settings::default() };
            settings.daily_visitor([203, 0, 113, 7].into(), b"Firefox", time.parse().unwrap()).unwrap()
        };
        assert_eq!(id("a", "2026-01-05T00:00:00Z"), id("a", "2026-01-05T23:59:59Z"));
        assert_ne!(id("a", "2026-01-05T23:59:59Z"), id("a", "2026-01-06T00:00:00Z"));
        assert_ne!(id("a", "2026-01-05T00:00:00Z"), id("b", "2026-01-05T00:00:00Z"));
    }
}
