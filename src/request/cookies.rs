//! Reads `Cookie` headers as bytes, so that no neighbour, however odd, hides the cookie that is wanted.

use hyper::HeaderMap;
use hyper::header::COOKIE;

/// Every cookie's name and value, in order.
pub fn as_sent(headers: &HeaderMap) -> impl Iterator<Item = (&[u8], &[u8])> {
    headers.get_all(COOKIE).into_iter().flat_map(|line| {
        let line = line.as_bytes();
        let mut start = 0;
        memchr::memchr_iter(b';', line).chain([line.len()]).filter_map(move |end| {
            let pair = &line[std::mem::replace(&mut start, end + 1)..end];
            let equals = pair.iter().position(|&byte| byte == b'=')?;
            Some((pair[..equals].trim_ascii(), pair[equals + 1..].trim_ascii()))
        })
    })
}

/// The same, with the quotes around a value removed.
pub fn all(headers: &HeaderMap) -> impl Iterator<Item = (&[u8], &[u8])> {
    as_sent(headers).map(|(name, value)| {
        (name, value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\"")).unwrap_or(value))
    })
}
