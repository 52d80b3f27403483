//! From clients through the gateway and rsyslogd, with the config in `deploy/rsyslog`, to a real broker.

use std::fs;

use serde_json::json;

use crate::harness::{
    Broker, Config, Gateway, Load, Outlet, Record, Request, Rsyslog, Signal, Traffic, java_partition, wait_until,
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
