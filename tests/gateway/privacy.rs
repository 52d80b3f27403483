//! What the privacy settings keep out of records and replies.

use serde_json::json;

use crate::harness::{Config, Gateway, Request};

fn with(keys: &str) -> Config {
    Config::new().server("trusted_proxies = '127.0.0.1'").table("[privacy]", keys)
}

fn from(address: &str) -> Request {
    Request::pixel(r#"{"device":"d1"}"#).header("X-Forwarded-For", address)
}

#[test]
fn an_address_is_truncated_or_omitted_in_records_rejections_and_lines() {
    let mut gateway = with("ip = 'truncate'").start();
    assert_eq!(gateway.accept_one(&from("203.0.113.77"))["ip"], "203.0.113.0");
    assert_eq!(gateway.accept_one(&from("2001:db8:aaaa:bbbb::1"))["ip"], "2001:db8:aaaa::");
    assert_eq!(gateway.accept_one(&Request::batch("{"))["ip"], "127.0.0.0");
    assert!(!with("ip = 'omit'").start().accept_one(&from("203.0.113.77")).has("ip"));

    let mut gateway = with("ip = 'truncate'").beacon("format = '$remote_addr'").start();
    gateway.send(&from("203.0.113.77")).assert_gif();
    assert_eq!(gateway.tail().next_lines(1), ["203.0.113.0"]);
}

#[test]
fn a_client_that_opts_out_gets_its_gif_with_no_cookie_and_no_record() {
    let wishes = [("Cookie", "uuid=a; out=1"), ("Sec-GPC", "1"), ("DNT", "1")];
    let mut gateway = with("opt_out_cookie = 'out'\nrespect_gpc = true\nrespect_dnt = true").start();
    for (name, value) in wishes {
        for request in [Request::pixel("{}"), Request::batch("broken")] {
            let reply = gateway.send(&request.header(name, value));
            reply.assert_gif();
            assert_eq!(reply.header("Set-Cookie"), None);
        }
    }
    gateway.assert_no_records();
    gateway.assert_metric("requests_opted_out_total", 6);
    gateway.accept_one(&Request::pixel("{}").header("Cookie", "out=false").header("DNT", "0"));

    let mut heedless = Gateway::start();
    wishes.iter().for_each(|(name, value)| drop(heedless.accept_one(&Request::pixel("{}").header(name, value))));
}

#[test]
fn an_anonymous_request_is_recorded_without_cookie_id_or_address() {
    let mut gateway = with("record_cookies = 'uuid'").beacon("visitor_field = 'device'").start();
    let reply = gateway.send(&from("203.0.113.7").header("SP-Anonymous", "*").header("Cookie", "uuid=known"));
    let record = gateway.record();
    assert_eq!((reply.header("Set-Cookie"), &record["event"]), (None, &json!({"device": "d1"})));
    assert_eq!(["ip", "uuid", "ssid", "cookies"].map(|field| record.has(field)), [false; 4]);
}

#[test]
fn cookieless_mode_sets_and_reads_none_and_can_count_visitors_by_the_day() {
    let mut gateway = with("cookieless = true").start();
    assert_eq!(gateway.send(&from("203.0.113.7").header("Cookie", "uuid=known")).header("Set-Cookie"), None);
    assert!(!gateway.record().has("uuid"));

    let mut gateway = with("cookieless = true\nvisitor_secret = '0123456789abcdef'\nip = 'omit'").start();
    let mut visitor = |address| {
        assert_eq!(gateway.send(&from(address)).header("Set-Cookie"), None);
        gateway.record().text("uuid").to_owned()
    };
    let ids = ["203.0.113.7", "203.0.113.7", "203.0.113.7", "203.0.113.8"].map(&mut visitor);
    // Midnight may fall between two requests, but not twice.
    assert!((ids[0] == ids[1] || ids[1] == ids[2]) && !ids[..3].contains(&ids[3]), "{ids:?}");
}

#[test]
fn only_listed_origins_may_send() {
    let mut gateway = with("allowed_origins = ['https://Example.com/', 'https://*.example.org:443']").start();
    for (name, value, is_allowed) in [
        ("Origin", "https://example.com", true),
        ("Origin", "https://a.b.example.org", true),
        ("Referer", "https://example.com/page?x", true),
        ("Accept", "an app sends neither", true),
        ("Origin", "http://example.com", false),
        ("Origin", "https://example.com.evil.test", false),
        ("Origin", "https://evilexample.org", false),
        ("Origin", "null", false),
        ("Referer", "https://evil.test/a.example.org", false),
        ("Referer", "https://evil.test?.example.org", false),
    ] {
        let reply = gateway.send(&Request::pixel("{}").header(name, value));
        assert_eq!((reply.status == 200, gateway.records().len() == 1), (is_allowed, is_allowed), "{value}");
        assert_eq!(reply.header("Access-Control-Allow-Origin").is_some(), name == "Origin");
    }
    gateway.assert_refusals("origin_not_allowed", 6);
}

#[test]
fn listed_headers_and_cookies_are_recorded_as_text() {
    let mut gateway = with("record_headers = ['Accept-Language', 'X-Absent']\nrecord_cookies = 'city'").start();
    let record =
        gateway.accept_one(&Request::pixel("{}").header("accept-language", "zh\"}").header("Cookie", "a=1; city=x"));
    assert_eq!((&record["headers"], &record["cookies"]), (&json!({"accept-language": "zh\"}"}), &json!({"city": "x"})));
    assert!(!gateway.accept_one(&Request::pixel("{}")).has("headers"));
}

#[test]
fn the_client_address_header_is_a_setting() {
    let mut gateway = with("").server("client_address_header = 'CF-Connecting-IP'").start();
    assert_eq!(
        gateway.accept_one(&from("198.51.100.1").header("CF-Connecting-IP", "203.0.113.7"))["ip"],
        "203.0.113.7"
    );
    assert_eq!(gateway.accept_one(&from("198.51.100.1"))["ip"], "127.0.0.1");
}
