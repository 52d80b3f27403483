//! The CGI variables of a request: what nginx's `fastcgi.conf` passes, and the identity.

use std::os::unix::ffi::OsStrExt;

use hyper::header::{self, HeaderName};

use super::fastcgi::Opening;
use super::script::Script;
use crate::record::write_address;
use crate::request::{Request, authorization};

/// WordPress offers clean permalinks only on a server whose name it finds here.
const SOFTWARE: &str = concat!("beacongate/", env!("CARGO_PKG_VERSION"), " (like nginx)");

/// What each byte of a header's name becomes in a variable's. Zero if the header is not passed on.
const IN_VARIABLE: [u8; 256] = {
    let (mut table, mut byte) = ([0; 256], 0_u8);
    while byte < 128 {
        table[byte as usize] = if byte.is_ascii_alphanumeric() { byte.to_ascii_uppercase() } else { 0 };
        byte += 1;
    }
    table[b'-' as usize] = b'_';
    table
};

/// `extra` is what the pipeline knows: the ids, and `fastcgi_params` filled in.
pub fn write(out: &mut Opening, request: &Request, script: &Script, extra: &[(&str, &[u8])]) {
    let (head, is_secure, mut digits) = (&request.head, request.is_secure(), itoa::Buffer::new());
    let (root, text) = (script.root.as_os_str().as_bytes(), &mut Vec::with_capacity(256));
    out.param("SCRIPT_FILENAME", written(text, |text| [root, &script.name].iter().for_each(|part| text.extend(*part))));
    out.param("SCRIPT_NAME", &script.name);
    if !script.path_info.is_empty() {
        out.param("PATH_INFO", &script.path_info);
    }
    out.param("DOCUMENT_URI", &script.name);
    out.param("DOCUMENT_ROOT", root);
    out.param("REQUEST_URI", request.target());
    out.param("QUERY_STRING", request.query());
    out.param("REQUEST_METHOD", head.method.as_str());
    out.param("CONTENT_TYPE", request.header(header::CONTENT_TYPE));
    // The true length, also of a chunked body: PHP waits for as many bytes as this says.
    let has_length = request.body.length() > 0 || head.headers.contains_key(header::CONTENT_LENGTH);
    out.param("CONTENT_LENGTH", if has_length { digits.format(request.body.length()) } else { "" });
    if has_length {
        out.param("HTTP_CONTENT_LENGTH", digits.format(request.body.length()));
    }
    out.param("SERVER_PROTOCOL", request.protocol());
    out.param("REQUEST_SCHEME", if is_secure { "https" } else { "http" });
    if is_secure {
        out.param("HTTPS", "on");
    }
    out.param("GATEWAY_INTERFACE", "CGI/1.1");
    out.param("SERVER_SOFTWARE", SOFTWARE);
    out.param("REMOTE_ADDR", written(text, |text| write_address(text, request.client)));
    out.param("REMOTE_PORT", digits.format(request.link.peer.port()));
    out.param("REMOTE_USER", authorization::basic_user(&request.head.headers).unwrap_or_default());
    out.param("SERVER_ADDR", written(text, |text| write_address(text, request.link.local.ip())));
    out.param("SERVER_PORT", digits.format(request.port()));
    out.param("SERVER_NAME", written(text, |text| text.extend(request.host().iter().map(u8::to_ascii_lowercase))));
    out.param("REDIRECT_STATUS", "200");
    out.param("BEACONGATE_REQUEST_ID", request.id.hyphenated().encode_lower(&mut [0; 36]));
    write_headers(out, request, text);
    // A host in the target outranks the header, for routes too. HTTP/2 has only that one.
    if let Some(authority) = head.uri.authority() {
        out.param("HTTP_HOST", authority.as_str().rsplit('@').next().unwrap_or_default());
    }
    extra.iter().for_each(|(name, value)| out.param(name, value));
}

/// What `write` makes, in a buffer that is used again.
fn written(buffer: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> &[u8] {
    buffer.clear();
    write(buffer);
    buffer
}

/// The map gives the lines of one name in a row. They are joined.
fn write_headers(out: &mut Opening, request: &Request, text: &mut Vec<u8>) {
    let mut lines = request.head.headers.iter().peekable();
    while let Some((name, first)) = lines.next() {
        text.clear();
        text.extend_from_slice(b"HTTP_");
        text.extend(name.as_str().bytes().map(|byte| IN_VARIABLE[usize::from(byte)]));
        let name_length = text.len();
        text.extend_from_slice(first.as_bytes());
        while let Some((_, line)) = lines.next_if(|(next, _)| *next == name) {
            text.extend_from_slice(if name == header::COOKIE { b"; " } else { b", " });
            text.extend_from_slice(line.as_bytes());
        }
        if is_passed(name) {
            out.param(&text[..name_length], &text[name_length..]);
        }
    }
}

/// `X_Real_IP` and `X.Real.IP` would pass for `X-Real-IP`, and `Proxy` for the variable `HTTP_PROXY`.
pub fn is_passed(name: &HeaderName) -> bool {
    name.as_str().bytes().all(|byte| IN_VARIABLE[usize::from(byte)] != 0)
        && !matches!(name.as_str(), "proxy" | "transfer-encoding" | "content-length")
}
