//! What /beacon.js records.

use std::collections::BTreeSet;
use std::io;

use flate2::read::GzDecoder;
use serde_json::{Value, json};

use super::{STOP_TIMERS, Visit, assert_returning, snippet, steady_sessions};
use crate::harness::{Config, Record, Request};

const MANUAL: &str = include_str!("../../../docs/tracker.md");

pub fn config() -> Config {
    steady_sessions().route("path = '/beacon.js'\ncontent = 'tracker'")
}

fn tags() -> &'static str {
    snippet(MANUAL, "Install", "html")
}

/// A visit whose first page view has been recorded and answered.
pub fn arrive(config: Config) -> Visit {
    let mut visit = Visit::prepare(config, tags());
    visit.open("/");
    assert_eq!(visit.next_record()["event"]["name"], "page_view");
    visit.wait_for_replies();
    visit
}

/// One field of each event.
fn each(records: &[Record], field: &str) -> Value {
    records.iter().map(|record| record["event"][field].clone()).collect()
}

#[test]
fn the_tracker_is_under_2_kb_gzipped() {
    let reply = config().start().send(&Request::get("/beacon.js").header("Accept-Encoding", "gzip"));
    let script = io::read_to_string(GzDecoder::new(&reply.body[..])).unwrap();
    assert_eq!(script, include_str!("../../../src/content/tracker.js"));
    assert!(reply.body.len() < 2000, "{} bytes", reply.body.len());
}

#[test]
#[ignore = "needs Chromium"]
fn a_view_and_an_early_event_arrive_in_one_gzipped_batch_with_no_preflight_and_cookies_persist() {
    let (stub, loader) = tags().split_once('\n').unwrap();
    let html = format!("{stub}<script>{}</script>{loader}", snippet(MANUAL, "Install", "js"));
    // This route records a preflight, were there one.
    let config = config().route(
        "path = '/batch'\nhost = 'dig.shop.localhost'\nmethods = ['OPTIONS']\ncontent = 'gif'\ntopic = 'preflight'",
    );
    let mut visit = Visit::prepare(config, &html);
    visit.open("/tea?q=1");
    let records = visit.next_records(2);
    assert_eq!(each(&records, "name"), json!(["page_view", "add_to_cart"]));
    assert_eq!(each(&records, "url"), json!(vec![format!("{}/tea?q=1", visit.site); 2]));
    let properties = json!([{"title": "Tea", "referrer": ""}, {"sku": "A-113", "price": 19.9}]);
    assert_eq!(each(&records, "properties"), properties);
    assert_eq!(records[0]["request_id"], records[1]["request_id"]);
    let times = [&records[0]["event"]["time"], &records[0]["common"]["sent"]].map(|time| time.as_i64().unwrap());
    assert!(times[0] < times[1] && (records[0].time().as_millisecond() - times[1]).abs() < 60_000, "{times:?}");
    assert!(visit.browser.requests().iter().any(|request| request.method == "POST" && request.gzipped));

    visit.wait_for_replies();
    visit.open("/next");
    let later = visit.next_records(2);
    assert_returning(&records[0], &later[0]);
    let ids: BTreeSet<_> = records.iter().chain(&later).map(|record| record["event"]["id"].as_str().unwrap()).collect();
    assert_eq!(ids.len(), 4);
    visit.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn each_change_of_url_and_each_return_from_the_back_forward_cache_is_one_view() {
    let mut visit = arrive(config());
    visit.browser.evaluate(
        "history.pushState({n: 1}, '', '/a'); history.replaceState({n: 2}, ''); history.pushState({n: 3}, '', '/a');
         history.replaceState({n: 4}, '', '/b'); history.back();",
    );
    let records = visit.next_records(3);
    let urls = |paths: [&str; 3]| json!(paths.map(|path| format!("{}{path}", visit.site)));
    assert_eq!(each(&records, "url"), urls(["/a", "/b", "/a"]));
    let referrers: Value = records.iter().map(|record| record["event"]["properties"]["referrer"].clone()).collect();
    assert_eq!(referrers, urls(["/", "/a", "/b"]));
    assert_eq!(visit.browser.evaluate("history.state"), json!({"n": 2}));

    visit.wait_for_replies();
    visit.browser.serve("<body onload='setTimeout(() => history.back())'>");
    visit.open("/away");
    // The count goes on, so this is the same page and not a new load of it.
    let page = records[0]["event"]["id"].as_str().unwrap().strip_suffix("-1").unwrap();
    let view = visit.next_record();
    assert_eq!((&view["event"]["name"], &view["event"]["id"]), (&json!("page_view"), &json!(format!("{page}-4"))));
    visit.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn a_click_on_a_link_that_leaves_the_page_is_recorded() {
    let mut visit = arrive(config());
    visit.browser.serve("<body>No tracker here");
    let link = "<a href=/away onclick=beacongate.track(this.text)>leave</a>";
    visit.browser.evaluate(&format!("document.body.innerHTML = '{link}'; {STOP_TIMERS}"));
    visit.browser.click("a");
    assert_eq!(visit.next_record()["event"]["name"], "leave");
    visit.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn a_tag_included_twice_with_no_stub_and_no_compression_posts_once_to_its_endpoint() {
    let tag = "<script src='https://dig.example.com/beacon.js' data-endpoint='https://dig.example.com/t.gif'></script>";
    let mut visit = Visit::prepare(config(), &format!("<script>delete window.CompressionStream</script>{tag}{tag}"));
    visit.open("/");
    assert_eq!(visit.next_record()["path"], "/t.gif");
    assert!(visit.browser.requests().iter().any(|request| request.url.ends_with("/t.gif") && !request.gzipped));
    visit.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn an_event_that_cannot_be_sent_is_a_warning_and_spares_its_neighbours() {
    let mut visit = arrive(config());
    visit.browser.evaluate(
        "beacongate.track('circular', window); beacongate.track('huge', {text: '茶'.repeat(20000)});
         beacongate.track('large', {text: '茶'.repeat(19900)}); beacongate.track('bare');",
    );
    let records = visit.next_records(2);
    assert_eq!(each(&records, "name"), json!(["large", "bare"]));
    assert_eq!(each(&records, "properties"), json!([{"text": "茶".repeat(19_900)}, null]));
    let complaints = visit.browser.complaints();
    assert!(complaints.len() == 2 && complaints.iter().all(|text| text.starts_with("beacongate:")), "{complaints:?}");
}
