//! `[admin]`, and who may see what the listener shows: clients' records among it.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hyper::header::HOST;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::request::authorization;
use crate::units::{self, Invalid};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "units::addresses")]
    pub listen: Vec<SocketAddr>,
    pub token: Option<String>,
    #[serde(deserialize_with = "units::duration")]
    pub stop_delay: Duration,
}

impl Settings {
    pub fn validate(&self) -> Result<(), Invalid> {
        let is_local = self.listen.iter().all(|address| address.ip().to_canonical().is_loopback());
        Invalid::unless(is_local || self.token.is_some(), "listen", "off loopback it needs a `token`")?;
        let is_usable = |token: &String| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        Invalid::unless(self.token.as_ref().is_none_or(is_usable), "token", "must be printable ASCII, with no space")
    }

    pub(super) fn admit(&self, headers: &HeaderMap) -> Result<(), (StatusCode, &'static str)> {
        match &self.token {
            // Digests are compared, so the time taken says nothing of the token.
            Some(token) if offered_token(headers).map(Sha256::digest) == Some(Sha256::digest(token)) => Ok(()),
            Some(_) => {
                Err((StatusCode::UNAUTHORIZED, "This needs admin.token, as a bearer token or as the password.\n"))
            }
            None if names_loopback(headers) => Ok(()),
            None => {
                Err((StatusCode::FORBIDDEN, "Host must be localhost or a loopback address, or else set admin.token.\n"))
            }
        }
    }
}

/// Browsers ask their user for a Basic password, and programs send a bearer token.
fn offered_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    authorization::bearer_token(headers).or_else(|| authorization::basic(headers).map(|(_, password)| password))
}

/// A web page can point its own name at 127.0.0.1, and so read this listener, but it cannot change `Host`.
fn names_loopback(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(HOST) else { return true };
    Authority::try_from(host.as_bytes()).is_ok_and(|host| {
        let name = host.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}
