//! The CGI variables of a request: what nginx's `fastcgi.conf` passes, and the identity.

use std::os::unix::ffi::OsStrExt;

use hyper::header::{self, HeaderName};

use super::fastcgi::Opening;
use super::script::Script;
use crate::request::{Request, authorization};
use crate::webroot;

/// WordPress offers clean permalinks only on a server whose name it finds here.
const SOFTWARE: &str = concat!("beacongate/", env!("CARGO_PKG_VERSION"), " (like nginx)");

/// `extra` is what the pipeline knows: the ids, and `fastcgi_params` filled in.
pub fn write(out: &mut Opening, request: &Request, script: &Script, extra: &[(&str, &[u8])]) {
    let (head, mut digits) = (&request.head, itoa::Buffer::new());
    out.param("SCRIPT_FILENAME", webroot::below(&script.root, &script.name).as_os_str().as_bytes());
    out.param("SCRIPT_NAME", &script.name);
    if !script.path_info.is_empty() {
        out.param("PATH_INFO", &script.path_info);
    }
    out.param("DOCUMENT_URI", &script.name);
    out.param("DOCUMENT_ROOT", script.root.as_os_str().as_bytes());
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
    out.param("REQUEST_SCHEME", if request.is_secure() { "https" } else { "http" });
    if request.is_secure() {
        out.param("HTTPS", "on");
    }
    out.param("GATEWAY_INTERFACE", "CGI/1.1");
    out.param("SERVER_SOFTWARE", SOFTWARE);
    out.param("REMOTE_ADDR", request.client.to_string());
    out.param("REMOTE_PORT", digits.format(request.link.peer.port()));
    out.param("REMOTE_USER", authorization::basic_user(&request.head.headers).unwrap_or_default());
    out.param("SERVER_ADDR", request.link.local.ip().to_string());
    out.param("SERVER_PORT", digits.format(request.port()));
    out.param("SERVER_NAME", request.host().to_ascii_lowercase());
    out.param("REDIRECT_STATUS", "200");
    out.param("BEACONGATE_REQUEST_ID", request.id.hyphenated().encode_lower(&mut [0; 36]));
    write_headers(out, request);
    // A host in the target outranks the header, for routes too. HTTP/2 has only that one.
    if let Some(authority) = head.uri.authority() {
        out.param("HTTP_HOST", authority.as_str().rsplit('@').next().unwrap_or_default());
    }
    extra.iter().for_each(|(name, value)| out.param(name, value));
}

fn write_headers(out: &mut Opening, request: &Request) {
    let (mut variable, mut value) = (Vec::with_capacity(64), Vec::with_capacity(256));
    for name in request.head.headers.keys().filter(|name| is_passed(name)) {
        variable.clear();
        variable.extend_from_slice(b"HTTP_");
        variable.extend(name.as_str().bytes().map(|byte| if byte == b'-' { b'_' } else { byte.to_ascii_uppercase() }));
        value.clear();
        for (index, line) in request.head.headers.get_all(name).iter().enumerate() {
            if index > 0 {
                value.extend_from_slice(if name == header::COOKIE { b"; " } else { b", " });
            }
            value.extend_from_slice(line.as_bytes());
        }
        out.param(&variable, &value);
    }
}

/// `X_Real_IP` and `X.Real.IP` would pass for `X-Real-IP`, and `Proxy` for the variable `HTTP_PROXY`.
pub fn is_passed(name: &HeaderName) -> bool {
    name.as_str().bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        && !matches!(name.as_str(), "proxy" | "transfer-encoding" | "content-length")
}
