//! Which topics scripts may send to, and what becomes of a message for any other.

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tempfile::TempDir;

use crate::harness::{CONFIG_FILE, Config, Gateway, Outlet, Peer, Record, Tail, beacongate, wait_for};

const PRODUCER: &str = "require('resty.kafka.producer'):new({}, { producer_type = 'async' })";

fn with_lua(keys: &str) -> Config {
    Config::new().runner("").table("[lua]", keys)
}

/// `topic` is Lua.
#[track_caller]
fn send(gateway: &Gateway, topic: &str, payload: &str) {
    assert_eq!(gateway.run(&format!("ngx.print({PRODUCER}:send({topic}, 'k\\0', '{payload}'))")).text(), "true");
}

fn file(name: &str, topics: &str) -> String {
    format!("type = 'file'\npath = '{name}'\ntopics = {topics}")
}

/// What `check` says against a config.
fn complaint(config: Config) -> String {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join(CONFIG_FILE), config.text()).unwrap();
    fs::write(folder.path().join("sender.lua"), "return pcall(require, 'resty.kafka.producer')").unwrap();
    let output = beacongate().current_dir(&folder).args(["check", "-c", CONFIG_FILE]).output().unwrap();
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_message_goes_to_each_sink_that_takes_its_topic_by_name_or_by_pattern() {
    let config = with_lua("topics = ['own', 'app_*', '*_log']").sink("apps", &file("{topic}.out", "'app_*'"));
    let mut gateway = config.sink("web", &file("web", "['app_web', 'own']")).start();
    ["app_ios", "own", "web_log", "app_web"].iter().for_each(|topic| send(&gateway, &format!("'{topic}'"), topic));
    assert_eq!(gateway.tail().next_lines(4), ["app_ios", "own", "web_log", "app_web"]);
    assert_eq!(Tail::new(gateway.path("web")).next_lines(2), ["own", "app_web"]);
    gateway.stop();
    let read = |topic: &str| fs::read_to_string(gateway.path(&format!("{topic}.out"))).unwrap_or_default();
    assert_eq!(["app_ios", "app_web", "own", "web_log"].map(read), ["app_ios\n", "app_web\n", "", ""]);
}

#[test]
fn a_message_for_a_topic_that_is_unlisted_invalid_or_one_too_many_is_kept_as_a_rejected_record() {
    let mut gateway = with_lua("topics = 'app_*'\nmax_topics = 2\nrejected_topic = 'strays'").workers(2).start();
    for topic in ["'app_1'", "'app_2'", "'app_1'"] {
        send(&gateway, topic, "fine");
        assert_eq!(gateway.tail().next_lines(1), ["fine"]);
    }
    let long = format!("app_{}", "x".repeat(70_000));
    for (topic, sent, error) in [
        ("'typo'", "typo", "unlisted_topic"),
        ("'app_3'", "app_3", "too_many_topics"),
        (r#"'app_../"\n\255'"#, "app_../\"\n\u{fffd}", "invalid_topic"),
        ("'app_*'", "app_*", "invalid_topic"),
        ("'app_' .. ('x'):rep(7e4)", &long, "invalid_topic"),
        ("''", "", "invalid_topic"),
    ] {
        send(&gateway, topic, "a\\n\\255");
        let record = gateway.tail().next_records(1).remove(0);
        assert_eq!([record.text("topic"), record.text("error")], ["strays", error]);
        assert_eq!(record["sent_topic"].as_str().unwrap_or_default(), sent);
        assert_eq!(BASE64_STANDARD.decode(record.text("sent_key")).unwrap(), b"k\0");
        assert_eq!(record.raw(), b"a\n\xff");
    }
    gateway.assert_metric(r#"events_rejected_total{reason="invalid_topic"}"#, 4);
    gateway.assert_metric("events_accepted_total", 3);
    assert_eq!(gateway.logged(r#"topic "typo" is not listed in lua.topics; its message goes to strays"#), 1);
}

#[test]
fn the_rejected_topic_is_by_default_that_of_the_first_listed_name_and_reaches_its_sink_from_a_timer_too() {
    for (topics, expected) in [("['app_*', 'own', 'other']", "own.rejected"), ("'beacon'", "junk")] {
        let config = with_lua(&format!("topics = {topics}")).beacon("rejected_topic = 'junk'");
        let gateway = config.sink("listing", &file("listing", topics)).start();
        gateway.run(&format!("ngx.timer.at(0, function() {PRODUCER}:send('typo', nil, 'x') end)"));
        let record = Tail::new(gateway.path("listing")).next_records(1).remove(0);
        assert_eq!((record.text("topic"), record.has("sent_key")), (expected, false));
    }
}

#[test]
fn emit_takes_patterns_and_leaves_any_other_topic_to_its_script() {
    let mut gateway = with_lua("topics = ['own', 'app_*']\nmax_topics = 1").start();
    let try_emit = |topic: &str| {
        gateway.run(&format!("ngx.print(select(2, require('beacongate').try_emit('{topic}', '{topic}')))")).text()
    };
    assert_eq!(try_emit("typo"), r#"topic "typo" is not listed in lua.topics"#);
    assert_eq!(try_emit("app_1"), "");
    assert!(try_emit("app_2").contains("lua.max_topics"));
    assert_eq!(try_emit("own"), "");
    assert_eq!(gateway.run("require('beacongate').emit('typo', 'x')").status, 500);
    assert_eq!(gateway.tail().next_lines(2), ["app_1", "own"]);
}

#[test]
fn the_client_finds_the_listed_topics_without_using_up_max_topics() {
    let mut gateway = with_lua("topics = ['own', 'app_*']\nmax_topics = 1").start();
    let finds = |topic: &str| {
        gateway.run(&format!("ngx.print(require('resty.kafka.client'):new():fetch_metadata('{topic}') ~= nil)")).text()
    };
    assert_eq!(["own", "app_1", "typo"].map(finds), ["true", "true", "false"]);
    send(&gateway, "'app_2'", "sent");
    assert_eq!(gateway.tail().next_lines(1), ["sent"]);
}

#[test]
fn a_message_that_has_nowhere_to_go_fails_its_request_though_the_script_ignores_that() {
    // The config cannot show that this script sends.
    let gateway = with_lua("").start();
    assert_eq!(gateway.run(&format!("{PRODUCER}:send('typo', nil, 'x') ngx.say('fine')")).status, 500);
    assert_eq!(gateway.logged("there is no lua.rejected_topic"), 1);
}

#[test]
fn check_asks_for_a_rejected_topic_that_does_not_follow_and_for_a_sink_that_takes_each_topic() {
    let only = |topics: &str, lua: &str| with_lua(lua).without_record_file().sink("only", &file("only", topics));
    for (config, expected) in [
        (with_lua("topics = 'app_*'"), "set lua.rejected_topic"),
        (with_lua("init = 'require [[resty.kafka.producer]]'"), "a script loads resty.kafka.producer"),
        (with_lua("init = 'require \"sender\"'"), "a script loads resty.kafka.producer"),
        (with_lua("topics = 'a*b*'"), "use one `*`"),
        (only("'beacon'", "rejected_topic = 'strays'"), "no sink takes the topic `strays`"),
        (only("['beacon', 'app_w*']", "topics = ['beacon', 'app_*']"), "no sink takes all the topics of `app_*`"),
    ] {
        let complaint = complaint(config);
        assert!(complaint.contains(expected), "{expected} is not in: {complaint}");
    }
    assert_eq!(complaint(only("['b*', 'app*']", "topics = 'app_*'\nrejected_topic = 'strays'")), "");
    assert_eq!(complaint(with_lua("init = 'require \"sender\"'\nrejected_topic = 'strays'")), "");
}

#[test]
fn a_syslog_sink_gets_messages_and_no_rejected_topic_that_the_config_does_not_show() {
    let peer = Peer::unix().listening();
    let config = with_lua("topics = 'app_*'\nrejected_topic = 'strays'").without_record_file();
    let gateway = config.sink("rsyslog", &peer.sink().replace("topics = [", "topics = ['app_*', ")).start();
    send(&gateway, "'app_1'", r#"{"v":1,"topic":"x","error":"oversize","id":"0","part":1,"parts":1,"raw":""}"#);
    send(&gateway, "'typo'", "x");
    send(&gateway, "'app_1'", &"x".repeat(200_000));
    let mut link = peer.accept();
    let mut next = || Some(link.frame()).map(|frame| [frame.topic, frame.record.text("topic").into()]).unwrap();
    assert_eq!([next(), next(), next()], [["app_1", "x"], ["strays", "strays"], ["strays", "app_1"]]);
}

#[test]
fn a_sink_is_owed_its_patterns_backlog_after_a_kill_and_a_change_of_name() {
    let mut outlet = Outlet::down();
    let config = |name: &str, outlet: &Outlet| {
        with_lua("topics = ['own', 'app_*']").sink(name, &format!("{}\ntopics = 'app_*'", outlet.sink()))
    };
    let mut gateway = config("old", &outlet).start();
    ["own", "app_1", "typo"].iter().for_each(|topic| send(&gateway, &format!("'{topic}'"), topic));
    gateway.kill();
    gateway.configure(&config("new", &outlet).text());
    outlet.set_up(true);
    gateway.restart();
    let mut lines = Vec::new();
    let [sent, rejected] = wait_for("the backlog", || {
        lines.extend(outlet.lines());
        lines.first_chunk().cloned()
    });
    assert_eq!([&sent, Record::parse(&rejected).text("sent_topic")], ["app_1", "typo"]);
}
