//! Records into a journal on tmpfs, and out again, with segments recycled as under a healthy sink.

use std::hint::black_box;
use std::time::{Duration, Instant};

use beacongate::benchmarks::{Cursor, Journal, Progress, Settings, Shutdown, Subscription, Writer, entry_size};
use criterion::{Criterion, Throughput};

use crate::records;
use crate::samples::VISITOR;

/// About 3 MiB, far from where spilling starts.
const RECORDS_PER_TURN: u64 = 4000;

pub fn commit(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("journal/commit");
    with_stream(|stream| {
        for records in [1, 50] {
            group.throughput(Throughput::Elements(records));
            group.bench_function(records.to_string(), |bencher| {
                bencher.iter_custom(|commits| stream.pass(commits, records).writing)
            });
        }
    });
}

pub fn read(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("journal");
    group.throughput(Throughput::Elements(1));
    with_stream(|stream| {
        group.bench_function("read", |bencher| bencher.iter_custom(|commits| stream.pass(commits, 1).reading));
    });
}

struct Stream {
    writer: Writer,
    cursor: Cursor,
    record: Vec<u8>,
}

#[derive(Default)]
struct Spent {
    writing: Duration,
    reading: Duration,
}

fn with_stream(run: impl FnOnce(&mut Stream)) {
    let (memory, disk) = (tempfile::tempdir_in("/dev/shm").unwrap(), tempfile::tempdir().unwrap());
    let settings = Settings { memory_dir: memory.path().into(), spill_dir: disk.path().into(), ..Settings::default() };
    let sinks = vec![Subscription { sink: "all".into(), topics: Vec::new() }];
    let (journal, mut writers) = Journal::open(settings, 1, sinks).unwrap();
    let cursor = journal.new_cursors().next().unwrap();
    let mut stream = Stream { writer: writers.remove(0), cursor, record: records::of_a_pixel() };
    run(&mut stream);
    stream.writer.seal();
    journal.close(Shutdown::Handover).unwrap();
}

impl Stream {
    /// Writes and reads in turns, since the journal is bounded.
    fn pass(&mut self, mut commits: u64, records: u64) -> Spent {
        let mut spent = Spent::default();
        while commits > 0 {
            let turn = commits.min(RECORDS_PER_TURN / records);
            let start = Instant::now();
            (0..turn).for_each(|_| self.commit(records));
            let written = Instant::now();
            assert_eq!(self.drain() as u64, turn * records);
            spent.reading += written.elapsed();
            spent.writing += written - start;
            commits -= turn;
        }
        spent
    }

    fn commit(&mut self, records: u64) {
        let size = entry_size("beacon", VISITOR, self.record.len()) * records as usize;
        let pieces = [self.record.as_slice()];
        self.writer
            .commit(size, |commit| (0..records).for_each(|_| commit.push("beacon", VISITOR, 0, &pieces)))
            .unwrap();
    }

    fn drain(&mut self) -> usize {
        let (mut count, mut has_more) = (0, true);
        while has_more {
            let outcome = self.cursor.read(|entry| {
                black_box(entry);
                count += 1;
                true
            });
            has_more = outcome.unwrap() == Progress::More;
        }
        self.cursor.confirm(self.cursor.position(), count);
        count
    }
}
