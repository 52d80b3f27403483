//! What the journal's two folders hold, and who may read it.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::Duration;
use std::{fs, thread};

use tempfile::TempDir;

use crate::harness::{Config, Load, Outlet, Request, Signal, Traffic, tree, wait_until};

#[test]
fn with_healthy_sinks_nothing_is_written_under_spill_dir() {
    let mut gateway = Config::new().workers(2).journal("memory_limit = '8MiB'").start();
    let spill = gateway.path("spill");
    // A folder's time also shows a file that came and went.
    let snapshot = || {
        let paths = tree(&spill).into_iter().chain([spill.clone()]);
        paths.map(|path| (path.metadata().unwrap().modified().unwrap(), path)).collect::<Vec<_>>()
    };
    let before = snapshot();

    // Three times the limit in all, in waves that stay below half of it even if the disk under the sink pauses.
    for _ in 0..18 {
        let ledger = Load::start(&gateway, Traffic { padding: 1000, ..Traffic::of(1000) }).finish();
        ledger.assert_all_accepted();
        assert_eq!(ledger.wait_for_all(|| gateway.tail().lines()), 0);
        let accepted = gateway.metric("events_accepted_total");
        wait_until("the sink to confirm", || gateway.metric("sink_delivered_total{sink=\"harness\"}") >= accepted);
    }
    assert_eq!(snapshot(), before);
    assert_eq!(gateway.metric("journal_spill_bytes"), 0);
}

#[test]
fn after_a_graceful_stop_the_loss_of_memory_dir_costs_nothing() {
    let (mut behind, mut current) = (Outlet::down(), Outlet::up());
    let config = Config::new().workers(2).without_record_file().sink("behind", &behind.sink());
    let mut gateway = config.sink("current", &current.sink()).start();
    let load = Load::start(&gateway, Traffic::steady());
    load.wait_for_more(3000);
    gateway.stop();
    let ledger = load.stop();
    assert_eq!(gateway.segments("memory").len(), 0);

    // As a reboot does.
    fs::remove_dir_all(gateway.path("memory")).unwrap();
    behind.set_up(true);
    gateway.restart();
    assert_eq!(ledger.wait_for_all(|| behind.lines()), 0);
    gateway.stop();
    assert_eq!(ledger.wait_for_all(|| current.lines()), 0);
}

#[test]
fn a_stop_right_after_a_crash_also_moves_the_dead_servers_records_to_disk() {
    let mut outlet = Outlet::down();
    let mut gateway = Config::new().without_record_file().sink("out", &outlet.sink()).start();
    let ledger = Load::start(&gateway, Traffic::of(1000)).finish();
    gateway.kill_server();
    gateway.stop();
    assert_eq!(gateway.segments("memory").len(), 0);

    fs::remove_dir_all(gateway.path("memory")).unwrap();
    outlet.set_up(true);
    gateway.restart();
    ledger.wait_for_all(|| outlet.lines());
}

#[test]
fn a_stop_at_any_moment_of_a_restart_or_a_reload_leaves_nothing_in_memory() {
    let mut outlet = Outlet::down();
    let mut gateway = Config::new().without_record_file().sink("out", &outlet.sink()).start();
    let load = Load::start(&gateway, Traffic { requests_per_connection: 1, ..Traffic::steady() });
    for round in 0..16_u32 {
        load.wait_for_more(100);
        // A restart begins 50 ms after the crash, and a reload at once.
        let microseconds = if round.is_multiple_of(2) {
            gateway.kill_server();
            40_000..70_000
        } else {
            gateway.process.signal(Signal::HUP);
            0..20_000
        };
        thread::sleep(Duration::from_micros(rand::random_range(microseconds)));
        gateway.stop();
        assert_eq!(gateway.segments("memory").len(), 0, "round {round}");
        gateway.restart();
    }
    outlet.set_up(true);
    assert_eq!(load.stop().wait_for_all(|| outlet.lines()), 0);
}

#[test]
fn every_file_is_private_to_the_gateways_user() {
    let (folder, outlet) = (TempDir::new().unwrap(), Outlet::down());
    fs::create_dir(folder.path().join("spill")).unwrap();
    fs::set_permissions(folder.path().join("spill"), fs::Permissions::from_mode(0o755)).unwrap();
    let config = Config::new().journal("memory_limit = '256KiB'").without_record_file().sink("kept", &outlet.sink());
    let mut gateway = config.clone().sink("removed", &outlet.sink()).start_in(folder);
    Load::start(&gateway, Traffic::of(2000)).finish();
    gateway.configure(&config.text());
    gateway.reload();
    Load::start(&gateway, Traffic::of(10)).finish();
    wait_until("records to be set aside", || !gateway.set_aside("removed").is_empty());
    gateway.kill();

    assert!(!gateway.segments("memory").is_empty() && !gateway.segments("spill").is_empty());
    for top in ["memory", "spill"].map(|name| gateway.path(name)) {
        for path in tree(&top).into_iter().chain([top]) {
            let mode = path.metadata().unwrap().mode();
            assert_eq!(mode & 0o077, 0, "{} has mode {mode:o}", path.display());
        }
    }
}

#[test]
fn a_stop_that_cannot_move_one_stream_to_disk_moves_the_others_and_exits_with_1() {
    let mut outlet = Outlet::down();
    let mut gateway = Config::new().without_record_file().sink("out", &outlet.sink()).start();
    let first = Load::start(&gateway, Traffic::of(100)).finish();
    let stuck = gateway.segments("memory");
    let stream = gateway.path("spill").join(stuck[0].parent().unwrap().file_name().unwrap());
    gateway.reload();
    gateway.send(&Request::pixel(r#"{"id":100}"#)).assert_gif();
    // A link to nowhere: no folder can be made in its place.
    std::os::unix::fs::symlink("absent", &stream).unwrap();
    gateway.process.signal(Signal::TERM);
    assert_eq!(gateway.wait().code(), Some(1));
    assert_eq!((gateway.segments("memory"), gateway.segments("spill").len()), (stuck, 1));

    fs::remove_file(stream).unwrap();
    outlet.set_up(true);
    gateway.restart();
    assert_eq!(first.wait_for_all(|| outlet.lines()), 0);
}

#[test]
fn when_memory_dir_is_deleted_its_records_are_saved_and_the_gateway_serves_and_reloads_again() {
    let mut outlet = Outlet::down();
    let mut gateway = Config::new().workers(2).without_record_file().sink("out", &outlet.sink()).start();
    let load = Load::start(&gateway, Traffic::steady());
    // Some of the records are adopted ones.
    load.wait_for_more(1000);
    gateway.reload();
    wait_until("the adoption", || gateway.metric("sink_adopted_total{sink=\"out\"}") >= 1000);
    load.wait_for_more(1000);
    wait_until("the folder to be deleted", || fs::remove_dir_all(gateway.path("memory")).is_ok());
    wait_until("a new server", || gateway.logged("restarted") > 0);
    load.wait_for_more(3000);
    gateway.reload();
    outlet.set_up(true);
    assert_eq!(load.stop().wait_for_all(|| outlet.lines()), 0);
    assert!(gateway.logged("memory_dir has been deleted") > 0);
}
