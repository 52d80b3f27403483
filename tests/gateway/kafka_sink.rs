//! The Kafka sink, against a real broker that is healthy.

use std::collections::BTreeSet;

use serde_json::json;

use crate::harness::{
    Broker, Config, Load, PASSWORD, Record, Request, Traffic, USER, event_id, java_partition, kafka_sink, wait_until,
};

fn sending(topic: &str, sink: &str) -> Config {
    Config::new().topic(topic).without_record_file().sink("kafka", sink)
}

#[test]
#[ignore = "needs Kafka"]
fn each_event_arrives_exactly_once_under_its_topic() {
    let broker = Broker::shared();
    let mut topics = [("/t.gif", broker.create("once.web")), ("/app", broker.create("once.app"))];
    let config = sending("once.web", &kafka_sink(&broker.address())).workers(2);
    let mut gateway = config.route("path = '/app'\ncontent = 'beacon'\ntopic = 'once.app'").start();
    let ledger = Load::start(&gateway, Traffic { paths: &["/t.gif", "/app"], ..Traffic::of(30_000) }).finish();
    ledger.assert_all_accepted();
    gateway.assert_metric("sink_delivered_total{sink=\"kafka\"}", 30_000);
    gateway.stop();

    for (path, topic) in &mut topics {
        let (ledger, lines) = (ledger.only(path), topic.lines());
        assert_eq!(ledger.assert_delivered(lines.iter().map(|line| event_id(line))), 0);
        assert_eq!(lines.len(), ledger.acknowledged.len(), "{path}");
    }
}

#[test]
#[ignore = "needs Kafka"]
fn two_gateways_share_a_topic_without_duplicates() {
    let broker = Broker::shared();
    let mut topic = broker.create("shared");
    let mut gateways = [(); 2].map(|()| sending("shared", &kafka_sink(&broker.address())).start());
    let ledger = Load::spread(&gateways.each_ref(), Traffic::of(20_000)).finish();
    ledger.assert_all_accepted();
    for gateway in &mut gateways {
        assert!(gateway.metric("events_accepted_total") > 0);
        gateway.stop();
    }
    assert_eq!(ledger.wait_for_all(|| topic.lines()), 0);
}

#[test]
#[ignore = "needs Kafka"]
fn a_message_is_the_record_keyed_by_its_visitor_at_its_time_in_javas_partition() {
    let broker = Broker::shared();
    let mut topic = broker.create("keyed");
    let sink = format!("type = 'kafka'\nbrokers = ['{0}', '{0}']\ntopics = ['keyed']", broker.address());
    let mut gateway = Config::new().topic("keyed").beacon("visitor_field = 'device'").sink("kafka", &sink).start();
    let events: Vec<_> = (0..60).map(|n| json!({"device": format!("访客-{}", "7".repeat(n % 20))})).collect();
    let records = gateway.accept(&Request::batch(json!(events).to_string()));

    let messages = topic.next_messages(records.len());
    for message in &messages {
        let record = records.iter().find(|record| record.line == message.value).expect("a record, unchanged");
        assert_eq!(message.key.as_deref(), Some(record.text("uuid")));
        assert_eq!(message.timestamp, record.time().as_millisecond());
        assert_eq!(message.partition, java_partition(record.text("uuid")), "{message:?}");
    }
    assert_eq!(messages.iter().map(|message| message.partition).collect::<BTreeSet<_>>().len(), 3);
}

#[test]
#[ignore = "needs Kafka"]
fn a_record_without_a_visitor_has_a_null_key() {
    let broker = Broker::shared();
    let mut topic = broker.create("keyless");
    let gateway = sending("keyless", &kafka_sink(&broker.address())).beacon("identity = 'off'").start();
    gateway.send(&Request::pixel(r#"{"uuid":"forged"}"#)).assert_gif();
    let message = topic.next_messages(1).remove(0);
    assert!(!Record::parse(&message.value).has("uuid"));
    assert_eq!(message.key, None);
}

#[test]
#[ignore = "needs Kafka"]
fn batches_are_idempotent_and_snappy_unless_a_property_says_otherwise() {
    let broker = Broker::shared();
    for (name, codec) in [("default", 2), ("none", 0), ("gzip", 1), ("lz4", 3), ("zstd", 4)] {
        let property = format!("properties = {{ 'compression.codec' = '{name}' }}");
        let (properties, name) = (if name == "default" { "" } else { &property }, &format!("codec.{name}"));
        let mut topic = broker.create(name);
        let gateway = sending(name, &(kafka_sink(&broker.address()) + properties)).start();
        gateway.send(&Request::batch(json!({"text": "x".repeat(5000)}).to_string())).assert_gif();
        topic.next_messages(1);
        let [(attributes, producer_id)] = broker.stored_batches(name)[..] else { panic!("not one batch") };
        assert_eq!(attributes & 7, codec, "{name}");
        assert!(producer_id >= 0, "only an idempotent producer has an id");
    }
}

fn sasl(broker: &Broker, mechanism: &str) -> String {
    format!(
        "{}properties = {{ 'security.protocol' = 'sasl_ssl', 'ssl.ca.location' = '{}', \
         'sasl.mechanism' = '{mechanism}', 'sasl.username' = '{USER}', 'sasl.password' = '${{KAFKA_PASSWORD}}' }}",
        kafka_sink(&broker.sasl_address()),
        broker.certificate().display()
    )
}

#[test]
#[ignore = "needs Kafka"]
fn events_arrive_over_tls_and_each_sasl_mechanism() {
    let broker = Broker::shared();
    let mut topic = broker.create("secured");
    let tls = format!(
        "{}properties = {{ 'security.protocol' = 'ssl', 'ssl.ca.location' = '{}' }}",
        kafka_sink(&broker.tls_address()),
        broker.certificate().display()
    );
    for sink in [tls, sasl(broker, "PLAIN"), sasl(broker, "SCRAM-SHA-256"), sasl(broker, "SCRAM-SHA-512")] {
        let gateway = sending("secured", &sink).env("KAFKA_PASSWORD", PASSWORD).start();
        let ledger = Load::start(&gateway, Traffic::of(500)).finish();
        assert_eq!(ledger.wait_for_all(|| topic.lines()), 0, "{sink}");
    }
}

#[test]
#[ignore = "needs Kafka"]
fn with_a_wrong_password_the_log_says_so_and_records_wait_for_the_right_one() {
    let broker = Broker::shared();
    let mut topic = broker.create("locked");
    let config = sending("locked", &sasl(broker, "SCRAM-SHA-256")).server("drain_timeout = '1s'");
    let mut gateway = config.clone().env("KAFKA_PASSWORD", "mistyped-secret").start();
    let ledger = Load::start(&gateway, Traffic::of(500)).finish();
    wait_until("the cause in the log", || gateway.process.log().to_lowercase().contains("authentication"));
    assert_eq!(gateway.logged("mistyped-secret"), 0);
    assert_eq!(gateway.metric("sink_delivered_total{sink=\"kafka\"}"), 0);

    gateway.configure(&config.text().replace("${KAFKA_PASSWORD}", PASSWORD));
    gateway.reload();
    assert_eq!(ledger.wait_for_all(|| topic.lines()), 0);
}

#[test]
fn check_refuses_what_this_build_cannot_do() {
    let sasl = |rest: &str| format!("'security.protocol' = 'SASL_SSL'\n{rest}");
    for (properties, cause) in [
        (sasl("'sasl.mechanism' = 'OAUTHBEARER'"), "cannot log in by OAUTHBEARER"),
        (sasl("'sasl.mechanisms' = 'OAUTHBEARER'\n'enable.sasl.oauthbearer.unsecure.jwt' = true"), "by OAUTHBEARER"),
        (sasl("'sasl.mechanism' = 'GSSAPI'"), "cannot log in by GSSAPI"),
        (sasl("'sasl.mechanism' = 'AWS_MSK_IAM'"), "one of PLAIN, SCRAM-SHA-256, SCRAM-SHA-512"),
        (sasl(""), "GSSAPI, the default"),
        (sasl("'sasl.mechanism' = 'PLAIN'"), "sasl.username"),
        ("'sasl.oauthbearer.method' = 'oidc'".into(), "not supported in this build"),
        ("'builtin.features' = 'sasl_gssapi'".into(), "sasl_gssapi"),
        ("'compression.codec' = 'brotli'".into(), "brotli"),
        ("'plugin.library.paths' = '/no/such/plugin'".into(), "plugin.library.paths"),
        ("'security.protocol' = 'ssl'\n'ssl.providers' = 'fips'".into(), "fips"),
        ("'security.protocol' = 'ssl'\n'ssl.engine.location' = '/no/such/engine'".into(), "engine"),
        ("'test.mock.num.brokers' = 1".into(), "mock cluster"),
    ] {
        let config = sending("beacon", &kafka_sink("127.0.0.1:1")).table("[sink.kafka.properties]", &properties);
        let complaint = config.complaint();
        assert!(complaint.contains(cause), "{complaint}");
    }
    let complaint = sending("beacon", &kafka_sink("SASL_SSL://127.0.0.1:1")).complaint();
    assert!(complaint.contains("security.protocol, which is plaintext"), "{complaint}");
}
