//! `beacongate replay`, from saved records to one sink.

use std::fs::{self, File};
use std::process::{Command, Output};

use serde_json::json;
use tempfile::TempDir;

use crate::harness::{BINARY, Config, Load, Outlet, Peer, Request, Tail, Traffic, beacongate, event_id, gzip};

fn record(topic: &str, time: &str, id: u64) -> String {
    let request_id = format!("019b8d2e-0000-7000-8000-{id:012}");
    format!(
        r#"{{"v":1,"topic":"{topic}","request_id":"{request_id}","index":0,"time":"{time}","event":{{"id":{id}}}}}"#
    )
}

fn saved() -> [String; 4] {
    [
        record("beacon", "2026-01-04T23:59:59.999Z", 0),
        record("app", "2026-01-05T00:00:00.000Z", 1),
        record("beacon", "2026-01-05T08:00:00.000Z", 2),
        record("other", "2026-01-06T00:00:00.000Z", 3),
    ]
}

fn file(lines: &[String]) -> Vec<u8> {
    lines.iter().flat_map(|line| [line.as_bytes(), b"\n"].concat()).collect()
}

/// One run, to a file sink, with no gateway.
struct Replay {
    output: Output,
    folder: TempDir,
}

impl Replay {
    /// The inputs are the files `0`, `1` and so on. The first is on stdin too.
    fn run(arguments: &str, inputs: &[&[u8]]) -> Self {
        let folder = TempDir::new().unwrap();
        let config = Config::new().without_record_file().sink("all", "type = 'file'\npath = 'all.jsonl'");
        let config = config.sink("topics", "type = 'file'\npath = '{topic}/{date}.jsonl'");
        fs::write(folder.path().join("site.toml"), config.text()).unwrap();
        for (number, input) in inputs.iter().enumerate() {
            fs::write(folder.path().join(number.to_string()), input).unwrap();
        }
        let mut command = beacongate();
        command.args(["replay", "--config", "site.toml"]).args(arguments.split(' ')).current_dir(&folder);
        let output = command.stdin(File::open(folder.path().join("0")).unwrap()).output().unwrap();
        Self { output, folder }
    }

    fn lines(&self, path: &str) -> Vec<String> {
        Tail::new(self.folder.path().join(path)).lines()
    }

    /// Checks the exit code, and returns what the sink `all` got.
    #[track_caller]
    fn sent(&self, code: i32) -> Vec<String> {
        assert_eq!(self.output.status.code(), Some(code), "{}", self.report());
        self.lines("all.jsonl")
    }

    fn report(&self) -> String {
        String::from_utf8_lossy(&self.output.stderr).into()
    }
}

#[test]
fn plain_and_gzipped_files_and_stdin_are_sent_unchanged_and_in_order() {
    let (saved, plain) = (saved(), file(&saved()));
    let members = [gzip(file(&saved[..1])), gzip(file(&saved[1..]))].concat();
    for input in [&plain, &gzip(&plain), &members, plain.trim_ascii_end()] {
        for arguments in ["--sink all 0", "--sink all -"] {
            assert_eq!(Replay::run(arguments, &[input]).sent(0), saved, "{arguments}");
        }
    }
    let replay = Replay::run("--sink all 0 1", &[&file(&saved[..3]), &gzip(file(&saved[3..]))]);
    assert_eq!(replay.sent(0), saved);
    assert!(replay.report().contains('4'), "no count in: {}", replay.report());
}

#[test]
fn each_record_goes_under_its_own_topic_and_time_to_the_named_sink_alone() {
    let replay = Replay::run("--sink topics 0", &[&file(&saved())]);
    assert_eq!(replay.sent(0), [""; 0]);
    let names = ["beacon/2026-01-04", "app/2026-01-05", "beacon/2026-01-05", "other/2026-01-06"];
    for (name, line) in names.into_iter().zip(saved()) {
        assert_eq!(replay.lines(&format!("{name}.jsonl")), [line]);
    }
}

#[test]
fn a_syslog_header_before_the_record_is_left_off() {
    let lines =
        [format!("Jan  4 23:59:59 edge-1 beacon:{}", saved()[0]), format!("<142>Jan  5 00:00:00 e app:{}", saved()[1])];
    assert_eq!(Replay::run("--sink all 0", &[&file(&lines)]).sent(0), saved()[..2]);
}

#[test]
fn filters_choose_by_topic_and_by_time_with_until_exclusive() {
    for (filters, expected) in [
        ("--topic beacon", &[0, 2][..]),
        ("--topic app --topic other", &[1, 3]),
        ("--since 2026-01-05", &[1, 2, 3]),
        ("--until 2026-01-05", &[0]),
        ("--since 2026-01-05T00:00:00.001Z --until 2026-01-06T00:00:00.001Z", &[2, 3]),
        ("--until 2026-01-05T16:00:00+08:00", &[0, 1]),
        ("--topic beacon --since 2026-01-05", &[2]),
    ] {
        let sent = Replay::run(&format!("--sink all {filters} 0"), &[&file(&saved())]).sent(0);
        assert_eq!(sent.iter().map(|line| event_id(line)).collect::<Vec<_>>(), expected, "{filters}");
    }
}

#[test]
fn unreadable_lines_fail_the_run_after_the_rest_is_sent() {
    let [first, second, third, _] = saved();
    let escaping = record("../escape", "2026-01-05T00:00:00.000Z", 9);
    for bad in [&second[..second.len() - 3], "not a record", "{}", &escaping] {
        let replay = Replay::run("--sink all 0", &[&file(&[first.clone(), bad.into(), third.clone()])]);
        assert_eq!(replay.sent(1), [&*first, &*third], "{bad}");
    }
}

#[test]
fn a_gzipped_file_that_is_cut_short_fails_the_run() {
    let whole = gzip(file(&saved()));
    let sent = Replay::run("--sink all 0", &[&whole[..whole.len() - 12]]).sent(1);
    assert!(saved().starts_with(&sent), "{sent:?}");
}

#[test]
fn an_unknown_sink_or_an_absent_input_is_named() {
    for (arguments, name) in [("--sink nowhere 0", "nowhere"), ("--sink all absent.gz", "absent.gz")] {
        let replay = Replay::run(arguments, &[&file(&saved())]);
        assert_eq!(replay.sent(1), [""; 0]);
        assert!(replay.report().contains(name), "{}", replay.report());
    }
}

/// A long record, and the parts that a syslog sink made of it.
fn split_record() -> (String, Vec<String>) {
    let peer = Peer::unix().listening();
    let mut gateway = Config::new().sink("syslog", &peer.sink()).start();
    let record = gateway.accept_one(&Request::batch(json!({"text": "中😀".repeat(3000)}).to_string()));
    let mut link = peer.accept();
    let first = link.frame().record;
    let rest = (1..first["parts"].as_u64().unwrap()).map(|_| link.frame().record.line);
    (record.line, [first.line.clone()].into_iter().chain(rest).collect())
}

#[test]
fn parts_are_joined_in_any_order_across_files_and_when_some_came_twice() {
    let (whole, mut parts) = split_record();
    assert_eq!(Replay::run("--sink all 0", &[&file(&parts)]).sent(0), [&*whole]);
    parts.reverse();
    let inputs: [&[u8]; 2] = [&file(&parts[..2]), &gzip(file(&parts[1..]))];
    assert_eq!(Replay::run("--sink all 0 1", &inputs).sent(0), [&*whole]);
    assert_eq!(Replay::run("--sink all --topic beacon --since 2020-01-01 0 1", &inputs).sent(0), [&*whole]);
    assert_eq!(Replay::run("--sink all --until 2020-01-01 0 1", &inputs).sent(0), [""; 0]);
}

#[test]
fn a_missing_part_fails_the_run_after_the_rest_is_sent() {
    let (_, parts) = split_record();
    assert_eq!(Replay::run("--sink all 0 1", &[&file(&parts[1..]), &file(&saved())]).sent(1), saved());
}

#[test]
fn replay_shares_a_sink_with_a_live_gateway() {
    let mut outlet = Outlet::up();
    let mut gateway = Config::new().without_record_file().sink("out", &outlet.sink()).start();
    let ids = 1_000_000..1_020_000;
    let saved: Vec<_> = ids.clone().map(|id| record("beacon", "2026-01-05T00:00:00.000Z", id)).collect();
    fs::write(gateway.path("saved.jsonl"), file(&saved)).unwrap();
    let load = Load::start(&gateway, Traffic::steady());
    load.wait_for_more(200);
    let replay = gateway.replay("out").arg(gateway.path("saved.jsonl")).output().unwrap();
    assert!(replay.status.success(), "{replay:?}");
    load.wait_for_more(200);

    let mut ledger = load.stop();
    ledger.assert_all_accepted();
    gateway.stop();
    ledger.acknowledged.extend(ids.map(|id| (id, "/t.gif")));
    assert_eq!(ledger.wait_for_all(|| outlet.lines()), 0);
}

#[test]
#[ignore = "needs script"]
fn a_terminal_gets_a_progress_bar_and_a_pipe_only_the_summary() {
    let input = file(&saved());
    let replay = Replay::run("--sink all 0", &[&input]);
    assert_eq!(replay.report().lines().count(), 1, "{}", replay.report());

    // `script` runs its command on a terminal.
    let mut script = Command::new("script");
    script.args(["--quiet", "--return", "--command", r#""$GATEWAY" replay --config site.toml --sink all 0"#]);
    script.arg("screen").envs([("GATEWAY", BINARY), ("TERM", "xterm"), ("SHELL", "/bin/sh")]);
    let output = script.current_dir(&replay.folder).output().unwrap();
    let screen = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{output:?}");
    assert!(screen.contains('█') && screen.contains(&format!("{0} B/{0} B", input.len())), "{screen}");
}

#[test]
fn a_gzipped_file_may_end_in_a_line_end_or_in_zeros() {
    let padded = |padding: &[u8]| {
        [gzip(file(&saved()[..2])), padding.into(), gzip(file(&saved()[2..])), padding.into()].concat()
    };
    for padding in [&b"\n"[..], &[0; 5000]] {
        assert_eq!(Replay::run("--sink all 0", &[&padded(padding)]).sent(0), saved());
    }
}
