//! `status`, `tail`, and the gateway's own log.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{
    Config, Gateway, Load, Outlet, Process, Record, Request, Signal, Traffic, beacongate, event_id, wait_until,
};

fn command(gateway: &Gateway, words: &str) -> Command {
    let mut command = beacongate();
    command.args(words.split(' ')).arg("--admin").arg(gateway.admin_address().to_string());
    command
}

#[test]
fn status_is_readable_or_json_and_says_when_nobody_answers() {
    let mut gateway = Gateway::start();
    gateway.send(&Request::batch("[{},{},7]")).assert_gif();
    gateway.assert_metric("sink_delivered_total{sink=\"harness\"}", 3);
    let text = String::from_utf8(command(&gateway, "status").output().unwrap().stdout).unwrap();
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [", ready", "accepted 2", "rejected 1 not_an_object", "harness up 3"] {
        assert!(words.contains(part), "{part} is not in {text}");
    }
    let status: Value = serde_json::from_slice(&command(&gateway, "status --json").output().unwrap().stdout).unwrap();
    assert_eq!(status["sinks"]["harness"]["delivered_total"], 3);

    gateway.stop();
    let output = command(&gateway, "status").output().unwrap();
    assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("no gateway answers"));
}

#[test]
fn status_says_why_a_sink_is_down() {
    let outlet = Outlet::down();
    let gateway = Config::new().sink("out", &outlet.sink()).start();
    gateway.send(&Request::pixel("{}")).assert_gif();
    wait_until("the cause", || {
        let text = String::from_utf8(command(&gateway, "status").output().unwrap().stdout).unwrap();
        text.lines().any(|line| line.starts_with("out is down: ") && line.contains("cannot write"))
    });
}

#[test]
fn a_filtered_tail_gets_each_record_once_through_reloads_under_load() {
    let mut gateway = Config::new().route("path = '/few'\ncontent = 'beacon'\ntopic = 'few'").start();
    gateway.send(&Request::post("/few", r#"{"id":1000000}"#)).assert_gif();
    let mut tail = command(&gateway, "tail --json --topic few").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(tail.stdout.take().unwrap()).lines().map(Result::unwrap);
    lines.next().unwrap();
    let reader = std::thread::spawn(|| lines.collect::<Vec<_>>());
    let few = Traffic { clients: 1, batch_size: 1, paths: &["/few"], ..Traffic::steady() };
    let (noise, load) = (Load::start(&gateway, Traffic::steady()), Load::start(&gateway, few));
    for _ in 0..3 {
        load.wait_for_more(20);
        gateway.reload();
    }
    let ledger = load.stop();
    noise.stop();
    gateway.stop();
    tail.wait().unwrap();
    assert_eq!(ledger.assert_delivered(reader.join().unwrap().iter().map(|line| event_id(line))), 0);
}

#[test]
fn tail_follows_a_topic_through_a_reload() {
    let mut gateway = Gateway::start();
    gateway.send(&Request::batch(r#"[{"n":1},7]"#)).assert_gif();
    let mut tail = command(&gateway, "tail --json --topic beacon").stdout(Stdio::piped()).spawn().unwrap();
    let mut events = BufReader::new(tail.stdout.take().unwrap())
        .lines()
        .map(|line| Record::parse(&line.unwrap())["event"]["n"].clone());
    assert_eq!(events.next().unwrap(), 1);
    gateway.send(&Request::batch(r#"[7,{"n":2}]"#)).assert_gif();
    assert_eq!(events.next().unwrap(), 2);
    gateway.reload();
    gateway.send(&Request::pixel(r#"{"n":3}"#)).assert_gif();
    assert_eq!(events.next().unwrap(), 3);
    gateway.stop();
    assert_eq!(tail.wait().unwrap().code(), Some(1));
}

#[test]
fn tail_says_why_a_beacon_did_not_arrive_and_lets_no_client_steer_the_terminal() {
    let gateway = Gateway::start();
    gateway.send(&Request::batch("{")).assert_gif();
    gateway.send(&Request::get("/typo%1b[2J.gif?key=secret"));
    let mut tail = command(&gateway, "tail").stdout(Stdio::piped()).spawn().unwrap();
    let lines: Vec<_> = BufReader::new(tail.stdout.take().unwrap()).lines().take(2).map(Result::unwrap).collect();
    assert!(lines[0].contains("beacon.rejected 127.0.0.1 /batch invalid_json"), "{lines:?}");
    assert!(lines[1].ends_with("REFUSED 127.0.0.1 GET /typo [2J.gif 404 404 Not Found"), "{lines:?}");
    wait_until("tail to end with its reader", || {
        gateway.send(&Request::pixel("{}"));
        tail.try_wait().unwrap().is_some()
    });
    assert!(tail.wait().unwrap().success());
}

#[test]
fn tail_finds_a_rejected_beacon_by_what_it_held() {
    let gateway = Gateway::start();
    ["{hay", "{needle", "{more hay"].iter().for_each(|body| gateway.send(&Request::batch(body)).assert_gif());
    let mut tail = command(&gateway, "tail --json --text needle").stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(tail.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    tail.kill().and_then(|()| tail.wait()).unwrap();
    Record::parse(&line).assert_rejected("invalid_json", "{needle");
}

#[test]
fn the_log_has_levels_and_a_json_form() {
    let folder = TempDir::new().unwrap();
    let config = Config::new().table("[log]", "level = 'warn'\nformat = 'json'");
    let config = config.table("[lua]", r#"init = 'ngx.log(ngx.WARN, "a \"b\"\nc")'"#);
    fs::write(folder.path().join("site.toml"), config.text()).unwrap();
    let mut gateway =
        Process::spawn("gateway", beacongate().arg("--config").arg(folder.path().join("site.toml")), folder.path());
    wait_until("a line", || gateway.log().ends_with('\n'));
    gateway.signal(Signal::TERM);
    gateway.wait();
    let line: Value = serde_json::from_str(&gateway.log()).unwrap();
    assert_eq!([&line["level"], &line["message"]], ["WARN", "lua: lua.init:1: a \"b\" c"]);
}
