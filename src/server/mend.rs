//! Rewrites a request head that hyper has refused and nginx would take. Devices, scripts and old browsers send raw
//! bytes in the target, and firewalls and apps add odd headers.
//!
//! Line ends, spaces and the framing headers are never touched, so a mended request ends where it did.

use hyper::Method;
use hyper::header::{HeaderName, HeaderValue};
use percent_encoding::percent_encode_byte;

/// The target, as far as it has arrived. `None` if this cannot become a request of HTTP/1.
pub fn target(head: &[u8]) -> Option<&[u8]> {
    let line = head.split_inclusive(|&byte| byte == b'\n').next()?;
    let mut words = line.split(|&byte| byte == b' ');
    let (method, target, version) = (words.next()?, words.next()?, words.next().unwrap_or_default());
    (Method::from_bytes(method).is_ok() && (version.starts_with(b"HTTP/1.") || !line.ends_with(b"\n")))
        .then_some(target)
}

/// `None` if there is nothing to mend, or something that must not be.
pub fn head(head: &[u8]) -> Option<Vec<u8>> {
    let mut lines = head.split_inclusive(|&byte| byte == b'\n');
    let mut mended = Vec::with_capacity(head.len());
    let (method, rest) = lines.next().and_then(|line| Some(line.split_at(memchr::memchr(b' ', line)?)))?;
    mended.extend_from_slice(method);
    encode(rest, |byte| !byte.is_ascii() || b"\"<>`".contains(&byte), &mut mended);
    for line in lines {
        let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
        let (name, value) = text.split_at(memchr::memchr(b':', text).unwrap_or(0));
        let has_valid_name = HeaderName::from_bytes(name).is_ok();
        if text.is_empty() || has_valid_name && HeaderValue::from_bytes(value).is_ok() {
            mended.extend_from_slice(line);
        } else if is_strict(name) || value.contains(&0) || value.contains(&b'\r') {
            return None;
        } else if has_valid_name {
            encode(line, |byte| byte.is_ascii_control() && !b"\t\r\n".contains(&byte), &mut mended);
        }
        // A header with an odd name is left out, as nginx does.
    }
    (mended != head).then_some(mended)
}

/// Whether a proxy in front may have read this header as one that frames or routes the request, or as part of the
/// line before.
fn is_strict(name: &[u8]) -> bool {
    let mut letters = String::from_utf8_lossy(name).to_uppercase();
    letters.retain(|letter| letter.is_ascii_alphabetic());
    name.is_empty()
        || name.iter().any(|&byte| byte == b' ' || byte.is_ascii_control())
        || letters.contains("CONTENTLENGTH")
        || letters.contains("TRANSFERENCODING")
        || letters == "HOST"
}

fn encode(line: &[u8], is_odd: impl Fn(u8) -> bool, out: &mut Vec<u8>) {
    for &byte in line {
        if is_odd(byte) { out.extend_from_slice(percent_encode_byte(byte).as_bytes()) } else { out.push(byte) }
    }
}
