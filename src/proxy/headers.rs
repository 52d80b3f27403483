//! Which headers cross the gateway, and which it adds for the upstream.

use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, Version};

use crate::request::{FORWARDED_FOR, FORWARDED_PROTO, Refusal, Request};

/// Whether a header is about one connection. A client could remove any other by naming it in `Connection`, so as in
/// nginx that list is not heeded.
pub fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection" | "keep-alive" | "proxy-connection" | "te" | "trailer" | "transfer-encoding" | "upgrade"
    )
}

pub fn remove_headers(headers: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName) -> bool) {
    while let Some(name) = headers.keys().find(|name| is_unwanted(name)).cloned() {
        headers.remove(name);
    }
}

/// No other upgrade is passed on: a tunnel to `h2c` would get past every route's rules.
pub fn wants_websocket(request: &Request) -> bool {
    request.header(header::UPGRADE).eq_ignore_ascii_case(b"websocket")
        && (&request.head.method, request.head.version, request.depth) == (&Method::GET, Version::HTTP_11, 0)
        && !request.body.is_unread()
}

/// hyper frames the body anew.
pub fn outgoing_headers(request: &Request) -> Result<HeaderMap, Refusal> {
    // The upstream might go by another host than the route did, or take a coded body for a plain one.
    let lines = |name| request.head.headers.get_all(name).iter().map(HeaderValue::as_bytes);
    if lines(header::HOST).enumerate().any(|(index, host)| index > 0 || host.contains(&b'@'))
        || lines(header::TRANSFER_ENCODING).any(|coding| !coding.eq_ignore_ascii_case(b"chunked"))
    {
        return Err(Refusal::Malformed);
    }
    let (sent, mut headers) = (&request.head.headers, request.head.headers.clone());
    remove_headers(&mut headers, |name| {
        is_hop_by_hop(name) || name == header::EXPECT || name == header::CONTENT_LENGTH
    });
    // A host in the target has chosen the route, so it must not differ from the one that the upstream goes by.
    if let Some(Ok(host)) =
        request.head.uri.authority().map(|named| named.as_str().rsplit('@').take(1).collect::<String>().try_into())
    {
        headers.insert(header::HOST, host);
    }
    if !request.body.is_unread() && request.body.length() == 0 && sent.contains_key(header::CONTENT_LENGTH) {
        headers.insert(header::CONTENT_LENGTH, 0.into());
    } else if request.body.is_unread() && !sent.contains_key(header::CONTENT_LENGTH) {
        // Without this, hyper sends no body of unknown length with a GET.
        headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if request.head.version == Version::HTTP_2 {
        join_lines(&mut headers, header::COOKIE, b"; ", None);
    }
    join_lines(&mut headers, FORWARDED_FOR, b", ", Some(request.link.peer.ip().to_string().as_bytes()));
    headers.insert(FORWARDED_PROTO, HeaderValue::from_static(request.scheme()));
    if wants_websocket(request) {
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
    Ok(headers)
}

fn join_lines(headers: &mut HeaderMap, name: HeaderName, separator: &[u8], last: Option<&[u8]>) {
    let lines: Vec<_> = headers.get_all(&name).iter().map(HeaderValue::as_bytes).chain(last).collect();
    if let (false, Ok(line)) = (lines.is_empty(), HeaderValue::from_bytes(&lines.join(separator))) {
        headers.insert(name, line);
    }
}
