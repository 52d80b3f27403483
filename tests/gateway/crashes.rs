//! `kill -9` at seeded random moments under load.

use std::thread;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::{Broker, Config, Gateway, Load, Outlet, Rsyslog, Traffic, kafka_sink};

/// Small, so that kills also land in the middle of a spill.
fn small_journal() -> Config {
    Config::new().workers(2).journal("memory_limit = '1MiB'").without_record_file()
}

/// Kills the server alone in even rounds, and the master with it in odd ones.
pub fn crash(gateway: &mut Gateway, load: &Load, round: u32) {
    let mut random = StdRng::seed_from_u64(round.into());
    load.wait_for_more(random.random_range(200..1200));
    thread::sleep(Duration::from_micros(random.random_range(0..30_000)));
    if round.is_multiple_of(2) {
        gateway.kill_server();
    } else {
        gateway.kill();
        gateway.restart();
    }
}

#[test]
fn twenty_kills_with_the_sink_up_and_down_lose_nothing() {
    let mut outlet = Outlet::up();
    let mut gateway = small_journal().sink("out", &outlet.sink()).start();
    let load = Load::start(&gateway, Traffic::steady());
    for round in 0..20 {
        // It takes effect as the next server starts, so each kind of kill meets each state of the sink.
        outlet.set_up(round / 2 % 2 == 1);
        crash(&mut gateway, &load, round);
    }
    outlet.set_up(true);
    load.wait_for_more(500);
    load.stop().wait_for_all(|| outlet.whole_lines());
    let damaged: Vec<_> =
        gateway.files("spill/damaged").into_iter().map(|path| (path.metadata().unwrap().len(), path)).collect();
    assert_eq!(damaged, [], "a kill damages nothing that was committed");
}

#[test]
#[ignore = "needs Kafka and rsyslog"]
fn twenty_kills_lose_nothing_on_the_way_to_kafka_or_rsyslog() {
    let broker = Broker::shared();
    let (mut topic, mut rsyslog) = (broker.create("crashes"), Rsyslog::start());
    let config = small_journal().topic("crashes").sink("kafka", &kafka_sink(&broker.address()));
    let mut gateway = config.sink("rsyslog", &rsyslog.sink()).start();
    let load = Load::start(&gateway, Traffic::steady());
    for round in 0..20 {
        match round {
            8 => rsyslog.stop(),
            12 => rsyslog.restart(),
            _ => {}
        }
        crash(&mut gateway, &load, round);
    }
    let ledger = load.stop();
    ledger.wait_for_all(|| topic.lines());
    ledger.wait_for_all(|| rsyslog.output.lines().iter().map(|line| line.replacen("crashes ", "", 1)).collect());
}

#[test]
fn a_backlog_left_by_more_workers_than_now_run_is_adopted() {
    let mut outlet = Outlet::down();
    let config = small_journal().sink("out", &outlet.sink());
    let mut gateway = config.clone().workers(4).start();
    let ledger = Load::start(&gateway, Traffic { clients: 8, ..Traffic::of(5000) }).finish();
    gateway.kill();

    outlet.set_up(true);
    gateway.configure(&config.workers(1).text());
    gateway.restart();
    assert_eq!(ledger.wait_for_all(|| outlet.lines()), 0);
    gateway.stop();
    assert_eq!([gateway.segments("memory"), gateway.segments("spill")].concat().len(), 0);
}
