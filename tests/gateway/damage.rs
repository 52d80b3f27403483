//! Journals that this binary did not leave as they are: damaged ones, and one from version 1.

use std::fs;
use std::ops::Range;
use std::path::Path;

use tempfile::TempDir;

use crate::harness::{
    Config, Gateway, Ledger, Load, Outlet, Record, Request, Signal, Traffic, copy_tree, event_id, tree, wait_until,
};

const HEADER: usize = 24;

/// A stopped gateway whose sink has taken none of the ledger's events.
fn backlog(stop: fn(&mut Gateway)) -> (Gateway, Outlet, Ledger) {
    let outlet = Outlet::down();
    let config = Config::new().journal("memory_limit = '2MiB'").without_record_file();
    let mut gateway = config.sink("out", &outlet.sink()).start();
    let ledger = Load::start(&gateway, Traffic::of(2000)).finish();
    ledger.assert_all_accepted();
    stop(&mut gateway);
    outlet.set_up(true);
    (gateway, outlet, ledger)
}

/// The place and event id of each entry in a segment.
fn entries(segment: &[u8]) -> Vec<(Range<usize>, u64)> {
    let number = |at: usize, size| segment[at..][..size].iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte));
    let (mut entries, mut start) = (Vec::new(), HEADER);
    while start < number(16, 4) {
        let payload = start + 20 + number(start + 5, 1) + number(start + 6, 2);
        let end = payload + number(start + 8, 4);
        entries.push((start..end, event_id(str::from_utf8(&segment[payload..end]).unwrap())));
        start = end;
    }
    entries
}

/// Lets `harm` change the first segment, in memory after a kill and on disk after a stop. It is told where the
/// tenth entry lies. Exactly the entries whose bytes changed may then be missing.
fn assert_survives(harm: impl Fn(&mut Vec<u8>, Range<usize>)) {
    for (folder, stop) in [("memory", Gateway::kill as fn(&mut Gateway)), ("spill", Gateway::stop)] {
        let (mut gateway, mut outlet, mut ledger) = backlog(stop);
        let path = gateway.segments(folder).remove(0);
        let whole = fs::read(&path).unwrap();
        let (entries, mut harmed) = (entries(&whole), whole.clone());
        harm(&mut harmed, entries[10].0.clone());
        fs::write(&path, &harmed).unwrap();
        let is_hit = |place: &Range<usize>| harmed.get(place.clone()) != whole.get(place.clone());
        let hit: Vec<_> = entries.iter().filter(|(place, _)| is_hit(place)).collect();
        ledger.acknowledged.retain(|(id, _)| hit.iter().all(|(_, lost)| lost != id));

        gateway.restart();
        let mut arrived = 0;
        ledger.wait_for_all(|| Some(outlet.lines()).inspect(|lines| arrived += lines.len()).unwrap());
        assert_eq!(arrived, ledger.acknowledged.len(), "{folder}: a damaged entry was delivered");
        if let Some((first, _)) = hit.first() {
            wait_until("the damage to be counted", || gateway.metric("journal_damaged_total") > 0);
            assert!(gateway.logged("damage") > 0, "{folder}");
            let remains = harmed.get(first.start..first.end.min(harmed.len())).unwrap_or_default();
            let holds_remains = |path| memchr::memmem::find(&fs::read(path).unwrap(), remains).is_some();
            assert!(remains.is_empty() || gateway.files("spill/damaged").iter().any(holds_remains), "{folder}");
        }

        gateway.stop();
        assert_eq!([gateway.segments("memory"), gateway.segments("spill")].concat().len(), 0, "{folder}");
    }
}

#[test]
fn a_flipped_byte_in_a_record_costs_that_record_alone() {
    assert_survives(|segment, entry| segment[entry.end - 5] ^= 1);
}

#[test]
fn a_flipped_length_costs_that_record_alone() {
    assert_survives(|segment, entry| segment[entry.start + 9] ^= 0x40);
}

#[test]
fn a_zeroed_page_costs_only_the_records_on_it() {
    assert_survives(|segment, _| segment[4096..8192].fill(0));
}

#[test]
fn a_ruined_header_costs_no_record() {
    assert_survives(|segment, _| segment[..HEADER].fill(0x55));
}

#[test]
fn a_truncated_segment_costs_only_what_was_cut_off() {
    assert_survives(|segment, entry| segment.truncate(entry.start + 50));
}

#[test]
fn an_emptied_segment_costs_only_its_own_records() {
    assert_survives(|segment, _| segment.clear());
}

#[test]
fn a_damaged_cursor_costs_no_record() {
    let (mut gateway, mut outlet, ledger) = backlog(Gateway::stop);
    let cursor = gateway.files("spill").into_iter().find(|path| path.ends_with("out.cursor")).unwrap();
    let mut bytes = fs::read(&cursor).unwrap();
    bytes[2] ^= 1;
    fs::write(cursor, bytes).unwrap();
    gateway.restart();
    assert_eq!(ledger.wait_for_all(|| outlet.lines()), 0);
}

#[test]
fn a_flipped_byte_in_a_cursors_topics_costs_no_record() {
    let mut outlet = Outlet::down();
    let mut gateway = Config::new().without_record_file().sink("out", &(outlet.sink() + "topics = ['beacon']")).start();
    let ledger = Load::start(&gateway, Traffic::of(100)).finish();
    gateway.stop();
    let cursor = gateway.files("spill").into_iter().find(|path| path.ends_with("out.cursor")).unwrap();
    let mut bytes = fs::read(&cursor).unwrap();
    let topic = memchr::memmem::find(&bytes, b"beacon\n").unwrap();
    bytes[topic] ^= 1;
    fs::write(cursor, bytes).unwrap();
    outlet.set_up(true);
    gateway.restart();
    assert_eq!(ledger.wait_for_all(|| outlet.lines()), 0);
    assert_eq!(gateway.logged("out.cursor is damaged"), 1);
}

/// Makes the second segment on disk fail to read, even for root. Returns its bytes, and takes its events off the ledger.
fn make_unreadable(gateway: &Gateway, ledger: &mut Ledger) -> (Vec<u8>, Ledger) {
    let path = gateway.segments("spill").remove(1);
    let bytes = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();
    fs::create_dir(&path).unwrap();
    let entries = entries(&bytes);
    let within = ledger.acknowledged.extract_if(.., |(id, _)| entries.iter().any(|(_, held)| held == id));
    (bytes, Ledger { acknowledged: within.collect(), ..Ledger::default() })
}

#[test]
fn an_unreadable_segment_is_skipped_and_is_delivered_once_mended_and_moved_back() {
    let (mut gateway, mut outlet, mut ledger) = backlog(Gateway::stop);
    let (bytes, within) = make_unreadable(&gateway, &mut ledger);
    gateway.restart();
    assert_eq!(ledger.wait_for_all(|| outlet.lines()), 0);
    assert_eq!(gateway.metric("journal_damaged_total"), 1);
    gateway.stop();

    let [stream, segment] = &tree(&gateway.path("spill/damaged"))[..] else { panic!("not one segment is kept") };
    fs::remove_dir(segment).unwrap();
    fs::write(segment, bytes).unwrap();
    fs::rename(stream, gateway.path("spill").join(stream.file_name().unwrap())).unwrap();
    gateway.restart();
    assert_eq!(within.wait_for_all(|| outlet.lines()), 0);
}

#[test]
fn an_unreadable_segment_that_cannot_be_kept_aside_holds_up_only_its_own_stream() {
    let (mut gateway, mut outlet, mut ledger) = backlog(Gateway::stop);
    make_unreadable(&gateway, &mut ledger);
    fs::write(gateway.path("spill/damaged"), "").unwrap();
    gateway.restart();
    wait_until("the log to name the segment", || gateway.logged("cannot read") > 0);
    gateway.send(&Request::pixel(r#"{"id":2000}"#)).assert_gif();
    let mut lines = Vec::new();
    wait_until("the live record", || {
        lines.extend(outlet.lines());
        lines.iter().any(|line| event_id(line) == 2000)
    });

    fs::remove_file(gateway.path("spill/damaged")).unwrap();
    assert_eq!(ledger.wait_for_all(|| [std::mem::take(&mut lines), outlet.lines()].concat()), 0);
}

#[test]
fn a_version_1_journal_is_delivered_from_its_cursor_on() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/journal-v1");
    let (folder, mut outlet) = (TempDir::new().unwrap(), Outlet::up());
    copy_tree(&fixture, folder.path());
    let gateway = Config::new().without_record_file().sink("out", &outlet.sink()).start_in(folder);

    let expected = fs::read_to_string(fixture.join("undelivered.jsonl")).unwrap();
    assert_eq!(outlet.tail.next_lines(expected.lines().count()), expected.lines().collect::<Vec<_>>());
    assert_eq!(gateway.metric("journal_damaged_total"), 0);
}

#[test]
fn the_backlog_and_the_records_set_aside_of_release_0_1_0_are_delivered_whole() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/backlog-0.1.0");
    let (folder, mut outlets) = (TempDir::new().unwrap(), [(); 3].map(|()| Outlet::up()));
    copy_tree(&fixture, folder.path());
    let config = Config::new().without_record_file().sink("out", &outlets[0].sink()).sink("lines", &outlets[1].sink());
    let gateway = config.sink("witness", &outlets[2].sink()).start_in(folder);

    let accepted = fs::read_to_string(fixture.join("accepted.txt")).unwrap();
    let sorted = |mut lines: Vec<String>| {
        lines.sort();
        lines
    };
    let delivered = [outlets[0].tail.next_lines(30), outlets[1].tail.next_lines(20)].concat();
    assert_eq!(sorted(delivered), sorted(accepted.lines().map(String::from).collect()));
    let replay = gateway.replay("witness").args(gateway.files("spill/aside/removed")).output().unwrap();
    assert!(replay.status.success(), "{replay:?}");
    assert_eq!(sorted(outlets[2].lines()), sorted(accepted.lines().take(40).map(String::from).collect()));
    assert_eq!(gateway.metric("journal_damaged_total"), 0);
}

#[test]
fn a_stream_from_a_later_release_is_left_as_it_is() {
    let (mut gateway, mut outlet, _) = backlog(Gateway::stop);
    let path = gateway.segments("spill").remove(0);
    let mut bytes = fs::read(&path).unwrap();
    bytes[8..16].copy_from_slice([3_u32.to_le_bytes(), (!3_u32).to_le_bytes()].as_flattened());
    fs::write(path, bytes).unwrap();
    let contents = |gateway: &Gateway| -> Vec<_> {
        gateway.segments("spill").iter().map(|path| fs::read(path).unwrap()).collect()
    };
    let before = contents(&gateway);

    gateway.restart();
    wait_until("the log to name the version", || gateway.logged("format version 3") > 0);
    gateway.stop();
    assert!(contents(&gateway) == before, "the segments changed");
    assert_eq!(outlet.lines().len(), 0);
}

#[test]
fn a_damaged_gap_in_a_compacted_segment_costs_no_record_past_the_cursor() {
    let (heavy, mut rare) = (Outlet::up(), Outlet::up());
    let config = Config::new().without_record_file().route("path = '/rare'\ncontent = 'beacon'\ntopic = 'rare'");
    let config = config.sink("heavy", &(heavy.sink() + "topics = ['beacon']"));
    let mut gateway = config.sink("rare", &(rare.sink() + "topics = ['rare']")).start();
    let padded = Request::batch(format!(r#"{{"id":0,"text":"{}"}}"#, "x".repeat(20_000)));
    gateway.send(&padded).assert_gif();
    gateway.send(&Request::post("/rare", r#"{"id":1}"#)).assert_gif();
    gateway.assert_metric("sink_delivered_total{sink=\"rare\"}", 1);
    // It takes a reopening for the sink to notice.
    rare.set_up(false);
    gateway.process.signal(Signal::USR1);
    let fails = |gateway: &Gateway| {
        gateway.send(&Request::post("/rare", r#"{"id":2}"#)).assert_gif();
        gateway.metric("sink_failures_total{sink=\"rare\"}") > 0
    };
    wait_until("the sink to fail", || fails(&gateway));
    gateway.send(&Request::post("/rare", r#"{"id":3}"#)).assert_gif();
    gateway.stop();

    let path = gateway.segments("spill").remove(0);
    let mut segment = fs::read(&path).unwrap();
    assert!(segment.len() < 20_000, "it was not compacted");
    segment[HEADER] ^= 1;
    fs::write(path, segment).unwrap();
    rare.set_up(true);
    gateway.restart();
    wait_until("the record", || rare.lines().iter().any(|line| event_id(line) == 3));
    gateway.assert_metric("journal_damaged_total", 1);
}

#[test]
fn records_that_release_0_1_0_wrote_pass_todays_schema() {
    let lines = [
        include_str!("../fixtures/journal-v1/undelivered.jsonl"),
        include_str!("../fixtures/backlog-0.1.0/accepted.txt"),
    ];
    for lines in lines {
        let records: Vec<_> = lines.lines().filter(|line| line.starts_with('{')).map(Record::parse).collect();
        assert!(records.len() >= 5 && records.iter().all(|record| record["v"] == 1));
    }
}
