//! The file sink.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::json;
use tempfile::TempDir;

use crate::harness::{Config, Gateway, Record, Request, Signal, Tail, event_id, events, wait_until};

fn writing_to(path: &str) -> Gateway {
    Config::new().without_record_file().sink("backup", &format!("type = 'file'\npath = '{path}'")).start()
}

#[test]
fn a_path_may_hold_the_topic_date_and_hour_of_the_record_in_utc() {
    let sink = "type = 'file'\npath = 'var/{topic}/{date}/{hour}.jsonl'";
    let mut gateway = Config::new().env("TZ", "Asia/Shanghai").sink("backup", sink).start();
    let records = gateway.accept(&Request::batch("[{},7]"));
    assert_eq!(records.len(), 2);
    for record in records {
        let path = format!("var/{}/{}.jsonl", record.text("topic"), record.time().strftime("%Y-%m-%d/%H"));
        assert_eq!(Tail::new(gateway.path(&path)).next_lines(1), [record.line]);
    }
}

#[test]
fn a_dash_is_standard_output_which_holds_nothing_else() {
    let gateway = writing_to("-");
    gateway.send(&Request::pixel(r#"{"evt":"7"}"#)).assert_gif();
    assert_eq!(events(&Tail::new(gateway.path("gateway.out")).next_records(1)), json!([{"evt": "7"}]));
}

#[test]
fn a_torn_last_line_is_ended_and_a_whole_one_is_left_alone() {
    let mut gateway = writing_to("events.jsonl");
    let path = gateway.path("events.jsonl");
    for (before, kept) in [("whole\n{\"v\":1,\"top", &["whole", "{\"v\":1,\"top"][..]), ("whole\n", &["whole"])] {
        gateway.stop();
        fs::write(&path, before).unwrap();
        gateway.restart();
        gateway.send(&Request::pixel(r#"{"evt":"7"}"#)).assert_gif();
        let mut lines = Tail::new(path.clone()).next_lines(kept.len() + 1);
        assert_eq!(Record::parse(&lines.pop().unwrap())["event"], json!({"evt": "7"}));
        assert_eq!(lines, kept);
    }
}

#[test]
fn usr1_reopens_a_rotated_file_and_each_record_is_in_one_of_the_two() {
    let mut gateway = writing_to("events.jsonl");
    let (path, rotated) = (gateway.path("events.jsonl"), gateway.path("events.jsonl.1"));
    gateway.send(&Request::pixel(r#"{"id":0}"#)).assert_gif();
    Tail::new(path.clone()).next_records(1);

    fs::rename(&path, &rotated).unwrap();
    gateway.process.signal(Signal::USR1);
    let mut sent = 1;
    wait_until("a record in a new file", || {
        gateway.send(&Request::pixel(json!({"id": sent}).to_string())).assert_gif();
        sent += 1;
        fs::metadata(&path).is_ok_and(|file| file.len() > 0)
    });
    gateway.stop();

    let records: Vec<_> = [rotated, path].into_iter().flat_map(|path| Tail::new(path).records()).collect();
    assert_eq!(events(&records), (0..sent).map(|id| json!({"id": id})).collect::<serde_json::Value>());
}

#[test]
fn a_file_that_cannot_be_opened_gets_its_records_once_it_can() {
    let mut gateway = Config::new().sink("backup", "type = 'file'\npath = '{topic}.jsonl'").start();
    let path = gateway.path("beacon.jsonl");
    fs::create_dir(&path).unwrap();
    let record = gateway.accept_one(&Request::pixel("{}"));
    wait_until("the log to name the file", || gateway.process.log().contains("beacon.jsonl"));
    fs::remove_dir(&path).unwrap();
    assert_eq!(Tail::new(path).next_lines(1), [record.line]);
}

#[test]
fn a_line_torn_in_a_pipe_swallows_no_record_and_only_a_crash_adds_a_line_end() {
    let folder = TempDir::new().unwrap();
    let stdout = folder.path().join("gateway.out");
    mkfifoat(CWD, &stdout, Mode::RUSR | Mode::WUSR).unwrap();
    let opener = std::thread::spawn(move || File::open(stdout).unwrap());
    let mut gateway = Config::new().without_record_file().sink("out", "type = 'file'\npath = '-'").start_in(folder);
    let mut pipe = BufReader::new(opener.join().unwrap());

    // More than the pipe holds, so the server is in the middle of it.
    gateway.send(&Request::batch(json!({"id": 0, "text": "x".repeat(200_000)}).to_string())).assert_gif();
    pipe.read_exact(&mut [0; 100]).unwrap();
    gateway.kill_server();
    let reader = std::thread::spawn(move || pipe.lines().map(Result::unwrap).collect::<Vec<_>>());
    gateway.assert_metric("sink_delivered_total{sink=\"out\"}", 1);
    gateway.reload();
    gateway.send(&Request::pixel(r#"{"id":1}"#)).assert_gif();
    gateway.stop();

    let lines = reader.join().unwrap();
    assert!(lines[0].ends_with('x'), "the torn line has swallowed another");
    assert_eq!(lines[1..].iter().map(|line| event_id(line)).collect::<Vec<_>>(), [0, 1]);
}

#[test]
fn new_files_and_folders_get_the_mode_whatever_the_umask_and_are_private_without_one() {
    for (keys, expected) in [("", [0o600, 0o700, 0o700]), ("mode = '0666'", [0o666, 0o777, 0o777])] {
        let sink = format!("type = 'file'\npath = 'a/b/events'\n{keys}");
        let mut gateway = Config::new().without_record_file().sink("out", &sink).start();
        gateway.stop();
        let mode = |path| gateway.path(path).metadata().unwrap().mode() & 0o777;
        assert_eq!(["a/b/events", "a/b", "a"].map(mode), expected);
    }
}

#[test]
fn settings_that_cannot_work_are_refused_with_their_cause() {
    for (keys, cause) in [
        ("path = 'a'\nmode = 640", "octal digits in quotes"),
        ("path = 'a'\nmode = '0440'", "the owner reads and writes"),
        ("path = 'a'\ncompression = 'xz'", "zstd"),
        ("path = '-'\ncompression = 'gzip'", "needs a file"),
        ("path = '{topic}-{hour}'\nfinish_after = '1m'", "needs {date}"),
        ("path = '{date}'\nfinish_after = '0s'", "more than zero"),
    ] {
        let complaint = Config::new().sink("out", &format!("type = 'file'\n{keys}")).complaint();
        assert!(complaint.contains(cause), "{complaint}");
    }
}
