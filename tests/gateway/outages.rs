//! Sinks that are down or stalled for longer than memory lasts.

use std::time::Duration;

use crate::harness::{Config, Gateway, Load, Outlet, Peer, Request, Traffic, event_id, wait_until};

const MIB: u64 = 1 << 20;

fn journal_bytes(gateway: &Gateway, tier: &str) -> u64 {
    gateway.metric(&format!("journal_{tier}_bytes"))
}

fn bytes_in(gateway: &Gateway, folder: &str) -> u64 {
    gateway.segments(folder).iter().filter_map(|path| path.metadata().ok()).map(|metadata| metadata.len()).sum()
}

#[test]
fn an_outage_ten_times_the_memory_limit_refuses_nothing_holds_memory_flat_and_drains() {
    const LIMIT: u64 = 8 * MIB;
    const EVENTS_PER_LIMIT: u64 = LIMIT / 2048;
    let mut outlet = Outlet::down();
    let config = Config::new().workers(2).journal("memory_limit = '8MiB'").without_record_file();
    let gateway = config.sink("out", &outlet.sink()).start();
    // Paced below what a slow disk takes: a spill that falls behind rightly gives 503.
    let load = Load::start(&gateway, Traffic { padding: 2048, pause: Duration::from_millis(3), ..Traffic::default() });

    load.wait_for_more(2 * EVENTS_PER_LIMIT);
    let early_peak = gateway.process.peak_memory() as u64;
    for _ in 2..10 {
        load.wait_for_more(EVENTS_PER_LIMIT);
        assert!(journal_bytes(&gateway, "memory") <= LIMIT);
    }
    assert!(bytes_in(&gateway, "spill") >= 9 * LIMIT);
    wait_until("the gauge of the spill", || journal_bytes(&gateway, "spill") >= 9 * LIMIT);
    let late_peak = gateway.process.peak_memory() as u64;

    // Live requests go on while the backlog drains.
    outlet.set_up(true);
    wait_until("the backlog to drain", || journal_bytes(&gateway, "spill") < LIMIT);
    let ledger = load.stop();
    ledger.assert_all_accepted();
    assert_eq!(ledger.wait_for_all(|| outlet.lines()), 0);
    wait_until("the spill to be freed", || gateway.segments("spill").is_empty());

    let peaks = [early_peak, late_peak, gateway.process.peak_memory() as u64];
    println!("peak resident MiB early, at the outage's end, and once drained: {:?}", peaks.map(|peak| peak / MIB));
    assert!(peaks[2] < early_peak + 2 * LIMIT, "resident memory grew with the backlog: {peaks:?}");
}

#[test]
fn with_the_spill_full_too_replies_are_503_until_there_is_room() {
    let mut outlet = Outlet::down();
    let config = Config::new().workers(2).journal("memory_limit = '1MiB'\nspill_limit = '2MiB'");
    let gateway = config.without_record_file().sink("out", &outlet.sink()).start();
    let load = Load::start(&gateway, Traffic::steady());
    wait_until("the spill to fill", || bytes_in(&gateway, "spill") > 3 * MIB / 2);
    load.wait_for_refusals(100);
    assert!(bytes_in(&gateway, "memory") <= MIB && bytes_in(&gateway, "spill") <= 2 * MIB);

    outlet.set_up(true);
    load.wait_for_more(2000);
    let ledger = load.stop();
    assert!(ledger.failures.is_empty() && ledger.refusals.iter().all(|&status| status == 503));
    let mut lines = 0;
    ledger.wait_for_all(|| Some(outlet.lines()).inspect(|new| lines += new.len()).unwrap());
    assert_eq!(lines, ledger.acknowledged.len(), "a refused request left a record");
}

#[test]
fn a_sink_that_accepts_and_never_reads_holds_up_no_other_and_misses_nothing() {
    for peer in [Peer::unix().listening(), Peer::tcp().listening()] {
        let mut outlet = Outlet::up();
        let config = Config::new().journal("memory_limit = '8MiB'").without_record_file();
        let gateway = config.sink("stalled", &peer.sink()).sink("out", &outlet.sink()).start();
        let stalled = peer.accept();
        let traffic = Traffic { padding: 4096, events: 4000, ..Traffic::steady() };
        let ledger = Load::start(&gateway, traffic).finish();
        ledger.assert_all_accepted();
        assert_eq!(ledger.wait_for_all(|| outlet.lines()), 0);
        assert!(!gateway.segments("spill").is_empty(), "the stalled sink's backlog outgrew memory");

        drop(stalled);
        let mut link = peer.accept();
        gateway.send(&Request::pixel(r#"{"id":4000}"#)).assert_gif();
        let ids = std::iter::repeat_with(|| link.frame().record["event"]["id"].as_u64().unwrap());
        assert_eq!(ledger.assert_delivered(ids.take_while(|&id| id != 4000)), 0);
    }
}

#[test]
fn a_live_record_does_not_wait_for_the_backlog_of_an_earlier_run() {
    let peer = Peer::unix();
    let mut gateway = Config::new().without_record_file().sink("syslog", &peer.sink()).start();
    // Several times what the socket and the sink's buffer hold.
    let mut ledger = Load::start(&gateway, Traffic { padding: 6000, ..Traffic::of(1500) }).finish();
    ledger.assert_all_accepted();
    gateway.stop();

    gateway.restart();
    let mut link = peer.accept();
    link.wait_for_data();
    gateway.send(&Request::pixel(r#"{"id":1500}"#)).assert_gif();
    ledger.acknowledged.push((1500, "/t.gif"));
    let ids: Vec<_> = (0..=1500).map(|_| event_id(&link.frame().record.line)).collect();
    assert!(ids[..750].contains(&1500), "the live record came after half of the backlog");
    assert_eq!(ledger.assert_delivered(ids), 0);
}
