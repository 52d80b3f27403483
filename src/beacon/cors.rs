//! Lets pages on other origins send beacons with their cookies, and read the reply.

use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Method};

use crate::request::Reply;

pub fn allow(method: &Method, request: &HeaderMap, reply: &mut Reply) {
    if method == Method::OPTIONS && reply.status.is_success() {
        reply.set(header::ALLOW, "GET, HEAD, POST, OPTIONS");
    }
    let Some(origin) = request.get(header::ORIGIN) else { return };
    // With credentials, browsers take `*` literally, so the origin and the headers are echoed.
    reply.headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
    reply.set(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, "true");
    reply.headers.append(header::VARY, HeaderValue::from_static("Origin"));
    if method == Method::OPTIONS {
        let usual = HeaderValue::from_static("Content-Type, Content-Encoding");
        let asked = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
        reply.headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, asked.unwrap_or(usual));
        reply.set(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, HEAD, POST, OPTIONS");
        reply.set(header::ACCESS_CONTROL_MAX_AGE, "86400");
    } else if reply.headers.contains_key(header::RETRY_AFTER) {
        reply.set(header::ACCESS_CONTROL_EXPOSE_HEADERS, "Retry-After");
    }
}
