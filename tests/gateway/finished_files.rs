//! `finish_after`: the markers that tell a loader which files are finished.

use std::fs;
use std::io::Read;
use std::path::Path;

use flate2::read::MultiGzDecoder;
use tempfile::TempDir;

use crate::harness::{Config, Gateway, Request, Tail, copy_tree, event_id, gzip, wait_until};

fn finishing(path: &str, delay: &str) -> Config {
    let keys = format!("type = 'file'\npath = 'out/{path}'\nfinish_after = '{delay}'");
    Config::new().without_record_file().sink("out", &keys)
}

fn line(id: u64, time: &str) -> String {
    format!("{{\"v\":1,\"topic\":\"beacon\",\"time\":\"{time}\",\"event\":{{\"id\":{id}}}}}\n")
}

fn replay(gateway: &Gateway, lines: &str) {
    fs::write(gateway.path("input"), lines).unwrap();
    let output = gateway.replay("out").arg(gateway.path("input")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[track_caller]
fn wait_for_marker(gateway: &Gateway, name: &str) {
    wait_until(&format!("the marker of {name}"), || gateway.path(&format!("out/{name}.done")).exists());
}

fn ids(gateway: &Gateway, name: &str) -> Vec<u64> {
    let mut text = String::new();
    MultiGzDecoder::new(&*fs::read(gateway.path("out").join(name)).unwrap()).read_to_string(&mut text).unwrap();
    text.lines().map(event_id).collect()
}

fn folder_with(files: &[(&str, &[u8])]) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("out")).unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join("out").join(name), bytes).unwrap());
    folder
}

#[test]
fn a_file_that_an_earlier_run_has_left_is_mended_and_finished_once_its_hour_is_over() {
    let member = gzip(line(0, "2020-01-05T08:00:00Z"));
    let torn = [&member, &member[..30]].concat();
    let (past, future, other) = ("beacon-2020-01-05T08.gz", "beacon-2999-01-05T08.gz", "beacon-2020-01-05T07.old.gz");
    let folder = folder_with(&[(future, &member), (other, &member), (past, &torn)]);
    let mut gateway = finishing("{topic}-{date}T{hour}.gz", "100ms").start_in(folder);
    wait_for_marker(&gateway, past);
    gateway.stop();
    assert_eq!(ids(&gateway, past), [0]);
    assert_eq!(gateway.files("out").len(), 4, "only one file is finished");
}

#[test]
fn a_finished_file_never_changes_and_late_records_get_a_file_and_a_marker_of_their_own() {
    let gateway = finishing("{date}.jsonl.gz", "100ms").start();
    let names = ["2020-01-05.jsonl.gz", "2020-01-05~1.jsonl.gz", "2020-01-05~2.jsonl.gz"];
    for (id, name) in (0..).zip(names) {
        replay(&gateway, &line(id, "2020-01-05T08:00:00Z"));
        wait_for_marker(&gateway, name);
        assert_eq!(ids(&gateway, name), [id]);
        if id == 1 {
            // A loader takes a file, and leaves its marker.
            fs::remove_file(gateway.path("out").join(name)).unwrap();
        }
    }
    assert_eq!(ids(&gateway, names[0]), [0]);
    assert!(!gateway.path("out").join(names[1]).exists());
}

#[test]
fn a_writer_that_has_the_file_open_adds_nothing_once_it_is_finished() {
    let gateway = Config::new().without_record_file();
    let gateway = gateway.sink("out", "type = 'file'\npath = 'out/{date}'\nfinish_after = '1h'").start();
    let send = |count| {
        gateway.send(&Request::pixel("{}")).assert_gif();
        gateway.assert_metric("sink_delivered_total{sink=\"out\"}", count);
    };
    send(1);
    let first = gateway.files("out").remove(0);
    // As the other server of a reload would.
    fs::write(first.with_extension("done"), "").unwrap();
    send(2);
    assert_eq!(Tail::new(first).lines().len(), 1);
    assert_eq!(gateway.files("out").into_iter().flat_map(|path| Tail::new(path).lines()).count(), 2);
}

#[test]
fn an_hour_is_not_finished_while_its_backlog_waits_for_an_outage_to_end() {
    let (name, earlier) = ("beacon/2026-12-29T06", "other/2020-01-05T08");
    let folder = folder_with(&[]);
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/backlog-0.1.0");
    for part in ["memory", "spill"] {
        copy_tree(&fixture.join(part), &folder.path().join(part));
    }
    let out = folder.path().join("out");
    fs::create_dir_all(out.join(name)).unwrap();
    fs::create_dir(out.join("other")).unwrap();
    fs::write(out.join(earlier), "").unwrap();
    let gateway = finishing("{topic}/{date}T{hour}", "2s").start_in(folder);
    wait_until("the log to name the file", || gateway.logged(name) > 0);
    wait_for_marker(&gateway, earlier);
    assert!(!out.join(name).with_extension("done").exists());

    fs::remove_dir(out.join(name)).unwrap();
    wait_for_marker(&gateway, name);
    let accepted = fs::read_to_string(fixture.join("accepted.txt")).unwrap();
    let owed = accepted.lines().filter(|line| line.contains(r#""topic":"beacon""#)).count();
    assert_eq!(Tail::new(out.join(name)).lines().len(), owed);
}
