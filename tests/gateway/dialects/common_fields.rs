//! `event_id`, `event_name`, `event_time` and `page_url`, the same for every dialect.

use serde_json::{Value, json};

use super::{TP2, base64, field, routes};
use crate::harness::{Config, Record, Request};

/// By a clock that is years slow, an event happened 30 s before it was sent.
const AT: i64 = 1_500_000_000_000;
const SENT: i64 = AT + 30_000;
const AT_ISO: &str = "2017-07-14T02:40:00.000Z";
const SENT_ISO: &str = "2017-07-14T04:40:30+02:00";
const URL: &str = "https://example.com/?q=\"é\"";

fn post(path: &str, body: Value) -> Request {
    Request::post(path, body.to_string())
}

/// The time is given as milliseconds before the arrival, or else as it stands.
fn fields(record: &Record) -> Value {
    let time = record["event_time"].as_str().map(|text| {
        let age = record.time().as_millisecond() - text.parse::<jiff::Timestamp>().unwrap().as_millisecond();
        if age < 1_000_000 { json!(age) } else { json!(text) }
    });
    json!([record["event_id"], record["event_name"], time, record["page_url"]])
}

#[test]
fn each_dialect_gives_the_id_the_name_the_corrected_time_and_the_page() {
    let mut gateway = routes("").start();
    let snowplow =
        json!({"eid": "i", "e": "se", "se_ac": "buy", "dtm": AT.to_string(), "stm": SENT.to_string(), "url": URL});
    let segment = json!({"messageId": "i", "type": "track", "event": "buy", "timestamp": AT_ISO, "context": {"page": {"url": URL}}});
    let posthog = json!({"uuid": "i", "event": "buy", "timestamp": AT_ISO, "properties": {"$current_url": URL}});
    let amplitude = json!({"insert_id": "i", "event_type": "buy", "time": AT, "event_properties": {"[Amplitude] Page Location": URL}});
    for request in [
        post(&format!("/d{TP2}"), json!({"data": [snowplow]})),
        post("/d/v1/batch", json!({"batch": [segment], "sentAt": SENT_ISO})),
        post(
            "/d/v1/t",
            json!({"messageId": "i", "event": "buy", "originalTimestamp": AT_ISO, "sentAt": SENT_ISO, "properties": {"url": URL}}),
        ),
        post("/d/batch", json!({"batch": [posthog], "sent_at": SENT_ISO})),
        post(&format!("/d/e?_={SENT}"), posthog.clone()),
        post("/d/e", json!([{"uuid": "i", "event": "buy", "offset": 30_000, "properties": {"$current_url": URL}}])),
        post("/a/2/httpapi", json!({"events": [amplitude], "client_upload_time": SENT_ISO})),
        post("/batch", json!({"sent": SENT, "list": [{"id": "i", "name": "buy", "time": AT, "url": URL}]})),
    ] {
        assert_eq!(gateway.send(&request).status, 200);
        let record = gateway.record();
        assert_eq!(fields(&record), json!(["i", "buy", 30_000, URL]), "{record:?}");
    }
    let sensors = json!({"_track_id": 7, "distinct_id": "d", "event": "buy", "time": AT, "_flush_time": SENT, "properties": {"$url": URL}});
    gateway.send(&Request::post("/d/sa", field("data", sensors.to_string())));
    assert_eq!(fields(&gateway.record()), json!([format!("7-d-{AT}"), "buy", 30_000, URL]));
    for time in [json!(AT), json!(AT / 1000), json!(1.5e9)] {
        gateway.send(&post(
            "/d/track",
            json!({"event": "buy", "properties": {"$insert_id": "i", "time": time, "$current_url": URL}}),
        ));
        assert_eq!(fields(&gateway.record()), json!(["i", "buy", AT_ISO, URL]));
    }
}

#[test]
fn a_clock_is_left_alone_where_its_sdk_says_so_and_no_event_is_from_the_future() {
    let mut gateway = routes("").start();
    let kotlin = json!({"timestamp": AT_ISO, "context": {"library": {"name": "analytics-kotlin"}}});
    for (request, time) in [
        (Request::get(&format!("/d/i?ttm={AT}&dtm=1&stm=2")), json!(AT_ISO)),
        (post("/d/v1/batch", json!({"batch": [kotlin], "sentAt": SENT_ISO})), json!(AT_ISO)),
        (
            post(
                "/d/batch",
                json!({"batch": [{"timestamp": AT_ISO, "properties": {"$ignore_sent_at": true}}], "sent_at": SENT_ISO}),
            ),
            json!(AT_ISO),
        ),
        (Request::get(&format!("/d/i?dtm={SENT}&stm={AT}")), json!(0)),
        (post("/d/v1/t", json!({"timestamp": "2999-01-01T00:00:00Z"})), json!(0)),
    ] {
        gateway.send(&request);
        assert_eq!(fields(&gateway.record())[2], time);
    }
}

#[test]
fn snowplows_codes_and_segments_types_are_spelled_out() {
    let mut gateway = routes("").start();
    let described = json!({"data": {"schema": "iglu:com.example/link_click/jsonschema/1-0-1"}}).to_string();
    let events = json!([{"e": "pv"}, {"e": "pp"}, {"e": "ue", "ue_pr": described}, {"e": "ue", "ue_px": base64(&described)}, {"e": "ue", "ue_pr": "{"}]);
    gateway.send(&post(&format!("/d{TP2}"), json!({"data": events})));
    gateway.send(&post("/d/v1/batch", json!([{"type": "page", "event": "Home"}, {"type": "identify"}])));
    let names: Vec<_> = gateway.records().iter().map(|record| record["event_name"].clone()).collect();
    assert_eq!(names, ["page_view", "page_ping", "link_click", "link_click", "unstruct", "page", "identify"]);
}

#[test]
fn a_value_of_the_wrong_type_leaves_its_field_out_and_never_costs_the_event() {
    let mut gateway = routes("").start();
    for odd in [json!(null), json!(true), json!(""), json!({"a": "b"}), json!(["a"]), json!(-1)] {
        let event = json!({"type": "track", "messageId": odd, "event": odd, "timestamp": odd, "sentAt": odd, "context": {"page": {"url": odd}}});
        gateway.send(&post("/d/v1/t", event.clone()));
        let record = gateway.record();
        assert_eq!((fields(&record), &record["event"]), (json!([null, null, null, null]), &event));
    }
    gateway.send(&post("/d/v1/t", json!({"messageId": 12, "timestamp": AT_ISO, "sentAt": "soon"})));
    assert_eq!(fields(&gateway.record()), json!(["12", null, AT_ISO, null]));
}

#[test]
fn a_native_route_has_the_fields_that_it_names_and_makes_none_up() {
    let event = json!({"id": "sku", "name": "Tea", "time": 12, "url": "/tea.png", "m": {"id": 1, "at": AT}, "evt": "buy", "page": URL});
    let batch = post("/batch", json!({"clock": SENT, "list": [event]}));
    assert_eq!(fields(&Config::new().start().accept_one(&batch)), json!([null, null, null, null]));

    let keys = "event_id_field = 'm.id'\nevent_name_field = 'evt'\nevent_time_field = 'm.at'\nsent_at_field = 'clock'\npage_url_field = 'page'";
    let mut gateway = Config::new().beacon(keys).start();
    assert_eq!(fields(&gateway.accept_one(&batch)), json!(["1", "buy", 30_000, URL]));
    let trackers = post("/batch", json!({"sent": SENT, "list": [{"id": "i", "name": "page_view"}]}));
    assert_eq!(fields(&gateway.accept_one(&trackers)), json!(["i", "page_view", null, null]));
}

#[test]
fn a_clock_reset_to_1970_still_measures_and_a_batchs_id_is_no_events() {
    let mut gateway = routes("").start();
    assert_eq!(fields(&gateway.accept_one(&Request::get("/d/i?dtm=600000&stm=660000")))[2], 60_000);
    gateway.send(&post("/d/v1/batch", json!({"messageId": "of-the-batch", "batch": [{}]})));
    assert!(!gateway.record().has("event_id"));
}
