//! Counts what each sink has yet to confirm, by reading the journal. It has a thread of its own, so the figures
//! cost requests nothing and hold while a sink's thread is stuck.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::backlog::{Backlog, Count, INHERITED, LATEST};
use super::reader::{Found, Reader};
use super::stream::{Segment, Stream};
use super::{Subscription, damage};
use crate::metrics::{Metric, Tally};

const RECORDS: Metric = Metric::new("sink_backlog_records", "Records in the journal that a sink has yet to confirm.");
const BYTES: Metric = Metric::new("sink_backlog_bytes", "The length of the records in a sink's backlog.");
const AGE: Metric = Metric::new("sink_oldest_age_seconds", "The age of the oldest record in a sink's backlog, or 0.");
const ADOPTED: Metric = Metric::new(
    "sink_adopted_total",
    "Records for a sink that were found in the journal, and that no other counter has.",
);
const STREAMS: Metric = Metric::new("journal_streams", "Streams that this server writes or has adopted.");

const INTERVAL: Duration = Duration::from_millis(250);
/// How long a round may read from disk. A large adopted backlog takes many rounds.
const READING: Duration = Duration::from_millis(250);

/// One sink's share of one stream.
struct Share {
    stream: Weak<Stream>,
    name: String,
    slot: usize,
    sink: String,
    /// Each sealed segment's count by its base, with the positions that it was counted between.
    known: BTreeMap<u64, (Range<u64>, Count)>,
    /// What the sink has confirmed, until an adopted stream has been counted whole. It outlives the stream.
    adoption: Option<Arc<Mutex<usize>>>,
}

/// One round's finding for a share.
struct Finding {
    backlog: Count,
    /// False if a segment has to wait for another round.
    is_whole: bool,
    /// Just once, how many records the sink was owed when the stream was adopted.
    adopted: usize,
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
        let ((sender, arrivals), streams) = (mpsc::channel(), STREAMS.tally());
        publish(&mut Vec::new(), &mut figures);
        thread::Builder::new().name("census".into()).spawn(move || {
            let mut shares = Vec::new();
            loop {
                match arrivals.recv_timeout(INTERVAL) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    first => shares.extend(first.into_iter().chain(arrivals.try_iter())),
                }
                publish(&mut shares, &mut figures);
                streams.set(shares.iter().filter(|share| share.slot == 0).count());
            }
        })?;
        Ok(Self(sender))
    }

    pub fn include(&self, stream: &Arc<Stream>) {
        for (index, slot) in stream.slots.iter().enumerate() {
            let _ = self.0.send(Share {
                stream: Arc::downgrade(stream),
                name: stream.name.clone(),
                slot: index,
                sink: slot.subscription.sink.clone(),
                known: BTreeMap::new(),
                adoption: stream.is_adopted.then(|| slot.confirmed_records.clone()),
            });
        }
    }
}

fn publish(shares: &mut Vec<Share>, figures: &mut HashMap<String, Figures>) {
    let deadline = Instant::now() + READING;
    let key = |backlog: &Backlog| (backlog.stream.clone(), backlog.sink.clone());
    let mut inherited: HashMap<_, _> = INHERITED.lock().unwrap().iter().map(|each| (key(each), each.clone())).collect();
    let (mut backlogs, mut superseded) = (Vec::new(), HashSet::new());
    for share in shares.iter_mut() {
        let before = inherited.remove(&(share.name.clone(), share.sink.clone()));
        if before.as_ref().is_some_and(|before| before.is_in_counters) {
            share.adoption = None;
        }
        let Finding { backlog: count, is_whole, adopted } = share.count(deadline);
        figures.entry(share.sink.clone()).or_insert_with(|| Figures::new(&share.sink)).adopted.add(adopted);
        let is_in_counters = share.adoption.is_none();
        let own = Backlog { stream: share.name.clone(), sink: share.sink.clone(), count, is_in_counters };
        if is_whole && before.is_some() {
            superseded.insert(key(&own));
        }
        backlogs.push(before.filter(|_| !is_whole).unwrap_or(own));
    }
    INHERITED.lock().unwrap().retain(|backlog| !superseded.contains(&key(backlog)));
    shares.retain(|share| share.adoption.is_some() || share.stream.strong_count() > 0);
    backlogs.extend(inherited.into_values().filter(|backlog| figures.contains_key(&backlog.sink)));

    let now = jiff::Timestamp::now().as_millisecond();
    for (sink, figures) in figures {
        let mut backlog = Count::default();
        backlogs.iter().filter(|each| each.sink == *sink).for_each(|each| backlog.add(each.count));
        figures.records.set(backlog.records);
        figures.bytes.set(backlog.bytes);
        figures.age.set(backlog.oldest.map_or(0, |oldest| now.saturating_sub(oldest).max(0) / 1000) as usize);
    }
    *LATEST.lock().unwrap() = backlogs;
}

impl Share {
    fn count(&mut self, deadline: Instant) -> Finding {
        let Some(stream) = self.stream.upgrade() else {
            let adopted = self.adoption.take().map_or(0, |confirmed| *confirmed.lock().unwrap());
            return Finding { backlog: Count::default(), is_whole: true, adopted };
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
        let adopted = self.adoption.take_if(|_| is_exact).map_or(0, |_| confirmed + backlog.records);
        Finding { backlog, is_whole, adopted }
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
