//! One marked address, sent by every way in, under the settings that forbid it.

use std::io::Read;

use base64::Engine;
use serde_json::json;

use super::{TP2, field, routes};
use crate::harness::{Config, Gateway, Request, gzip, percent, refusals};

/// Each with what truncating leaves of it.
const MARKED: [(&str, &str); 2] = [("203.0.113.77", "203.0.113.0"), ("2001:db8:1:beef::77", "2001:db8:1::")];
const HEADERS: [&str; 4] = ["X-Forwarded-For", "X-Real-IP", "CF-Connecting-IP", "Forwarded"];

fn from_servers(address: &str) -> Vec<Request> {
    let posthog = json!({"properties": {"$ip": address, "distinct_id": "d"}}).to_string();
    let segment =
        json!({"batch": [{"context": {"ip": address}, "request_ip": address}], "context": {"ip": address}}).to_string();
    let broken = format!(r#"{{"context":{{"ip":"{address}"}},"#);
    vec![
        Request::post(&format!("/d{TP2}"), json!({"data": [{"e": "pv", "ip": address}]}).to_string()),
        Request::get(&format!("/d/i?e=pv&e=pp&ip={}", percent(address))),
        Request::post("/d/v1/batch", &segment),
        Request::post("/d/v1/batch", gzip(&segment)),
        Request::get(&format!("/d/v1/pixel/track?context.ip={address}")),
        Request::post("/d/e", &posthog),
        Request::post("/d/e", field("data", gzip(&posthog))),
        Request::get(&format!("/d/sa.gif?{}", field("data", &posthog))),
        Request::post("/d/v1/batch", &broken),
        Request::post("/d/v1/batch", format!("[{{}},\"{address}\"]")),
        Request::post("/d/v1/batch", gzip(&broken)),
        Request::post(
            "/d/v1/batch",
            gzip(format!("{broken}{}", "1234567".repeat(40))).split_last_chunk::<6>().unwrap().0,
        ),
        Request::get(&format!("/d/sa.gif?{}", field("data", &broken))),
        Request::batch(percent(&broken)),
    ]
}

fn from_behind_proxies(address: &str) -> Vec<Request> {
    let quoted = if address.contains(':') { format!("for=\"[{address}]:80\"") } else { format!("for={address}") };
    let with_headers = |request: Request| {
        HEADERS
            .iter()
            .fold(request, |request, &name| request.header(name, if name == "Forwarded" { &quoted } else { address }))
    };
    let as_first_hop = Request::pixel("{}").header("X-Forwarded-For", format!("{address}, 198.51.100.1"));
    vec![
        with_headers(Request::get(&format!("/t.gif?client={address}&client=x"))),
        with_headers(Request::get("/d/i?e=pv")),
        as_first_hop,
    ]
}

/// All that the gateway has written and shown, with each `raw` and each long run of base64 decoded and inflated.
fn output(gateway: &mut Gateway, at_least: usize) -> String {
    let mut text: String = refusals(gateway, 2).iter().map(ToString::to_string).collect();
    gateway.stop();
    let lines = gateway.tail().lines();
    assert!(lines.len() >= at_least);
    text += &(lines.join("\n") + &gateway.process.log());
    for _ in 0..2 {
        text = percent_encoding::percent_decode_str(&text).decode_utf8_lossy().into();
        let runs = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c)).filter(|run| run.len() > 20);
        let decoded: Vec<_> = runs.filter_map(|run| base64::prelude::BASE64_STANDARD_NO_PAD.decode(run).ok()).collect();
        for mut bytes in decoded {
            let _ = flate2::read::GzDecoder::new(&bytes.clone()[..]).read_to_end(&mut bytes);
            text += &String::from_utf8_lossy(&bytes);
        }
    }
    text
}

fn send_all(config: &Config, address: &str, header: (&str, &str)) -> String {
    let mut gateway = config.clone().start();
    let requests = [from_servers(address), from_behind_proxies(address)].concat();
    for request in &requests {
        assert_eq!(gateway.send(&request.clone().header(header.0, header.1)).status, 200);
    }
    let stranger = |request: Request| request.header("Origin", "https://stranger.test").header(header.0, header.1);
    for request in [Request::get(&format!("/d/i?ip={address}")), from_servers(address).swap_remove(7)] {
        assert_eq!(gateway.send(&stranger(request).header("X-Forwarded-For", address)).status, 403);
    }
    output(&mut gateway, requests.len())
}

fn configs(ip: &str) -> [Config; 2] {
    let privacy = format!("ip = '{ip}'\nrecord_headers = {HEADERS:?}\nallowed_origins = 'https://example.com'");
    let scripted = "vars = { peer = '$remote_addr', hop = '$http_x_real_ip $request_body', own = '' }\n\
        lua.access = \"ngx.var.own = ngx.var.remote_addr for _, e in ipairs(require('beacongate').events()) do e:set('ip', ngx.var.own) end\"";
    let format = format!(
        "{scripted}\nformat = '$remote_addr $realip_remote_addr $proxy_add_x_forwarded_for $http_x_forwarded_for $http_forwarded \
         $http_cf_connecting_ip $peer $hop $own $args $request $arg_data $request_body $beacongate_event'"
    );
    [scripted, &format]
        .map(|keys| routes(keys).beacon(keys).server("trusted_proxies = '127.0.0.1'").table("[privacy]", &privacy))
}

#[test]
fn an_address_that_the_settings_forbid_is_in_no_sink_log_or_tail() {
    const ANY: (&str, &str) = ("X-Any", "1");
    for (address, truncated) in MARKED {
        for (ip, header) in [("omit", ANY), ("truncate", ANY), ("full", ("SP-Anonymous", "*"))] {
            for config in configs(ip) {
                let output = send_all(&config, address, header);
                let line = output.lines().find(|line| line.contains(address));
                assert_eq!(line, None, "{ip}");
                assert_eq!(output.contains(truncated), ip == "truncate", "{ip}");
            }
        }
        // Each way in is seen when nothing is forbidden, so its absence above means something.
        for config in configs("full") {
            assert!(send_all(&config, address, ANY).matches(address).count() > 20);
        }
    }
}

#[test]
fn masking_an_events_address_leaves_its_other_bytes_alone() {
    let event = r#"{"n":1.10,"context":{"ip":"203.0.113.77","os":"\u00e9"},"version":"203.0.113.77"}"#;
    for (ip, context) in [("omit", ""), ("truncate", r#""ip":"203.0.113.0","#)] {
        let mut gateway = routes("").table("[privacy]", &format!("ip = '{ip}'")).start();
        gateway.send(&Request::post("/d/v1/track", event));
        assert_eq!(gateway.record().source("event"), event.replace(r#""ip":"203.0.113.77","#, context));
    }
}

#[test]
fn an_event_that_gives_zeros_for_its_address_is_recorded_with_none() {
    let mut gateway = routes("").table("[privacy]", "record_headers = 'X-Forwarded-For'").start();
    let body = json!({"batch": [{"context": {"ip": "0.0.0.0"}}, {}]}).to_string();
    gateway.send(&Request::post("/d/v1/batch", body).header("X-Forwarded-For", "203.0.113.77"));
    let records = gateway.records();
    assert_eq!(json!([records[0]["ip"], records[1]["ip"]]), json!([null, "127.0.0.1"]));
    assert_eq!(records[0]["headers"], json!({"x-forwarded-for": "0.0.0.0"}));
}

#[test]
fn without_cookies_the_identity_cookies_are_in_no_line() {
    let keys = "vars = { id = '$cookie_uuid' }\nformat = '$cookie_uuid|$cookie_ssid|$id|$http_cookie|$cookie_lang'";
    let mut gateway = Config::new().beacon(keys).table("[privacy]", "cookieless = true").start();
    gateway.send(&Request::pixel("{}").header("Cookie", "uuid=v1; lang=is; ssid=s1")).assert_gif();
    assert_eq!(gateway.tail().next_lines(1), ["-|-||lang=is|is"]);
}

#[test]
fn an_events_address_in_any_other_form_is_cut_or_removed() {
    let mut gateway = routes("").table("[privacy]", "ip = 'truncate'").start();
    for (sent, kept) in
        [("::ffff:c633:6409", json!("198.51.100.0")), ("198.051.100.009", json!(null)), ("3325256713", json!(null))]
    {
        assert_eq!(gateway.accept_one(&Request::get(&format!("/d/i?e=pv&ip={sent}")))["event"]["ip"], kept);
    }
    let record = gateway
        .accept_one(&Request::get("/d/i?ip=198.51.100.9&ip=203.0.113.77").header("Referer", "http://a/?ip=127.0.0.1"));
    assert_eq!((record.has("params_repeated"), record.text("referer")), (false, "http://a/?ip=127.0.0.0"));
}
