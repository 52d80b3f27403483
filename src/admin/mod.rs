//! The admin listener: health, metrics, status, the tail and the live page. It has a thread of its own, so that no
//! viewer holds up the accepting of clients.

mod access;
mod entrance;
mod running;
mod status;
mod succession;
mod tail;

use std::convert::Infallible;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Request, StatusCode};

pub use access::Settings;
pub use entrance::Entrance;
pub use running::Admin;
pub use status::Monitor;
pub use succession::Predecessor;

use crate::metrics;

const TEXT: &str = "text/plain; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
/// Whatever a client's text holds, the page can run and load nothing but its own files.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

fn answer(request: &Request<Incoming>, settings: &Settings, monitor: &Monitor) -> Response {
    let ok = |content_type, body: &'static str| whole(StatusCode::OK, content_type, body);
    let mut response = match (request.uri().path(), settings.admit(request.headers())) {
        // Load balancers have no token, and these two reveal no data.
        ("/healthz", _) => ok(TEXT, "ok\n"),
        ("/readyz", _) => match monitor.measure() {
            Ok(()) => ok(TEXT, "ready\n"),
            Err(reason) => whole(StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{reason}\n")),
        },
        (_, Err((status, reason))) => whole(status, TEXT, reason),
        ("/metrics", _) => {
            let _ = monitor.measure();
            whole(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", metrics::exposition())
        }
        ("/status.json", _) => whole(StatusCode::OK, "application/json", monitor.status().to_string()),
        ("/tail", _) => tail::answer(request.uri().query().unwrap_or_default()),
        ("/", _) => ok("text/html; charset=utf-8", include_str!("page/index.html")),
        ("/page.css", _) => ok("text/css; charset=utf-8", include_str!("page/page.css")),
        ("/page.js", _) => ok(SCRIPT, include_str!("page/page.js")),
        ("/chart.js", _) => ok(SCRIPT, include_str!("page/chart.js")),
        ("/dom.js", _) => ok(SCRIPT, include_str!("page/dom.js")),
        ("/empty.js", _) => ok(SCRIPT, include_str!("page/empty.js")),
        ("/figures.js", _) => ok(SCRIPT, include_str!("page/figures.js")),
        ("/filter.js", _) => ok(SCRIPT, include_str!("page/filter.js")),
        ("/format.js", _) => ok(SCRIPT, include_str!("page/format.js")),
        ("/gateway.js", _) => ok(SCRIPT, include_str!("page/gateway.js")),
        ("/history.js", _) => ok(SCRIPT, include_str!("page/history.js")),
        ("/json.js", _) => ok(SCRIPT, include_str!("page/json.js")),
        ("/raw.js", _) => ok(SCRIPT, include_str!("page/raw.js")),
        ("/row.js", _) => ok(SCRIPT, include_str!("page/row.js")),
        ("/tail.js", _) => ok(SCRIPT, include_str!("page/tail.js")),
        _ => whole(StatusCode::NOT_FOUND, TEXT, "Not found.\n"),
    };
    let asks_for_token = (response.status() == StatusCode::UNAUTHORIZED)
        .then_some((header::WWW_AUTHENTICATE, "Basic realm=\"beacongate\""));
    let guards = [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
    ];
    response
        .headers_mut()
        .extend(guards.into_iter().chain(asks_for_token).map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn whole(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
