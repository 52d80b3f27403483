//! The makers' browser SDKs, set up as the manual says.

use serde_json::Value;

use super::{STOP_TIMERS, Visit, snippet, steady_sessions};
use crate::harness::{Record, wait_until};

const MANUAL: &str = include_str!("../../../docs/browsers.md");
const KEY: &str = "shop-key-0123456789";

/// Fields are named by JSON pointers into an event.
struct Sdk {
    name: &'static str,
    has_key: bool,
    id: &'static str,
    /// A field, and what a page view has there.
    page_view: (&'static str, &'static str),
    /// Where the manual's event has its text.
    text: &'static str,
    /// Makes the SDK queue its events, if it does not already.
    start_queueing: &'static str,
    /// Holds once the event is in that queue.
    is_queued: &'static str,
}

fn field<'a>(record: &'a Record, pointer: &str) -> &'a Value {
    record["event"].pointer(pointer).unwrap_or(&Value::Null)
}

fn prepare(name: &str, has_key: bool) -> Visit {
    let keys = if has_key { format!("write_keys = ['{KEY}']") } else { String::new() };
    let route = format!("prefix = '/'\ncontent = 'beacon'\ndialect = '{}'\ntopic = 'sdk'\n{keys}", name.to_lowercase());
    Visit::prepare(steady_sessions().route(&route), &snippet(MANUAL, name, "html").replace("WRITE_KEY", KEY))
}

impl Sdk {
    /// Loads two pages, tracks an event on each, and closes the tab with the last still queued.
    fn deliver(&self) -> Vec<Record> {
        let mut visit = prepare(self.name, self.has_key);
        let (dialect, track) = (self.name.to_lowercase(), snippet(MANUAL, self.name, "js"));

        let mut records: Vec<Record> = Vec::new();
        let mut wait_for = |visit: &mut Visit, count: usize| {
            wait_until(&format!("event {count}"), || {
                for record in visit.gateway.tail().records() {
                    assert!(record["topic"] == "sdk" && record["dialect"] == dialect, "{record:?}");
                    assert!(!record.line.contains(KEY), "{record:?}");
                    let is_repeat = records.iter().any(|known| field(known, self.id) == field(&record, self.id));
                    if !is_repeat && field(&record, "/event") != "$pageleave" {
                        records.push(record);
                    }
                }
                records.len() >= count
            });
            records.len()
        };
        visit.open("/");
        wait_for(&mut visit, 1);
        visit.browser.evaluate(&format!("{track} null"));
        wait_for(&mut visit, 2);
        visit.wait_for_replies();
        visit.open("/next");
        wait_for(&mut visit, 3);
        visit.wait_for_replies();
        visit.browser.evaluate(&format!("{STOP_TIMERS} {} {track} null", self.start_queueing));
        visit.browser.wait_until(self.is_queued);
        assert_eq!(wait_for(&mut visit, 3), 3, "the event left before the tab closed");
        visit.browser.close_tab();
        wait_for(&mut visit, 4);

        assert_eq!(visit.browser.complaints(), [""; 0]);
        assert_eq!(records.len(), 4, "{records:#?}");
        for (record, (pointer, value)) in records.iter().zip([self.page_view, (self.text, "café ☕")].repeat(2)) {
            assert_eq!(field(record, pointer), value, "{record:?}");
            assert_eq!(record.text("uuid"), records[0].text("uuid"));
        }
        records
    }
}

#[test]
#[ignore = "needs Chromium"]
fn snowplow_delivers_across_page_loads_and_as_the_tab_closes() {
    let sdk = Sdk {
        name: "Snowplow",
        has_key: false,
        id: "/eid",
        page_view: ("/e", "pv"),
        text: "/se_la",
        start_queueing: "snowplow.setBufferSize(10);",
        is_queued: "Object.values(localStorage).join().includes('café')",
    };
    let records = sdk.deliver();
    assert_eq!(&records[0]["uuid"], field(&records[0], "/duid"));
    assert!(records.iter().all(|record| record.text("ssid") == records[0].text("ssid")), "{records:#?}");
}

#[test]
#[ignore = "needs Chromium"]
fn posthog_delivers_across_page_loads_and_as_the_tab_closes() {
    let sdk = Sdk {
        name: "PostHog",
        has_key: true,
        id: "/uuid",
        page_view: ("/event", "$pageview"),
        text: "/properties/item",
        start_queueing: "",
        is_queued: "stopped > 0",
    };
    let records = sdk.deliver();
    assert_eq!(&records[0]["uuid"], field(&records[0], "/properties/distinct_id"));
}

#[test]
#[ignore = "needs Chromium"]
fn segment_delivers_across_page_loads_and_as_the_tab_closes() {
    let sdk = Sdk {
        name: "Segment",
        has_key: true,
        id: "/messageId",
        page_view: ("/type", "page"),
        text: "/properties/item",
        start_queueing: "",
        is_queued: "stopped > 0",
    };
    let records = sdk.deliver();
    assert_eq!(&records[0]["uuid"], field(&records[0], "/anonymousId"));
}

/// Chromium refuses `keepalive` requests once 64 KiB of them have replies that it has not finished with.
#[test]
#[ignore = "needs Chromium"]
fn the_sdks_that_are_told_to_use_keepalive_go_on_past_64_kib() {
    for name in ["Snowplow", "Segment"] {
        let mut visit = prepare(name, false);
        visit.open("/");
        visit.next_record();
        let track = snippet(MANUAL, name, "js").replace("café", &"x".repeat(1000));
        for _ in 0..8 {
            visit.wait_for_replies();
            visit.browser.evaluate(&format!("{} null", track.repeat(10)));
            visit.next_records(10);
        }
        visit.wait_for_replies();
        visit.finish();
    }
}
