//! Each dialect's paths, payloads and replies.

use serde_json::json;

use super::{KEY, TP2, base64, field, json_of, listed, routes};
use crate::harness::{Config, Request, events, gzip, percent};

#[test]
fn a_dialect_claims_only_its_own_paths_below_its_prefix() {
    let mut gateway = routes("").route("prefix = '/'\ncontent = 'return'\nstatus = 418").start();
    for path in ["/i", "/di", "/d", "/d/", "/d/i/x", "/d/v1/users", "/d/sa.php", "/d/array/a/b/config", "/d/x/e/"] {
        assert_eq!(gateway.send(&Request::post(path, "{}")).status, 418, "{path}");
    }
    for (path, dialect) in
        [("/d/i", "snowplow"), ("/d/v1/i", "segment"), ("/d/i/v0/e/", "posthog"), ("/d/sa", "sensors")]
    {
        assert_eq!(gateway.send(&Request::post(path, "{}")).status, 200);
        assert_eq!(gateway.record()["dialect"], dialect);
    }
    assert!(!gateway.accept_one(&Request::pixel("{}")).has("dialect"));
}

#[test]
fn an_exact_path_takes_a_dialects_events() {
    let route = "path = '/my/path'\ncontent = 'beacon'\ndialect = 'snowplow'\ntopic = 'beacon'";
    let mut gateway = Config::new().route(route).start();
    assert_eq!(gateway.send(&Request::post("/my/path", r#"{"data":[{"e":"pv"}]}"#)).text(), "ok");
    assert_eq!(gateway.record()["event"], json!({"e": "pv"}));
}

#[test]
fn snowplow_sends_a_batch_or_a_query() {
    let mut gateway = routes("").start();
    let body = r#"{"schema":"iglu:x","data":[{"e":"pv","uid":"u","duid":"d"},{"n":1.10,"uid":"u"}]}"#;
    assert_eq!(gateway.send(&Request::post(&format!("/d{TP2}"), gzip(body))).text(), "ok");
    let records = gateway.records();
    assert_eq!([records[0].text("uuid"), records[1].text("uuid")], ["d", "u"]);
    assert_eq!(records[1].source("event"), r#"{"n":1.10,"uid":"u"}"#);
    assert_eq!(records[1]["common"], json!({"schema": "iglu:x"}));

    let record = gateway.accept_one(&Request::get("/d/i?e=pv&page=a+%22b%22&d=1&duid=d").header("Cookie", "uuid=c"));
    assert_eq!(record.source("event"), r#"{"e":"pv","page":"a \"b\"","d":"1","duid":"d"}"#);
    assert_eq!((record.text("uuid"), record.has("params")), ("d", false));
    assert_eq!(gateway.accept_one(&Request::get("/d/i?e=1&e=2"))["params_repeated"], json!({"e": ["1", "2"]}));
    gateway.accept_one(&Request::get("/d/i?e=%ff")).assert_rejected("invalid_utf8", "e=%ff");
}

#[test]
fn posthog_payloads_come_in_every_wrapping() {
    let mut gateway = routes(&listed()).start();
    let event = json!({"event": "a+b ~~~ é", "properties": {"distinct_id": "v", "token": KEY}});
    let (one, list) = (event.to_string(), json!([event]).to_string());
    for request in [
        Request::post("/d/e/", &one),
        Request::post("/d/e/?compression=gzip-js", gzip(&list)),
        Request::post("/d/batch/", json!({"api_key": KEY, "batch": [event]}).to_string()),
        Request::post("/d/capture", field("data", &list)),
        Request::post("/d/e/", format!("data={}", percent(&one))),
        Request::post("/d/e/?compression=base64", base64(&list)),
        Request::get(&format!("/d/e/?{}", field("data", &one))),
    ] {
        assert_eq!(json_of(&gateway.send(&request)), json!({"status": 1}));
        let record = gateway.record();
        assert_eq!(record["event"], json!({"event": "a+b ~~~ é", "properties": {"distinct_id": "v"}}));
        assert_eq!((record.text("uuid"), record.has("common")), ("v", false));
    }
}

#[test]
fn posthog_gets_a_verdict_on_each_event() {
    let body = r#"{"batch":[{"uuid":"a"},{"uuid":"b\""}]}"#;
    let reply = routes("").start().send(&Request::post("/d/i/v1/analytics/events", body));
    assert_eq!(json_of(&reply), json!({"results": {"a": {"result": "ok"}, "b\"": {"result": "ok"}}}));
}

#[test]
fn sensors_payloads_come_in_every_wrapping() {
    let mut gateway = routes("").start();
    let event = json!({"distinct_id": "v", "event": "~~~~~~"});
    let (one, list) = (event.to_string(), json!([event]).to_string());
    assert!(base64(&one).contains('+'));
    for request in [
        Request::post("/d/sa?project=p", field("data_list", gzip(&list)) + "&gzip=1"),
        Request::post("/d/sa", format!("project=p&data={}", base64(&one))),
        Request::post("/d/sa.gif?project=p", field("data_list", &list)),
        Request::get(&format!("/d/sa.gif?project=p&{}&ext=crc%3D1", field("data", &one))),
    ] {
        assert_eq!(gateway.send(&request).status, 200);
        let record = gateway.record();
        assert_eq!((&record["event"], record.text("uuid")), (&event, "v"));
        assert_eq!((&record["params"]["project"], &record["params"]["data"]), (&json!("p"), &json!(null)));
    }
    gateway.accept_one(&Request::get(&format!("/d/sa.gif?{}", field("data", &one))));
}

#[test]
fn the_name_that_a_cookieless_sdk_gives_wins_over_a_cookie() {
    let mut gateway = routes("").start();
    let body = r#"{"batch":[{"userId":"u","anonymousId":"a"},{"anonymousId":null,"userId":7},{}]}"#;
    let reply = gateway.send(&Request::post("/d/v1/batch", body).header("Cookie", "uuid=c"));
    assert_eq!(json_of(&reply), json!({"success": true}));
    assert_eq!(gateway.records().iter().map(|record| record.text("uuid")).collect::<Vec<_>>(), ["a", "7", "c"]);

    gateway.send(&Request::post("/d/e", r#"{"distinct_id":"$posthog_cookieless"}"#));
    assert_eq!(gateway.record()["new_visitor"], true);
}

#[test]
fn browser_sdks_get_their_settings_across_origins_without_a_record_or_a_cookie() {
    let mut gateway = routes(&listed()).start();
    let fetch = |request: Request| {
        let reply = gateway.send(&request.host("collect.example:8443").header("Origin", "https://shop.example"));
        assert_eq!(reply.header("Access-Control-Allow-Origin"), Some("https://shop.example"));
        assert_eq!((reply.status / 100, reply.header("Set-Cookie")), (2, None));
        reply
    };
    let settings = json_of(&fetch(Request::get(&format!("/d/v1/projects/{KEY}/settings"))));
    let own = json!({"apiKey": KEY, "apiHost": "collect.example:8443/d/v1", "protocol": "http"});
    assert_eq!(settings, json!({"integrations": {"Segment.io": own}, "metrics": {"sampleRate": 0}}));

    let config = json_of(&fetch(Request::get(&format!("/d/array/{KEY}/config"))));
    assert_eq!(config["supportedCompression"], json!(["gzip", "gzip-js"]));
    assert!(fetch(Request::get(&format!("/d/array/{KEY}/config.js"))).text().contains(&format!("[\"{KEY}\"]=")));
    let question = json!({"token": KEY, "distinct_id": "v"}).to_string();
    assert_eq!(json_of(&fetch(Request::post("/d/flags/?v=2", &question)))["flags"], json!({}));
    assert_eq!(json_of(&fetch(Request::post("/d/decide/", field("data", &question))))["featureFlags"], json!({}));
    fetch(Request::new("OPTIONS", "/d/flags/"));
    gateway.assert_no_records();
}

#[test]
fn undecodable_input_is_kept_as_it_came() {
    let mut gateway = routes("").start();
    for (path, body, error) in [
        ("/d/i", br#"{"data":[{"#.to_vec(), "invalid_json"),
        ("/d/v1/batch", gzip(r#"{"batch":[]}"#)[..20].to_vec(), "invalid_gzip"),
        ("/d/v1/t", Vec::new(), "invalid_json"),
        ("/d/e", b"<html>".to_vec(), "invalid_json"),
        ("/d/sa", b"data=e30*".to_vec(), "invalid_base64"),
        ("/d/sa", field("data", &gzip("{}")[..12]).into(), "invalid_gzip"),
        ("/d/sa", field("data", b"{\"a\":\"\xff\"}").into(), "invalid_utf8"),
    ] {
        assert_eq!(gateway.send(&Request::post(path, &body)).status, 200);
        let record = gateway.record();
        record.assert_rejected(error, body);
        assert!(record.has("dialect"));
    }
    gateway.send(&Request::post("/d/v1/batch", r#"{"batch":[{"a":1},7]}"#));
    let records = gateway.records();
    assert_eq!(events(&records[..1]), json!([{"a": 1}]));
    records[1].assert_rejected("not_an_object", "7");
}

#[test]
fn the_limits_hold_and_are_explained_as_each_sdk_reads_them() {
    let mut gateway = routes("max_events = 2\nmax_inflated = 1000\nmax_depth = 5\nmax_body = 500").start();
    let padded = |length: usize| field("data", gzip(format!("{{{}}}", " ".repeat(length - 2))));
    assert_eq!(gateway.send(&Request::post("/d/sa", padded(1000))).status, 200);
    gateway.record();
    gateway.send(&Request::post("/d/sa", padded(1001))).assert_refused(413, "max_inflated");
    gateway.send(&Request::post("/d/i", r#"{"data":[{},{},{}]}"#)).assert_refused(413, "max_events");

    let reply = gateway.send(&Request::post("/d/v1/batch", " ".repeat(501)));
    let expected = json!({"success": false, "code": "body_too_large", "message": "The body is larger than max_body."});
    assert_eq!((reply.status, json_of(&reply)), (413, expected));
    let reply = gateway.send(&Request::post("/d/e", field("data", "[[[[[[]]]]]]")));
    assert_eq!((reply.status, &json_of(&reply)["error"]), (413, &json!("nested_too_deep")));
    gateway.assert_no_records();
}

#[test]
fn a_batch_that_is_decoded_off_the_worker_is_read_alike() {
    let mut gateway = routes(&listed()).start();
    let list = json!(vec![json!({"token": KEY, "text": "x".repeat(1000)}); 400]).to_string();
    assert_eq!(gateway.send(&Request::post("/d/sa", field("data_list", gzip(list)))).status, 200);
    assert_eq!(events(&gateway.records()), json!(vec![json!({"text": "x".repeat(1000)}); 400]));
}

#[test]
fn amplitude_reads_the_outcome_from_the_body() {
    let mut gateway = routes(&listed()).start();
    let event = json!({"device_id": "d", "user_id": "u", "session_id": -1});
    let body = |key: &str| json!({"api_key": key, "events": [event, event], "options": {}}).to_string();
    for path in ["/a/2/httpapi", "/a/batch"] {
        let reply = json_of(&gateway.send(&Request::post(path, body(KEY))));
        assert_eq!(
            json!([reply["code"], reply["events_ingested"], reply["payload_size_bytes"]]),
            json!([200, 2, body(KEY).len()])
        );
        let record = gateway.records().remove(1);
        assert_eq!(
            json!(["uuid", "ssid", "ucid", "common"].map(|name| &record[name])),
            json!(["d", null, "u", {"options": {}}])
        );
    }
    let reply = gateway.send(&Request::post("/a/batch", body("unknown")));
    assert_eq!((reply.status, &json_of(&reply)["code"]), (400, &json!(400)));
    assert!(json_of(&reply)["error"].as_str().unwrap().starts_with("Invalid API key: "));
}

#[test]
fn mixpanels_browser_sdk_has_its_time_of_sending_in_the_query() {
    let mut gateway = routes("").start();
    let event = field("data", r#"[{"event":"buy","properties":{"time":1500000000.25}}]"#);
    gateway.send(&Request::post("/d/track/?verbose=1&ip=1&_=1500000030250", event));
    let record = gateway.record();
    let happened: jiff::Timestamp = record.text("event_time").parse().unwrap();
    assert_eq!(record.time().duration_since(happened).as_millis(), 30_000);
}

#[test]
fn mixpanel_gets_the_reply_that_it_asks_for_and_its_secret_is_in_no_record() {
    let mut gateway = routes(&listed()).start();
    let event = json!([{"event": "???>>>", "properties": {"token": KEY, "distinct_id": "d"}}]).to_string();
    let secret = format!("Basic {}", base64("an-api-secret:"));
    for (request, answer) in [
        (Request::post("/d/track/", field("data", &event)), "1"),
        (Request::get(&format!("/d/track?data={}", base64(&event))), "1"),
        (Request::post("/d/track", format!("data={}&verbose=1", percent(&event))), r#"{"status":1,"error":null}"#),
        (
            Request::post("/d/import", format!("{}&api_key=an-api-secret", field("data", &event)))
                .header("Authorization", secret),
            "1",
        ),
    ] {
        assert_eq!(gateway.send(&request).text(), answer);
        let record = gateway.record();
        assert_eq!(
            json!([record["event"], record["uuid"]]),
            json!([{"event": "???>>>", "properties": {"distinct_id": "d"}}, "d"])
        );
        assert!(!format!("{record:?}").contains("secret"));
    }
    let profile = field("data", json!({"$token": KEY, "$distinct_id": "$device:d", "$set": {}}).to_string());
    assert_eq!(gateway.accept_one(&Request::get(&format!("/d/engage?img=1&{profile}")))["uuid"], "d");
    let reply = gateway.send(&Request::post("/d/track", field("data", event.replace(KEY, "unknown"))));
    assert_eq!((reply.status, &json_of(&reply)["status"]), (401, &json!(0)));
}
