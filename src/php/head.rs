//! Turns the header block of a CGI reply into a status and HTTP headers.

use hyper::StatusCode;
use hyper::header::{HeaderName, HeaderValue, LOCATION};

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

/// Adds the block's headers to the reply. The error is the line that is not a header.
pub fn apply<'a>(block: &'a [u8], reply: &mut Reply) -> Result<(), &'a [u8]> {
    let mut status = None;
    for line in block.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()) {
        let (name, value) = line.split_at(memchr::memchr(b':', line).ok_or(line)?);
        let (name, value) = (HeaderName::from_bytes(name.trim_ascii()).map_err(|_| line)?, value[1..].trim_ascii());
        match name.as_str() {
            "status" => {
                let code = value.get(..3).and_then(|code| StatusCode::from_bytes(code).ok());
                status = Some(code.filter(|code| !code.is_informational()).ok_or(line)?);
            }
            // The connection is the gateway's business, and nginx's instructions are not for clients to see.
            "connection" | "keep-alive" | "transfer-encoding" => {}
            name if name.starts_with("x-accel-") => {}
            "content-length" if !str::from_utf8(value).is_ok_and(|length| length.parse::<u64>().is_ok()) => {
                return Err(line);
            }
            _ => drop(
                reply.headers.try_append(name, HeaderValue::from_bytes(value).map_err(|_| line)?).map_err(|_| line)?,
            ),
        }
    }
    let implied = if reply.headers.contains_key(LOCATION) { StatusCode::FOUND } else { StatusCode::OK };
    reply.status = status.unwrap_or(implied);
    Ok(())
}
