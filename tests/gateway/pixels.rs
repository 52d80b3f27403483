//! The pixel: its reply, its query and the envelope of its record.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::harness::{Gateway, Request, events, percent};

#[test]
fn a_pixel_gets_an_uncached_gif_and_gives_one_full_record() {
    let mut gateway = Gateway::start();
    let request = Request::get(&format!("/t.gif?r=1700000000000&d={}", percent(r#"{"pid":"web","evt":"1,3"}"#)))
        .header("User-Agent", "Mozilla/5.0")
        .header("Referer", "https://www.example.com/a?b=c");
    let before = Timestamp::now() - SignedDuration::from_millis(1);
    let reply = gateway.send(&request);
    let after = Timestamp::now();
    reply.assert_gif();
    assert!(reply.lists("Cache-Control", "no-store"), "{reply:?}");

    let record = gateway.record();
    assert!((before..=after).contains(&record.time()), "{record:?}");
    let expected = json!({
        "v": 1, "topic": "beacon", "request_id": record["request_id"], "index": 0, "time": record["time"],
        "ip": "127.0.0.1", "method": "GET", "host": "dig.example.com", "path": "/t.gif",
        "ua": "Mozilla/5.0", "referer": "https://www.example.com/a?b=c",
        "uuid": record["uuid"], "ssid": record["ssid"], "new_visitor": true, "new_session": true,
        "params": {"r": "1700000000000"}, "event": {"pid": "web", "evt": "1,3"},
    });
    assert_eq!(serde_json::from_str::<serde_json::Value>(&record.line).unwrap(), expected);
}

#[test]
fn fields_with_no_value_are_left_out() {
    let record = Gateway::start().accept_one(&Request::get("/t.gif").header("User-Agent", ""));
    for field in ["ua", "referer", "ucid", "params", "params_repeated", "event", "common", "extra", "status"] {
        assert!(!record.has(field), "{field} in {record:?}");
    }
}

#[test]
fn a_retry_is_a_new_request() {
    let mut gateway = Gateway::start();
    let [first, second] = [(); 2].map(|()| gateway.accept_one(&Request::pixel("{}")));
    assert_ne!(first["request_id"], second["request_id"]);
}

#[test]
fn an_object_in_d_is_one_event_even_if_it_has_a_list() {
    let record = Gateway::start().accept_one(&Request::pixel(r#"{"list":[{"sku":1},{"sku":2}]}"#));
    assert_eq!(record["event"], json!({"list": [{"sku": 1}, {"sku": 2}]}));
}

#[test]
fn a_stray_percent_sign_stays_as_sent() {
    let mut gateway = Gateway::start();
    for value in ["%b", "100%", "%", "%zz"] {
        assert_eq!(gateway.accept_one(&Request::get(&format!("/t.gif?a={value}")))["params"], json!({"a": value}));
    }
}

#[test]
fn params_are_decoded_and_always_strings() {
    let record = Gateway::start().accept_one(&Request::get("/t.gif?a+b=c+d%2B&%E4%B8%AD=%22%5C%0A%00&n=1&e=x=y"));
    assert_eq!(record["params"], json!({"a b": "c d+", "中": "\"\\\n\0", "n": "1", "e": "x=y"}));
}

#[test]
fn a_repeated_param_keeps_its_first_value_and_lists_them_all() {
    let record = Gateway::start().accept_one(&Request::get("/t.gif?a=1&a=2&flag"));
    assert_eq!(record.source("params"), r#"{"a":"1","flag":""}"#);
    assert_eq!(record.source("params_repeated"), r#"{"a":["1","2"]}"#);
}

#[test]
fn a_d_that_a_url_limit_cut_short_is_kept_with_its_query() {
    let mut gateway = Gateway::start();
    for query in ["r=1&d=%7B%22evt%22%3A%227", "r=1&d=%7B%22evt%22%3A%227%2"] {
        gateway.accept_one(&Request::get(&format!("/t.gif?{query}"))).assert_rejected("invalid_json", query);
    }
}

#[test]
fn an_event_in_gbk_is_kept_with_its_query() {
    let query = "r=1&d=%7B%22city%22%3A%22%B1%B1%BE%A9%22%7D";
    Gateway::start().accept_one(&Request::get(&format!("/t.gif?{query}"))).assert_rejected("invalid_utf8", query);
}

#[test]
fn head_gets_the_headers_of_the_gif_and_leaves_no_record() {
    let mut gateway = Gateway::start();
    let mut connection = gateway.connect();
    let reply = connection.send(&Request::new("HEAD", "/t.gif?d=%7B%7D").header("Connection", "close"));
    assert_eq!(reply.status, 200);
    assert_eq!((reply.header("Content-Type"), reply.header("Content-Length")), (Some("image/gif"), Some("43")));
    connection.assert_closes_silently();
    gateway.assert_no_records();
}

#[test]
fn a_user_agent_with_quotes_or_latin_1_gives_a_valid_record() {
    let mut gateway = Gateway::start();
    for (sent, kept) in [(&b"a \"b\" \\ \tc"[..], "a \"b\" \\ \tc"), (b"caf\xe9 \xff!", "caf\u{fffd} \u{fffd}!")] {
        let record = gateway.accept_one(&Request::get("/t.gif").header("User-Agent", sent).header("Referer", sent));
        assert_eq!((record.text("ua"), record.text("referer")), (kept, kept));
    }
}

#[test]
fn pipelined_pixels_are_each_answered_and_recorded() {
    let mut gateway = Gateway::start();
    let mut connection = gateway.connect();
    connection.write(&[1, 2, 3].map(|n| Request::pixel(json!({"n": n}).to_string()).bytes()).concat());
    for _ in 0..3 {
        connection.reply().assert_gif();
    }
    assert_eq!(events(&gateway.records()), json!([{"n": 1}, {"n": 2}, {"n": 3}]));
}

#[test]
fn a_client_that_sends_a_beacon_and_closes_at_once_is_recorded() {
    let mut gateway = Gateway::start();
    for id in 0..50 {
        let event = json!({"id": id}).to_string();
        gateway.connect().write(&if id < 40 { Request::pixel(event) } else { Request::batch(event) }.bytes());
    }
    let mut ids: Vec<_> = gateway.tail().next_records(50).iter().map(|r| r["event"]["id"].as_u64().unwrap()).collect();
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(0..50));
}

#[test]
fn a_client_that_half_closes_still_gets_its_gif() {
    let mut gateway = Gateway::start();
    let mut connection = gateway.connect();
    connection.write(&Request::pixel(r#"{"evt":"7"}"#).bytes());
    connection.finish_writing();
    connection.reply().assert_gif();
    assert_eq!(gateway.record()["event"], json!({"evt": "7"}));
}

#[test]
fn a_request_that_is_not_http_gets_400_and_is_counted() {
    let mut gateway = Gateway::start();
    let mut connection = gateway.connect();
    connection.write(b"GET /t.gif HTTP/1.1\r\nno colon here\r\n\r\n");
    assert_eq!(connection.reply().status, 400);
    gateway.assert_refusals("malformed", 1);
    gateway.assert_no_records();
}
