//! What a client, and an operator who watches the tail, learn of a refusal.

use serde_json::json;

use crate::harness::{Config, Load, Outlet, Request, Traffic, percent, refusals, wait_until};

const KEY: &str = "phc_4fJq9ZkT2mXw7RbV";

#[test]
fn a_page_on_another_origin_can_read_a_beacons_refusal() {
    let config = Config::new().beacon("max_body = 10").table("[privacy]", "allowed_origins = 'https://example.com'");
    let gateway = config.start();
    for (request, origin, status) in [
        (Request::pixel("{}"), "https://stranger.test", 403),
        (Request::post("/mistyped", "{}"), "https://example.com", 404),
        (Request::new("PUT", "/batch"), "https://example.com", 405),
        (Request::batch("[{},{},{},{}]"), "https://example.com", 413),
    ] {
        let reply = gateway.send(&request.header("Origin", origin));
        let headers = ["Origin", "Credentials"].map(|name| reply.header(&format!("Access-Control-Allow-{name}")));
        assert_eq!((reply.status, headers), (status, [Some(origin), Some("true")]));
    }
}

#[test]
fn an_empty_referer_counts_as_none() {
    let mut gateway = Config::new().table("[privacy]", "allowed_origins = 'https://example.com'").start();
    assert!(!gateway.accept_one(&Request::pixel("{}").header("Referer", "")).has("referer"));
}

#[test]
fn the_tail_shows_a_refused_beacons_query_and_visitor_but_not_its_key() {
    let route = "prefix = '/'\ncontent = 'beacon'\ndialect = 'posthog'\ntopic = 'beacon'\nwrite_keys = 'another'";
    let privacy = "allowed_origins = 'https://example.com'\nopt_out_cookie = 'out'";
    let gateway = Config::new().route(route).table("[privacy]", privacy).start();
    let event = percent(json!({"api_key": KEY, "distinct_id": "d"}).to_string());
    let stranger =
        |target: &str, cookie| Request::get(target).header("Origin", "https://stranger.test").header("Cookie", cookie);
    for request in [
        Request::get(&format!("/e?data={event}&token={KEY}&v=1")),
        stranger(&format!("/e?data={event}&token={KEY}&v=2"), "uuid=v"),
        stranger("/t.gif?d=%7B%7D", "uuid=v"),
        stranger("/t.gif?d=%7B%7D", "uuid=v; out=1"),
        Request::get(&format!("/mistyped?token={KEY}")),
    ] {
        assert!(gateway.send(&request).status >= 400);
    }
    let starred = percent(json!({"api_key": "*".repeat(KEY.len()), "distinct_id": "d"}).to_string());
    let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let shown = |item: &serde_json::Value| json!([item["query"].as_str().map(decoded), item["uuid"]]);
    assert_eq!(
        json!(refusals(&gateway, 5).iter().map(shown).collect::<Vec<_>>()),
        json!([
            [decoded(&format!("data={starred}&v=1")), "d"],
            ["v=2", "v"],
            ["d={}", "v"],
            [null, null],
            [null, null]
        ])
    );
}

#[test]
fn retry_after_grows_with_an_outage() {
    let outlet = Outlet::down();
    let config = Config::new().journal("memory_limit = '1MiB'\nspill_limit = '1MiB'").without_record_file();
    let gateway = config.sink("out", &outlet.sink()).start();
    let load = Load::start(&gateway, Traffic { padding: 2048, batch_size: 1, ..Traffic::steady() });
    let batch = Request::batch(json!({"text": "x".repeat(2048)}).to_string());
    let retry_after = || gateway.send(&batch).header("Retry-After").map(|seconds| seconds.parse::<u64>().unwrap());
    wait_until("a longer wait", || retry_after().is_some_and(|seconds| seconds > 5));
    drop(load);
    outlet.set_up(true);
    wait_until("room", || retry_after().is_none());
}
