//! `privacy.drop` and `privacy.hash`, and the same operations from scripts.

use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;

use crate::harness::{Config, Record, Request, gzip, percent, refusals};

const SECRET: &str = "sixteen bytes or more";

fn hash(text: &str) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(SECRET.as_bytes()).unwrap().chain_update(text);
    mac.finalize().into_bytes().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn with(privacy: &str, keys: &str) -> Config {
    let route = |dialect| format!("prefix = '/'\ncontent = 'beacon'\ndialect = '{dialect}'\ntopic = 'beacon'\n{keys}");
    let config = Config::new().beacon(keys).route(&route("segment")).route(&route("snowplow"));
    config.table("[privacy]", &format!("hash_secret = '{SECRET}'\n{privacy}"))
}

#[test]
fn listed_members_are_dropped_or_hashed_and_all_other_bytes_stay() {
    let mut gateway =
        with("drop = ['properties.password', 'items.note']\nhash = ['traits.email', 'phones']", "").start();
    let event = r#"{"n":1.10,"properties":{"pass\u0077ord":{"a":1},"é":"\u00e9"},"password":1,"items":[{"note":"x","sku":7}],"traits":{"email":"j\u00f3n@example.com"},"phones":[354,null,""]}"#;
    let record = gateway.accept_one(&Request::batch(format!(
        r#"{{"traits":{{"email":"jón@example.com"}},"properties.password":1,"list":[{event}]}}"#
    )));
    let (email, phone) = (hash("jón@example.com"), hash("354"));
    let expected = format!(
        r#"{{"n":1.10,"properties":{{"é":"\u00e9"}},"password":1,"items":[{{"sku":7}}],"traits":{{"email":"{email}"}},"phones":["{phone}",null,""]}}"#
    );
    assert_eq!((record.source("event"), &record["common"]), (&*expected, &json!({"traits": {"email": email}})));
}

#[test]
fn what_is_taken_from_a_redacted_member_is_redacted_too() {
    let mut gateway =
        with("drop = ['context.page', 'anonymousId', 'pw']\nhash = ['userId', 'messageId', 'uid']", "").start();
    let event = json!({"anonymousId": "device", "userId": "jo@example.com", "messageId": "m", "context": {"page": {"url": "/reset"}}});
    gateway.send(&Request::post("/v1/batch", json!({"batch": [event, {"userId": "null"}]}).to_string()));
    let (records, user) = (gateway.records(), hash("jo@example.com"));
    assert_eq!(
        json!(["uuid", "ucid", "event_id", "page_url"].map(|name| &records[0][name])),
        json!([user, user, hash("m"), null])
    );
    assert!(!records[1].has("ucid"));

    let record = gateway.accept_one(&Request::get("/i?e=pv&uid=jo%40example.com&uid=other&pw=1&pw=2"));
    let params = json!({"e": "pv", "uid": user});
    assert_eq!(
        json!(["ucid", "event", "params", "params_repeated"].map(|name| &record[name])),
        json!([user, params, params, {"uid": [user, hash("other")]}])
    );
    assert!(!gateway.accept_one(&Request::get("/t.gif?pw=1")).has("params"));
}

#[test]
fn no_line_rejected_record_or_refusal_holds_a_redacted_value() {
    let privacy = "drop = ['a.password', 'pw']\nhash = 'email'\nallowed_origins = 'https://example.com'";
    let format = "vars = { copy = '$args $request_body' }\nformat = '$copy $request $request_uri $args $arg_d $arg_pw $arg_email $request_body $beacongate_event'";
    let event = r#"{"a":{"password":"hunter2"},"email":"hunter2@example.com","kept":"visible"}"#;
    for keys in ["", format, "lua.access = 'error()'"] {
        let page =
            format!("path = '/page'\ncontent = 'gif'\ntopic = 'beacon'\n{}", if keys == format { keys } else { "" });
        let mut gateway = with(privacy, keys).route(&page).start();
        let requests = [
            Request::pixel(event),
            Request::batch(event),
            Request::batch(gzip(event)),
            Request::batch(format!("d={}&pw=hunter2", percent(event))),
            Request::get("/t.gif?pw=hunter2&amp;email=hunter2"),
            Request::get("/t.gif?pw=hunter2%ff&x=%ff"),
            Request::get("/i?pw=hunter2&email=hunter2"),
            Request::post("/page?email=hunter2", "pw=hunter2"),
            Request::pixel(&event[..40]),
            Request::batch(&event[..40]),
            Request::batch(json!([event]).to_string()),
        ];
        requests.iter().for_each(|request| assert_eq!(gateway.send(request).status, 200));
        let stranger = Request::get(&format!("/t.gif?r=1&pw=hunter2&d={}", percent(event)))
            .header("Origin", "https://stranger.test");
        assert_eq!(gateway.send(&stranger).status, 403);
        assert_eq!(refusals(&gateway, 1)[0]["query"], "r=1");
        gateway.stop();
        let raw =
            |line: &String| line.contains("\"raw\"").then(|| String::from_utf8(Record::parse(line).raw()).unwrap());
        let lines = gateway.tail().lines();
        let all = [lines.join("\n"), lines.iter().filter_map(raw).collect()].concat();
        assert!(lines.len() >= requests.len() && all.matches("visible").count() >= 4, "{all}");
        assert_eq!(all.lines().find(|line| line.contains("hunter2")), None);
    }
}

#[test]
fn a_rejected_records_raw_is_left_empty_unless_it_is_asked_for() {
    with("drop = 'pw'", "").start().accept_one(&Request::batch("{\"pw\":")).assert_rejected("invalid_json", "");
    with("drop = 'pw'\nkeep_raw = true", "")
        .start()
        .accept_one(&Request::batch("{\"pw\":"))
        .assert_rejected("invalid_json", "{\"pw\":");
}

#[test]
fn a_script_removes_and_hashes_members_and_the_record_follows() {
    let code = "local b = require 'beacongate'
        local first = b.events()[1]
        local before = first.data.userId
        first:hash('userId')
        first:remove('context.page')
        b.remove('app.token')
        b.hash('email')
        first:set('seen', { before, first.data.userId })";
    let mut gateway = with("", &format!("lua.access = '''{code}'''")).start();
    let event = json!({"userId": "u", "context": {"page": {"url": "/reset"}}});
    gateway
        .send(&Request::post("/v1/batch?email=e", json!({"app": {"token": 1}, "batch": [event, event]}).to_string()));
    let records = gateway.records();
    let fields =
        |index: usize| json!(["event", "ucid", "page_url", "common", "params"].map(|name| &records[index][name]));
    assert_eq!(
        fields(0),
        json!([{"userId": hash("u"), "context": {}}, hash("u"), null, {"app": {}}, {"email": hash("e")}])
    );
    assert_eq!(fields(1), json!([event, "u", "/reset", {"app": {}}, {"email": hash("e")}]));
    assert_eq!(records[0]["extra"]["seen"], json!(["u", hash("u")]));
}

#[test]
fn a_redaction_that_could_not_work_is_a_config_error() {
    let mut gateway = Config::new().start();
    for (privacy, message) in [
        ("hash = 'email'", "needs a `hash_secret`"),
        ("hash_secret = 'short'", "16 bytes"),
        ("drop = 'items.*.note'", "no wildcard"),
    ] {
        gateway.configure(&Config::new().table("[privacy]", privacy).text());
        assert!(gateway.fail_to_reload().contains(message), "{privacy}");
    }
}

#[test]
fn a_redacted_payload_keeps_its_shape_in_a_line() {
    let code = "lua.access = \"require('beacongate').remove('code')\"";
    let mut gateway = with("drop = 'pw'", &format!("escape = 'none'\nformat = '$args|$request_body'\n{code}")).start();
    let event = percent(r#"{"e":1,"pw":1}"#);
    for (request, line) in [
        (Request::batch(r#"{"app":"a","pw":1,"list":[{"e":1,"pw":1},{}]}"#), r#"|{"app":"a","list":[{"e":1},{}]}"#),
        (Request::batch(r#"[{"e":1,"pw":1}]"#), r#"|[{"e":1}]"#),
        (Request::post("/batch?code=1&r=1", r#"{"e":1,"code":1}"#), r#"r=1|{"e":1}"#),
        (Request::get(&format!("/t.gif?d={event}&r=1")), "d=%7B%22e%22%3A1%7D&r=1|"),
        (Request::batch(format!("a=1&pw=1&d={event}")), "|a=1&d=%7B%22e%22%3A1%7D"),
        (Request::batch("a=1&pw=1"), "|a=1"),
    ] {
        gateway.send(&request).assert_gif();
        assert_eq!(gateway.tail().next_lines(1), [line]);
    }
}

#[test]
fn redaction_loses_no_sound_input_and_lets_no_second_payload_by() {
    let mut gateway = with("drop = ['pw', 'context']\nhash = 'pin'", "").start();
    gateway.accept_one(&Request::batch(r#"{"pw":1,"list":[]}"#)).assert_rejected("ambiguous_list", r#"{"list":[]}"#);
    assert_eq!(gateway.accept_one(&Request::batch(r#"{"pin":"0000"}"#))["event"]["pin"], hash("0000"));
    gateway.send(&Request::post("/v1/t", r#"{"context":{"ip":"0.0.0.0"}}"#));
    assert!(!gateway.record().has("ip"));

    let second = percent(r#"{"pw":1}"#);
    for request in
        [Request::post(&format!("/batch?d={second}"), "{}"), Request::get(&format!("/t.gif?d=%7B%7D&list={second}"))]
    {
        let records = gateway.accept(&request);
        assert_eq!((&records[0]["event"], records[0].has("params")), (&json!({}), false));
        records[1].assert_rejected("spare_payload", "");
    }
    let many = json!({"pin": vec![1; 500_000]}).to_string();
    gateway.send(&Request::batch(gzip(many))).assert_refused(413, "max_records");
}
