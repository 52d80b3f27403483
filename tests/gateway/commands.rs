//! `status`, `tail`, and the gateway's own log.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{Config, Gateway, Process, Record, Request, Signal, beacongate, wait_until};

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
