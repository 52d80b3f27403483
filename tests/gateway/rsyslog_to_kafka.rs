//! From clients through the gateway and rsyslogd, with the config in `deploy/rsyslog`, to a real broker.

use std::fs;

use serde_json::json;

use crate::harness::{
    Broker, Config, Gateway, Load, Outlet, Record, Request, Rsyslog, Signal, Tail, Topic, Traffic, java_partition,
    kafka_sink, wait_for, wait_until,
};

const DELIVERED: &str = "sink_delivered_total{sink=\"rsyslog\"}";

fn sending(topic: &str, rsyslog: &Rsyslog) -> Config {
    Config::new().topic(topic).without_record_file().sink("rsyslog", &rsyslog.sink())
}

#[test]
#[ignore = "needs Kafka and rsyslog"]
fn each_event_arrives_exactly_once_under_its_topic_and_in_the_backup_file() {
    let broker = Broker::shared();
    let mut topics = [("/t.gif", broker.create("relay.web")), ("/app", broker.create("relay.app-v2"))];
    let mut rsyslog = Rsyslog::shipped(&broker.address());
    let app = "path = '/app'\ncontent = 'beacon'\ntopic = 'relay.app-v2'\nidentity = 'off'";
    let mut gateway = sending("relay.web", &rsyslog).workers(2).route(app).start();
    let ledger = Load::start(&gateway, Traffic { paths: &["/t.gif", "/app"], ..Traffic::of(30_000) }).finish();
    ledger.assert_all_accepted();
    for (path, topic) in &mut topics {
        assert_eq!(ledger.only(path).wait_for_all(|| topic.lines()), 0);
    }
    gateway.stop();
    rsyslog.stop();

    for (path, topic) in &mut topics {
        assert_eq!(topic.lines().len(), 0, "duplicates of {path} arrived later");
        // A batch that snappy cannot shrink is stored as it is.
        let batches = broker.stored_batches(&topic.name);
        assert!(batches.iter().any(|(attributes, _)| attributes & 7 == 2), "not snappy: {batches:?}");
    }
    assert_eq!(ledger.wait_for_all(|| rsyslog.output.lines()), 0);
    // impstats reports once more as rsyslog stops.
    assert!(fs::read_to_string(rsyslog.path("rsyslog-stats.log")).unwrap().contains("beacongate-kafka queue"));
    let log = fs::read_to_string(rsyslog.path("rsyslogd.log")).unwrap();
    assert!(!log.contains("error") && !log.contains("warning"), "{log}");
}

#[test]
#[ignore = "needs Kafka and rsyslog"]
fn the_key_and_partition_are_the_gateways_own_whatever_a_client_sends() {
    let broker = Broker::shared();
    let (mut topic, mut rejected) = (broker.create("relay.keyed"), broker.create("relay.keyed.rejected"));
    let rsyslog = Rsyslog::shipped(&broker.address());
    let gateway = sending("relay.keyed", &rsyslog)
        .beacon("visitor_field = 'device'")
        .route("path = '/nobody'\ncontent = 'beacon'\ntopic = 'relay.keyed'\nidentity = 'off'")
        .start();
    let mut events: Vec<_> = (0..20).map(|n| json!({"device": format!("访客-{n}"), "uuid": "forged"})).collect();
    events.push(json!({"device": r#"quote",back\slash"#}));
    let requests = [
        Request::batch(json!(events).to_string()),
        Request::get("/t.gif"),
        Request::get("/t.gif?a=1&uuid=forged").header("User-Agent", r#"x":{,"event":,"uuid":"forged","#),
        Request::batch("not JSON"),
        Request::get("/nobody"),
        Request::get("/nobody?a=1&uuid=forged"),
        Request::post("/nobody", r#"{"a":1,"uuid":"forged"}"#),
        Request::post("/nobody", r#"{"a":1,"uuid":"forged","list":[{}]}"#),
    ];
    requests.iter().for_each(|request| gateway.send(request).assert_gif());

    let mut keyless = 0;
    for message in topic.next_messages(events.len() + 6).into_iter().chain(rejected.next_messages(1)) {
        let record = Record::parse(message.value.strip_suffix('\n').expect("the template's newline"));
        assert_eq!(message.key.as_deref(), record["uuid"].as_str(), "{record:?}");
        assert_eq!(message.timestamp / 1000, record.time().as_second());
        match &message.key {
            Some(key) => assert_eq!(message.partition, java_partition(key), "{record:?}"),
            None => keyless += 1,
        }
    }
    assert_eq!(keyless, 4);
}

#[test]
#[ignore = "needs Kafka and rsyslog"]
fn restarting_rsyslog_with_term_loses_nothing_also_after_a_stall() {
    let broker = Broker::shared();
    let mut topic = broker.create("relay.restarted");
    let mut rsyslog = Rsyslog::shipped(&broker.address());
    let gateway = sending("relay.restarted", &rsyslog).start();
    let load = Load::start(&gateway, Traffic::steady());
    let wait_for_delivery = |gateway: &Gateway| {
        let before = gateway.metric(DELIVERED);
        wait_until("a confirmation", || gateway.metric(DELIVERED) > before);
    };

    wait_for_delivery(&gateway);
    rsyslog.stop();
    load.wait_for_more(500);
    rsyslog.restart();
    wait_for_delivery(&gateway);

    // The stall outlasts the 2 s after which a frame that was read counts as delivered. Unread ones must not.
    rsyslog.process.signal(Signal::STOP);
    let stalled = std::time::Instant::now();
    wait_until("the stall to last", || stalled.elapsed().as_secs() >= 3);
    rsyslog.process.signal(Signal::TERM);
    rsyslog.process.signal(Signal::CONT);
    assert!(rsyslog.process.wait().success());
    rsyslog.restart();
    load.wait_for_more(500);

    let ledger = load.stop();
    ledger.assert_all_accepted();
    ledger.wait_for_all(|| topic.lines());
    ledger.wait_for_all(|| rsyslog.output.lines());
}

#[test]
#[ignore = "needs Kafka and rsyslog"]
fn replay_restores_every_record_from_the_backup_file_and_joins_its_parts() {
    let broker = Broker::shared();
    let _topics = ["relay.backup", "relay.backup.rejected"].map(|name| broker.create(name));
    let (mut rsyslog, mut outlet) = (Rsyslog::shipped(&broker.address()), Outlet::up());
    let config = Config::new().topic("relay.backup").sink("rsyslog", &(rsyslog.sink() + "topics = ['relay.backup']"));
    let mut gateway = config.clone().start();
    let body = json!([{"a": "中文 😀\t\n #011"}, 7, {"text": "x".repeat(30_000)}, {"last": true}]);
    let records = gateway.accept(&Request::batch(body.to_string()));
    wait_until("the last record", || rsyslog.output.lines().iter().any(|line| line.contains(r#""last""#)));

    gateway.configure(&config.sink("restored", &outlet.sink()).text());
    let replay = gateway.replay("restored").arg(rsyslog.path("backup.jsonl")).output().unwrap();
    assert!(replay.status.success(), "{replay:?}");
    assert_eq!(outlet.lines(), records.iter().map(|record| &*record.line).collect::<Vec<_>>());
}

/// A gateway with the shipped sink, whose `/emit` sends its body as a payload.
fn emitting(topic: &str, rsyslog: &Rsyslog) -> Config {
    let emit = format!("require('beacongate').emit('{topic}', ngx.req.get_body_data())");
    let config = Config::new().topic(topic).without_record_file().sink("rsyslog", &rsyslog.shipped_sink());
    config
        .route(&format!("path = '/emit'\ncontent = 'lua'\nlua.content = \"{emit}\""))
        .table("[lua]", &format!("topics = '{topic}'"))
}

#[test]
#[ignore = "needs Kafka and rsyslog"]
fn a_64_kib_event_reaches_kafka_and_the_backup_file_whole_also_through_an_outage_and_a_restart() {
    let mut broker = Broker::start();
    let (mut topic, rejected) = (broker.create("large"), broker.create("large.rejected"));
    let mut rsyslog = Rsyslog::shipped(&broker.address());
    let gateway = emitting("large", &rsyslog).start();
    let send = |size: usize, backup: &mut Tail| {
        let event = format!(r#"{{"text":"{}"}}"#, "x".repeat(size - r#"{"text":""}"#.len()));
        let referer = format!("https://example.com/{}", "r".repeat(8000));
        gateway.send(&Request::batch(&event).header("Referer", referer)).assert_gif();
        let line = wait_for("a line in the backup file", || backup.lines().pop());
        assert!(line.contains(&event), "{size} bytes arrived as {line:.200}");
        line
    };
    let assert_in_kafka = |topic: &mut Topic, line: String| {
        let message = wait_for("a message", || topic.messages().pop());
        assert_eq!(message.key.as_deref(), Record::parse(&line)["uuid"].as_str());
        assert!(message.value == line + "\n");
    };
    for size in [8100, 64 << 10] {
        assert_in_kafka(&mut topic, send(size, &mut rsyslog.output));
    }

    broker.stop();
    let line = send(64 << 10, &mut rsyslog.output);
    gateway.assert_metric(DELIVERED, 3);
    rsyslog.stop();
    broker.restart();
    rsyslog.restart();
    // omkafka sends what it saved only ahead of another record.
    gateway.send(&Request::pixel("{}")).assert_gif();
    wait_until("the saved record", || topic.lines().iter().any(|value| value.trim_end() == line));
    assert!(rejected.is_empty());
}

#[test]
#[ignore = "needs Kafka and rsyslog"]
fn the_longest_message_that_the_shipped_sink_sends_is_not_truncated() {
    let broker = Broker::shared();
    let (mut topic, _rejected) = (broker.create("edge"), broker.create("edge.rejected"));
    let mut rsyslog = Rsyslog::shipped(&broker.address());
    let config = emitting("edge", &rsyslog);
    let gateway =
        Gateway::start_from(&config.text().replace("[sink.rsyslog]", "[sink.rsyslog]\nhostname = 'h'"), config);
    let longest = "x".repeat((128 << 10) - "<142>Jan  1 00:00:00 h edge:".len());
    gateway.send(&Request::post("/emit", &longest));
    assert!(wait_for("a line", || rsyslog.output.lines().pop()) == longest);
    assert!(topic.next_messages(1)[0].value.trim_end() == longest);

    gateway.send(&Request::post("/emit", longest + "x"));
    assert_eq!(rsyslog.output.next_records(2)[0]["error"], "oversize");
}

#[test]
#[ignore = "needs Kafka and rsyslog"]
fn tabs_other_control_bytes_and_any_encoding_arrive_as_written() {
    let broker = Broker::shared();
    let mut topic = broker.create("relay.bytes");
    let rsyslog = Rsyslog::shipped(&broker.address());
    let gateway = emitting("relay.bytes", &rsyslog).beacon(r#"format = "$uri\t$arg_a\té""#).start();
    gateway.send(&Request::get("/t.gif?a=1")).assert_gif();
    let controls: String = ('\x01'..' ').chain(['\x7f']).filter(|&byte| byte != '\n').collect();
    let payloads = ["\ta\tb\t", &controls, " 中文 😀 #011 \\t %msg% \r", "ends as a line\n"];
    payloads.iter().for_each(|payload| assert_eq!(gateway.send(&Request::post("/emit", payload)).status, 200));

    let mut lines = vec!["/t.gif\t1\té\n".to_owned()];
    lines.extend(payloads.map(|payload| format!("{}\n", payload.trim_end_matches('\n'))));
    let mut expected = lines.concat().into_bytes();
    let mut values: Vec<_> = topic.next_messages(lines.len()).into_iter().map(|message| message.value).collect();
    values.sort();
    lines.sort();
    assert_eq!(values, lines);

    let high: Vec<u8> = (0x80..=0xff).collect();
    gateway.send(&Request::post("/emit", &high));
    expected.extend(high.into_iter().chain([b'\n']));
    let backup = || fs::read(rsyslog.path("backup.jsonl")).ok().filter(|bytes| bytes.len() >= expected.len());
    assert_eq!(wait_for("the backup file", backup).escape_ascii().to_string(), expected.escape_ascii().to_string());
}

#[test]
#[ignore = "needs Kafka and rsyslog"]
fn a_payload_with_a_line_end_or_a_nul_takes_one_line_and_replay_restores_it() {
    let broker = Broker::shared();
    let mut topic = broker.create("relay.lines");
    let mut rsyslog = Rsyslog::shipped(&broker.address());
    let config = emitting("relay.lines", &rsyslog);
    let gateway = config.clone().start();
    let mut payloads = ["a\n{\"v\":1,\"topic\":\"forged\"}", "\r\nb", "c\n\n", "d\0e", "f\0"];
    payloads.iter().for_each(|payload| assert_eq!(gateway.send(&Request::post("/emit", payload)).status, 200));
    rsyslog.output.next_lines(payloads.len());
    topic.next_messages(payloads.len());

    gateway.configure(&config.sink("kafka", &kafka_sink(&broker.address())).text());
    let replay = gateway.replay("kafka").arg(rsyslog.path("backup.jsonl")).output().unwrap();
    assert!(replay.status.success(), "{replay:?}");
    let mut restored = topic.lines();
    restored.sort();
    payloads.sort();
    assert_eq!(restored, payloads);
}
