//! File sinks that compress, read back by the real `zcat` and `zstdcat`.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::harness::{Config, Gateway, Load, Request, Traffic, event_id, wait_until};

/// Each format's file, and the program that reads it.
const FORMATS: [(&str, &str); 2] = [("out/events.jsonl.gz", "zcat"), ("out/events.jsonl.zst", "zstdcat")];

fn sink(path: &str) -> String {
    format!("type = 'file'\npath = '{path}'\n")
}

fn both() -> Config {
    FORMATS.iter().fold(Config::new().without_record_file(), |config, (path, name)| config.sink(name, &sink(path)))
}

#[track_caller]
fn ids(program: &str, path: &Path) -> Vec<u64> {
    // `zstdcat` passes plain text through.
    assert!(!fs::read(path).unwrap().starts_with(b"{"), "{} is plain text", path.display());
    let output = Command::new(program).arg(path).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(event_id).collect()
}

fn send(gateway: &Gateway, id: u64) {
    gateway.send(&Request::pixel(format!(r#"{{"id":{id}}}"#))).assert_gif();
}

fn append(path: &Path, bytes: &[u8]) {
    File::options().append(true).open(path).unwrap().write_all(bytes).unwrap();
}

/// Stops once the backlog of earlier servers is delivered too.
fn stop_when_delivered(gateway: &mut Gateway) {
    wait_until("the spill to be delivered", || gateway.segments("spill").is_empty());
    gateway.stop();
    assert_eq!([gateway.segments("memory"), gateway.segments("spill")].concat().len(), 0);
}

#[test]
#[ignore = "needs zstd"]
fn twenty_kills_among_reloads_lose_nothing_and_leave_the_files_readable() {
    let mut gateway = both().workers(2).journal("memory_limit = '1MiB'").start();
    let load = Load::start(&gateway, Traffic::steady());
    for round in 0..20 {
        load.wait_for_more(100 + round * 397 % 900);
        if round % 4 == 0 {
            gateway.reload();
        }
        if round % 2 == 0 {
            gateway.kill_server();
        } else {
            gateway.kill();
            gateway.restart();
        }
    }
    load.wait_for_more(100);
    let ledger = load.stop();
    stop_when_delivered(&mut gateway);
    for (path, program) in FORMATS {
        ledger.assert_delivered(ids(program, &gateway.path(path)));
    }
    assert_eq!(gateway.files("out").len(), 2);
}

#[test]
#[ignore = "needs zstd"]
fn through_reloads_each_event_is_written_once_and_in_members_that_compress_well() {
    let mut gateway = both().workers(2).start();
    let load = Load::start(&gateway, Traffic::steady());
    for _ in 0..5 {
        load.wait_for_more(1000);
        gateway.reload();
    }
    let ledger = load.stop();
    ledger.assert_all_accepted();
    stop_when_delivered(&mut gateway);
    for (path, program) in FORMATS {
        assert_eq!(ledger.assert_delivered(ids(program, &gateway.path(path))), 0);
        let each = gateway.path(path).metadata().unwrap().len() as usize / ledger.acknowledged.len();
        assert!(each < 50, "{each} bytes for each record in {path}");
    }
}

#[test]
#[ignore = "needs zstd"]
fn after_an_outage_ten_times_the_memory_limit_each_event_is_written_once() {
    let folder = tempfile::TempDir::new().unwrap();
    fs::write(folder.path().join("out"), "in the folder's way").unwrap();
    let mut gateway = both().workers(2).journal("memory_limit = '2MiB'").start_in(folder);
    let load = Load::start(&gateway, Traffic { padding: 2048, pause: Duration::from_millis(5), ..Traffic::default() });
    wait_until("the spill to grow", || gateway.metric("journal_spill_bytes") >= 20 << 20);
    fs::remove_file(gateway.path("out")).unwrap();
    load.wait_for_more(500);
    let ledger = load.stop();
    stop_when_delivered(&mut gateway);
    for (path, program) in FORMATS {
        assert_eq!(ledger.assert_delivered(ids(program, &gateway.path(path))), 0);
    }
}

#[test]
#[ignore = "needs zstd"]
fn a_member_that_another_writer_has_left_torn_is_cut_off_before_the_next_write_and_at_a_start() {
    let mut gateway = both().start();
    let tear = |gateway: &Gateway| {
        for (path, _) in FORMATS {
            append(&gateway.path(path), &fs::read(gateway.path(path)).unwrap()[..100]);
        }
    };
    // A file that starts with a member of records, and not with the empty one of a new file.
    for (path, _) in FORMATS {
        wait_until("the file", || gateway.path(path).metadata().is_ok_and(|file| file.len() > 0));
        fs::remove_file(gateway.path(path)).unwrap();
    }
    send(&gateway, 0);
    for (_, name) in FORMATS {
        gateway.assert_metric(&format!("sink_delivered_total{{sink=\"{name}\"}}"), 1);
    }
    tear(&gateway);
    send(&gateway, 1);
    gateway.stop();
    tear(&gateway);
    gateway.restart();
    gateway.stop();
    for (path, program) in FORMATS {
        assert_eq!(ids(program, &gateway.path(path)), [0, 1]);
    }
}

#[test]
#[ignore = "needs zstd"]
fn a_file_with_no_record_yet_is_readable() {
    let mut gateway = both().start();
    gateway.stop();
    for (path, program) in FORMATS {
        assert!(ids(program, &gateway.path(path)).is_empty());
    }
}

#[test]
fn two_sinks_may_share_a_file() {
    let keys = sink("events.gz");
    let mut gateway = Config::new().without_record_file().sink("one", &keys).sink("two", &keys).start();
    let ledger = Load::start(&gateway, Traffic::of(5000)).finish();
    gateway.stop();
    assert_eq!(ledger.assert_delivered(ids("zcat", &gateway.path("events.gz"))), ledger.acknowledged.len());
}

#[test]
#[ignore = "needs zstd"]
fn a_file_in_another_format_is_left_as_it_is_and_a_numbered_one_takes_the_records() {
    let config = |keys| Config::new().without_record_file().sink("out", &(sink("out/a.jsonl.gz") + keys));
    let mut gateway = config("compression = 'none'").start();
    send(&gateway, 0);
    for (id, keys) in (1..).zip(["", "compression = 'zstd'", "", "compression = 'none'"]) {
        gateway.configure(&config(keys).text());
        gateway.reload();
        send(&gateway, id);
    }
    gateway.stop();
    let plain = |path| fs::read_to_string(path).unwrap().lines().map(event_id).collect::<Vec<_>>();
    assert_eq!(plain(gateway.path("out/a.jsonl.gz")), [0, 4]);
    assert_eq!(ids("zcat", &gateway.path("out/a~1.jsonl.gz")), [1, 3]);
    assert_eq!(ids("zstdcat", &gateway.path("out/a~2.jsonl.gz")), [2]);
    assert_ne!(gateway.logged("a.jsonl.gz does not match its sink's compression"), 0);

    fs::rename(gateway.path("out/a~1.jsonl.gz"), gateway.path("out/a.jsonl.gz")).unwrap();
    gateway.restart();
    send(&gateway, 5);
    gateway.stop();
    assert_eq!(ids("zcat", &gateway.path("out/a.jsonl.gz")), [1, 3]);
    assert_eq!(plain(gateway.path("out/a~1.jsonl.gz")), [5]);
}

#[test]
fn plain_lines_that_an_earlier_release_has_added_to_a_compressed_file_are_kept() {
    let mut gateway = Config::new().without_record_file().sink("out", &sink("a.gz")).start();
    send(&gateway, 0);
    gateway.assert_metric("sink_delivered_total{sink=\"out\"}", 1);
    append(&gateway.path("a.gz"), b"{\"event\":{\"id\":1}}\n");
    let before = fs::read(gateway.path("a.gz")).unwrap();
    send(&gateway, 2);
    gateway.stop();
    assert_eq!(fs::read(gateway.path("a.gz")).unwrap(), before);
    assert_eq!(ids("zcat", &gateway.path("a~1.gz")), [2]);
}

#[test]
fn more_files_than_stay_open_are_all_whole() {
    let mut config = Config::new().without_record_file().sink("out", &sink("out/{topic}.gz"));
    for topic in 0..70 {
        config = config.route(&format!("path = '/{topic}'\ncontent = 'beacon'\ntopic = 't{topic}'"));
    }
    let mut gateway = config.start();
    for id in 1..=2 {
        for topic in 0..70 {
            gateway.send(&Request::post(&format!("/{topic}"), format!(r#"{{"id":{id}}}"#))).assert_gif();
        }
        gateway.assert_metric("sink_delivered_total{sink=\"out\"}", 70 * id);
    }
    gateway.stop();
    for topic in 0..70 {
        assert_eq!(ids("zcat", &gateway.path(&format!("out/t{topic}.gz"))), [1, 2]);
    }
}

#[test]
fn a_stream_that_another_program_has_left_unfinished_is_not_cut() {
    let folder = tempfile::TempDir::new().unwrap();
    let mut stream = crate::harness::gzip("a line\n".repeat(10_000));
    stream.truncate(stream.len() - 10);
    std::fs::write(folder.path().join("a.gz"), &stream).unwrap();
    let mut gateway = Config::new().sink("out", &sink("a.gz")).start_in(folder);
    send(&gateway, 1);
    gateway.stop();
    assert_eq!(std::fs::read(gateway.path("a.gz")).unwrap(), stream);
    assert_eq!(ids("zcat", &gateway.path("a~1.gz")), [1]);
}
