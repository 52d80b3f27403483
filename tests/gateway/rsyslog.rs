//! From clients through the gateway and a real rsyslogd to its file.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::json;

use crate::harness::{Config, Load, Record, Request, Rsyslog, Traffic, wait_until};

#[test]
#[ignore = "needs rsyslog"]
fn each_of_100_000_events_arrives_exactly_once_under_its_topic() {
    const EVENTS: u64 = 100_000;

    #[derive(Deserialize)]
    struct Brief<'a> {
        topic: &'a str,
        event: HashMap<&'a str, u64>,
    }

    let mut rsyslog = Rsyslog::start();
    let mut gateway = Config::new()
        .workers(2)
        .route("path = '/app'\ncontent = 'beacon'\ntopic = 'app.events-v2'")
        .without_record_file()
        .sink("rsyslog", &rsyslog.sink())
        .start();
    let traffic =
        Traffic { clients: 32, events: EVENTS, batch_size: 50, paths: &["/t.gif", "/app"], ..Traffic::default() };
    let ledger = Load::start(&gateway, traffic).finish();
    ledger.assert_all_accepted();
    assert_eq!(ledger.acknowledged.len() as u64, EVENTS);

    let lines = rsyslog.output.next_lines(EVENTS as usize);
    gateway.stop();
    rsyslog.stop();
    assert_eq!(rsyslog.output.lines().len(), 0, "duplicates arrived later");

    let mut awaited: HashMap<_, _> = ledger.acknowledged.into_iter().collect();
    for (number, line) in lines.iter().enumerate() {
        let (tag, line) = line.split_once(' ').unwrap();
        let brief: Brief = serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line}"));
        let path = awaited.remove(&brief.event["id"]).unwrap_or_else(|| panic!("a duplicate: {line}"));
        let topic = if path == "/app" { "app.events-v2" } else { "beacon" };
        assert_eq!((tag, brief.topic), (topic, topic));
        if number % 100 == 0 {
            assert_eq!(Record::parse(line)["path"], path);
        }
    }
}

#[test]
#[ignore = "needs rsyslog"]
fn rsyslog_with_its_default_limits_changes_no_byte_of_odd_or_oversize_records() {
    let mut rsyslog = Rsyslog::start();
    let mut gateway = Config::new().sink("rsyslog", &(rsyslog.sink() + "topics = ['beacon']")).start();
    let body = json!([{"a": "中文 😀\t\n\0\u{7f} #011 %msg%"}, 7, {"text": "x".repeat(300_000)}, {"last": true}]);
    let records = gateway.accept(&Request::batch(body.to_string()).header("User-Agent", b"a\tb \xe9"));

    let mut arrived: Vec<Record> = Vec::new();
    wait_until("the last record", || {
        arrived.extend(rsyslog.output.lines().iter().map(|line| Record::parse(line.split_once(' ').unwrap().1)));
        arrived.last().is_some_and(|record| record["event"]["last"] == true)
    });
    let (parts, whole): (Vec<_>, Vec<_>) = arrived.iter().partition(|record| record["error"] == "oversize");
    assert_eq!(whole.iter().map(|record| &record.line).collect::<Vec<_>>(), [0, 1, 3].map(|n| &records[n].line));
    assert!(parts.iter().flat_map(|part| part.raw()).eq(records[2].line.bytes()), "the parts differ from the record");
}
