//! What is inside an event reaches the record unchanged, apart from what would crash a consumer.

use serde_json::json;

use crate::harness::{Gateway, Record, Request, events, gzip, percent};

/// The records of `event` sent as a pixel, as a plain body, and in a classic batch.
fn records_of(event: &str) -> [Record; 3] {
    let mut gateway = Gateway::start();
    let classic = gzip(format!("d={}", percent(format!(r#"{{"list":[{event}]}}"#))));
    [Request::pixel(event), Request::batch(event), Request::batch(classic)].map(|request| gateway.accept_one(&request))
}

#[test]
fn plain_json_is_never_percent_decoded() {
    let event = r#"{"q":"a+b 100%25","url":"?x=1&d=%7B%7D"}"#;
    for record in records_of(event) {
        assert_eq!(record.source("event"), event);
    }
}

#[test]
fn a_plus_in_percent_encoded_json_is_a_space() {
    let mut gateway = Gateway::start();
    let encoded = "%7B%22q%22%3A+%22a+b%2Bc%22%7D";
    let requests =
        [Request::batch(encoded), Request::batch(format!("d={encoded}")), Request::get(&format!("/t.gif?d={encoded}"))];
    for request in requests {
        assert_eq!(gateway.accept_one(&request)["event"], json!({"q": "a b+c"}));
    }
}

#[test]
fn numbers_keep_their_digits_and_keys_their_order() {
    let event = r#"{"z":12345678901234567890123,"m":1.10,"a":1e400,"b":-0,"c":[1E+2,0.000]}"#;
    for record in records_of(event) {
        assert_eq!(record.source("event"), event);
    }
}

#[test]
fn emoji_chinese_nul_and_an_escaped_newline_are_preserved() {
    for record in records_of(r#"{"a":"😀 中文","b":"\u0000","c":"x\ny","d":"\ud83d\ude00","键":"\\\""}"#) {
        assert_eq!(record["event"], json!({"a": "😀 中文", "b": "\0", "c": "x\ny", "d": "😀", "键": "\\\""}));
    }
}

#[test]
fn a_lone_surrogate_becomes_the_replacement_character() {
    for record in records_of(r#"{"a":"cut\ud83d","b":"\uDE00x","c":"\ud83d\ud83d\ude00","d":"\\ud83d","\ud83d":1}"#) {
        let mended = json!({"a": "cut\u{fffd}", "b": "\u{fffd}x", "c": "\u{fffd}😀", "d": "\\ud83d", "\u{fffd}": 1});
        assert_eq!(record["event"], mended);
    }
}

#[test]
fn bare_nan_and_infinity_become_null() {
    for record in records_of(r#"{"a":NaN,"b":[Infinity,-Infinity],"c":"NaN Infinity"}"#) {
        assert_eq!(record["event"], json!({"a": null, "b": [null, null], "c": "NaN Infinity"}));
    }
}

#[test]
fn common_is_mended_like_an_event_and_the_batch_is_kept() {
    let body = "{\"a\":NaN,\n\"b\":\"\\ud83d\",\"list\":[{\"x\":NaN},{\"x\":1}]}";
    let records = Gateway::start().accept(&Request::batch(body));
    assert_eq!(events(&records), json!([{"x": null}, {"x": 1}]));
    assert_eq!(records[1]["common"], json!({"a": null, "b": "\u{fffd}"}));
}

#[test]
fn a_client_cannot_forge_the_envelope() {
    let mut gateway = Gateway::start();
    let forged = r#""v":2,"topic":"admin","uuid":"forged","ip":"192.0.2.1","error":"oversize""#;
    let target = format!("/batch?topic=admin&{}=1", percent(r#""},"topic":"admin","x":{""#));
    let request = Request::post(&target, format!(r#"{{{forged},"list":[{{{forged}}}]}}"#));
    let record = gateway.accept_one(&request.header("Cookie", "uuid=X").header("Referer", r#"","ip":"192.0.2.1"#));
    assert_eq!([record.text("topic"), record.text("uuid"), record.text("ip")], ["beacon", "X", "127.0.0.1"]);
    assert_eq!(record.source("event"), format!("{{{forged}}}"));
    assert_eq!(record.source("common"), format!("{{{forged}}}"));

    let breakout = r#"{"a":1},"topic":"admin","event":{"b":2}"#;
    gateway.accept_one(&Request::batch(breakout)).assert_rejected("invalid_json", breakout);
}
