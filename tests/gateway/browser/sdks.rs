//! The makers' browser SDKs, set up as the manual says.

use serde_json::{Value, json};

use super::{STOP_TIMERS, Visit, snippet};
use crate::harness::{Config, Outlet, Record, Request, wait_until};

const MANUAL: &str = include_str!("../../../docs/browsers.md");
const KEY: &str = "shop-key-0123456789";
const WRONG_CLOCK: &str = include_str!("../../sdk/wrong_clock.js");
/// What the manual's events say.
const TEXT: &str = "café ☕";

/// Fields are named by JSON pointers into an event.
struct Sdk {
    name: &'static str,
    dialect: &'static str,
    id: &'static str,
    visitor: &'static str,
    session: Option<&'static str>,
    /// A field, and what a page view has there.
    page_view: (&'static str, &'static str),
    /// Where the manual's event has its text.
    text: &'static str,
    log_in: &'static str,
    /// It still knows the user on the next page.
    stores_user: bool,
}

const SNOWPLOW: Sdk = Sdk {
    name: "Snowplow",
    dialect: "snowplow",
    id: "/eid",
    visitor: "/duid",
    session: Some("/sid"),
    page_view: ("/e", "pv"),
    text: "/se_la",
    log_in: r#"snowplow.setUserId("alice")"#,
    stores_user: false,
};

const POSTHOG: Sdk = Sdk {
    name: "PostHog",
    dialect: "posthog",
    id: "/uuid",
    visitor: "/properties/$device_id",
    session: Some("/properties/$session_id"),
    page_view: ("/event", "$pageview"),
    text: "/properties/item",
    log_in: r#"posthog.identify("alice")"#,
    stores_user: true,
};

const SEGMENT: Sdk = Sdk {
    name: "Segment",
    dialect: "segment",
    id: "/messageId",
    visitor: "/anonymousId",
    session: None,
    page_view: ("/type", "page"),
    text: "/properties/item",
    log_in: r#"analytics.identify("alice")"#,
    stores_user: true,
};

const RUDDERSTACK: Sdk =
    Sdk { name: "RudderStack", session: Some("/context/sessionId"), log_in: r#"rudder.identify("alice")"#, ..SEGMENT };

const SENSORS: Sdk = Sdk {
    name: "Sensors",
    dialect: "sensors",
    id: "/_track_id",
    visitor: "/anonymous_id",
    session: Some("/properties/$event_session_id"),
    page_view: ("/event", "$pageview"),
    text: "/properties/item",
    log_in: r#"sensors.login("alice")"#,
    stores_user: true,
};

const AMPLITUDE: Sdk = Sdk {
    name: "Amplitude",
    dialect: "amplitude",
    id: "/insert_id",
    visitor: "/device_id",
    session: Some("/session_id"),
    page_view: ("/event_type", "[Amplitude] Page Viewed"),
    text: "/event_properties/item",
    log_in: r#"amplitude.setUserId("alice")"#,
    stores_user: true,
};

const MIXPANEL: Sdk = Sdk {
    name: "Mixpanel",
    dialect: "mixpanel",
    id: "/properties/$insert_id",
    visitor: "/properties/$device_id",
    session: None,
    page_view: ("/event", "$mp_web_page_view"),
    text: "/properties/item",
    log_in: r#"mixpanel.identify("alice")"#,
    stores_user: true,
};

fn field<'a>(record: &'a Record, pointer: &str) -> &'a Value {
    record["event"].pointer(pointer).unwrap_or(&Value::Null)
}

/// An id as a record has it: RudderStack's session is a number in the event.
fn as_text(id: &Value) -> String {
    id.as_str().map_or_else(|| id.to_string(), String::from)
}

impl Sdk {
    fn html(&self) -> String {
        [snippet(MANUAL, "Opting out", "html"), snippet(MANUAL, self.name, "html")].concat().replace("WRITE_KEY", KEY)
    }

    fn config(&self) -> Config {
        let keys = if self.dialect == "snowplow" { String::new() } else { format!("write_keys = ['{KEY}']") };
        let (dialect, prefix) = (self.dialect, if self.dialect == "amplitude" { "/amplitude" } else { "/" });
        let route = format!("prefix = '{prefix}'\ncontent = 'beacon'\ndialect = '{dialect}'\ntopic = 'sdk'\n{keys}");
        Config::new().route(&route).table("[privacy]", "opt_out_cookie = 'optout'")
    }

    fn prepare(&self) -> Visit {
        Visit::prepare(self.config(), &self.html())
    }

    /// The manual's call, with another text.
    fn track(&self, text: &str) -> String {
        snippet(MANUAL, self.name, "js").replace(TEXT, text)
    }

    /// What the page did: `view`, or a tracked event's text. `None` for what an SDK adds, such as `$pageleave`.
    fn action<'a>(&self, record: &'a Record) -> Option<&'a str> {
        let (pointer, value) = self.page_view;
        if field(record, pointer) == value { Some("view") } else { field(record, self.text).as_str() }
    }

    fn actions<'a>(&self, records: &'a [Record]) -> Vec<&'a str> {
        records.iter().filter_map(|record| self.action(record)).collect()
    }

    /// Adds to `records`, without repeats, until they hold `count` actions.
    #[track_caller]
    fn collect(&self, visit: &mut Visit, records: &mut Vec<Record>, count: usize) {
        wait_until(&format!("action {count}"), || {
            for record in visit.gateway.tail().records() {
                assert!(record["topic"] == "sdk" && record["dialect"] == self.dialect, "{record:?}");
                assert!(!record.line.contains(KEY), "{record:?}");
                if records.iter().all(|known| field(known, self.id) != field(&record, self.id)) {
                    records.push(record);
                }
            }
            self.actions(records).len() >= count
        });
    }

    /// Opens a page, and waits until its view has been recorded and answered.
    #[track_caller]
    fn view(&self, visit: &mut Visit, records: &mut Vec<Record>, path: &str) {
        let count = self.actions(records).len() + 1;
        visit.open(path);
        self.collect(visit, records, count);
        visit.wait_for_replies();
    }

    /// Loads two pages, tracks an event on each, and closes the tab with the last still queued.
    /// `start_queueing` makes the SDK queue its events, and `is_queued` holds once the event is in that queue.
    fn delivers(&self, mut visit: Visit, start_queueing: &str, is_queued: &str) -> Vec<Record> {
        let (mut records, track) = (Vec::new(), self.track(TEXT));
        self.view(&mut visit, &mut records, "/");
        visit.browser.evaluate(&format!("{track} null"));
        self.collect(&mut visit, &mut records, 2);
        visit.wait_for_replies();
        self.view(&mut visit, &mut records, "/next");
        visit.browser.evaluate(&format!("{STOP_TIMERS} (async () => {{ {start_queueing} {track} }})()"));
        visit.browser.wait_until(is_queued);
        self.collect(&mut visit, &mut records, 3);
        assert_eq!(self.actions(&records).len(), 3, "the event left before the tab closed");
        visit.browser.close_tab();
        self.collect(&mut visit, &mut records, 4);

        assert_eq!(visit.browser.complaints(), [""; 0]);
        assert_eq!(self.actions(&records), ["view", TEXT, "view", TEXT]);
        assert!(records.iter().all(|record| record.text("uuid") == records[0].text("uuid")), "{records:#?}");
        records
    }

    fn keeps_one_visitor_through_a_login(&self) {
        assert!(MANUAL.contains(self.log_in));
        let (mut visit, mut records) = (self.prepare(), Vec::new());
        for path in ["/", "/tea", "/login"] {
            self.view(&mut visit, &mut records, path);
        }
        // PostHog's may still be on its way from the page before.
        let is_late = |record: &Record| field(record, "/event") == "$pageleave";
        records.retain(|record| !is_late(record));
        let before_login = records.len();
        visit.browser.evaluate(&format!("(async () => {{ await {}; {} }})()", self.log_in, self.track(TEXT)));
        self.collect(&mut visit, &mut records, 4);
        visit.wait_for_replies();
        if self.stores_user {
            self.view(&mut visit, &mut records, "/account");
        }
        assert_eq!(visit.browser.complaints(), [""; 0]);

        let visitor = as_text(field(&records[0], self.visitor));
        let first_view = records.iter().find(|record| self.action(record).is_some()).unwrap();
        let session = self.session.map(|pointer| as_text(field(first_view, pointer)));
        for (index, record) in records.iter().filter(|record| !is_late(record)).enumerate() {
            // Sensors' plugin gives its session only to events of this type.
            let session = session.as_ref().filter(|_| self.dialect != "sensors" || field(record, "/type") == "track");
            let expected = json!([visitor, session, (index >= before_login).then_some("alice")]);
            assert_eq!(json!([record["uuid"], record["ssid"], record["ucid"]]), expected, "{record:?}");
        }
    }

    fn gives_the_common_fields_despite_a_wrong_clock(&self) {
        let mut visit = Visit::prepare(self.config(), &format!("<script>{WRONG_CLOCK}</script>{}", self.html()));
        let (start, mut records) = (jiff::Timestamp::now() - jiff::SignedDuration::from_secs(1), Vec::new());
        self.view(&mut visit, &mut records, "/tea?size=2");
        visit.browser.evaluate(&format!("{} null", self.track(TEXT)));
        self.collect(&mut visit, &mut records, 2);
        records.retain(|record| self.action(record).is_some());
        for record in &records {
            assert!(record.text("event_id").contains(&as_text(field(record, self.id))), "{record:?}");
            assert_eq!(record["page_url"], format!("{}/tea?size=2", visit.site), "{record:?}");
            assert!((start..=record.time()).contains(&record.text("event_time").parse().unwrap()), "{record:?}");
        }
        assert_eq!(records[1]["event_name"], "add");
    }

    fn delivers_after_a_503(&self) {
        let mut outlet = Outlet::down();
        let config = self.config().journal("memory_limit = '256KiB'\nspill_limit = '4KiB'").without_record_file();
        let mut visit = Visit::prepare(config.sink("out", &outlet.sink()), &self.html());
        let mut connection = visit.gateway.connect();
        wait_until("a full journal", || (0..100).all(|_| connection.send(&Request::pixel("{}")).status == 503));
        visit.open("/");
        wait_until("a refusal", || visit.browser.requests().iter().any(|request| request.status == Some(503)));
        outlet.set_up(true);
        wait_until("the page view", || self.actions(&outlet.tail.records()).contains(&"view"));
    }

    /// `queue` is where in `localStorage` the SDK keeps what it has yet to send.
    fn drops_its_events_for_a_wrong_key(&self, status: u16, queue: &str) {
        let mut visit = Visit::prepare(self.config(), &self.html().replace(KEY, "not-listed"));
        visit.open("/tea");
        wait_until("a refusal", || visit.browser.requests().iter().any(|request| request.status == Some(status)));
        visit.browser.wait_until(&format!("localStorage['{queue}'] === '[]'"));
        visit.gateway.assert_no_records();
    }

    fn stops_for_the_opt_out_cookie(&self) {
        let (mut visit, mut records) = (self.prepare(), Vec::new());
        let set_cookie = |visit: &mut Visit, value: &str| {
            visit.browser.evaluate(&format!("document.cookie = 'optout={value}; Domain=shop.localhost; Path=/'"));
        };
        visit.browser.serve("<body>No SDK here");
        visit.open("/");
        set_cookie(&mut visit, "1");
        visit.serve(&self.html());
        visit.open("/opted-out");
        visit.browser.evaluate(&format!("{} null", self.track("from the start")));
        assert_eq!(visit.browser.evaluate("document.cookie"), "optout=1");
        let gateway = visit.gateway.browser_origin();
        assert!(visit.browser.requests().iter().all(|request| !request.url.starts_with(&gateway)));

        set_cookie(&mut visit, "0");
        self.view(&mut visit, &mut records, "/opted-in");
        for (value, text) in [("yes", "on this page"), ("false", "allowed")] {
            set_cookie(&mut visit, value);
            // Segment's and Amplitude's calls give a promise, which settles once the event is on its way or dropped.
            let call = self.track(text);
            visit
                .browser
                .evaluate(&format!("(async () => {{ const result = await {call} await result?.promise; }})()"));
            visit.wait_for_replies();
        }
        self.collect(&mut visit, &mut records, 2);
        assert_eq!(self.actions(&records), ["view", "allowed"]);
        assert!(records.iter().all(|record| !record.line.contains(r#"/opted-out""#)), "{records:#?}");
        let mut complaints = visit.browser.complaints();
        // What Amplitude's SDK says of an event that a plugin drops.
        complaints.retain(|complaint| complaint != "Amplitude Logger [Error]: ");
        assert_eq!(complaints, [""; 0]);
    }
}

/// The SDK flushes after each reply as well as by its timer. This leaves only the flush at the page's end.
const HOLD_MIXPANELS_QUEUE: &str = "const batcher = mixpanel.request_batchers.events, flush = batcher.flush;
    batcher.flush = async (options) => options?.unloading && flush.call(batcher, options);";

macro_rules! tests {
    ($($name:ident: $body:expr;)*) => {$(
        #[test]
        #[ignore = "needs Chromium"]
        fn $name() {
            $body;
        }
    )*};
}

tests! {
    snowplow_delivers_across_page_loads_and_as_the_tab_closes: SNOWPLOW.delivers(
        SNOWPLOW.prepare(), "snowplow.setBufferSize(10);", "Object.values(localStorage).join().includes('café')"
    );
    posthog_delivers_across_page_loads_and_as_the_tab_closes: POSTHOG.delivers(POSTHOG.prepare(), "", "stopped > 0");
    segment_delivers_across_page_loads_and_as_the_tab_closes: SEGMENT.delivers(SEGMENT.prepare(), "", "stopped > 0");
    amplitude_delivers_across_page_loads_and_as_the_tab_closes: AMPLITUDE.delivers(
        AMPLITUDE.prepare(), "", "stopped > 0 && Object.values(localStorage).join().includes('café')"
    );
    mixpanel_delivers_across_page_loads_and_as_the_tab_closes: MIXPANEL.delivers(
        MIXPANEL.prepare(), HOLD_MIXPANELS_QUEUE, "Object.values(localStorage).join().includes('café')"
    );

    snowplow_keeps_one_visitor_through_a_login: SNOWPLOW.keeps_one_visitor_through_a_login();
    posthog_keeps_one_visitor_through_a_login: POSTHOG.keeps_one_visitor_through_a_login();
    segment_keeps_one_visitor_through_a_login: SEGMENT.keeps_one_visitor_through_a_login();
    rudderstack_keeps_one_visitor_through_a_login: RUDDERSTACK.keeps_one_visitor_through_a_login();
    sensors_keeps_one_visitor_through_a_login: SENSORS.keeps_one_visitor_through_a_login();
    amplitude_keeps_one_visitor_through_a_login: AMPLITUDE.keeps_one_visitor_through_a_login();
    mixpanel_keeps_one_visitor_through_a_login: MIXPANEL.keeps_one_visitor_through_a_login();

    snowplow_stops_for_the_opt_out_cookie: SNOWPLOW.stops_for_the_opt_out_cookie();
    posthog_stops_for_the_opt_out_cookie: POSTHOG.stops_for_the_opt_out_cookie();
    segment_stops_for_the_opt_out_cookie: SEGMENT.stops_for_the_opt_out_cookie();
    rudderstack_stops_for_the_opt_out_cookie: RUDDERSTACK.stops_for_the_opt_out_cookie();
    sensors_stops_for_the_opt_out_cookie: SENSORS.stops_for_the_opt_out_cookie();
    amplitude_stops_for_the_opt_out_cookie: AMPLITUDE.stops_for_the_opt_out_cookie();
    mixpanel_stops_for_the_opt_out_cookie: MIXPANEL.stops_for_the_opt_out_cookie();

    snowplow_gives_the_common_fields: SNOWPLOW.gives_the_common_fields_despite_a_wrong_clock();
    posthog_gives_the_common_fields: POSTHOG.gives_the_common_fields_despite_a_wrong_clock();
    segment_gives_the_common_fields: SEGMENT.gives_the_common_fields_despite_a_wrong_clock();
    rudderstack_gives_the_common_fields: RUDDERSTACK.gives_the_common_fields_despite_a_wrong_clock();
    sensors_gives_the_common_fields: SENSORS.gives_the_common_fields_despite_a_wrong_clock();
    amplitude_gives_the_common_fields: AMPLITUDE.gives_the_common_fields_despite_a_wrong_clock();
    mixpanel_gives_the_common_fields: MIXPANEL.gives_the_common_fields_despite_a_wrong_clock();

    amplitude_delivers_after_a_503: AMPLITUDE.delivers_after_a_503();
    mixpanel_delivers_after_a_503: MIXPANEL.delivers_after_a_503();
    amplitude_gives_up_on_a_wrong_key: AMPLITUDE.drops_its_events_for_a_wrong_key(400, "AMP_unsent_not-listed");
    mixpanel_gives_up_on_a_wrong_key: MIXPANEL.drops_its_events_for_a_wrong_key(401, "__mpq_not-listed_ev");
}

#[test]
#[ignore = "needs Chromium"]
fn rudderstack_with_beacons_delivers_across_page_loads_and_as_the_tab_closes() {
    let options = "useBeacon: true, beaconQueueOptions: { flushQueueInterval: 1000 }, configUrl:";
    let visit = Visit::prepare(RUDDERSTACK.config(), &RUDDERSTACK.html().replace("configUrl:", options));
    // Its flush timer is always running. Timers fire in order, so after this one that timer has been stopped too.
    let records = RUDDERSTACK.delivers(visit, "await new Promise((resolve) => start(resolve, 1000));", "stopped > 0");
    assert!(records.iter().all(|record| record["path"] == "/beacon/v1/batch"), "{records:#?}");
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_and_the_gateway_read_the_opt_out_cookie_alike() {
    let config = Config::new().table("[privacy]", "opt_out_cookie = 'optout'");
    let mut visit = Visit::prepare(config, snippet(MANUAL, "Opting out", "html"));
    visit.open("/");
    visit.browser.evaluate("document.cookie = 'no_optout=1'; document.cookie = 'optout_at=1'");
    assert_eq!(visit.browser.evaluate("hasOptedOut()"), false);
    let opting_out = ["1", "true", "00", "False", "false1", r#""1""#, r#""0"#].map(|value| (value, true));
    let staying = ["", "0", "false", r#""""#, r#""0""#, r#""false""#].map(|value| (value, false));
    for (value, expected) in opting_out.into_iter().chain(staying) {
        let by_page = visit.browser.evaluate(&format!("document.cookie = 'optout={value}'; hasOptedOut()"));
        visit.gateway.send(&Request::pixel("{}").header("Cookie", format!("optout={value}")));
        assert_eq!((by_page, visit.gateway.records().is_empty()), (json!(expected), expected), "{value}");
    }
}

/// Chromium refuses `keepalive` requests once 64 KiB of them have replies that it has not finished with.
#[test]
#[ignore = "needs Chromium"]
fn the_sdks_that_are_told_to_use_keepalive_go_on_past_64_kib() {
    for sdk in [SNOWPLOW, SEGMENT] {
        let mut visit = sdk.prepare();
        visit.open("/");
        visit.next_record();
        let track = sdk.track(&"x".repeat(1000));
        for _ in 0..8 {
            visit.wait_for_replies();
            visit.browser.evaluate(&format!("{} null", track.repeat(10)));
            visit.next_records(10);
        }
        visit.wait_for_replies();
        visit.finish();
    }
}
