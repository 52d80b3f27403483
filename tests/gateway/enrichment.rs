//! `geo` and `client`.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Config, Gateway, Request, write_geoip};

const CHROME: &str =
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 Safari/537.36";
const GOOGLEBOT: &str = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)";
const SEGMENT: &str = "prefix = '/'\ncontent = 'beacon'\ndialect = 'segment'\ntopic = 'beacon'";

fn with_places(privacy: &str) -> Gateway {
    let folder = TempDir::new().unwrap();
    let places =
        ["203.0.113.64/26,IS,Höfuðborgarsvæðið,Reykjavík", "203.0.113.0/26,NO", "2001:db8::/32,JP,Tokyo,Tokyo"];
    write_geoip(&folder.path().join("city.mmdb"), &places);
    write_geoip(&folder.path().join("more.mmdb"), &["203.0.113.0/24,SE,,Oslo", "198.51.100.0/24,BR"]);
    let config = Config::new()
        .server("trusted_proxies = '127.0.0.1'")
        .route(SEGMENT)
        .route("path = '/page'\ncontent = 'gif'\ntopic = 'beacon'");
    let config =
        config.table("[enrich]", "geoip = ['city.mmdb', 'more.mmdb']\nuser_agent = true").table("[privacy]", privacy);
    config.start_in(folder)
}

fn from(address: &str) -> Request {
    Request::pixel("{}").header("X-Forwarded-For", address)
}

#[test]
#[ignore = "needs libmaxmind-db-writer-perl"]
fn a_place_is_looked_up_before_the_address_is_cut_in_each_database_in_turn() {
    let reykjavik = json!({"country": "IS", "region": "Höfuðborgarsvæðið", "city": "Reykjavík"});
    for ip in ["truncate", "omit"] {
        let mut gateway = with_places(&format!("ip = '{ip}'"));
        for (request, place) in [
            (from("203.0.113.77"), reykjavik.clone()),
            (Request::get("/page").header("X-Forwarded-For", "203.0.113.77"), reykjavik.clone()),
            (from("203.0.113.7"), json!({"country": "NO", "city": "Oslo"})),
            (from("198.51.100.1"), json!({"country": "BR"})),
            (from("2001:db8::1"), json!({"country": "JP", "region": "Tokyo", "city": "Tokyo"})),
            (from("192.0.2.1"), Value::Null),
            (from("203.0.113.77").header("SP-Anonymous", "*"), Value::Null),
        ] {
            assert_eq!(gateway.accept_one(&request)["geo"], place);
        }
    }
}

#[test]
#[ignore = "needs libmaxmind-db-writer-perl"]
fn an_event_that_a_server_sends_for_its_user_has_that_users_place_and_client() {
    let mut gateway = with_places("ip = 'omit'\ndrop = 'context.userAgent'");
    let contexts = [
        json!({"ip": "2001:db8::1", "userAgent": CHROME}),
        json!({"userAgent": GOOGLEBOT}),
        json!({"ip": "$remote"}),
        json!({"ip": "0.0.0.0"}),
    ];
    let request =
        Request::post("/v1/batch", json!({"batch": contexts.map(|context| json!({"context": context}))}).to_string());
    gateway.send(&request.header("X-Forwarded-For", "198.51.100.1").header("User-Agent", "python-requests/2.32.3"));
    let summary: Vec<_> = gateway
        .records()
        .iter()
        .map(|r| json!([r["geo"]["country"], r["client"]["browser"], r["client"]["bot"]]))
        .collect();
    assert_eq!(
        json!(summary),
        json!([["JP", "Chrome", false], ["BR", null, true], ["BR", null, false], [null, null, false]])
    );

    let contexts = [
        json!({"userAgent": "okhttp/4.12.0"}),
        json!({"ip": "203.0.113.77:443"}),
        json!({"ip": "203.0.113.77, 10.0.0.1"}),
    ];
    let request = Request::post("/v1/batch", json!(contexts.map(|context| json!({"context": context}))).to_string());
    gateway.send(&request.header("X-Forwarded-For", "198.51.100.1").header("User-Agent", "analytics-python/2.3.3"));
    let summary: Vec<_> = gateway.records().iter().map(|r| json!([r["geo"]["country"], r["client"]["bot"]])).collect();
    assert_eq!(json!(summary), json!([[null, false], ["IS", false], ["IS", false]]));
}

#[test]
#[ignore = "needs libmaxmind-db-writer-perl"]
fn a_reload_takes_a_new_database_and_refuses_one_that_is_missing_or_damaged() {
    let mut gateway = with_places("");
    let (path, country) = (gateway.path("city.mmdb"), |gateway: &mut Gateway| {
        gateway.accept_one(&from("203.0.113.77"))["geo"]["country"].clone()
    });
    let whole = fs::read(&path).unwrap();
    let scrambled = [&[0xff; 70][..], &whole[70..]].concat();
    for damaged in [&whole[..whole.len() / 2], &scrambled, b"<html>Invalid license key</html>"] {
        fs::write(&path, damaged).unwrap();
        assert!(gateway.fail_to_reload().contains("enrich.geoip: city.mmdb"));
        assert_eq!(country(&mut gateway), "IS");
    }
    fs::remove_file(&path).unwrap();
    assert!(gateway.fail_to_reload().contains("enrich.geoip: city.mmdb"));
    write_geoip(&path, &["203.0.113.0/24,FO"]);
    gateway.reload();
    assert_eq!(country(&mut gateway), "FO");
}

#[test]
fn a_client_is_named_and_a_bot_flagged_but_no_sdk_is_called_one() {
    let mut gateway = Config::new().table("[enrich]", "user_agent = true").start();
    let mut client =
        |agent: &str| gateway.accept_one(&Request::pixel("{}").header("User-Agent", agent))["client"].clone();
    let android = |model: &str, mobile: &str| {
        format!(
            "Mozilla/5.0 (Linux; Android 14; {model}) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 {mobile}Safari/537.36"
        )
    };
    for (agent, [browser, os, device]) in [
        (CHROME.into(), ["Chrome", "Windows", "desktop"]),
        (format!("{CHROME} Edg/141.0.0.0"), ["Edge", "Windows", "desktop"]),
        ("Mozilla/5.0 (Macintosh; Intel Mac OS X 10.15; rv:143.0) Gecko/20100101 Firefox/143.0".into(), ["Firefox", "macOS", "desktop"]),
        ("Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/26.0 Mobile/15E148 Safari/604.1".into(), ["Safari", "iOS", "phone"]),
        (android("CUBOT", "Mobile "), ["Chrome", "Android", "phone"]),
        (android("K", ""), ["Chrome", "Android", "tablet"]),
    ] {
        assert_eq!(client(&agent), json!({"browser": browser, "os": os, "device": device, "bot": false}), "{agent}");
    }
    let (gpt, headless) = (
        "Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko; compatible; GPTBot/1.2; +https://openai.com/gptbot)",
        CHROME.replace("Chrome", "HeadlessChrome"),
    );
    for agent in [GOOGLEBOT, gpt, &headless, "facebookexternalhit/1.1", "Pingdom.com_bot_version_1.4"] {
        assert_eq!(client(agent)["bot"], true, "{agent}");
    }
    #[rustfmt::skip]
    let senders = [
        "posthog-python/6.7.0", "analytics-node-next/2.3.0", "python-requests/2.32.3", "Python-urllib/3.11", "node",
        "okhttp/4.12.0", "Go-http-client/2.0", "Shop/12 CFNetwork/3826.500.131 Darwin/24.5.0", "axios/1.7.2",
    ];
    for agent in senders {
        assert_eq!(client(agent)["bot"], false, "{agent}");
    }
}

#[test]
fn nothing_is_added_unless_it_is_asked_for() {
    let record = Gateway::start().accept_one(&Request::pixel("{}").header("User-Agent", CHROME));
    assert!(!record.has("client") && !record.has("geo"));
}
