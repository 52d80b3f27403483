//! A day with known answers, sent by the makers' own SDKs and the page tracker, and read by `docs/queries.md`.

mod relay;

use std::fs;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tempfile::TempDir;

use self::relay::Relay;
use super::KEY;
use super::sdks::{Application, config};
use crate::harness::{Browser, CREDENTIALS, Config, Gateway, Load, Minio, Request, Traffic, wait_until, write_geoip};

const QUERIES: &str = include_str!("../../../../docs/queries.md");
const TRACKER: &str = include_str!("../../../../docs/tracker.md");
const WRONG_CLOCK: &str = include_str!("../../../sdk/wrong_clock.js");

const CHROME: &str =
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 Safari/537.36";
const SAFARI: &str = "Mozilla/5.0 (iPhone; CPU iPhone OS 18_0 like Mac OS X) AppleWebKit/605.1.15 \
                      (KHTML, like Gecko) Version/18.0 Mobile/15E148 Safari/604.1";
const FIREFOX: &str = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0";
const GOOGLEBOT: &str = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)";

const PLACES: &[&str] = &["203.0.113.0/24,IS", "198.51.100.0/24,NO", "127.0.0.0/8,JP"];

/// A name, an address and an agent.
type Device = (&'static str, &'static str, &'static str);
const ANNS_LAPTOP: Device = ("laptop", "203.0.113.1", CHROME);
const ANNS_PHONE: Device = ("phone", "198.51.100.1", SAFARI);
const BOBS_DESKTOP: Device = ("desktop", "198.51.100.2", FIREFOX);
const CRAWLER: Device = ("crawler", "203.0.113.2", GOOGLEBOT);

/// Minutes ago, the device, its session, the user, the event and the page.
type Step = (u32, Device, u32, Option<&'static str>, &'static str, &'static str);

/// Each maker's SDK sends this, with visitors of its own. Segment's and Mixpanel's have no place for the session.
const STORY: &[Step] = &[
    // Sent a day late.
    (1440, ANNS_LAPTOP, 1, None, "view_item", "/tea"),
    (100, ANNS_LAPTOP, 2, None, "view_item", "/tea"),
    (95, ANNS_LAPTOP, 2, None, "add_to_cart", "/cart"),
    (92, ANNS_LAPTOP, 2, Some("ann"), "login", "/cart"),
    (90, ANNS_LAPTOP, 2, Some("ann"), "purchase", "/cart"),
    // One session by its id, and two by the gap.
    (50, ANNS_PHONE, 3, Some("ann"), "view_item", "/tea"),
    (10, ANNS_PHONE, 3, Some("ann"), "view_item", "/tea#reviews"),
    // Out of the funnel's order, and with a gap on each side of 30 minutes.
    (120, BOBS_DESKTOP, 2, None, "add_to_cart", "/cart?from=mail"),
    (91, BOBS_DESKTOP, 2, None, "view_item", "/tea"),
    (60, BOBS_DESKTOP, 3, None, "view_item", "/cups"),
    (9, CRAWLER, 1, None, "view_item", "/tea"),
    (8, CRAWLER, 1, None, "add_to_cart", "/cart"),
];

fn story(maker: &str, site: &str) -> String {
    // A Mixpanel event has no place for an agent, so a server cannot tell of a bot.
    let steps = STORY.iter().filter(|step| maker != "mixpanel" || step.1 != CRAWLER);
    let steps = steps.map(|(minutes_ago, (device, address, agent), session, user, name, page)| {
        let mut step = json!({
            "minutes_ago": minutes_ago, "device": format!("{maker}-{device}"), "address": address, "agent": agent,
            "session": session, "name": name, "url": format!("{site}{page}"),
        });
        if let Some(user) = user {
            step["user"] = format!("{maker}-{user}").into();
        }
        step
    });
    steps.collect::<Value>().to_string()
}

fn first_block(page: &'static str, language: &str) -> &'static str {
    page.split_once(&format!("```{language}\n")).and_then(|(_, rest)| rest.split_once("```")).unwrap().0
}

/// A time zone in which it is about noon, so that no day ends during a test.
struct Noon {
    zone: String,
    yesterday: String,
    today: String,
}

impl Noon {
    fn find() -> Self {
        let now = Timestamp::now();
        let hours_behind = now.as_second() / 3600 % 24 - 12;
        // Noon there falls on the same date as now does in UTC.
        let date = |time: Timestamp| time.to_string()[..10].to_owned();
        let (yesterday, today) = (date(now - SignedDuration::from_hours(24)), date(now));
        Self { zone: format!("Etc/GMT{hours_behind:+}"), yesterday, today }
    }

    /// The rows of each of the page's queries, by its heading.
    fn ask(&self, gateway: &Gateway) -> Value {
        self.run(QUERIES, gateway)
    }

    /// The same of a copy of the bucket, as the page says to.
    fn ask_bucket(&self, minio: &Minio, gateway: &Gateway) -> Value {
        for key in minio.keys() {
            let path = gateway.path("lake").join(&key);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, minio.object(&key))).unwrap();
        }
        self.run(&QUERIES.replace("'events/*.jsonl'", "'lake/**/*.jsonl.*'"), gateway)
    }

    fn run(&self, queries: &str, gateway: &Gateway) -> Value {
        let folder = gateway.path("");
        let env = [("QUERIES", queries), ("ZONE", &self.zone), ("FOLDER", folder.to_str().unwrap())];
        let (succeeded, output) = Application::spawn("python", include_str!("../../../sdk/day/ask.py"), &env).finish();
        assert!(succeeded, "{output}");
        serde_json::from_str(&output).unwrap()
    }
}

fn play_on_servers(gateway: &Gateway, site: &str) {
    // These SDKs send an id and a time of sending, so their clock is wrong.
    let node = format!("{WRONG_CLOCK}{}", include_str!("../../../sdk/day/play.mjs"));
    let by_node = ["snowplow", "segment", "posthog", "amplitude"].map(|maker| (maker, "js", node.as_str()));
    let by_python = ["sensors", "mixpanel"].map(|maker| (maker, "python", include_str!("../../../sdk/day/play.py")));
    let start = |(maker, language, text)| {
        let relay = Relay::to(gateway);
        // Sensors' events have no id to tell a retry by.
        if maker != "sensors" {
            relay.lose_next_reply();
        }
        let (url, story) = (format!("http://127.0.0.1:{}", relay.port), story(maker, site));
        let env = [("GATEWAY", url.as_str()), ("WRITE_KEY", KEY), ("MAKER", maker), ("STORY", &story)];
        (maker, Application::spawn(language, text, &env))
    };
    let applications: Vec<_> = by_node.into_iter().chain(by_python).map(start).collect();
    for (maker, application) in applications {
        assert_eq!(application.finish(), (true, String::new()), "{maker}");
    }
}

/// Carol, whose clock is wrong, and then a bot. Returns the site's origin.
fn play_in_a_browser(gateway: &mut Gateway) -> String {
    let (mut browser, relay) = (Browser::start(), Relay::to(gateway));
    let origin = format!("http://dig.shop.localhost:{}", relay.port);
    let tags = first_block(TRACKER, "html").replace("https://dig.example.com", &origin);
    let site = browser.serve(&format!("<!doctype html><script>{WRONG_CLOCK}</script>{tags}"));
    let mut settle = |browser: &mut Browser, count| {
        gateway.tail().next_records(count);
        wait_until("the browser's replies", || browser.requests().iter().all(|request| request.status.is_some()));
    };

    browser.open(&format!("{site}/tea"));
    settle(&mut browser, 1);
    relay.lose_next_reply();
    // As if her laptop slept for a day with the first event still queued.
    browser.evaluate(
        "clock.error -= 864e5; beacongate.track('view_item'); clock.error += 864e5; beacongate.track('view_item')",
    );
    settle(&mut browser, 4);
    browser.evaluate("document.cookie = 'user=carol; Domain=shop.localhost; Path=/'");
    browser.evaluate("history.pushState(null, '', '/cart'); beacongate.track('add_to_cart')");
    settle(&mut browser, 2);

    browser.become_stranger(GOOGLEBOT);
    browser.open(&format!("{site}/tea"));
    settle(&mut browser, 1);
    site
}

/// Gives the files and the bucket a second copy of a topic's records, as a sink gets after a crash.
fn redeliver(gateway: &mut Gateway, topic: &str) {
    let lines: String = gateway.records().into_iter().map(|record| record.line + "\n").collect();
    fs::write(gateway.path("again.jsonl"), lines).unwrap();
    gateway.stop();
    for sink in ["files", "lake"] {
        let mut replay = gateway.replay(sink);
        replay.args(["--topic", topic]).arg(gateway.path("again.jsonl")).env("WRITE_KEY", KEY).envs(CREDENTIALS);
        let output = replay.output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

#[test]
#[ignore = "needs Chromium, Python, Node, the SDKs, DuckDB, MinIO and libmaxmind-db-writer-perl"]
fn the_queries_give_the_known_answers_for_a_day_from_every_sdk() {
    let (noon, folder) = (Noon::find(), TempDir::new().unwrap());
    write_geoip(&folder.path().join("places.mmdb"), PLACES);
    let minio = Minio::start();
    let mut gateway = minio
        .sink(config(), "")
        .identity(&format!("timezone = '{}'\nuser_cookie = 'user'", noon.zone))
        .route("path = '/beacon.js'\ncontent = 'tracker'")
        .table("[enrich]", "geoip = 'places.mmdb'\nuser_agent = true")
        .table("", first_block(QUERIES, "toml"))
        .start_in(folder);
    let site = play_in_a_browser(&mut gateway);
    play_on_servers(&gateway, &site);
    redeliver(&mut gateway, "sensors");

    let (Noon { yesterday, today, .. }, page) = (&noon, |path| format!("{site}{path}"));
    let expected = json!({
        "Duplicates": [
            ["amplitude", 24, 0, 12], ["beacon", 8, 0, 2], ["mixpanel", 20, 0, 10], ["posthog", 24, 0, 12],
            ["segment", 24, 0, 12], ["sensors", 24, 12, 0], ["snowplow", 24, 0, 12],
        ],
        // Six Anns and Carol, and today six Bobs too.
        "Daily visitors": [[yesterday, 7, 0], [today, 13, 7]],
        // Four SDKs have 4 by id, of which 2 bounce. Two have 5 by the gap, of which 3 bounce. Carol has 1.
        "Sessions": [[yesterday, 7], [today, 27]],
        "Bounce rate": [[yesterday, 100.0], [today, 51.9]],
        "Top pages": [[page("/tea"), 13, 33], [page("/cart"), 13, 26], [page("/cups"), 6, 6]],
        "A funnel": [[13, 7, 6]],
        // Mixpanel's visitors have no browser.
        "Countries and browsers": [
            ["IS", "Chrome", 5], ["NO", "Firefox", 5], ["NO", "Safari", 5], ["NO", null, 2], ["IS", null, 1],
            ["JP", "Chrome", 1],
        ],
    });
    assert_eq!(noon.ask(&gateway), expected);
    assert_eq!(noon.ask_bucket(&minio, &gateway), expected);
}

#[test]
#[ignore = "needs Python, DuckDB and MinIO"]
fn the_queries_read_all_of_an_object_that_was_compressed_in_many_stretches() {
    for compression in ["gzip", "zstd"] {
        let (noon, minio) = (Noon::find(), Minio::start());
        let config = Config::new().without_record_file().table("", first_block(QUERIES, "toml"));
        let mut gateway = minio.sink(config, &format!("compression = '{compression}'")).start();
        Load::start(&gateway, Traffic { padding: 1000, ..Traffic::of(5000) }).finish().assert_all_accepted();
        gateway.stop();
        let answers = noon.ask_bucket(&minio, &gateway);
        assert!(answers["Duplicates"][0][1].as_u64() >= Some(5000), "{answers}");
        assert_eq!(answers, noon.ask(&gateway));
    }
}

#[test]
#[ignore = "needs Python and DuckDB"]
fn the_queries_take_files_with_no_optional_field_and_pass_over_what_is_no_event() {
    let noon = Noon::find();
    let config = Config::new().route("path = '/page'\ncontent = 'gif'\ntopic = 'pages'");
    let mut gateway = config.table("", first_block(QUERIES, "toml")).start();
    let anonymous = Request::pixel("{}").header("SP-Anonymous", "*");
    for request in [Request::pixel("{}"), anonymous, Request::pixel("{"), Request::get("/page")] {
        gateway.send(&request).assert_gif();
    }
    gateway.stop();
    let expected = json!({
        "Duplicates": [["beacon", 2, 0, 0]],
        "Daily visitors": [[noon.today, 1, 0]],
        "Sessions": [[noon.today, 1]],
        "Bounce rate": [],
        "Top pages": [],
        "A funnel": [[0, 0, 0]],
        "Countries and browsers": [[null, null, 1]],
    });
    assert_eq!(noon.ask(&gateway), expected);
}
