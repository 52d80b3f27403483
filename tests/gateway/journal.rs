//! The journal's limits, as clients meet them.

use std::collections::BTreeSet;

use serde_json::json;

use crate::harness::{Config, Load, Peer, Request, Traffic, gzip, wait_until};

fn tiny() -> Config {
    Config::new().journal("memory_limit = '256KiB'\nspill_limit = '64KiB'")
}

#[test]
fn a_full_journal_gives_503_until_the_sink_is_back_and_loses_nothing() {
    let peer = Peer::unix();
    let gateway = tiny().without_record_file().sink("syslog", &peer.sink()).start();
    let mut connection = gateway.connect();
    let mut send = |id: u64| {
        let event = json!({"id": id, "text": "x".repeat(500)});
        connection.send(&Request::batch(json!([event, event]).to_string()))
    };

    let (accepted, refusal) = (0..1000).map(|id| (id, send(id))).find(|(_, reply)| reply.status != 200).unwrap();
    assert!(accepted > 50, "full after {accepted} requests");
    assert_eq!(refusal.status, 503);
    assert!(refusal.header("Retry-After").is_some_and(|seconds| seconds.parse::<u32>().is_ok()), "{refusal:?}");
    assert_eq!(refusal.headers("Set-Cookie"), [""; 0]);
    gateway.assert_refusals("journal_full", 1);

    let mut link = peer.accept();
    let mut expect = |id: u64| {
        for index in 0..2 {
            let record = link.frame().record;
            assert_eq!((&record["event"]["id"], &record["index"]), (&json!(id), &json!(index)));
        }
    };
    (0..accepted).for_each(&mut expect);
    // That this comes next shows that no refused request left a record.
    wait_until("room in the journal", || send(5000).status == 200);
    expect(5000);
}

#[test]
fn large_batches_are_refused_while_pixels_still_fit() {
    let peer = Peer::unix();
    let config = Config::new().journal("memory_limit = '1MiB'\nspill_limit = '4KiB'");
    let gateway = config.without_record_file().sink("syslog", &peer.sink()).start();
    let large = Request::batch(json!({"text": "x".repeat(50_000)}).to_string());
    let refusal = (0..100).map(|_| gateway.send(&large)).find(|reply| reply.status != 200).unwrap();
    assert_eq!(refusal.status, 503);
    let mut connection = gateway.connect();
    for _ in 0..200 {
        connection.send(&Request::pixel("{}")).assert_gif();
    }
}

#[test]
fn a_small_journal_is_reused_for_many_times_its_size() {
    let mut gateway = tiny().start();
    for round in 0..30 {
        let records = gateway.accept(&Request::batch(json!(vec![json!({"round": round}); 100]).to_string()));
        assert_eq!(records.iter().map(|record| &record["event"]["round"]).collect::<Vec<_>>(), [round; 100]);
        gateway.assert_metric("sink_delivered_total{sink=\"harness\"}", (round + 1) * 101);
    }
}

#[test]
fn the_default_memory_limit_serves_32_workers() {
    let mut gateway = Config::new().workers(32).start();
    let ledger = Load::start(&gateway, Traffic { clients: 64, events: 5000, ..Traffic::default() }).finish();
    ledger.assert_all_accepted();
    let records = gateway.tail().next_records(5000);
    let ids: BTreeSet<_> = records.iter().map(|record| record["event"]["id"].as_u64().unwrap()).collect();
    assert_eq!(ids, (0..5000).collect());

    gateway.send(&Request::batch(json!(vec![json!({}); 10_000]).to_string())).assert_gif();
    gateway.tail().next_lines(10_000);
}

#[test]
fn in_an_outage_a_batch_either_finds_room_on_a_retry_or_gets_413_naming_memory_limit() {
    let peer = Peer::unix();
    let config = Config::new().journal("memory_limit = '1MiB'").without_record_file();
    let gateway = config.sink("syslog", &peer.sink()).start();
    let batch = |size| Request::batch(json!({"text": "x".repeat(size)}).to_string());
    for size in [400_000, 625_000] {
        Load::start(&gateway, Traffic { padding: 1000, ..Traffic::of(1000) }).finish();
        wait_until("room for the batch", || gateway.send(&batch(size)).status == 200);
    }
    let refusal = gateway.send(&batch(631_000));
    assert_eq!(refusal.status, 413);
    assert!(refusal.text().contains("memory_limit"), "{refusal:?}");
    gateway.assert_refusals("commit_too_large", 1);
}

#[test]
fn large_batches_wait_for_room_when_they_come_faster_than_a_sink_takes_them() {
    let peer = Peer::unix().listening();
    let config = Config::new().beacon("records_ratio = 100_000").without_record_file();
    let gateway = config.sink("syslog", &peer.sink()).start();
    let agent = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0.0.0 Safari/537.36";
    let batch = Request::batch(gzip(json!(vec![json!({"text": "x".repeat(219)}); 10_000]).to_string()));
    let batch = batch.header("User-Agent", agent).header("Referer", "x".repeat(900));
    let mut connection = gateway.connect();
    assert_eq!([(); 20].map(|()| connection.send(&batch).status), [200; 20]);
    gateway.assert_metric("events_accepted_total", 200_000);
}
