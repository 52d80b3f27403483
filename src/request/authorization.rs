//! Reads the `Authorization` header. Nothing here checks what it claims.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;

fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (sent, credentials) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    sent.eq_ignore_ascii_case(scheme).then(|| credentials.trim())
}

pub fn bearer_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    credentials(headers, "Bearer").map(Vec::from)
}

/// The user and the password.
pub fn basic(headers: &HeaderMap) -> Option<(Vec<u8>, Vec<u8>)> {
    let pair = BASE64_STANDARD.decode(credentials(headers, "Basic")?).ok()?;
    let colon = memchr::memchr(b':', &pair)?;
    Some((pair[..colon].into(), pair[colon + 1..].into()))
}

pub fn basic_user(headers: &HeaderMap) -> Option<Vec<u8>> {
    basic(headers).map(|(user, _)| user)
}
