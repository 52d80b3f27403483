//! A sink, a file or a disk that fails stops nothing else, and a backlog costs little besides its own bytes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::json;
use tempfile::TempDir;

use crate::harness::{BINARY, Config, Gateway, Load, Outlet, Peer, Request, Tail, Traffic, event_id, wait_until};

const MIB: u64 = 1 << 20;
const FILE_BY_TOPIC: &str = "type = 'file'\npath = '{topic}.jsonl'";
const RARE_ROUTE: &str = "path = '/rare'\ncontent = 'beacon'\ntopic = 'rare'";

/// The gateway's program, with a hard limit of 1,024 open files.
fn with_few_files(folder: &TempDir) -> PathBuf {
    wrapper(folder, "ulimit -n 1024\nexec")
}

/// A shell script that ends with `start`, the gateway's program and its arguments.
fn wrapper(folder: &TempDir, start: &str) -> PathBuf {
    let script = folder.path().join("wrapper");
    // Written by another process: a descriptor of ours could leak into a child and make the file "busy".
    let text = format!("#!/bin/sh\n{start} '{BINARY}' \"$@\"\n");
    let write =
        std::process::Command::new("sh").args(["-c", r#"printf %s "$1" > "$0""#]).arg(&script).arg(text).status();
    assert!(write.unwrap().success());
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    script
}

fn two_sinks(heavy: &str, rare: &str, limits: &str) -> Config {
    let config = Config::new().workers(2).journal(limits).without_record_file().route(RARE_ROUTE);
    config.sink("heavy", heavy).sink("rare", rare)
}

fn only(outlet: &Outlet, topic: &str) -> String {
    format!("{}topics = ['{topic}']", outlet.sink())
}

/// Events of 2 KiB, of which about one request in twenty is for the rare topic.
fn mixed(events: u64) -> Traffic {
    const PATHS: [&str; 19] = {
        let mut paths = ["/t.gif"; 19];
        paths[0] = "/rare";
        paths
    };
    Traffic { padding: 2048, events, paths: &PATHS, pause: Duration::from_millis(10), ..Traffic::default() }
}

#[test]
fn a_dead_sink_that_is_owed_nothing_takes_no_room() {
    let (mut heavy, rare) = (Outlet::up(), Outlet::down());
    let limits = "memory_limit = '8MiB'\nspill_limit = '8MiB'";
    let mut gateway = two_sinks(&only(&heavy, "beacon"), &only(&rare, "rare"), limits).start();
    let ledger = Load::start(&gateway, Traffic { paths: &["/t.gif"], ..mixed(10_000) }).finish();
    ledger.assert_all_accepted();
    assert_eq!(ledger.wait_for_all(|| heavy.lines()), 0);
    wait_until("the spill to be empty", || gateway.metric("journal_spill_bytes") == 0);
    gateway.stop();
    assert_eq!((gateway.segments("spill").len(), gateway.logged("undelivered")), (0, 0));
}

#[test]
fn a_stalled_sink_keeps_only_its_own_records_and_gets_each_once_after_a_crash() {
    let (mut heavy, mut rare, stalled) = (Outlet::up(), Outlet::up(), Peer::unix().listening());
    let limits = "memory_limit = '8MiB'\nspill_limit = '8MiB'";
    let stalled_sink = stalled.sink().replace("beacon", "rare");
    let mut gateway = two_sinks(&only(&heavy, "beacon"), &stalled_sink, limits).start();
    let ledger = Load::start(&gateway, mixed(10_000)).finish();
    ledger.assert_all_accepted();
    assert_eq!(ledger.only("/t.gif").wait_for_all(|| heavy.lines()), 0);
    let owed = ledger.only("/rare");
    wait_until("the backlog", || {
        gateway.metric("sink_backlog_records{sink=\"rare\"}") == owed.acknowledged.len() as u64
    });
    gateway.kill();

    gateway.configure(&two_sinks(&only(&heavy, "beacon"), &only(&rare, "rare"), limits).text());
    gateway.restart();
    assert_eq!(owed.wait_for_all(|| rare.lines()), 0);
    assert_eq!(gateway.metric("journal_damaged_total"), 0);
}

#[test]
fn records_that_had_spilled_give_up_their_room_once_delivered_though_another_sink_is_still_down() {
    let (mut heavy, mut rare) = (Outlet::down(), Outlet::down());
    let config = two_sinks(&only(&heavy, "beacon"), &only(&rare, "rare"), "memory_limit = '2MiB'");
    // With one client and one worker, each segment has a rare record or two: so it is merged, and none is just deleted.
    let gateway = config.workers(1).start();
    let paths = (0..50).map(|turn| if turn == 0 { "/rare" } else { "/t.gif" }).collect::<Vec<_>>().leak();
    let traffic = Traffic { clients: 1, batch_size: 1, pause: Duration::ZERO, paths, ..mixed(6000) };
    let ledger = Load::start(&gateway, traffic).finish();
    let (spilled, files) = (gateway.metric("journal_spill_bytes"), gateway.segments("spill").len());
    assert!(spilled > 8 * MIB, "{spilled}");

    heavy.set_up(true);
    assert_eq!(ledger.only("/t.gif").wait_for_all(|| heavy.lines()), 0);
    wait_until("the spill to shrink", || gateway.metric("journal_spill_bytes") < spilled / 12);
    wait_until("small segments to be merged", || gateway.segments("spill").len() < files / 2);
    rare.set_up(true);
    assert_eq!(ledger.only("/rare").wait_for_all(|| rare.lines()), 0);
    wait_until("the spill to be freed", || gateway.metric("journal_spill_bytes") == 0);
    assert_eq!(gateway.metric("journal_damaged_total"), 0);
}

#[test]
fn a_topic_whose_file_cannot_be_opened_holds_up_no_other_and_nothing_comes_twice() {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("rare.jsonl")).unwrap();
    let config = Config::new().without_record_file().route(RARE_ROUTE);
    let mut gateway = config.sink("files", FILE_BY_TOPIC).start_in(folder);
    let [mut heavy, mut rare] = ["beacon.jsonl", "rare.jsonl"].map(|name| Tail::new(gateway.path(name)));
    let load = Load::start(&gateway, Traffic { paths: &["/t.gif", "/rare"], ..Traffic::steady() });
    wait_until("the sink to count as down", || {
        gateway.logged("rare.jsonl: cannot write: Is a directory") > 0 && gateway.metric("sink_up{sink=\"files\"}") == 0
    });
    load.wait_for_more(2000);
    gateway.reload();
    load.wait_for_more(2000);
    let ledger = load.stop();
    ledger.assert_all_accepted();
    assert_eq!(ledger.only("/t.gif").wait_for_all(|| heavy.lines()), 0);

    fs::remove_dir(gateway.path("rare.jsonl")).unwrap();
    assert_eq!(ledger.only("/rare").wait_for_all(|| rare.lines()), 0);
    gateway.stop();
    assert_eq!([heavy.lines(), rare.lines(), gateway.set_aside("files")].concat(), [""; 0]);
    assert_eq!(gateway.files("spill"), [] as [PathBuf; 0]);
}

#[test]
fn five_thousand_topics_get_their_files_with_1024_descriptors() {
    let folder = TempDir::new().unwrap();
    let map: String = (0..5000).map(|topic| format!("'{topic}' = 't{topic}',")).collect();
    let config = Config::new().program(&with_few_files(&folder)).without_record_file();
    let config = config.beacon(&format!("topic_field = 'kind'\ntopic_map = {{ {} }}", map.trim_end_matches(',')));
    let gateway = config.sink("files", "type = 'file'\npath = 'out/{topic}.jsonl'").start_in(folder);
    for round in 0..2 {
        let events: Vec<_> = (0..5000).map(|topic| json!({"kind": topic.to_string(), "id": round})).collect();
        gateway.send(&Request::batch(json!(events).to_string())).assert_gif();
    }
    gateway.assert_metric("sink_delivered_total{sink=\"files\"}", 10_000);
    for topic in 0..5000 {
        let lines = Tail::new(gateway.path(&format!("out/t{topic}.jsonl"))).lines();
        assert_eq!(lines.iter().map(|line| event_id(line)).collect::<Vec<_>>(), [0, 1], "topic {topic}");
    }
    assert_eq!(gateway.logged("cannot"), 0);
}

#[test]
fn a_spill_disk_that_hangs_in_an_outage_fails_readiness_with_the_reason() {
    let outlet = Outlet::down();
    let gateway =
        Config::new().journal("memory_limit = '4MiB'").without_record_file().sink("out", &outlet.sink()).start();
    Load::start(&gateway, Traffic { padding: 2048, events: 1200, ..Traffic::steady() }).finish();
    wait_until("spilling to start", || !gateway.segments("spill").is_empty());
    // The last segment will be written to this name, and a pipe that nobody reads never takes it all.
    let last = gateway.segments("memory").pop().unwrap();
    let draft = gateway.path("spill").join(last.strip_prefix(gateway.path("memory")).unwrap()).with_extension("draft");
    mkfifoat(CWD, &draft, Mode::RUSR | Mode::WUSR).unwrap();
    let load = Load::start(&gateway, Traffic { padding: 2048, batch_size: 1, ..Traffic::steady() });
    load.wait_for_refusals(100);
    wait_until("the reason", || gateway.admin("/readyz").text().starts_with("spill_dir does not answer"));
    assert_eq!((gateway.admin("/readyz").status, gateway.metric("ready")), (503, 0));
    assert!(gateway.metric("journal_memory_bytes") > 3 * MIB);
    drop(load);
}

#[test]
fn the_streams_of_31_reloads_of_32_workers_are_delivered_with_1024_descriptors() {
    let (folder, mut outlet) = (TempDir::new().unwrap(), Outlet::down());
    let config = Config::new().program(&with_few_files(&folder)).workers(32).without_record_file();
    let mut gateway = config.sink("out", &outlet.sink()).start_in(folder);
    for round in 0..32 {
        // Each worker is handed one of them.
        let mut connections: Vec<_> = (0..32).map(|_| gateway.connect()).collect();
        for (worker, connection) in connections.iter_mut().enumerate() {
            connection.send(&Request::pixel(json!({"id": round * 32 + worker}).to_string())).assert_gif();
        }
        drop(connections);
        if round < 31 {
            gateway.reload();
        }
    }
    gateway.assert_metric("journal_streams", 32 * 32);
    assert!(fs::read_dir(format!("/proc/{}/fd", gateway.server().as_raw_pid())).unwrap().count() < 400);
    outlet.set_up(true);
    let mut ids: Vec<_> = outlet.tail.next_lines(1024).iter().map(|line| event_id(line)).collect();
    ids.sort();
    assert_eq!(ids, (0..1024).collect::<Vec<_>>());
}

/// A stream for each of `workers`, each with a batch of 10,000 events that two sinks are yet to get.
fn spilled_batches(workers: usize, sinks: &[Outlet; 2]) -> Gateway {
    let config = Config::new().workers(workers).beacon("max_body = '4MiB'").without_record_file();
    let gateway = config.sink("first", &sinks[0].sink()).sink("second", &sinks[1].sink()).start();
    let batch = Request::batch(json!(vec![json!({"text": "x".repeat(230)}); 10_000]).to_string());
    let mut connections: Vec<_> = (0..workers).map(|_| gateway.connect()).collect();
    for connection in &mut connections {
        wait_until("room for the batch", || connection.send(&batch).status == 200);
    }
    gateway
}

#[test]
fn catching_up_holds_no_whole_segments_in_memory() {
    let sinks = [Outlet::down(), Outlet::down()];
    let gateway = spilled_batches(20, &sinks);
    let before = gateway.process.peak_memory() as u64;
    sinks.iter().for_each(|sink| sink.set_up(true));
    for sink in ["first", "second"] {
        gateway.assert_metric(&format!("sink_delivered_total{{sink=\"{sink}\"}}"), 200_000);
    }
    let growth = (gateway.process.peak_memory() as u64 - before) / MIB;
    assert!(growth < 30, "resident memory grew by {growth} MiB");
}

#[test]
fn with_the_spill_full_a_mended_file_gets_its_backlog_though_another_still_fails() {
    let folder = TempDir::new().unwrap();
    for name in ["beacon.jsonl", "rare.jsonl"] {
        fs::create_dir(folder.path().join(name)).unwrap();
    }
    let config = Config::new().journal("memory_limit = '4MiB'\nspill_limit = '4MiB'").without_record_file();
    let gateway = config.route(RARE_ROUTE).sink("files", FILE_BY_TOPIC).start_in(folder);
    let load = Load::start(&gateway, Traffic { pause: Duration::ZERO, ..mixed(u64::MAX) });
    let mut spilled = 0;
    wait_until("the spill to stop growing", || {
        std::thread::sleep(Duration::from_secs(2));
        let before = std::mem::replace(&mut spilled, gateway.metric("journal_spill_bytes"));
        spilled > 16 * MIB && spilled < before + MIB / 16
    });
    let ledger = load.stop();

    fs::remove_dir(gateway.path("beacon.jsonl")).unwrap();
    let mut heavy = Tail::new(gateway.path("beacon.jsonl"));
    assert_eq!(ledger.only("/t.gif").wait_for_all(|| heavy.lines()), 0);
    gateway.send(&Request::pixel("{}")).assert_gif();
}

#[test]
#[ignore = "needs strace"]
fn a_file_that_takes_lines_but_cannot_be_synced_holds_up_no_other_and_doubles_none_of_their_lines() {
    let folder = TempDir::new().unwrap();
    let faults = "-f -qq --seccomp-bpf -o /dev/null -e trace=fdatasync -e inject=fdatasync:error=EIO";
    let failing = folder.path().canonicalize().unwrap().join("rare.jsonl");
    let program = wrapper(&folder, &format!("exec strace -D {faults} -P '{}'", failing.display()));
    let config = Config::new().program(&program).without_record_file().route(RARE_ROUTE);
    let gateway = config.sink("files", FILE_BY_TOPIC).start_in(folder);
    let load = Load::start(&gateway, Traffic { paths: &["/t.gif", "/rare"], ..Traffic::steady() });
    wait_until("the failure", || gateway.logged("cannot sync") > 0);
    load.wait_for_more(2000);
    let ledger = load.stop();
    let mut heavy = Tail::new(gateway.path("beacon.jsonl"));
    assert_eq!(ledger.only("/t.gif").wait_for_all(|| heavy.lines()), 0);

    // What the failing file holds was never confirmed, so all of it comes again.
    let mended = gateway.path("mended.jsonl");
    std::os::unix::fs::symlink(&mended, gateway.path("link")).unwrap();
    fs::rename(gateway.path("link"), failing).unwrap();
    let mut rare = Tail::new(mended);
    assert_eq!(ledger.only("/rare").wait_for_all(|| rare.lines()), 0);
}

#[test]
fn waiting_records_of_a_sink_that_is_split_go_to_the_half_that_takes_their_topic() {
    let (folder, mut heavy, mut rare) = (TempDir::new().unwrap(), Outlet::up(), Outlet::up());
    for name in ["beacon.jsonl", "rare.jsonl"] {
        fs::create_dir(folder.path().join(name)).unwrap();
    }
    let config = Config::new().without_record_file().route(RARE_ROUTE);
    let mut gateway = config.sink("files", &format!("{FILE_BY_TOPIC}\ntopics = ['beacon', 'rare']")).start_in(folder);
    let ledger = Load::start(&gateway, Traffic { paths: &["/t.gif", "/rare"], ..Traffic::of(1000) }).finish();
    wait_until("both files to fail", || gateway.logged("its records wait, and the rest go on") == 2);
    gateway.stop();

    gateway.configure(&two_sinks(&only(&heavy, "beacon"), &only(&rare, "rare"), "").text());
    gateway.restart();
    wait_until("the journal to be freed", || gateway.files("spill").is_empty());
    for (outlet, path) in [(&mut heavy, "/t.gif"), (&mut rare, "/rare")] {
        let ids: Vec<_> = outlet.lines().iter().map(|line| event_id(line)).collect();
        assert_eq!(ids.len(), ledger.only(path).acknowledged.len(), "{path}");
        ledger.only(path).assert_delivered(ids);
    }
}
