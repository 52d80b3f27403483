//! The figures that tell an operator how far behind each sink is.

use rustix::fs::{CWD, Mode, mkfifoat};
use tempfile::TempDir;

use crate::harness::{Config, Gateway, Load, Outlet, Request, Signal, Traffic, wait_until};

fn figure(gateway: &Gateway, name: &str, sink: &str) -> u64 {
    gateway.metric(&format!("sink_{name}{{sink=\"{sink}\"}}"))
}

/// Waits for these figures, and checks that they add up with the events that were taken.
#[track_caller]
fn assert_at_rest(gateway: &Gateway, sink: &str, adopted: u64, delivered: u64, backlog: u64) {
    let figures = || ["adopted_total", "delivered_total", "backlog_records"].map(|name| figure(gateway, name, sink));
    let expected = [adopted, delivered, backlog];
    wait_until(&format!("{expected:?} for {sink}"), || figures() == expected);
    let rejected = gateway.metric("events_rejected_total{reason=\"not_an_object\"}");
    assert_eq!(gateway.metric("events_accepted_total") + rejected + adopted, delivered + backlog);
}

#[test]
fn every_record_is_either_delivered_or_in_the_backlog_through_an_outage_and_a_reload() {
    let (mut behind, current, other) = (Outlet::down(), Outlet::up(), Outlet::down());
    let config = Config::new().workers(2).journal("memory_limit = '2MiB'\nspill_limit = '1GiB'").without_record_file();
    let config = config.sink("behind", &behind.sink()).sink("current", &current.sink());
    let config = config.route("path = '/app'\ncontent = 'beacon'\ntopic = 'app'");
    let mut gateway = config.sink("app", &(other.sink() + "topics = ['app']")).start();
    let send = |gateway: &Gateway| {
        let ledger = Load::start(gateway, Traffic { events: 4000, ..Traffic::steady() }).finish();
        gateway.send(&Request::post("/app", "[{},7]")).assert_gif();
        ledger.acknowledged.len() as u64 + 2
    };

    let first = send(&gateway);
    assert_at_rest(&gateway, "behind", 0, 0, first);
    assert_at_rest(&gateway, "current", 0, first, 0);
    assert_eq!(figure(&gateway, "backlog_records", "app"), 2);
    assert_eq!(["behind", "current"].map(|sink| figure(&gateway, "up", sink)), [0, 1]);
    wait_until("the backlog to age", || figure(&gateway, "oldest_age_seconds", "behind") >= 1);
    assert_eq!(figure(&gateway, "oldest_age_seconds", "current"), 0);
    let [memory, limit, spill, spill_limit] =
        ["memory", "memory_limit", "spill", "spill_limit"].map(|name| gateway.metric(&format!("journal_{name}_bytes")));
    assert!(0 < memory && memory <= limit && spill > 0, "{memory} of {limit} in memory, {spill} spilled");
    assert_eq!((limit, spill_limit), ((2 << 20) / 32 * 31, 1 << 30));

    gateway.reload();
    let second = send(&gateway);
    assert_at_rest(&gateway, "behind", 0, 0, first + second);
    assert_at_rest(&gateway, "current", 0, first + second, 0);
    let bytes = figure(&gateway, "backlog_bytes", "behind");
    assert!((1..600).contains(&figure(&gateway, "oldest_age_seconds", "behind")));

    // This server delivers the backlog while it is still counting it.
    gateway.stop();
    behind.set_up(true);
    gateway.restart();
    assert_at_rest(&gateway, "behind", first + second, first + second, 0);
    assert_eq!(behind.lines().iter().map(|line| line.len() as u64).sum::<u64>(), bytes);
    wait_until("the sink to be up", || figure(&gateway, "up", "behind") == 1);
}

#[test]
fn the_backlog_and_the_counters_cover_both_servers_at_every_moment_of_a_reload() {
    let outlet = Outlet::down();
    let config = Config::new().journal("memory_limit = '2MiB'").without_record_file();
    let mut gateway = config.sink("out", &outlet.sink()).start();
    let mut total = Load::start(&gateway, Traffic::of(3500)).finish().acknowledged.len() as u64;
    assert_at_rest(&gateway, "out", 0, 0, total);
    for _ in 0..2 {
        let requests = gateway.metric("request_duration_seconds_count");
        let overlap = gateway.begin_overlap("[{},{},{}]");
        assert_eq!([figure(&gateway, "backlog_records", "out"), gateway.metric("events_accepted_total")], [total; 2]);
        assert_eq!(gateway.metric("request_duration_seconds_count"), requests);
        wait_until("the old server's connection alone", || gateway.metric("connections") == 1);
        gateway.send(&Request::pixel("{}")).assert_gif();
        assert_at_rest(&gateway, "out", 0, 0, total + 1);

        let streams = gateway.files("memory").iter().filter(|path| path.ends_with("out.cursor")).count() as u64;
        overlap.finish(&gateway);
        wait_until("the adoption", || {
            let backlog = figure(&gateway, "backlog_records", "out");
            assert!((total + 1..=total + 4).contains(&backlog), "{backlog} of {total}");
            gateway.metric("journal_streams") >= streams
        });
        total += 4;
        assert_at_rest(&gateway, "out", 0, 0, total);
        gateway.assert_metric("request_duration_seconds_count", requests + 2);
    }
    outlet.set_up(true);
    assert_at_rest(&gateway, "out", 0, total, 0);
}

#[test]
fn no_counter_falls_in_reloads_under_load_and_a_crash_starts_them_anew() {
    let mut gateway = Config::new().workers(2).start();
    let (load, mut last) = (Load::start(&gateway, Traffic::steady()), 0);
    for reloads in 1..=5 {
        gateway.process.signal(Signal::HUP);
        wait_until("the reload to end", || {
            let accepted = gateway.metric("events_accepted_total");
            assert!(accepted >= last, "{last}, and then {accepted}");
            last = accepted;
            gateway.process.log().matches("the old server has exited").count() == reloads
        });
    }
    assert_at_rest(&gateway, "harness", 0, load.stop().acknowledged.len() as u64, 0);
    gateway.kill_server();
    assert_eq!(gateway.metric("events_accepted_total"), 0);
}

#[test]
fn a_sink_that_is_stuck_in_a_write_counts_as_down_and_its_backlog_is_still_counted() {
    let folder = TempDir::new().unwrap();
    mkfifoat(CWD, folder.path().join("unread"), Mode::RUSR | Mode::WUSR).unwrap();
    let gateway = Config::new().without_record_file().sink("out", "type = 'file'\npath = 'unread'").start_in(folder);
    wait_until("the sink to be up", || figure(&gateway, "up", "out") == 1);
    gateway.send(&Request::batch(format!(r#"{{"text":"{}"}}"#, "x".repeat(200_000)))).assert_gif();
    wait_until("the sink to be down", || figure(&gateway, "up", "out") == 0);
    let status = gateway.admin("/status.json").json();
    assert_eq!(status["sinks"]["out"]["down_reason"], "it reports no error, but has stalled");
    Load::start(&gateway, Traffic::of(500)).finish().assert_all_accepted();
    assert_at_rest(&gateway, "out", 0, 0, 501);
}
