//! Sources: the apps that keys name, with their topics, their rate limits and their figures.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::{CONFIG_FILE, Config, Request, beacongate, wait_until};

fn apps(shop: &str) -> Config {
    let route = "prefix = '/'\ncontent = 'beacon'\ndialect = 'segment'\ntopic = 'segment'\nsources = ['shop', 'blog']\nwrite_keys = 'nameless'";
    let config =
        Config::new().table("[source.shop]", &format!("keys = ['shop-key', 'old-key']\ntopic = 'shop'\n{shop}"));
    config.table("[source.blog]", "keys = 'blog-key'").route(route)
}

fn batch(key: &str, events: usize) -> Request {
    Request::post("/v1/batch", json!({"writeKey": key, "batch": vec![json!({}); events]}).to_string())
}

#[test]
fn a_key_gives_its_records_their_source_and_topics() {
    let mut gateway = apps("").start();
    for (key, source, topic) in [
        ("shop-key", json!("shop"), "shop"),
        ("old-key", json!("shop"), "shop"),
        ("blog-key", json!("blog"), "segment"),
        ("nameless", json!(null), "segment"),
    ] {
        assert_eq!(
            gateway.send(&Request::post("/v1/batch", json!({"writeKey": key, "batch": [{}, 7]}).to_string())).status,
            200
        );
        let found: Vec<_> = gateway.records().iter().map(|record| json!([record["source"], record["topic"]])).collect();
        assert_eq!(found, [json!([source, topic]), json!([source, format!("{topic}.rejected")])], "{key}");
    }
    let of_two = Request::post("/v1/batch", r#"[{"writeKey":"shop-key"},{"writeKey":"blog-key"}]"#);
    assert_eq!([batch("unknown", 1), of_two].map(|request| gateway.send(&request).status), [401, 401]);
    gateway.assert_no_records();
}

#[test]
fn a_route_that_takes_no_key_names_its_one_source() {
    let mut gateway =
        Config::new().beacon("sources = 'site'").table("[source.site]", "topic = 'site'\nrate_limit = 1").start();
    let records = gateway.accept(&Request::batch(json!(vec![json!({}); 100]).to_string()));
    assert_eq!(json!([records.len(), records[99]["source"], records[99]["topic"]]), json!([100, "site", "site"]));
    let reply = gateway.send(&Request::pixel("{}"));
    reply.assert_refused(503, "rate_limit");
    assert!((30..=100).contains(&reply.header("Retry-After").unwrap().parse().unwrap()), "{reply:?}");
    gateway.assert_no_records();
}

#[test]
fn while_one_source_sends_ten_times_its_limit_another_gets_only_200s() {
    const LIMIT: usize = 500;
    let mut gateway = apps(&format!("rate_limit = {LIMIT}")).workers(2).start();
    let (mut flooder, mut other, is_over) = (gateway.connect(), gateway.connect(), AtomicBool::new(false));
    let started = Instant::now();
    let (flood, answered) = thread::scope(|scope| {
        let flood = scope.spawn(|| {
            let mut statuses = Vec::new();
            while started.elapsed() < Duration::from_secs(2)
                || statuses.len() * 100 < 10 * LIMIT * (started.elapsed().as_secs() as usize + 1)
            {
                statuses.push(flooder.send(&batch("shop-key", 100)).status);
            }
            is_over.store(true, Relaxed);
            statuses
        });
        let mut answered = 0;
        while !is_over.load(Relaxed) {
            assert_eq!(other.send(&batch("blog-key", 1)).status, 200);
            answered += 1;
        }
        (flood.join().unwrap(), answered)
    });
    let [taken, refused] = [200, 503].map(|status| 100 * flood.iter().filter(|each| **each == status).count());
    assert_eq!(taken + refused, 100 * flood.len());
    assert!(
        taken >= LIMIT && taken as f64 <= LIMIT as f64 * (started.elapsed().as_secs_f64() + 1.0) + 100.0,
        "{taken}"
    );
    let records = gateway.tail().next_records(taken + answered);
    let count = |source: &str| records.iter().filter(|record| record["source"] == source).count();
    assert_eq!([count("shop"), count("blog")], [taken, answered]);
    gateway.assert_metric("source_limited_total{source=\"shop\"}", refused as u64);
}

#[test]
fn each_source_has_its_figures_and_says_when_each_key_was_last_used() {
    let gateway = apps("rate_limit = 5000").start();
    let before = jiff::Timestamp::now().as_second() as u64;
    gateway.send(&Request::post("/v1/batch", r#"{"writeKey":"old-key","batch":[{},{},7]}"#));
    wait_until("the count", || gateway.metric("source_rejected_total{source=\"shop\"}") == 1);
    let used = gateway.metric("source_key_last_used_seconds{source=\"shop\",key=\"2\"}");
    assert!(used >= before);
    let expected = json!({"accepted_total": 2, "rejected_total": 1, "limited_total": 0, "rate_limit": 5000, "key_last_used_seconds": {"1": 0, "2": used}});
    assert_eq!(gateway.admin("/status.json").json()["sources"]["shop"], expected);

    let status = beacongate().args(["status", "--admin", &gateway.admin_address().to_string()]).output().unwrap();
    let text = String::from_utf8(status.stdout).unwrap();
    let row: Vec<_> = text.lines().find(|line| line.starts_with("shop")).expect(&text).split_whitespace().collect();
    assert_eq!(row[..7], ["shop", "2", "1", "0", "5000/s", "not", "yet,"]);
    assert!(!(text + &gateway.admin("/metrics").text()).contains("-key"));
}

#[test]
fn check_names_what_is_wrong_with_a_source_or_with_routes_that_overlap() {
    let route = |dialect: &str, keys: &str| {
        format!("prefix = '/x'\ncontent = 'beacon'\ndialect = '{dialect}'\ntopic = 't'\n{keys}")
    };
    let only_beacon =
        apps("").without_record_file().sink("some", "type = 'file'\npath = 'out'\ntopics = ['beacon', 'segment']");
    for (config, message) in [
        (apps("").route(&route("posthog", "sources = 'shpo'")), "there is no [source.shpo]"),
        (apps("").route(&route("snowplow", "sources = ['shop', 'blog']")), "can name only one"),
        (apps("").table("[source.bare]", "").route(&route("posthog", "sources = 'bare'")), "`bare` needs `keys`"),
        (apps("").route(&route("posthog", "sources = 'shop'\nwrite_keys = 'old-key'")), "`shop` shares a key"),
        (apps("rate_limit = 0"), "source.shop.rate_limit"),
        (only_beacon, "no sink takes the topic `shop`"),
        (
            apps("").route(&route("posthog", "")).route(&route("amplitude", "")),
            "route[3]: shares the path /batch with route[2]",
        ),
    ] {
        let folder = tempfile::TempDir::new().unwrap();
        std::fs::write(folder.path().join(CONFIG_FILE), config.text()).unwrap();
        let output = beacongate().args(["check", "--config", CONFIG_FILE]).current_dir(&folder).output().unwrap();
        let report = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && report.contains(message), "{report}");
    }
}
