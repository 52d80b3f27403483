//! Counts what each sink has yet to confirm, by reading the journal. It has a thread of its own, so the figures
//! cost requests nothing and hold while a sink's thread is stuck.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::reader::{Found, Reader};
use super::stream::{Segment, Stream};
use super::{Subscription, damage};
use crate::metrics::{Metric, Tally};

const RECORDS: Metric = Metric::new("sink_backlog_records", "Records in the journal that a sink has yet to confirm.");
const BYTES: Metric = Metric::new("sink_backlog_bytes", "The length of the records in a sink's backlog.");
const AGE: Metric = Metric::new("sink_oldest_age_seconds", "The age of the oldest record in a sink's backlog, or 0.");
const ADOPTED: Metric =
    Metric::new("sink_adopted_total", "Records for a sink that were taken over from other servers.");

const INTERVAL: Duration = Duration::from_millis(250);
/// How long a round may read from disk. A large adopted backlog takes many rounds, and its figures climb meanwhile.
const READING: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Default)]
struct Count {
    records: usize,
    bytes: usize,
    /// Unix milliseconds.
    oldest: Option<i64>,
}

impl Count {
    fn add(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
        self.oldest = self.oldest.into_iter().chain(other.oldest).min();
    }
}

/// One sink's share of one stream.
struct Share {
    stream: Weak<Stream>,
    slot: usize,
    sink: String,
    /// Each sealed segment's count by its base, with the positions that it was counted between.
    known: BTreeMap<u64, (Range<u64>, Count)>,
    /// What the sink has confirmed, until an adopted stream has been counted whole. It outlives the stream.
    adoption: Option<Arc<Mutex<usize>>>,
}

struct Figures {
    records: Tally,
    bytes: Tally,
    age: Tally,
    adopted: Tally,
}

impl Figures {
    fn new(sink: &str) -> Self {
        let [records, bytes, age, adopted] = [RECORDS, BYTES, AGE, ADOPTED].map(|metric| metric.labelled("sink", sink));
        Self { records, bytes, age, adopted }
    }
}

/// The handle to the thread, which ends when this is dropped.
pub struct Census(mpsc::Sender<Share>);

impl Census {
    pub fn start(sinks: &[Subscription]) -> io::Result<Self> {
        let mut figures = sinks.iter().map(|sink| (sink.sink.clone(), Figures::new(&sink.sink))).collect();
        let (sender, arrivals) = mpsc::channel();
        thread::Builder::new().name("census".into()).spawn(move || {
            let mut shares = Vec::new();
            loop {
                match arrivals.recv_timeout(INTERVAL) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    first => shares.extend(first.into_iter().chain(arrivals.try_iter())),
                }
                publish(&mut shares, &mut figures);
            }
        })?;
        Ok(Self(sender))
    }

    pub fn include(&self, stream: &Arc<Stream>) {
        for (index, slot) in stream.slots.iter().enumerate() {
            let _ = self.0.send(Share {
                stream: Arc::downgrade(stream),
                slot: index,
                sink: slot.subscription.sink.clone(),
                known: BTreeMap::new(),
                adoption: stream.is_adopted.then(|| slot.confirmed_records.clone()),
            });
        }
    }
}

fn publish(shares: &mut Vec<Share>, figures: &mut HashMap<String, Figures>) {
    let (mut backlogs, deadline) = (HashMap::<String, Count>::new(), Instant::now() + READING);
    for share in shares.iter_mut() {
        let (backlog, adopted) = share.count(deadline);
        figures.entry(share.sink.clone()).or_insert_with(|| Figures::new(&share.sink)).adopted.add(adopted);
        backlogs.entry(share.sink.clone()).or_default().add(backlog);
    }
    shares.retain(|share| share.adoption.is_some() || share.stream.strong_count() > 0);
    let now = jiff::Timestamp::now().as_millisecond();
    for (sink, figures) in figures {
        let backlog = backlogs.remove(sink).unwrap_or_default();
        figures.records.set(backlog.records);
        figures.bytes.set(backlog.bytes);
        figures.age.set(backlog.oldest.map_or(0, |oldest| now.saturating_sub(oldest).max(0) / 1000) as usize);
    }
}

impl Share {
    /// The backlog and, just once, how many records the sink was owed when the stream was adopted.
    fn count(&mut self, deadline: Instant) -> (Count, usize) {
        let Some(stream) = self.stream.upgrade() else {
            return (Count::default(), self.adoption.take().map_or(0, |confirmed| *confirmed.lock().unwrap()));
        };
        let first_segment = || stream.segments().keys().next().copied();
        let (first, slot) = (first_segment(), &stream.slots[self.slot]);
        let (confirmed, mut position) = {
            let confirmed = slot.confirmed_records.lock().unwrap();
            (*confirmed, slot.position.load(Relaxed))
        };
        self.known = self.known.split_off(&stream.segment_at(position).map_or(u64::MAX, |segment| segment.base));

        let (mut backlog, mut is_whole) = (Count::default(), true);
        while let Some(segment) = stream.segment_at(position) {
            let count = self.count_segment(&stream, &segment, position.max(segment.base), deadline);
            is_whole &= count.is_some();
            backlog.add(count.unwrap_or_default());
            position = segment.limit;
        }
        // A segment freed meanwhile may be in neither figure.
        let is_exact = is_whole && first_segment() == first;
        (backlog, self.adoption.take_if(|_| is_exact).map_or(0, |_| confirmed + backlog.records))
    }

    /// `None` if it has to wait for another round.
    fn count_segment(&mut self, stream: &Stream, segment: &Segment, from: u64, deadline: Instant) -> Option<Count> {
        let span = from..segment.limit;
        if let Some((_, count)) = self.known.get(&segment.base).filter(|(counted, _)| *counted == span) {
            return Some(*count);
        }
        if segment.mapped.is_none() && Instant::now() >= deadline {
            return None;
        }
        let (mut count, slot) = (Count::default(), &stream.slots[self.slot]);
        let read = Reader::at(from).read_all(stream, segment, |_, found| match found {
            Found::Entry(entry) if stream.is_for(slot, entry.topic) => {
                count.add(Count { records: 1, bytes: entry.payload.len(), oldest: Some(entry.time) });
            }
            _ => {}
        });
        if read.is_err_and(|error| !damage::is_lasting(&error)) {
            return None;
        }
        if segment.sealed {
            self.known.insert(segment.base, (span, count));
        }
        Some(count)
    }
}
