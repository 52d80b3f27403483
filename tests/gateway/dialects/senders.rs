//! Who an SDK's event is recorded under: its visitor, its session and its user.

use serde_json::{Value, json};

use super::{TP2, base64, routes};
use crate::harness::{Config, Gateway, Record, Request, percent};

const JAR: &str = "uuid=jar; ssid=jar-session";

fn ids(record: &Record) -> Value {
    json!([record["uuid"], record["ssid"], record["ucid"]])
}

fn request(dialect: &str, event: &Value) -> Request {
    match dialect {
        "snowplow" => Request::post(&format!("/d{TP2}"), json!({"data": [event]}).to_string()),
        "segment" => Request::post("/d/v1/batch", json!({"batch": [event]}).to_string()),
        "posthog" => Request::post("/d/batch", json!({"batch": [event]}).to_string()),
        _ => Request::post("/d/sa", format!("data={}", percent(base64(event.to_string())))),
    }
}

#[test]
fn ids_in_the_event_win_over_cookies_and_get_no_cookie() {
    let schema = "iglu:com.snowplowanalytics.snowplow/client_session/jsonschema/1-0-2";
    let contexts = json!({"data": [{"schema": "iglu:other", "data": {"userId": "no"}}, {"schema": schema, "data": {"userId": "d", "sessionId": "s"}}]});
    let url_safe = base64(contexts.to_string()).replace('+', "-").replace('/', "_").replace('=', "");
    let mut gateway = routes("").start();
    for (dialect, event, expected) in [
        ("snowplow", json!({"duid": "d", "sid": "s", "uid": "u"}), json!(["d", "s", "u"])),
        ("snowplow", json!({"duid": "d", "nuid": "n"}), json!(["n", null, null])),
        ("snowplow", json!({"nuid": "n", "tnuid": "t"}), json!(["t", null, null])),
        ("snowplow", json!({"uid": "u"}), json!(["u", null, "u"])),
        ("snowplow", json!({"co": contexts.to_string(), "uid": "u"}), json!(["d", "s", "u"])),
        ("snowplow", json!({"cx": url_safe}), json!(["d", "s", null])),
        ("segment", json!({"anonymousId": "d", "userId": "u"}), json!(["d", null, "u"])),
        (
            "segment",
            json!({"anonymousId": "d", "userId": "", "context": {"sessionId": 1700}}),
            json!(["d", "1700", null]),
        ),
        ("segment", json!({"anonymousId": "null", "userId": 7}), json!(["7", null, "7"])),
        ("posthog", json!({"distinct_id": "d", "session_id": "s"}), json!(["d", "s", null])),
        (
            "posthog",
            json!({"properties": {"distinct_id": "d", "$device_id": "d", "$session_id": "s"}}),
            json!(["d", "s", null]),
        ),
        (
            "posthog",
            json!({"properties": {"distinct_id": "u", "$device_id": "d", "$user_id": "u"}}),
            json!(["d", null, "u"]),
        ),
        (
            "posthog",
            json!({"distinct_id": "u", "properties": {"$device_id": "d", "$is_identified": true}}),
            json!(["d", null, "u"]),
        ),
        (
            "posthog",
            json!({"event": "$identify", "distinct_id": "u", "properties": {"$anon_distinct_id": "d"}}),
            json!(["d", null, "u"]),
        ),
        ("sensors", json!({"distinct_id": "d", "properties": {"$event_session_id": "s"}}), json!(["d", "s", null])),
        ("sensors", json!({"distinct_id": "u", "anonymous_id": "d", "login_id": "u"}), json!(["d", null, "u"])),
        ("sensors", json!({"distinct_id": "u", "original_id": "d", "type": "track_signup"}), json!(["d", null, "u"])),
        ("sensors", json!({"distinct_id": "u", "properties": {"$is_login_id": true}}), json!(["u", null, "u"])),
    ] {
        for request in [request(dialect, &event), request(dialect, &event).header("Cookie", JAR)] {
            let (reply, record) = (gateway.send(&request), gateway.record());
            assert_eq!(ids(&record), expected, "{event}");
            assert!(
                reply.header("Set-Cookie").is_none() && !record.has("new_visitor") && !record.has("new_session"),
                "{event}"
            );
        }
    }
}

#[test]
fn an_event_with_no_id_has_the_cookies_visitor_and_no_session_is_made_up() {
    let mut gateway = routes("").start();
    let (reply, record) = (gateway.send(&request("segment", &json!({}))), gateway.record());
    assert_eq!(ids(&record), json!([reply.cookie("uuid").unwrap().value(), null, null]));
    assert!(reply.cookie("ssid").is_none());

    let mixed =
        Request::post("/d/v1/batch", json!({"batch": [{}, {"userId": "alice"}, {"anonymousId": "bob"}]}).to_string());
    for (request, first) in
        [(mixed.clone(), json!([null, null, null])), (mixed.header("Cookie", JAR), json!(["jar", "jar-session", null]))]
    {
        assert_eq!(gateway.send(&request).header("Set-Cookie"), None);
        let all: Vec<_> = gateway.records().iter().map(ids).collect();
        assert_eq!(all, [first, json!(["alice", null, "alice"]), json!(["bob", null, null])]);
    }
}

#[test]
fn what_programs_write_for_no_id_gives_way_to_the_next_in_line() {
    let mut gateway = routes("").identity("user_cookie = 'login'").start();
    let zeros = "00000000-0000-0000-0000-000000000000";
    for id in [
        json!(""),
        json!(" "),
        json!(zeros),
        json!(0),
        json!("0"),
        json!(-1),
        json!("None"),
        json!("NaN"),
        json!("NULL"),
        json!("[object Object]"),
        json!(false),
    ] {
        let event = json!({"tnuid": id, "duid": "d", "sid": id, "uid": id});
        gateway.send(&request("snowplow", &event).header("Cookie", "login=from-cookie"));
        assert_eq!(ids(&gateway.record()), json!(["d", null, "from-cookie"]), "{id}");
    }
    let record = gateway.accept_one(&Request::pixel("{}").header("Cookie", format!("uuid={zeros}; login=None")));
    assert!(record["new_visitor"] == true && !record.has("ucid"));
}

#[test]
fn a_field_is_a_path_unless_a_member_has_that_very_name() {
    let keys = "visitor_field = 'properties.device'\ntopic_field = 'properties.kind'\ntopic_map = { sale = 'sales' }";
    let mut gateway = Config::new().beacon(keys).start();
    let body = json!([{"properties": {"device": "d", "kind": "sale"}}, {"properties": {"device": "no"}, "properties.device": "flat"}]);
    let records = gateway.accept(&Request::batch(body.to_string()).header("Cookie", JAR));
    let summary: Vec<_> = records.iter().map(|record| json!([record["topic"], ids(record)])).collect();
    assert_eq!(summary, [json!(["sales", ["d", null, null]]), json!(["beacon", ["flat", null, null]])]);
}

#[test]
fn lines_and_scripts_have_the_events_ids_and_a_scripts_user_wins() {
    let body = json!({"batch": [{"anonymousId": "a", "userId": "u"}, {"anonymousId": "b"}]}).to_string();
    let mut gateway = routes("format = '$beacongate_uuid $beacongate_ucid $beacongate_event'").start();
    gateway.send(&Request::post("/d/v1/batch", &body));
    assert_eq!(gateway.tail().next_lines(2), [r#"a u {"anonymousId":"a","userId":"u"}"#, r#"b - {"anonymousId":"b"}"#]);

    let mut gateway =
        routes("lua.access = \"require('beacongate').set_ucid('of-' .. ngx.var.beacongate_uuid)\"").start();
    gateway.send(&Request::post("/d/v1/batch", &body));
    assert_eq!(
        gateway.records().iter().map(ids).collect::<Vec<_>>(),
        [json!(["a", null, "of-a"]), json!(["b", null, "of-a"])]
    );
}

#[test]
fn posthogs_cookieless_mode_gets_no_cookie_and_no_visitor() {
    let mut gateway = routes("").start();
    let event = json!({"properties": {"distinct_id": "$posthog_cookieless", "$cookieless_mode": true}});
    for request in [request("posthog", &event), request("posthog", &event).header("Cookie", JAR)] {
        assert_eq!(gateway.send(&request).header("Set-Cookie"), None);
        assert_eq!(ids(&gateway.record()), json!([null, null, null]));
    }
}

#[test]
fn a_page_on_another_site_gets_cookies_that_come_back() {
    let attributes = |gateway: &Gateway, scheme: &str, [site, mode, destination]: [&str; 3]| {
        let request = Request::pixel("{}").header("X-Forwarded-Proto", scheme).header("Sec-Fetch-Site", site);
        let reply = gateway.send(&request.header("Sec-Fetch-Mode", mode).header("Sec-Fetch-Dest", destination));
        let of = |name| {
            reply
                .cookie(name)
                .map(|cookie| json!([cookie.same_site().unwrap().to_string(), cookie.secure(), cookie.partitioned()]))
        };
        assert_eq!(of("uuid"), of("ssid"));
        of("uuid").unwrap()
    };
    let (lax, embedded) = (json!(["Lax", null, null]), json!(["None", true, true]));
    let (config, image) = (Config::new().server("trusted_proxies = '127.0.0.1'"), ["cross-site", "no-cors", "image"]);
    let gateway = config.clone().start();
    assert_eq!(attributes(&gateway, "https", image), embedded);
    assert_eq!(attributes(&gateway, "https", ["cross-site", "navigate", "iframe"]), embedded);
    assert_eq!(attributes(&gateway, "https", ["cross-site", "navigate", "document"]), lax);
    assert_eq!(attributes(&gateway, "https", ["same-site", "no-cors", "image"]), lax);
    assert_eq!(attributes(&gateway, "http", image), lax);
    assert_eq!(attributes(&config.identity("same_site = 'lax'").start(), "https", image), lax);
}
