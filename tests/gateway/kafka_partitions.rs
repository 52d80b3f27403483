//! The Kafka sink when some partitions of a cluster take no records.

use std::time::Duration;

use rdkafka::mocking::MockCluster;

use crate::harness::{
    Broker, Config, Gateway, Load, Request, Topic, Traffic, event_id, kafka_sink, wait_for, wait_until,
};

const PATHS: &[&str] = &["/healthy", "/leaderless", "/strict"];

fn figure(gateway: &Gateway, name: &str) -> u64 {
    gateway.metric(&format!("sink_{name}{{sink=\"kafka\"}}"))
}

/// Each path has the topic `PREFIX.PATH`.
fn gateway(prefix: &str, brokers: &str, route_keys: &str) -> Gateway {
    let config = Config::new().without_record_file().sink("kafka", &kafka_sink(brokers));
    let route =
        |path: &str| format!("path = '{path}'\ncontent = 'beacon'\ntopic = '{prefix}.{}'\n{route_keys}", &path[1..]);
    PATHS.iter().fold(config, |config, path| config.route(&route(path))).start()
}

/// One drill for both faults and three kinds of traffic, since each start of a broker costs seconds.
#[test]
#[ignore = "needs Kafka"]
fn partitions_with_no_leader_or_too_few_replicas_hold_up_no_others_and_get_their_records_afterwards() {
    let [first, mut second, _third] = Broker::cluster();
    let create = |prefix: &str| {
        let strict = [("min.insync.replicas", "2")];
        [
            first.create_on(&format!("{prefix}.healthy"), &[&[1], &[3], &[1]], &[]),
            first.create_on(&format!("{prefix}.leaderless"), &[&[1], &[2], &[3]], &[]),
            first.create_on(&format!("{prefix}.strict"), &[&[1, 3], &[1, 2], &[3, 1]], &strict),
        ]
    };
    // The first sends each failing partition more than the sink may have unconfirmed.
    let heavy =
        Traffic { padding: 8000, events: 10_000, paths: PATHS, pause: Duration::from_millis(20), ..Traffic::default() };
    let trickle = Traffic { clients: 1, batch_size: 1, events: 200, padding: 0, ..heavy };
    let kinds = [("heavy", heavy, ""), ("trickle", trickle, ""), ("keyless", trickle, "identity = 'off'")];
    let mut topics = kinds.map(|(prefix, ..)| create(prefix));
    second.stop();
    let mut gateways = kinds.map(|(prefix, _, keys)| gateway(prefix, &first.address(), keys));
    let loads: Vec<_> = gateways.iter().zip(kinds).map(|(gateway, kind)| Load::start(gateway, kind.1)).collect();
    let ledgers: Vec<_> = loads.into_iter().map(Load::finish).collect();

    for (ledger, topics) in ledgers.iter().zip(&mut topics) {
        ledger.assert_all_accepted();
        assert_eq!(ledger.only("/healthy").wait_for_all(|| topics[0].lines()), 0);
    }
    let mut waiting = Vec::new();
    for (gateway, (prefix, traffic, _)) in gateways.iter().zip(kinds).take(2) {
        for cause in
            ["leaderless, partition 1: it has no leader", "strict, partition 1: too few replicas are in sync, 1 of 2"]
        {
            wait_until(cause, || gateway.logged(&format!("topic {prefix}.{cause}")) == 1);
        }
        wait_until("the rest to be confirmed", || {
            gateway.files("spill").iter().any(|path| path.to_string_lossy().contains("waiting-"))
                && figure(gateway, "up") == 0
        });
        waiting.push(wait_for("the figures to settle", || {
            let delivered = figure(gateway, "delivered_total");
            std::thread::sleep(Duration::from_secs(1));
            let is_at_rest = delivered > 0 && delivered + figure(gateway, "backlog_records") == traffic.events;
            (is_at_rest && delivered == figure(gateway, "delivered_total")).then_some(traffic.events - delivered)
        }));
    }
    // What waits outlives its server.
    gateways[1].reload();

    second.restart();
    for (index, (ledger, [_, leaderless, strict])) in ledgers.iter().zip(&mut topics).enumerate() {
        let mut late = 0;
        for (path, topic) in [("/leaderless", leaderless), ("/strict", strict)] {
            let arrivals = || {
                let messages = topic.messages();
                late += messages.iter().filter(|message| message.partition == 1).count() as u64;
                messages.into_iter().map(|message| message.value).collect()
            };
            assert_eq!(ledger.only(path).wait_for_all(arrivals), 0, "{path} of gateway {index}");
        }
        assert!(
            waiting.get(index).is_none_or(|&waiting| waiting == late),
            "{waiting:?} waited, of which {late} had to"
        );
        let gateway = &gateways[index];
        wait_until("the sink to be well", || figure(gateway, "up") == 1 && figure(gateway, "backlog_records") == 0);
        assert_eq!(figure(gateway, "set_aside_total"), 0);
        wait_until("the spill to be freed", || gateway.metric("journal_spill_bytes") == 0);
    }
    assert_eq!(figure(&gateways[0], "delivered_total"), heavy.events);
}

/// A gateway on a mock cluster whose topic `quiet` has no leader, and one record for that topic.
fn leaderless() -> (MockCluster<'static, rdkafka::producer::DefaultProducerContext>, Gateway) {
    let cluster = MockCluster::new(1).unwrap();
    for topic in ["beacon", "quiet"] {
        cluster.create_topic(topic, 3, 1).unwrap();
    }
    (0..3).for_each(|partition| cluster.partition_leader("quiet", partition, None).unwrap());
    let config = Config::new().without_record_file().sink("kafka", &kafka_sink(&cluster.bootstrap_servers()));
    let gateway = config.route("path = '/quiet'\ncontent = 'beacon'\ntopic = 'quiet'").start();
    (cluster, gateway)
}

fn elect_and_receive(cluster: &MockCluster<'static, rdkafka::producer::DefaultProducerContext>) -> u64 {
    (0..3).for_each(|partition| cluster.partition_leader("quiet", partition, Some(1)).unwrap());
    event_id(&Topic::open(&cluster.bootstrap_servers(), "quiet").next_messages(1)[0].value)
}

#[test]
fn a_waiting_record_outlives_the_loss_of_the_machines_memory_and_goes_to_no_other_sink() {
    let (cluster, mut gateway) = leaderless();
    gateway.send(&Request::post("/quiet", r#"{"id":7}"#)).assert_gif();
    gateway.send(&Request::pixel(r#"{"id":8}"#)).assert_gif();
    wait_until("the other record to be confirmed", || figure(&gateway, "delivered_total") == 1);
    gateway.kill();
    std::fs::remove_dir_all(gateway.path("memory")).unwrap();

    let config = std::fs::read_to_string(gateway.path("gateway.toml")).unwrap();
    gateway.configure(&(config + "[sink.added]\ntype = 'file'\npath = 'records.jsonl'"));
    gateway.restart();
    assert_eq!(elect_and_receive(&cluster), 7);
    gateway.stop();
    assert_eq!(gateway.tail().lines(), [""; 0]);
}

#[test]
fn a_record_that_cannot_wait_on_disk_is_tried_again_from_memory() {
    let (cluster, gateway) = leaderless();
    std::fs::remove_dir(gateway.path("spill")).unwrap();
    std::fs::write(gateway.path("spill"), "").unwrap();
    gateway.send(&Request::post("/quiet", r#"{"id":7}"#)).assert_gif();
    wait_until("the log to tell of the folder", || gateway.logged("spill_dir takes no more") > 0);
    assert_eq!(elect_and_receive(&cluster), 7);
    wait_until("the record to be confirmed", || figure(&gateway, "delivered_total") == 1);
}
