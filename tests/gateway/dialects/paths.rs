//! The SDKs' lesser ways in: links, pixels from mail, RudderStack's paths, and their largest batches.

use serde_json::json;

use super::{KEY, TP2, base64, field, json_of, listed, routes};
use crate::harness::{Config, Request, gzip, percent};

const MIB: usize = 1 << 20;

#[test]
fn a_snowplow_link_is_recorded_and_leads_only_to_listed_hosts() {
    let route =
        "prefix = '/'\ncontent = 'beacon'\ndialect = 'snowplow'\ntopic = 'beacon'\nredirect_hosts = 'example.com'";
    let mut gateway = Config::new().route(route).table("[privacy]", "allowed_origins = 'https://example.com'").start();
    let link = |url: &str| {
        Request::get(&format!("/r/tp2?e=se&amp;u={}", percent(url))).header("Referer", "https://mail.test/")
    };
    let reply = gateway.send(&link("https://example.com/a?b=1"));
    assert_eq!((reply.status, reply.header("Location")), (302, Some("https://example.com/a?b=1")));
    assert_eq!(gateway.record()["event"], json!({"e": "se", "u": "https://example.com/a?b=1"}));
    gateway.send(&link("https://example.org/")).assert_refused(400, "redirect_hosts");
    assert_eq!(gateway.accept_one(&Request::get("/ice.png?e=pv"))["event"], json!({"e": "pv"}));
}

#[test]
fn a_segment_pixel_has_its_event_as_base64_or_as_parameters() {
    let mut gateway = routes(&listed()).start();
    let data = field("data", json!({"writeKey": KEY, "userId": "u", "event": "Opened"}).to_string());
    for query in [data, format!("writeKey={KEY}&userId=u&event=Opened")] {
        let record = gateway.accept_one(&Request::get(&format!("/d/v1/pixel/track?{query}")));
        assert_eq!(
            json!([record["event"], record["ucid"], record["params"]]),
            json!([{"userId": "u", "event": "Opened"}, "u", null])
        );
    }
    assert_eq!(gateway.send(&Request::get("/d/v1/pixel/page?writeKey=unknown&userId=u")).status, 401);
}

#[test]
fn rudderstack_gets_its_source_config_and_its_beacons_taken() {
    let mut gateway = routes(&listed()).start();
    let config =
        Request::get("/d/sourceConfig/?p=npm").header("Authorization", format!("Basic {}", base64(format!("{KEY}:"))));
    assert_eq!(json_of(&gateway.send(&config))["source"]["enabled"], true);
    let beacon = Request::post(&format!("/d/beacon/v1/batch?writeKey={KEY}"), r#"{"batch":[{"anonymousId":"a"}]}"#);
    assert_eq!(gateway.send(&beacon).status, 200);
    assert_eq!(gateway.record()["uuid"], "a");
}

#[test]
fn posthogs_bare_base64_may_be_percent_encoded() {
    let mut gateway = routes("").start();
    let encoded = base64(r#"{"event":"???>>>","n":12}"#);
    assert!(encoded.ends_with('='));
    for body in [encoded.replace('=', "%3D"), percent(&encoded)] {
        assert_eq!(gateway.send(&Request::post("/d/e/", body)).status, 200);
        assert_eq!(gateway.record()["event"], json!({"event": "???>>>", "n": 12}));
    }
}

#[test]
fn each_dialect_takes_a_batch_of_its_default_size_and_not_one_byte_more() {
    let mut gateway = routes("").start();
    for (path, limit) in
        [("/d/batch", 20 * MIB), ("/d/v1/batch", 8 * MIB), (&format!("/d{TP2}"), 8 * MIB), ("/d/sa", 8 * MIB)]
    {
        let of_size = |size: usize| [&b"{\"a\":1}"[..], &vec![b' '; size - 7]].concat();
        assert_eq!(gateway.send(&Request::post(path, of_size(limit))).status, 200, "{path}");
        assert_eq!(gateway.record()["event"], json!({"a": 1}));
        let mut connection = gateway.connect();
        connection.write(&Request::post(path, of_size(limit + 1)).head());
        assert_eq!(connection.reply().status, 413, "{path}");
        assert_eq!(gateway.send(&Request::post(path, gzip(of_size(limit + 1)))).status, 413, "{path}");
    }
    let batch = json!({"batch": vec![json!({"event": "x".repeat(11_000)}); 500]});
    assert_eq!(gateway.send(&Request::post("/d/batch", batch.to_string())).status, 200);
    assert_eq!(gateway.records().len(), 500);
}
