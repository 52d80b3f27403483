//! Runs the config and the snippets of `docs/clients.md` with the makers' own SDKs.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use serde_json::json;
use tempfile::TempDir;

use super::KEY;
use crate::harness::{Config, Gateway, Outlet, Process, Record, Request, wait_until};
use crate::https;

const MANUAL: &str = include_str!("../../../docs/clients.md");
const FULL: &str = "requests_refused_total{reason=\"journal_full\"}";

/// The language and the text of the first block of code under a heading.
fn block(heading: &str) -> (&'static str, &'static str) {
    let (_, section) = MANUAL.split_once(&format!("# {heading}\n")).expect("the heading");
    section.split("```").nth(1).and_then(|block| block.split_once('\n')).expect("a block of code")
}

pub fn config() -> Config {
    Config::new().env("WRITE_KEY", KEY).table("", block("Clients").1)
}

/// Mixpanel's Python SDK retries only over HTTPS, and its snippet uses nothing else.
fn needs_https(heading: &str) -> bool {
    heading == "Mixpanel for Python"
}

fn start_for(heading: &str, config: Config) -> Gateway {
    if needs_https(heading) { https::start(config) } else { config.start() }
}

pub struct Application {
    process: Process,
    folder: TempDir,
}

impl Application {
    /// `edit` turns the snippet's one option into its alternative.
    fn start(heading: &str, edit: Option<(&str, &str)>, gateway: &Gateway, key: &str) -> Self {
        let (language, text) = block(heading);
        let text = edit.map_or(text.into(), |(from, to)| {
            assert_eq!(text.matches(from).count(), 1);
            text.replace(from, to)
        });
        if !needs_https(heading) {
            return Self::run(language, &text, gateway, key);
        }
        let (url, trusted) = (format!("https://{}", https::address(gateway, "TLS ")), gateway.path("site.pem"));
        let env = [("GATEWAY", url.as_str()), ("WRITE_KEY", key), ("REQUESTS_CA_BUNDLE", trusted.to_str().unwrap())];
        Self::spawn(language, &text, &env)
    }

    fn run(language: &str, text: &str, gateway: &Gateway, key: &str) -> Self {
        Self::spawn(language, text, &[("GATEWAY", &gateway.url()), ("WRITE_KEY", key)])
    }

    pub fn spawn(language: &str, text: &str, variables: &[(&str, &str)]) -> Self {
        let sdks = PathBuf::from(env::var_os("SDKS").expect("SDKS, which tests/run sets"));
        let folder = TempDir::new().unwrap();
        let (program, file) = if language == "js" { ("node", "snippet.mjs") } else { ("python3", "snippet.py") };
        let (mut command, file) = (Command::new(program), folder.path().join(file));
        // Without the rest of the environment, no proxy or setting can lead an SDK elsewhere.
        command.env_clear().env("PATH", env::var_os("PATH").unwrap());
        command.envs(variables.iter().copied());
        if language == "js" {
            symlink(sdks.join("node_modules"), folder.path().join("node_modules")).unwrap();
            // Node's own notices, such as that `fetch` is new, are not the SDK's.
            command.arg("--no-warnings");
        } else {
            command.env("PYTHONPATH", sdks.join("python"));
            command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdk/application.py"));
        }
        fs::write(&file, text).unwrap();
        Self { process: Process::spawn("sdk", command.arg(file), folder.path()), folder }
    }

    /// Whether it succeeded, and all that it printed.
    pub fn finish(mut self) -> (bool, String) {
        let status = self.process.wait();
        (status.success(), fs::read_to_string(self.folder.path().join("sdk.out")).unwrap() + &self.process.log())
    }
}

#[track_caller]
fn assert_each_event_came_once(heading: &str, records: &[Record]) {
    let dialect = heading.split(' ').next().unwrap().to_lowercase();
    let item = match dialect.as_str() {
        "snowplow" => "/se_la",
        "amplitude" => "/event_properties/item",
        _ => "/properties/item",
    };
    let mut names: Vec<_> = records.iter().filter_map(|record| record["event_name"].as_str()).collect();
    names.sort_unstable();
    assert_eq!((names, records.len()), (vec!["add", "buy", "view"], 3), "{records:#?}");
    for record in records {
        assert_eq!(["dialect", "topic", "uuid"].map(|field| record.text(field)), [&dialect, &dialect, "visitor-1"]);
        assert_eq!(record["event"].pointer(item).unwrap(), "café ☕");
        assert!(record.has("event_time") && record.has("event_id") == (dialect != "sensors"), "{record:?}");
        assert!(!record.line.contains(KEY), "{record:?}");
    }
}

fn delivers(heading: &str, edit: Option<(&str, &str)>, method: &str, encoding: Option<&str>) {
    let mut gateway = start_for(heading, config().table("[privacy]", "record_headers = ['content-encoding']"));
    assert_eq!(Application::start(heading, edit, &gateway, KEY).finish(), (true, String::new()));
    let records = gateway.records();
    assert_each_event_came_once(heading, &records);
    assert_eq!((records[0].text("method"), records[0]["headers"]["content-encoding"].as_str()), (method, encoding));
}

/// Its journal stays full until `outlet` comes up.
fn full_gateway(heading: &str, outlet: &Outlet) -> Gateway {
    let config = config().journal("memory_limit = '256KiB'\nspill_limit = '4KiB'");
    let gateway = start_for(heading, config.without_record_file().sink("out", &outlet.sink()));
    let mut connection = gateway.connect();
    wait_until("a full journal", || {
        (0..100).filter(|_| connection.send(&Request::pixel("{}")).status == 200).count() == 0
    });
    gateway
}

fn delivers_after_a_503(heading: &str) {
    let mut outlet = Outlet::down();
    let gateway = full_gateway(heading, &outlet);
    let refused = gateway.metric(FULL);
    let application = Application::start(heading, None, &gateway, KEY);
    wait_until("the SDK to be refused", || gateway.metric(FULL) > refused);
    outlet.set_up(true);
    assert_eq!(application.finish(), (true, String::new()));

    wait_until("room for a last record", || gateway.send(&Request::get("/t.gif?last")).status == 200);
    let mut records = Vec::new();
    wait_until("the last record", || {
        records.extend(outlet.tail.records());
        records.last().is_some_and(|record| record["params"]["last"] == "")
    });
    records.retain(|record| record["topic"] != "beacon");
    assert_each_event_came_once(heading, &records);
}

fn reports_a_503_and_does_not_retry(heading: &str) {
    let outlet = Outlet::down();
    let gateway = full_gateway(heading, &outlet);
    let refused = gateway.metric(FULL);
    let (_, output) = Application::start(heading, None, &gateway, KEY).finish();
    assert!(output.contains("Server Error"), "{output}");
    gateway.assert_metric(FULL, refused + 1);
}

fn reports_a_wrong_key_and_does_not_retry(heading: &str) {
    let mut gateway = start_for(heading, config());
    let (_, output) = Application::start(heading, None, &gateway, "not-listed").finish();
    let words = match heading.split(' ').next().unwrap() {
        "Amplitude" => "Invalid API",
        "Mixpanel" => "write key",
        _ => "401",
    };
    assert!(output.contains(words), "{output}");
    gateway.assert_refusals("wrong_key", 1);
    gateway.assert_no_records();
}

fn keeps_users_apart_despite_a_cookie_jar() {
    let mut gateway = config().table("[privacy]", "record_cookies = ['uuid']").start();
    let application = Application::run("python", include_str!("../../sdk/shared_jar.py"), &gateway, KEY);
    assert_eq!(application.finish(), (true, String::new()));
    let records = gateway.records();
    assert_eq!(records.len(), 16, "{records:#?}");
    for (records, dialect) in records.chunks(4).zip(["snowplow", "segment", "posthog", "sensors"]) {
        assert!(records[0]["new_visitor"] == true && !records[0].has("ssid"), "{records:#?}");
        for (record, user) in records[1..].iter().zip(["alice", "bob", "carol"]) {
            assert_eq!(record["cookies"]["uuid"], records[0]["uuid"], "the jar is not in use: {record:?}");
            // A server's `distinct_id` may be a device's as well as a user's.
            let ucid = (dialect != "posthog").then_some(user);
            let ids = ["dialect", "uuid", "ssid", "ucid"].map(|field| &record[field]);
            assert_eq!(json!(ids), json!([dialect, user, null, ucid]));
        }
    }
}

fn posthog_delivers_100_events_of_11_kb_in_one_batch() {
    let text = block("PostHog for Python").1.replace(r#""gzip""#, r#""none", flush_interval=60"#);
    let text = text.replace(r#"["view", "add", "buy"]"#, "map(str, range(100))");
    let mut gateway = config().start();
    let application = Application::run("python", &text.replace(r#""café ☕""#, r#""x" * 11_000"#), &gateway, KEY);
    assert_eq!(application.finish(), (true, String::new()));
    let records = gateway.records();
    assert_eq!(records.len(), 100);
    for (index, record) in records.iter().enumerate() {
        assert_eq!(record["request_id"], records[0]["request_id"]);
        assert_eq!(record["event"]["event"], index.to_string());
        assert_eq!(record["event"]["properties"]["item"], "x".repeat(11_000));
    }
}

const MIXPANELS_BATCH: &str = "mixpanel.track_batch(events, report)";
const ONE_BY_ONE: &str = "events.forEach(({ event, properties }) => mixpanel.track(event, properties, report))";

fn mixpanel_sends_profiles_groups_and_imports_with_no_secret_in_a_record() {
    let heading = "Mixpanel for Python";
    let calls = r#"mixpanel.people_set("visitor-1", {"plan": "free"})
mixpanel.group_set("company", "acme", {"plan": "free"})
mixpanel.import_data("hush-hush-key", "visitor-1", "old", 1_500_000_000, api_secret="hush-hush-secret")
consumer.flush()"#;
    let mut gateway = start_for(heading, config());
    let (succeeded, output) = Application::start(heading, Some(("consumer.flush()", calls)), &gateway, KEY).finish();
    assert!(succeeded, "{output}");
    let records = gateway.records().split_off(3);
    let summary: Vec<_> = records.iter().map(|record| record.text("path")).collect();
    assert_eq!(summary, ["/engage", "/groups", "/import"]);
    assert_eq!([records[0].text("uuid"), records[2].text("event_time")], ["visitor-1", "2017-07-14T02:40:00.000Z"]);
    for record in records {
        assert!(!record.line.contains(KEY) && !record.line.contains("hush"), "{record:?}");
    }
}

macro_rules! tests {
    ($($name:ident: $body:expr;)*) => {$(
        #[test]
        #[ignore = "needs Python, Node, openssl and the SDKs"]
        fn $name() {
            $body
        }
    )*};
}

tests! {
    the_python_sdks_keep_three_users_apart: keeps_users_apart_despite_a_cookie_jar();

    snowplow_for_python_delivers: delivers("Snowplow for Python", None, "POST", None);
    snowplow_for_python_delivers_by_pixel: delivers("Snowplow for Python", Some(("post", "get")), "GET", None);
    snowplow_for_python_delivers_after_a_503: delivers_after_a_503("Snowplow for Python");

    snowplow_for_node_delivers: delivers("Snowplow for Node", None, "POST", None);
    snowplow_for_node_delivers_by_pixel: delivers("Snowplow for Node", Some(("post", "get")), "GET", None);
    snowplow_for_node_delivers_after_a_503: delivers_after_a_503("Snowplow for Node");

    segment_for_python_delivers_with_gzip: delivers("Segment for Python", None, "POST", Some("gzip"));
    segment_for_python_delivers_without_gzip: delivers("Segment for Python", Some(("True", "False")), "POST", None);
    segment_for_python_delivers_after_a_503: delivers_after_a_503("Segment for Python");
    segment_for_python_reports_a_wrong_key: reports_a_wrong_key_and_does_not_retry("Segment for Python");

    segment_for_node_delivers: delivers("Segment for Node", None, "POST", None);
    segment_for_node_delivers_after_a_503: delivers_after_a_503("Segment for Node");
    segment_for_node_reports_a_wrong_key: reports_a_wrong_key_and_does_not_retry("Segment for Node");

    posthog_for_python_delivers_with_gzip: delivers("PostHog for Python", None, "POST", Some("gzip"));
    posthog_for_python_delivers_without_gzip: delivers("PostHog for Python", Some(("gzip", "none")), "POST", None);
    posthog_for_python_delivers_with_zstd: delivers("PostHog for Python", Some(("gzip", "zstd")), "POST", Some("zstd"));
    posthog_for_python_delivers_a_large_batch: posthog_delivers_100_events_of_11_kb_in_one_batch();
    posthog_for_python_delivers_after_a_503: delivers_after_a_503("PostHog for Python");
    posthog_for_python_reports_a_wrong_key: reports_a_wrong_key_and_does_not_retry("PostHog for Python");

    posthog_for_node_delivers_with_gzip: delivers("PostHog for Node", None, "POST", Some("gzip"));
    posthog_for_node_delivers_without_gzip: delivers("PostHog for Node", Some(("gzip", "none")), "POST", None);
    posthog_for_node_delivers_after_a_503: delivers_after_a_503("PostHog for Node");
    posthog_for_node_reports_a_wrong_key: reports_a_wrong_key_and_does_not_retry("PostHog for Node");

    sensors_for_python_delivers: delivers("Sensors for Python", None, "POST", None);
    sensors_for_python_delivers_after_a_503: delivers_after_a_503("Sensors for Python");
    sensors_for_python_reports_a_wrong_key: reports_a_wrong_key_and_does_not_retry("Sensors for Python");

    amplitude_for_python_delivers: delivers("Amplitude for Python", None, "POST", None);
    amplitude_for_python_delivers_to_batch:
        delivers("Amplitude for Python", Some(("2/httpapi", "batch")), "POST", None);
    amplitude_for_python_delivers_after_a_503: delivers_after_a_503("Amplitude for Python");
    amplitude_for_python_reports_a_wrong_key: reports_a_wrong_key_and_does_not_retry("Amplitude for Python");

    amplitude_for_node_delivers: delivers("Amplitude for Node", None, "POST", None);
    amplitude_for_node_delivers_after_a_503: delivers_after_a_503("Amplitude for Node");
    amplitude_for_node_reports_a_wrong_key: reports_a_wrong_key_and_does_not_retry("Amplitude for Node");

    mixpanel_for_python_delivers: delivers("Mixpanel for Python", None, "POST", None);
    mixpanel_for_python_delivers_after_a_503: delivers_after_a_503("Mixpanel for Python");
    mixpanel_for_python_reports_a_wrong_key: reports_a_wrong_key_and_does_not_retry("Mixpanel for Python");
    mixpanel_for_python_keeps_its_secrets: mixpanel_sends_profiles_groups_and_imports_with_no_secret_in_a_record();

    mixpanel_for_node_delivers: delivers("Mixpanel for Node", None, "POST", None);
    mixpanel_for_node_delivers_singly: delivers("Mixpanel for Node", Some((MIXPANELS_BATCH, ONE_BY_ONE)), "GET", None);
    mixpanel_for_node_reports_a_503: reports_a_503_and_does_not_retry("Mixpanel for Node");
    mixpanel_for_node_reports_a_wrong_key: reports_a_wrong_key_and_does_not_retry("Mixpanel for Node");
}
