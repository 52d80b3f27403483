//! Which route answers, and what the plain contents `gif` and `return` do.

use serde_json::json;

use crate::harness::{Config, Gateway, Request};

/// A gateway whose routes each reply with their own name.
fn named(routes: &[(&str, &str)]) -> Gateway {
    let add =
        |config: Config, (name, keys): &(_, _)| config.route(&format!("{keys}\ncontent = 'return'\nbody = '{name}'"));
    routes.iter().fold(Config::new(), add).start()
}

#[track_caller]
fn assert_routes(gateway: &Gateway, expected: &[(&str, &str)]) {
    for (path, name) in expected {
        assert_eq!(gateway.send(&Request::get(path)).text(), *name, "{path}");
    }
}

#[test]
fn an_exact_path_wins_then_the_first_regex_then_the_longest_prefix_then_file_order() {
    let gateway = named(&[
        ("root", "prefix = '/'"),
        ("short", "prefix = '/a/'"),
        ("long", "prefix = '/a/b/'"),
        ("long again", "prefix = '/a/b/'"),
        ("first regex", r"regex = '\.png$'"),
        ("second regex", r"regex = '^/a/b/.*\.(png|jpg)$'"),
        ("exact", "path = ['/a/b/c.png', '/other']"),
    ]);
    let expected = [
        ("/a/b/c.png", "exact"),
        ("/other?x.png", "exact"),
        ("/a/b/d.png", "first regex"),
        ("/a/b/d.jpg", "second regex"),
        ("/a/b/d", "long"),
        ("/a/b", "short"),
        ("/other/", "root"),
        ("/OTHER", "root"),
    ];
    assert_routes(&gateway, &expected);
}

#[test]
fn routes_match_the_decoded_normalised_path() {
    let gateway = named(&[("exact", "path = ['/a/b', '/中 +']"), ("public", "prefix = '/public/'")]);
    for path in ["/%61/%62", "//a///b", "/a/./b", "/public/../a/b", "/public/%2e%2e/a/b", "/%E4%B8%AD%20+"] {
        assert_routes(&gateway, &[(path, "exact")]);
    }
}

#[test]
fn routes_that_name_the_host_come_first() {
    let gateway = named(&[
        ("any", "path = '/x'"),
        ("listed", "host = ['a.example.org', 'b.example.org']\nprefix = '/'"),
        ("wildcard", "host = '*.example.net'\nprefix = '/'"),
        ("elsewhere", "host = 'c.example.org'\npath = '/y'"),
    ]);
    for (host, name) in [
        ("a.example.org", "listed"),
        ("B.Example.ORG:8080", "listed"),
        ("www.example.net", "wildcard"),
        ("badexample.net", "any"),
        ("c.example.org", "any"),
    ] {
        assert_eq!(gateway.send(&Request::get("/x").host(host)).text(), name, "{host}");
    }
    assert_eq!(gateway.send(&Request::get("/y").host("d.example.org")).status, 404);
}

#[test]
fn methods_choose_among_routes_and_any_other_gets_405_with_allow() {
    let gateway = named(&[("read", "path = '/x'\nmethods = ['GET']"), ("write", "path = '/x'\nmethods = ['POST']")]);
    assert_eq!(gateway.send(&Request::get("/x")).text(), "read");
    assert_eq!(gateway.send(&Request::post("/x", "")).text(), "write");
    let reply = gateway.send(&Request::new("DELETE", "/x"));
    assert_eq!(reply.status, 405);
    assert!(
        reply.lists("Allow", "GET") && reply.lists("Allow", "POST") && !reply.lists("Allow", "DELETE"),
        "{reply:?}"
    );
    gateway.assert_refusals("method_not_allowed", 1);
}

#[test]
fn a_path_with_no_route_gets_404_and_the_connection_serves_on() {
    let mut gateway = Gateway::start();
    let mut connection = gateway.connect();
    for path in ["/", "/t.gif/x", "/metrics"] {
        assert_eq!(connection.send(&Request::get(path)).status, 404, "{path}");
    }
    gateway.assert_refusals("not_found", 3);
    gateway.assert_no_records();
}

#[test]
fn return_sends_its_status_body_and_headers() {
    let mut gateway = Config::new()
        .route("path = '/a'\ncontent = 'return'\nstatus = 410\nbody = '{}'\nheaders = { Content-Type = 'text/json' }")
        .route("path = '/b'\ncontent = 'return'\nstatus = 204")
        .start();
    let reply = gateway.send(&Request::get("/a"));
    assert_eq!((reply.status, &*reply.text(), reply.header("Content-Type")), (410, "{}", Some("text/json")));
    assert_eq!(gateway.send(&Request::get("/b")).status, 204);
    gateway.assert_no_records();
}

#[test]
fn a_beacon_route_adds_its_headers() {
    let reply = Config::new().beacon("headers = { X-Robots-Tag = 'noindex' }").start().send(&Request::get("/t.gif"));
    reply.assert_gif();
    assert_eq!(reply.header("X-Robots-Tag"), Some("noindex"));
}

#[test]
fn gif_sends_the_pixel_with_no_cookie_and_no_record() {
    let mut gateway = Config::new().route("path = '/plain.gif'\ncontent = 'gif'").start();
    let reply = gateway.send(&Request::get("/plain.gif?d=%7B%7D"));
    reply.assert_gif();
    assert_eq!(reply.header("Set-Cookie"), None);
    gateway.assert_no_records();
}

#[test]
fn a_plain_route_with_a_topic_writes_one_record_per_request() {
    let mut gateway = Config::new()
        .route("path = '/plain.gif'\ncontent = 'gif'\ntopic = 'access'")
        .route("path = '/gone'\ncontent = 'return'\nstatus = 410\nbody = 'gone'\ntopic = 'access'")
        .start();
    for (path, status, bytes) in [("/plain.gif", 200, 43), ("/gone", 410, 4)] {
        assert_eq!(gateway.send(&Request::get(&format!("{path}?a=1"))).status, status);
        let record = gateway.record();
        assert_eq!((record.text("topic"), record.text("path")), ("access", path));
        assert_eq!((&record["status"], &record["bytes"]), (&json!(status), &json!(bytes)));
        assert_eq!(record["params"], json!({"a": "1"}));
        assert!(record["duration_ms"].is_number() && !record.has("event"), "{record:?}");
    }
}
