//! Pages on other origins may send beacons with credentials, and read the outcome.

use crate::harness::{Config, Gateway, Reply, Request};

const ORIGIN: &str = "https://www.example.com";

#[track_caller]
fn assert_allows_credentials(reply: &Reply) {
    assert_eq!(reply.header("Access-Control-Allow-Origin"), Some(ORIGIN));
    assert_eq!(reply.header("Access-Control-Allow-Credentials"), Some("true"));
    assert!(reply.lists("Vary", "Origin"), "{reply:?}");
}

#[test]
fn a_beacon_reply_allows_its_origin_with_credentials() {
    let gateway = Gateway::start();
    for request in [Request::pixel("{}"), Request::batch("[{}]"), Request::batch("broken")] {
        let reply = gateway.send(&request.header("Origin", ORIGIN));
        reply.assert_gif();
        assert_allows_credentials(&reply);
    }
}

#[test]
fn a_preflight_allows_credentials_and_content_encoding_and_leaves_no_record() {
    let mut gateway = Gateway::start();
    let preflight = Request::new("OPTIONS", "/batch")
        .header("Origin", ORIGIN)
        .header("Access-Control-Request-Method", "POST")
        .header("Access-Control-Request-Headers", "content-encoding,content-type");
    let reply = gateway.send(&preflight);
    assert_eq!(reply.status, 204);
    assert_allows_credentials(&reply);
    assert!(reply.lists("Access-Control-Allow-Methods", "POST"), "{reply:?}");
    for name in ["Content-Encoding", "Content-Type"] {
        assert!(reply.lists("Access-Control-Allow-Headers", name), "{reply:?}");
    }
    assert_eq!(reply.header("Set-Cookie"), None);
    gateway.assert_no_records();
}

#[test]
fn options_without_an_origin_leaves_no_record() {
    let mut gateway = Gateway::start();
    assert_eq!(gateway.send(&Request::new("OPTIONS", "/t.gif?d=%7B%7D")).status, 204);
    gateway.assert_no_records();
}

#[test]
fn a_refusal_carries_cors_headers_but_no_cookies() {
    let gateway = Config::new().beacon("max_events = 1\nmax_body = 100").start();
    for body in ["[{},{}]".into(), " ".repeat(101)] {
        let reply = gateway.send(&Request::batch(body).header("Origin", ORIGIN));
        assert_eq!(reply.status, 413);
        assert_allows_credentials(&reply);
        assert_eq!(reply.headers("Set-Cookie"), [""; 0]);
    }
}
