//! Turns the header block of a CGI reply into a status and HTTP headers.

use std::mem;

use hyper::StatusCode;
use hyper::header::{CONTENT_LENGTH, HeaderName, HeaderValue, LOCATION};

use crate::request::Reply;

/// The length of the header block with its blank line, if `output` holds all of it.
pub fn length(output: &[u8]) -> Option<usize> {
    let mut line_starts = std::iter::once(0).chain(memchr::memchr_iter(b'\n', output).map(|end| end + 1));
    line_starts.find_map(|start| match output[start..] {
        [b'\n', ..] => Some(start + 1),
        [b'\r', b'\n', ..] => Some(start + 2),
        _ => None,
    })
}

/// Adds the block's headers to the reply. The error is a line that nginx would refuse too.
pub fn apply<'a>(block: &'a [u8], reply: &mut Reply) -> Result<(), &'a [u8]> {
    let (mut status, mut lengths) = (None, Vec::new());
    let mut start = 0;
    let lines = memchr::memchr_iter(b'\n', block)
        .chain([block.len()])
        .map(|end| &block[mem::replace(&mut start, end + 1)..end]);
    for line in lines.map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()) {
        // `header('no-cache')` gives a name alone.
        let mut halves = line.splitn(2, |&byte| byte == b':').map(<[u8]>::trim_ascii);
        let (name, value) = (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
        let name = match HeaderName::from_bytes(name) {
            Ok(name) => name,
            Err(_) if name.is_empty() || name.iter().any(|&byte| byte == b' ' || byte.is_ascii_control()) => {
                return Err(line);
            }
            // nginx passes on a name such as `a(b)`, which hyper cannot write.
            Err(_) => continue,
        };
        match name.as_str() {
            "status" => {
                let code = value.get(..3).and_then(|code| StatusCode::from_bytes(code).ok());
                status = Some(code.filter(|code| !code.is_informational()).ok_or(line)?);
            }
            // The connection is the gateway's business.
            "connection" | "keep-alive" | "transfer-encoding" => {}
            "content-length" => lengths.push(str::from_utf8(value).ok().and_then(|text| text.parse::<u64>().ok())),
            _ => drop(reply.headers.try_append(name, without_controls(value)).map_err(|_| line)?),
        }
    }
    // With a length that is no number, or two that differ, the body is as long as it turns out.
    lengths.dedup();
    if let [Some(length)] = lengths[..] {
        reply.headers.try_insert(CONTENT_LENGTH, length.into()).map_err(|_| &b"Content-Length"[..])?;
    }
    let implied = if reply.headers.contains_key(LOCATION) { StatusCode::FOUND } else { StatusCode::OK };
    reply.status = status.unwrap_or(implied);
    Ok(())
}

/// HTTP allows no control byte in a value, so each becomes a space.
fn without_controls(value: &[u8]) -> HeaderValue {
    HeaderValue::from_bytes(value).unwrap_or_else(|_| {
        let spaced: Vec<_> = value.iter().map(|&byte| if byte.is_ascii_control() { b' ' } else { byte }).collect();
        HeaderValue::from_bytes(spaced.trim_ascii()).expect("no control byte is left")
    })
}

/// How much of this reply may wait on disk for a slow client.
pub fn reply_buffer(reply: &Reply, max_reply_buffer: usize) -> usize {
    let buffering = reply.headers.get("x-accel-buffering");
    if buffering.is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"no")) { 0 } else { max_reply_buffer }
}
