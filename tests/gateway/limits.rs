//! Each limit on size, at its default and as a setting: at the boundary, and one past it.

use crate::harness::{Config, Gateway, Request, gzip};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// One event in exactly `length` bytes.
fn padded(length: usize) -> Vec<u8> {
    let mut body = br#"{"evt":"7"}"#.to_vec();
    body.resize(length, b' ');
    body
}

fn empty_events(count: usize) -> String {
    format!("[{}{{}}]", "{},".repeat(count - 1))
}

/// A batch that makes `count` records, each of `common` bytes and a few hundred more.
fn multiplied(common: usize, count: usize) -> Request {
    Request::batch(format!(r#"{{"pad":"{}","list":{}}}"#, "x".repeat(common), empty_events(count)))
}

/// Checks for a 413 that names `setting`, is counted under `reason`, and leaves no record.
#[track_caller]
fn assert_too_large(gateway: &mut Gateway, request: &Request, setting: &str, reason: &str) {
    let before = gateway.metric(&format!("requests_refused_total{{reason=\"{reason}\"}}"));
    gateway.send(request).assert_refused(413, setting);
    gateway.assert_refusals(reason, before + 1);
    gateway.assert_no_records();
}

#[test]
fn a_body_may_be_max_body_long() {
    for (config, limit) in [(Config::new(), MIB), (Config::new().beacon("max_body = '2KiB'"), 2 * KIB)] {
        let mut gateway = config.start();
        for framed in [|request| request, Request::chunked] {
            assert_eq!(gateway.accept_one(&framed(Request::batch(padded(limit))))["event"]["evt"], "7");
            assert_too_large(&mut gateway, &framed(Request::batch(padded(limit + 1))), "max_body", "body_too_large");
        }
    }
}

#[test]
fn a_declared_length_past_max_body_is_refused_before_the_body_is_sent() {
    let gateway = Gateway::start();
    let request = Request::batch(padded(MIB + 1));
    for request in [request.clone(), request.header("Expect", "100-continue")] {
        let mut connection = gateway.connect();
        connection.write(&request.head());
        connection.reply().assert_refused(413, "max_body");
    }
}

#[test]
fn a_body_may_inflate_to_max_inflated() {
    for (config, limit) in [(Config::new(), 8 * MIB), (Config::new().beacon("max_inflated = '2MiB'"), 2 * MIB)] {
        let mut gateway = config.start();
        assert_eq!(gateway.accept_one(&Request::batch(gzip(padded(limit))))["event"]["evt"], "7");
        assert_too_large(&mut gateway, &Request::batch(gzip(padded(limit + 1))), "max_inflated", "inflated_too_large");
    }
}

#[test]
fn a_gzip_bomb_is_refused_in_bounded_memory() {
    let mut gateway = Gateway::start();
    let before = gateway.process.peak_memory();
    // The members of the second bomb are each within the limit.
    for bomb in [gzip(vec![0; 128 * MIB]).repeat(7), gzip(vec![0; 4 * MIB]).repeat(200)] {
        assert_too_large(&mut gateway, &Request::batch(bomb), "max_inflated", "inflated_too_large");
    }
    let growth = gateway.process.peak_memory() - before;
    assert!(growth < 64 * MIB, "memory grew by {growth} bytes");
}

#[test]
fn a_batch_may_hold_max_events() {
    for (config, limit) in [(Config::new(), 10_000), (Config::new().beacon("max_events = 3"), 3)] {
        let mut gateway = config.start();
        let records = gateway.accept(&Request::batch(empty_events(limit)));
        assert!(records.iter().map(|record| record["index"].as_u64().unwrap() as usize).eq(0..limit));
        let one_more = empty_events(limit + 1);
        for body in [format!(r#"{{"list":{one_more}}}"#), one_more.replace("{}", "7"), "{}\n".repeat(limit + 1)] {
            assert_too_large(&mut gateway, &Request::batch(body), "max_events", "too_many_events");
        }
    }
}

#[test]
fn a_million_empty_events_are_refused_in_bounded_memory() {
    let mut gateway = Gateway::start();
    let before = gateway.process.peak_memory();
    assert_too_large(&mut gateway, &Request::batch(gzip(empty_events(1_000_000))), "max_events", "too_many_events");
    let growth = gateway.process.peak_memory() - before;
    assert!(growth < 64 * MIB, "memory grew by {growth} bytes");
}

#[test]
fn the_records_of_a_request_may_take_1_mib_plus_200_times_the_bytes_sent() {
    let mut gateway = Gateway::start();
    // 1 MiB + 200 × 50.7 kB is 11.19 MB: 222 records of 50.35 kB. The margin allows for the envelope's length.
    assert_eq!(gateway.accept(&multiplied(50_000, 220)).len(), 220);
    assert_too_large(&mut gateway, &multiplied(50_000, 225), "records_ratio", "records_too_large");
}

#[test]
fn the_records_of_a_request_may_take_16_mib_at_most() {
    let mut gateway = Gateway::start();
    assert_eq!(gateway.accept(&multiplied(1_000_000, 16)).len(), 16);
    assert_too_large(&mut gateway, &multiplied(1_000_000, 17), "max_records", "records_too_large");
}

#[test]
fn the_limits_on_records_are_settings() {
    for (keys, setting) in [
        ("records_allowance = 95_000\nrecords_ratio = 1", "records_allowance"),
        ("records_allowance = 5_000\nrecords_ratio = 5", "records_ratio"),
        ("max_records = 115_000", "max_records"),
    ] {
        let mut gateway = Config::new().beacon(keys).start();
        assert_eq!(gateway.accept(&multiplied(20_000, 5)).len(), 5, "{keys}");
        assert_too_large(&mut gateway, &multiplied(20_000, 6), setting, "records_too_large");
    }
}

#[test]
fn a_small_gzip_whose_common_would_multiply_to_gigabytes_is_refused_in_bounded_memory() {
    let mut gateway = Gateway::start();
    let before = gateway.process.peak_memory();
    let request = Request::batch(gzip(multiplied(MIB, 10_000).body()));
    assert_too_large(&mut gateway, &request, "records_", "records_too_large");
    let growth = gateway.process.peak_memory() - before;
    assert!(growth < 64 * MIB, "memory grew by {growth} bytes");
}

#[test]
fn json_may_nest_max_depth_deep() {
    let nested = |depth: usize| format!(r#"{{"a":{}"[[{{"{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
    for (config, limit) in [(Config::new(), 100), (Config::new().beacon("max_depth = 3"), 3)] {
        let mut gateway = config.start();
        for request in [Request::batch, Request::pixel] {
            assert_eq!(gateway.accept_one(&request(nested(limit))).source("event"), nested(limit));
            assert_too_large(&mut gateway, &request(nested(limit + 1)), "max_depth", "nested_too_deep");
        }
        for body in [format!("[{}]", nested(limit)), "[".repeat(MIB)] {
            assert_too_large(&mut gateway, &Request::batch(body), "max_depth", "nested_too_deep");
        }
    }
}

#[test]
fn a_head_may_be_max_head_long() {
    let with_padding = |length: usize| Request::get("/t.gif").header("X-Padding", "x".repeat(length));
    let of_length = |length: usize| with_padding(length - with_padding(0).head().len());
    for (config, limit) in [(Config::new(), 64 * KIB), (Config::new().server("max_head = '16KiB'"), 16 * KIB)] {
        let mut gateway = config.start();
        assert_eq!(gateway.accept(&of_length(limit)).len(), 1);
        gateway.send(&of_length(limit + 1)).assert_refused(431, "max_head");
        gateway.send(&of_length(4 * limit)).assert_refused(431, "max_head");
        gateway.assert_refusals("head_too_large", 2);
        gateway.assert_no_records();
    }
}

#[test]
fn a_url_that_alone_is_longer_than_max_head_gets_414() {
    let mut gateway = Gateway::start();
    let with_value = |length: usize| Request::get(&format!("/t.gif?a={}", "x".repeat(length)));
    assert_eq!(gateway.accept_one(&with_value(63 * KIB))["params"]["a"], "x".repeat(63 * KIB));
    gateway.send(&with_value(64 * KIB)).assert_refused(414, "max_head");
    gateway.assert_refusals("uri_too_long", 1);
    gateway.assert_no_records();
}

#[test]
fn a_form_may_hold_65_536_fields_beside_its_events() {
    let mut gateway = Gateway::start();
    let form = |fields: usize| Request::batch(format!("d=%7B%7D{}", "&a=1".repeat(fields)));
    assert_eq!(gateway.accept_one(&form(65_536))["params_repeated"]["a"].as_array().unwrap().len(), 65_536);
    assert_too_large(&mut gateway, &form(65_537), "fields", "too_many_fields");
}

#[test]
fn a_huge_common_is_refused_before_each_event_searches_it_for_a_field() {
    let gateway = Config::new().beacon("visitor_field = 'device'").start();
    let body = format!(r#"{{"x":[{}0],"list":[{}{{}}]}}"#, "0,".repeat(3_000_000), "{},".repeat(9_999));
    gateway.send(&Request::batch(crate::harness::gzip(body))).assert_refused(413, "max_records");
}
