//! The Kafka sink when the broker is away, or refuses what it is sent.

use rdkafka::mocking::MockCluster;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use serde_json::json;

use crate::harness::{
    Broker, Config, Load, Record, Request, Rsyslog, Topic, Traffic, event_id, kafka_sink, wait_until,
};

const DELIVERED: &str = "sink_delivered_total{sink=\"kafka\"}";
const SET_ASIDE: &str = "sink_set_aside_total{sink=\"kafka\"}";

fn sending(topic: &str, sink: &str) -> Config {
    Config::new().topic(topic).without_record_file().sink("kafka", sink)
}

/// One drill for all the ways to Kafka, since each start of a broker costs seconds.
#[test]
#[ignore = "needs Kafka and rsyslog"]
fn a_broker_restart_loses_nothing_sent_directly_or_through_rsyslog_even_if_they_restart_meanwhile() {
    let mut broker = Broker::start();
    let mut topics = ["direct", "restarted", "relayed"].map(|name| broker.create(name));
    let mut burst_topic = broker.create("burst");
    let mut rsyslog = Rsyslog::shipped(&broker.address());
    let mut gateways = [
        sending("direct", &kafka_sink(&broker.address())).start(),
        sending("restarted", &kafka_sink(&broker.address())).server("drain_timeout = '1s'").start(),
        Config::new().topic("relayed").without_record_file().sink("rsyslog", &rsyslog.sink()).start(),
    ];
    // Light, so that the broker has the processor to start with.
    let traffic = Traffic { clients: 2, pause: std::time::Duration::from_millis(20), ..Traffic::default() };
    let loads = gateways.each_ref().map(|gateway| Load::start(gateway, traffic));
    for topic in &mut topics {
        wait_until("the first message", || !topic.is_empty());
    }

    broker.stop();
    loads.iter().for_each(|load| load.wait_for_more(500));
    gateways[1].stop();
    gateways[1].restart();
    // More than rsyslog queues in memory, and without a key, so that both of its Kafka actions meet the outage.
    let config = Config::new().topic("burst").beacon("identity = 'off'").without_record_file();
    let mut bursting = config.sink("rsyslog", &rsyslog.sink()).start();
    let burst = Load::start(&bursting, Traffic::of(30_000)).finish();
    bursting.stop();
    wait_until("rsyslog to spill", || rsyslog.path("beacongate-keyless.00000001").exists());
    rsyslog.stop();
    rsyslog.restart();
    loads.iter().for_each(|load| load.wait_for_more(500));
    broker.restart();
    loads.iter().for_each(|load| load.wait_for_more(500));

    let ledgers = loads.map(Load::stop);
    ledgers[0].assert_all_accepted();
    ledgers[2].assert_all_accepted();
    for (ledger, topic) in ledgers.iter().zip(&mut topics) {
        ledger.wait_for_all(|| topic.lines());
    }
    burst.wait_for_all(|| burst_topic.lines());
    assert_eq!(gateways[0].metric(SET_ASIDE), 0, "an outage is no reason to give up on a record");
}

#[test]
#[ignore = "needs Kafka"]
fn a_missing_topic_stalls_no_other_and_its_records_are_kept_for_replay() {
    let broker = Broker::shared();
    let mut present = broker.create("present");
    let config = sending("present", &kafka_sink(&broker.address()));
    let gateway = config.route("path = '/typo'\ncontent = 'beacon'\ntopic = 'absent'").start();
    let ledger = Load::start(&gateway, Traffic { paths: &["/t.gif", "/typo"], ..Traffic::of(10_000) }).finish();
    ledger.assert_all_accepted();
    assert_eq!(ledger.only("/t.gif").wait_for_all(|| present.lines()), 0);

    let refused = ledger.only("/typo");
    gateway.assert_metric(SET_ASIDE, refused.acknowledged.len() as u64);
    let lines = gateway.log_lines("set aside");
    assert!(lines.len() == 1 && lines[0].contains("absent"), "{lines:#?}");

    let mut absent = broker.create("absent");
    let replay = gateway.replay("kafka").args(gateway.files("spill/aside/kafka")).output().unwrap();
    assert!(replay.status.success(), "{replay:?}");
    assert_eq!(refused.wait_for_all(|| absent.lines()), 0);

    wait_until("the gateway to find the new topic", || {
        gateway.send(&Request::get("/typo")).assert_gif();
        !absent.lines().is_empty()
    });
}

#[test]
#[ignore = "needs Kafka"]
fn replay_fails_when_kafka_refuses_records_and_sends_the_rest() {
    let broker = Broker::shared();
    let mut topic = broker.create("replayed");
    let config = Config::new().topic("replayed").route("path = '/typo'\ncontent = 'beacon'\ntopic = 'never-made'");
    let mut gateway = config.clone().start();
    gateway.accept_one(&Request::get("/typo"));
    let record = gateway.accept_one(&Request::pixel("{}"));
    gateway.configure(&config.sink("kafka", &kafka_sink(&broker.address())).text());

    let mut replay = gateway.replay("kafka");
    let output = replay.args(["--topic", "replayed", "--topic", "never-made"]).arg(gateway.path("records.jsonl"));
    let output = output.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("never-made"), "{output:?}");
    let message = topic.next_messages(1).remove(0);
    assert_eq!((&message.value, message.key.as_deref()), (&record.line, Some(record.text("uuid"))));
    assert_eq!(message.timestamp, record.time().as_millisecond());
}

#[test]
#[ignore = "needs Kafka"]
fn a_record_too_large_for_the_producer_goes_to_the_rejected_topic_in_parts() {
    let broker = Broker::shared();
    let (mut topic, mut rejected) = (broker.create("split"), broker.create("split.rejected"));
    let sink = kafka_sink(&broker.address()) + "topics = ['split']\nproperties = { 'message.max.bytes' = '10000' }";
    let mut gateway = Config::new().topic("split").sink("kafka", &sink).start();
    let records = gateway.accept(&Request::batch(json!([{}, {"text": "中😀".repeat(10_000)}, {}]).to_string()));
    gateway.assert_metric(DELIVERED, 3);

    assert_eq!(topic.lines(), [&*records[0].line, &*records[2].line]);
    let mut parts: Vec<_> = rejected.lines().iter().map(|line| Record::parse(line)).collect();
    parts.sort_by_key(|part| part["part"].as_u64());
    assert!(parts.iter().flat_map(Record::raw).eq(records[1].line.bytes()), "the parts differ from the record");
    assert_eq!(gateway.metric(SET_ASIDE), 0);
}

#[test]
#[ignore = "needs Kafka"]
fn a_record_too_large_for_the_topic_is_set_aside_and_the_rest_of_its_batch_arrives() {
    let broker = Broker::shared();
    let mut topic = broker.create_with("narrow", &[("max.message.bytes", "20000")]);
    let gateway = sending("narrow", &kafka_sink(&broker.address())).start();
    let load = Load::start(&gateway, Traffic { pause: Traffic::steady().pause, ..Traffic::of(3000) });
    // The broker's limit applies after compression. One visitor's records share a partition, and so a batch.
    let noise: String = (0..5000).map(|_| format!("{:016x}", rand::random::<u64>())).collect();
    let ids = [1_000_000, 1_000_010, 1_000_020];
    for id in ids {
        let events = json!([{"id": id - 1}, {"id": id, "text": noise}, {"id": id + 1}]);
        gateway.send(&Request::batch(events.to_string())).assert_gif();
    }
    let mut ledger = load.finish();
    ledger.acknowledged.extend(ids.iter().flat_map(|id| [(id - 1, "/batch"), (id + 1, "/batch")]));

    ledger.wait_for_all(|| topic.lines());
    gateway.assert_metric(SET_ASIDE, 3);
    let mut kept: Vec<_> = gateway.set_aside("kafka").iter().map(|line| event_id(line)).collect();
    kept.sort();
    assert_eq!(kept, ids);
    let lines = gateway.log_lines("set aside");
    assert!(lines.len() == 1 && lines[0].contains("narrow"), "{lines:#?}");
}

/// A mock cluster, for faults that a real broker does not make on demand. It keeps only 5 MiB per partition.
fn mock_cluster() -> MockCluster<'static, rdkafka::producer::DefaultProducerContext> {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("beacon", 3, 1).unwrap();
    cluster
}

#[test]
fn a_fatal_error_from_a_mock_cluster_rebuilds_the_producer_and_loses_nothing() {
    let cluster = mock_cluster();
    let mut topic = Topic::open(&cluster.bootstrap_servers(), "beacon");
    let gateway = sending("beacon", &kafka_sink(&cluster.bootstrap_servers())).start();
    let load = Load::start(&gateway, Traffic { pause: Traffic::steady().pause, ..Traffic::of(6000) });
    wait_until("the first delivery", || gateway.metric(DELIVERED) > 0);
    // librdkafka raises a fatal error when the broker disowns the very sequence number that comes next.
    cluster.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER]);
    let mut ledger = load.finish();
    // The load may have ended before the error was set.
    gateway.send(&Request::pixel(r#"{"id":6000}"#)).assert_gif();
    ledger.acknowledged.push((6000, "/t.gif"));

    ledger.assert_all_accepted();
    ledger.wait_for_all(|| topic.lines());
    assert!(gateway.metric("sink_failures_total{sink=\"kafka\"}") > 0);
    assert!(gateway.process.log().to_lowercase().contains("fatal"), "the log does not tell of the error");
    assert_eq!(gateway.metric(SET_ASIDE), 0);
}

#[test]
fn records_that_a_mock_cluster_has_not_acknowledged_are_sent_again_after_kill_9() {
    let cluster = mock_cluster();
    let mut topic = Topic::open(&cluster.bootstrap_servers(), "beacon");
    let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS;
    cluster.request_errors(RDKafkaApiKey::Produce, &[refusal; 1000]);
    let mut gateway = sending("beacon", &kafka_sink(&cluster.bootstrap_servers())).start();
    let ledger = Load::start(&gateway, Traffic { pause: Traffic::steady().pause, ..Traffic::of(3000) }).finish();
    assert_eq!(gateway.metric(DELIVERED), 0);
    gateway.kill();

    cluster.clear_request_errors(RDKafkaApiKey::Produce);
    gateway.restart();
    ledger.wait_for_all(|| topic.lines());
}

#[test]
fn while_records_cannot_be_set_aside_nothing_is_sent_or_logged_twice() {
    let cluster = mock_cluster();
    cluster.topic_error("denied", RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED).unwrap();
    let mut topic = Topic::open(&cluster.bootstrap_servers(), "beacon");
    let config = sending("beacon", &kafka_sink(&cluster.bootstrap_servers()));
    let gateway = config.route("path = '/denied'\ncontent = 'beacon'\ntopic = 'denied'").start();
    let obstacle = gateway.path("spill/aside");
    std::fs::write(&obstacle, "").unwrap();
    let ledger = Load::start(&gateway, Traffic { paths: &["/t.gif", "/denied"], ..Traffic::of(1000) }).finish();
    wait_until("the log to tell of the folder", || gateway.logged("wait in the journal") > 0);
    assert_eq!(gateway.metric(SET_ASIDE), 0);

    std::fs::remove_file(obstacle).unwrap();
    gateway.assert_metric(DELIVERED, 1000);
    assert_eq!(ledger.only("/t.gif").wait_for_all(|| topic.lines()), 0);
    assert_eq!(ledger.only("/denied").wait_for_all(|| gateway.set_aside("kafka")), 0);
    assert_eq!(gateway.metric(SET_ASIDE), ledger.only("/denied").acknowledged.len() as u64);
    assert_eq!(gateway.metric("sink_failures_total{sink=\"kafka\"}"), 0);
    assert_eq!((gateway.logged("Kafka refuses"), gateway.logged("wait in the journal")), (1, 1));
}

#[test]
fn an_idle_sink_is_down_for_as_long_as_a_mock_cluster_has_no_broker() {
    let cluster = mock_cluster();
    cluster.broker_down(1).unwrap();
    let gateway = sending("beacon", &kafka_sink(&cluster.bootstrap_servers())).start();
    let is_up = || gateway.metric("sink_up{sink=\"kafka\"}") == 1;
    for outages in 1..=2 {
        wait_until("the log to tell of the outage", || gateway.logged("connected to no broker") == outages);
        wait_until("the sink to be down", || !is_up());
        cluster.broker_up(1).unwrap();
        wait_until("the sink to be up", is_up);
        cluster.broker_down(1).unwrap();
    }
    assert!(gateway.log_lines("connected to no broker")[0].contains("Connection refused"));
}
