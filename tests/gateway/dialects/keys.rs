//! Write keys are checked, and are taken out of all that the gateway writes, where their SDKs put them.

use serde_json::json;

use super::{KEY, base64, field, listed, routes};
use crate::harness::{CONFIG_FILE, Config, Request, Tail, beacongate, gzip};

fn basic(request: Request, key: &str) -> Request {
    request.header("Authorization", format!("Basic {}", base64(format!("{key}:"))))
}

/// One event, with the key in each place where an SDK puts it.
fn requests(key: &str) -> Vec<Request> {
    let with = |name: &str| json!({"n": 1, name: key}).to_string();
    vec![
        basic(Request::post("/d/v1/batch", r#"{"batch":[{"n":1}]}"#), key),
        Request::post("/d/v1/batch", gzip(json!({"writeKey": key, "batch": [{"n": 1}]}).to_string())),
        Request::post("/d/v1/t", with("writeKey")),
        Request::post("/d/i/v1/analytics/events", r#"{"batch":[{"n":1}]}"#)
            .header("Authorization", format!("Bearer {key}")),
        Request::post("/d/capture/", with("api_key")),
        Request::post("/d/e/", format!("api_key={key}&{}", field("data", r#"{"n":1}"#))),
        Request::post("/d/e/", field("data", json!({"n": 1, "properties": {"token": key}}).to_string())),
        Request::post(&format!("/d/sa?token={key}&project=p"), field("data", r#"{"n":1}"#)),
        Request::post("/d/sa", field("data", gzip(with("token")))),
        Request::get(&format!("/d/sa.gif?{}", field("data", with("token")))),
    ]
}

#[test]
fn a_key_is_in_no_record_whether_listed_or_not() {
    for (keys, key) in [(listed(), KEY), (String::new(), KEY), ("write_keys = 'k!'".into(), "k!")] {
        let mut gateway = routes(&keys).start();
        for request in requests(key) {
            assert_eq!(gateway.send(&request).status, 200);
            let record = gateway.record();
            assert!([r#"{"n":1}"#, r#"{"n":1,"properties":{}}"#].contains(&record.source("event")), "{record:?}");
            assert!(!record.line.contains(key), "{record:?}");
        }
    }
}

#[test]
fn a_wrong_or_missing_key_is_refused_and_counted() {
    let mut gateway = routes(&listed()).start();
    let mut all: Vec<_> = ["not-listed", "", "****"].into_iter().flat_map(requests).collect();
    all.extend([
        Request::get("/d/v1/projects/not-listed/settings"),
        Request::get("/d/array/not-listed/config"),
        Request::post("/d/flags/", r#"{"token":"not-listed"}"#),
        Request::post("/d/v1/batch", "broken"),
        basic(Request::post("/d/v1/b", r#"{"batch":[{},{"writeKey":"not-listed"}]}"#), KEY),
    ]);
    for request in &all {
        gateway.send(request).assert_refused(401, "write_keys");
    }
    gateway.assert_refusals("wrong_key", all.len() as u64);
    assert_eq!(
        gateway.send(&Request::post("/d/v1/batch", json!({"batch": [], "writeKey": KEY}).to_string())).status,
        200
    );
    gateway.assert_no_records();
    assert_eq!(gateway.logged("not-listed"), 0);
}

#[test]
fn only_the_key_is_taken_from_an_event() {
    let mut gateway = routes(&listed()).start();
    let own = r#"{"z":1.10,"properties":{"token":"BTC","a":{"api_key":"\u00e9"}}}"#;
    let quoting = format!(r#"{{"properties":{{"token":"{KEY}","url":"/project/{KEY}/replay"}},"b":[]}}"#);
    let body = format!(r#"{{"sent_at":1,"api_key":"{KEY}","batch":[{own},{quoting}]}}"#);
    gateway.send(&Request::post("/d/batch/", body).header("Referer", format!("https://shop.example/?k={KEY}")));
    let records = gateway.records();
    assert_eq!([records[0].source("event"), records[0].source("common")], [own, r#"{"sent_at":1}"#]);
    assert_eq!(records[1].source("event"), format!(r#"{{"properties":{{"url":"/project/{KEY}/replay"}},"b":[]}}"#));
    assert_eq!(records[1].text("referer"), format!("https://shop.example/?k={KEY}"));
}

#[test]
fn a_rejected_record_keeps_all_but_the_key() {
    for keys in [listed(), String::new()] {
        let mut gateway = routes(&keys).start();
        let mut expect = |request: Request, error: &str, text: &str| {
            assert_eq!(gateway.send(&request).status, 200, "{text}");
            gateway.record().assert_rejected(error, text.replace(KEY, &"*".repeat(KEY.len())));
        };
        let cut = format!(r#"{{"writeKey": "{KEY}", "batch": [{{"#);
        expect(Request::post("/d/v1/batch", &cut), "invalid_json", &cut);
        expect(Request::post("/d/v1/batch", gzip(&cut)), "invalid_json", &cut);
        let zipped = gzip(&cut);
        expect(Request::post("/d/v1/batch", &zipped[..zipped.len() - 4]), "invalid_gzip", &cut);
        // One stored block that is whole, and then a block of a type that does not exist.
        let padded = format!("{cut:<256}");
        let corrupt = [&zipped[..10], b"\0\0\x01\xff\xfe", padded.as_bytes(), b"\0\0\0\xff\xff\x07"].concat();
        expect(Request::post("/d/v1/batch", corrupt), "invalid_gzip", &padded);
        let half = format!(r#"{{"writeKey":"{}"#, &KEY[..10]);
        expect(basic(Request::post("/d/v1/t", half), KEY), "invalid_json", r#"{"writeKey":"**********"#);

        let cut = format!(r#"{{"token":"{KEY}","#);
        expect(Request::post("/d/sa", field("data", gzip(&cut))), "invalid_json", &cut);
        expect(Request::get(&format!("/d/e?{}", field("data", &cut))), "invalid_json", &cut);
        expect(Request::post("/d/e", field("data", &cut) + "!"), "invalid_base64", &cut);
        let element = format!(r#"[{{"token":"{KEY}"}}]"#);
        expect(Request::post("/d/e", format!("[{element}]")), "not_an_object", &element);
        let form = format!("api_key={KEY}&other=1");
        expect(Request::post("/d/e", &form), "invalid_json", &form);
    }
}

/// Looks for the key, for its base64 at each alignment, and for gzip, which in `requests` always holds it.
fn reveals_key(text: &str) -> bool {
    let encoded = [0, 1, 2].map(|skipped| base64(&KEY[skipped..skipped + 15]));
    encoded.iter().map(String::as_str).chain([KEY, "H4sI", "\\x1F"]).any(|form| text.contains(form))
}

#[test]
fn format_lines_and_scripts_never_see_a_key() {
    let format = "$request $uri $args $remote_user $http_authorization $http_cookie $request_body $beacongate_event";
    let log = "local v = ngx.var ngx.log(ngx.ERR, 'saw ', v.request, v.uri, v.http_authorization, v.request_body)";
    let keys = format!("{}format = '{format}'\nlua.log = \"{log}\"", listed());
    let gateway = routes(&keys).sink("lines", "type = 'file'\npath = 'lines'\ntopics = ['beacon']").start();
    let mut lines = Tail::new(gateway.path("lines"));
    for request in requests(KEY) {
        assert_eq!(gateway.send(&request.header("Cookie", format!("ph_{KEY}_posthog=1"))).status, 200);
        let line = lines.next_lines(1).remove(0);
        assert!(!reveals_key(&line), "{line}");
        assert!(line.contains("ph_***"), "{line}");
    }
    assert_eq!(gateway.send(&Request::get(&format!("/d/array/{KEY}/config"))).status, 200);
    assert_eq!(gateway.logged("saw GET /d/array/*/config"), 1);
    for request in requests(&format!("{KEY}-not-listed")) {
        assert_eq!(gateway.send(&request).status, 401);
    }
    let log = gateway.log_lines("").join("\n");
    assert!(!reveals_key(&log), "{log}");
}

#[test]
fn a_request_that_a_script_edits_or_fails_on_keeps_its_key_hidden() {
    let mut gateway =
        routes(&(listed() + "lua.rewrite = 'ngx.req.set_uri_args((ngx.var.args or \"\") .. \"&x=1\")'")).start();
    for request in requests(KEY) {
        assert_eq!(gateway.send(&request).status, 200);
        let record = gateway.record();
        assert!([r#"{"n":1}"#, r#"{"n":1,"properties":{}}"#].contains(&record.source("event")), "{record:?}");
        assert_eq!(record["params"]["x"], "1");
    }

    let mut gateway = routes("lua.access = 'error(ngx.var.request_body)'").start();
    let reply = gateway.send(&Request::post("/d/i/v1/analytics/events", gzip(json!({"api_key": KEY}).to_string())));
    assert_eq!(reply.text(), r#"{"results":{}}"#);
    gateway.record().assert_rejected("script_error", json!({"api_key": "*".repeat(KEY.len())}).to_string());
    assert_eq!(gateway.logged(KEY), 0);
}

#[test]
fn write_keys_that_could_check_nothing_are_a_config_error() {
    for (keys, message) in [
        ("write_keys = ['a']", "needs a `dialect`"),
        ("dialect = 'snowplow'\nwrite_keys = ['a']", "needs a `dialect`"),
        ("dialect = 'segment'\nwrite_keys = []", "at least one key"),
        ("dialect = 'segment'\nwrite_keys = ['a', '']", "none that is empty"),
        ("dialect = 'other'", "native, snowplow, segment, posthog, sensors"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(CONFIG_FILE);
        std::fs::write(&path, Config::new().beacon(keys).text()).unwrap();
        let output = beacongate().args(["check", "--config"]).arg(path).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(message), "{keys}: {error}");
    }
}

#[test]
fn a_key_that_is_an_ordinary_word_is_removed_only_where_its_sdk_puts_it() {
    let origin = "https://storefront.example.com";
    let config = routes("write_keys = \"storefront\\n\"").table("[privacy]", &format!("allowed_origins = '{origin}'"));
    let mut gateway = config.start();
    let event = json!({"event": "storefront viewed", "properties": {"url": origin, "storefront": 1}});
    let body = json!({"writeKey": "storefront", "batch": [event, "storefront"]}).to_string();
    let request = Request::post("/d/v1/batch?from=storefront", body).host("storefront.example.com");
    let reply = gateway.send(&request.header("Origin", origin).header("Referer", origin));
    assert_eq!((reply.status, reply.header("Access-Control-Allow-Origin")), (200, Some(origin)));
    let records = gateway.records();
    assert_eq!(
        json!(["event", "common", "host", "referer", "params"].map(|name| &records[0][name])),
        json!([event, null, "storefront.example.com", origin, {"from": "storefront"}])
    );
    records[1].assert_rejected("not_an_object", "\"**********\"");
}

#[test]
fn a_route_that_a_script_leads_to_checks_its_own_keys() {
    let open = "prefix = '/open'\ncontent = 'beacon'\ndialect = 'segment'\ntopic = 'open'\nlua.access = \"ngx.exec('/d/v1/t')\"";
    let mut gateway = routes(&listed()).route(open).beacon("lua.access = \"ngx.exec('/d/v1/t')\"").start();
    let keyed = |key: &str| Request::post("/open/v1/t", json!({"writeKey": key}).to_string());
    for request in [keyed("unknown"), Request::post("/open/v1/t", "{}"), Request::pixel("{}"), Request::batch("{}")] {
        assert_eq!(gateway.send(&request).status, 401);
    }
    gateway.assert_no_records();
    assert_eq!(gateway.send(&keyed(KEY)).status, 200);
    assert_eq!(gateway.record()["topic"], "beacon");
}

#[test]
fn a_route_whose_requests_all_go_to_an_earlier_one_is_named() {
    let mut gateway = routes("").start();
    let route =
        |place: &str, dialect: &str| format!("{place}\ncontent = 'beacon'\ndialect = '{dialect}'\ntopic = 'other'");
    for config in [
        routes("").route(&route("prefix = '/d'", "segment")),
        routes("").route(&route("prefix = '/d/'", "segment")),
        routes("").route(&route("path = '/batch'", "posthog")),
        routes("").route("prefix = '/'\ncontent = 'gif'").route(&route("prefix = '/'", "segment")),
    ] {
        gateway.configure(&config.text());
        assert!(gateway.fail_to_reload().contains("can never be reached: route["));
    }
    gateway.configure(&routes("").route(&route("prefix = '/d'\nhost = 'other.test'", "segment")).text());
    gateway.reload();
}

#[test]
fn a_key_in_broken_form_data_or_in_a_payload_that_is_not_read_is_in_no_record() {
    let mut gateway = routes("").start();
    let cut = format!("--b\r\nContent-Disposition: form-data; name=\"api_key\"\r\n\r\n{KEY}\r\n--b\r\nContent");
    gateway.send(&Request::post("/d/e", &cut).header("Content-Type", "multipart/form-data; boundary=b"));
    gateway.record().assert_rejected("invalid_multipart", cut.replace(KEY, &"*".repeat(KEY.len())));
    gateway.send(&Request::post(&format!("/d/e?{}", field("data", json!({"api_key": KEY}).to_string())), "{}"));
    assert!(gateway.records().iter().all(|record| !record.has("params")));
}
