//! What the journal's two folders hold, and who may read it.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::Duration;
use std::{fs, thread};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use crate::harness::{Config, Gateway, Load, Outlet, Request, Signal, Traffic, tree, wait_until};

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
        thread::sleep(Duration::from_micros(StdRng::seed_from_u64(round.into()).random_range(microseconds)));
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
    wait_until("the adoption", || gateway.metric("journal_streams") >= 4);
    load.wait_for_more(1000);
    wait_until("the folder to be deleted", || fs::remove_dir_all(gateway.path("memory")).is_ok());
    wait_until("a new server", || gateway.logged("restarted") > 0);
    load.wait_for_more(3000);
    gateway.reload();
    outlet.set_up(true);
    assert_eq!(load.stop().wait_for_all(|| outlet.lines()), 0);
    assert!(gateway.logged("memory_dir has been deleted") > 0);
}

#[test]
fn a_stop_that_leaves_a_backlog_says_where_however_the_server_ends() {
    let outlet = Outlet::down();
    let start = || {
        let gateway = Config::new().without_record_file().sink("out", &outlet.sink()).start();
        gateway.send(&Request::pixel("{}")).assert_gif();
        gateway
    };
    let names = |gateway: &Gateway| {
        let said = gateway.log_lines("undelivered records wait in").concat();
        ["memory", "spill"].map(|name| said.contains(gateway.path(name).to_str().unwrap()))
    };

    let mut clean = start();
    clean.stop();
    assert_eq!(names(&clean), [false, true]);

    let mut unmovable = start();
    let stream = unmovable.segments("memory")[0].parent().unwrap().file_name().unwrap().to_owned();
    std::os::unix::fs::symlink("absent", unmovable.path("spill").join(stream)).unwrap();
    unmovable.process.signal(Signal::TERM);
    assert_eq!((unmovable.wait().code(), names(&unmovable)), (Some(1), [true, false]));

    let mut killed = start();
    let server = killed.server();
    rustix::process::kill_process(server, Signal::STOP).unwrap();
    killed.process.signal(Signal::TERM);
    wait_until("the stop to begin", || killed.logged("draining") > 0);
    rustix::process::kill_process(server, Signal::KILL).unwrap();
    assert_eq!((killed.wait().code(), names(&killed)), (Some(1), [true, false]));

    outlet.set_up(true);
    killed.restart();
    killed.assert_metric("sink_delivered_total{sink=\"out\"}", 1);
    killed.stop();
    assert_eq!(names(&killed), [false, false]);
}

/// Each test has a `/dev/shm` and a `/var/tmp` of its own, so it neither sees nor leaves real folders.
mod as_root {
    use std::path::PathBuf;

    use regex::Regex;

    use super::*;
    use crate::harness::BINARY;

    struct Machine(TempDir);

    impl Machine {
        fn new() -> Self {
            let machine = Self(TempDir::new().unwrap());
            let top = machine.0.path().display();
            let script = format!(
                "#!/bin/sh\nmkdir -p {top}/dev/shm {top}/var/tmp\nexec unshare --mount sh -c \
                 'mount --bind {top}/dev/shm /dev/shm && mount --bind {top}/var/tmp /var/tmp && exec \"$@\"' \
                 sh {BINARY} \"$@\"\n"
            );
            // Written by another process: a file that a concurrent test's fork holds open could not be run.
            let mut write = std::process::Command::new("sh");
            write.args(["-c", r#"printf %s "$0" >start && chmod +x start"#, &script]).current_dir(machine.0.path());
            assert!(write.status().unwrap().success());
            machine
        }

        /// Each start has its config at a new path. `folders` is the keys of `[journal]`.
        fn start(&self, outlet: &Outlet, folders: &str) -> Gateway {
            let config = Config::new().program(&self.0.path().join("start")).without_record_file();
            let config = config.sink("out", &outlet.sink());
            Gateway::start_from(&config.text().replace("memory_dir = 'memory'\nspill_dir = 'spill'", folders), config)
        }

        fn folders(&self) -> Vec<PathBuf> {
            let list = |parent| fs::read_dir(self.0.path().join(parent)).unwrap().map(|entry| entry.unwrap().path());
            ["dev/shm", "var/tmp"].into_iter().flat_map(list).collect()
        }
    }

    const STRANDED: &str = "no running gateway";

    #[test]
    #[ignore = "needs root"]
    fn after_the_config_has_moved_the_start_says_where_the_backlog_waits_and_its_advice_delivers_it() {
        let key = Regex::new(r#"\w+_dir = "[^"]+""#).unwrap();
        for end in [Gateway::stop, Gateway::kill] {
            let (machine, mut outlet) = (Machine::new(), Outlet::down());
            let mut first = machine.start(&outlet, "");
            let ledger = Load::start(&first, Traffic::of(100)).finish();
            end(&mut first);

            outlet.set_up(true);
            let mut moved = machine.start(&outlet, "");
            moved.stop();
            assert_eq!(outlet.lines().len(), 0, "another config's backlog was taken over");
            let [line] = &moved.log_lines(STRANDED)[..] else { panic!("not one line about the backlog") };
            let keys: Vec<_> = key.find_iter(line).map(|key| key.as_str()).collect();

            let mut advised = machine.start(&outlet, &keys.join("\n"));
            assert_eq!(ledger.wait_for_all(|| outlet.lines()), 0);
            advised.stop();
            assert_eq!((advised.logged(STRANDED), machine.start(&outlet, "").logged(STRANDED)), (0, 0));
        }
    }

    #[test]
    #[ignore = "needs root"]
    fn a_start_says_nothing_of_folders_that_are_another_users_delivered_or_in_use() {
        let (machine, down, up) = (Machine::new(), Outlet::down(), Outlet::up());
        let with_a_record = |outlet| {
            let gateway = machine.start(outlet, "");
            gateway.send(&Request::pixel("{}")).assert_gif();
            gateway
        };
        with_a_record(&down).stop();
        machine.folders().iter().for_each(|folder| std::os::unix::fs::chown(folder, Some(54321), None).unwrap());

        let mut delivered = with_a_record(&up);
        wait_until("the sink to confirm", || delivered.metric("sink_delivered_total{sink=\"out\"}") == 1);
        // The cursor's file is written just after the count.
        wait_until("an empty backlog", || delivered.metric("sink_backlog_records{sink=\"out\"}") == 0);
        delivered.kill();
        let mut in_use = with_a_record(&down);
        assert_eq!(machine.start(&up, "").log_lines(STRANDED), [""; 0]);

        in_use.kill();
        assert_eq!(machine.start(&up, "").logged(STRANDED), 1);
    }
}
