//! The Kafka sink. An entry is confirmed by its delivery report, or else by being returned.

mod contact;
mod partitions;
mod producer;
mod settings;
mod stall;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::bail;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::metadata::Metadata;

pub use settings::{Properties, Settings};

use super::{Failure, Returns, Sink};
use crate::journal::Entry;
use crate::units::MIB;
use partitions::Partitions;
use producer::{Owned, Producer, Report};
use stall::{Finding, Stall};

/// The payload bytes that may await their reports.
const WINDOW: usize = 8 * MIB;
/// For the key, and for the framing of a message and its batch.
const OVERHEAD: usize = 512;

/// The broker judges a whole batch by its worst message, so a refused one gets a second try by itself.
#[derive(Clone, Copy, PartialEq)]
enum Batching {
    Batched,
    Alone,
}

/// An entry that is not yet confirmed.
struct Open {
    size: usize,
    topic: Rc<str>,
    /// Its partition is known to be failing, so librdkafka may keep trying it for as long as that lasts.
    is_probe: bool,
}

pub struct Kafka {
    name: String,
    properties: Properties,
    batched: Producer,
    alone: Option<Producer>,
    /// By serial number.
    open: BTreeMap<usize, Open>,
    open_bytes: usize,
    sent: usize,
    /// Entries that no producer has taken yet.
    queue: VecDeque<(usize, Batching, Owned)>,
    topics: HashSet<Rc<str>>,
    partitions: Partitions,
    stall: Stall,
    trouble: Option<String>,
}

impl Kafka {
    pub fn connect(name: &str, properties: &Properties) -> anyhow::Result<Self> {
        Ok(Self {
            name: name.into(),
            properties: properties.clone(),
            batched: Producer::new(name, &properties.client)?,
            alone: None,
            open: BTreeMap::new(),
            open_bytes: 0,
            sent: 0,
            queue: VecDeque::new(),
            topics: HashSet::new(),
            partitions: Partitions::new(properties.partitioner),
            stall: Stall::new(Instant::now()),
            trouble: None,
        })
    }

    /// `partition` is the one that has answered for the entry, if any has.
    fn close(&mut self, serial: usize, partition: Option<i32>) {
        let Some(open) = self.open.remove(&serial) else { return };
        self.open_bytes -= open.size;
        if let Some(partition) = partition.filter(|_| open.is_probe) {
            self.partitions.recover(&open.topic, partition);
        }
    }

    /// Returns the entries that were purged, with their partitions.
    fn collect_reports(&mut self, returns: &mut Returns) -> anyhow::Result<Vec<(usize, i32, Owned)>> {
        let alone = self.alone.as_ref().map(Producer::reports).transpose()?.unwrap_or_default();
        let mut purged = Vec::new();
        for (batching, reports) in [(Batching::Batched, self.batched.reports()?), (Batching::Alone, alone)] {
            for Report { serial, partition, failure } in reports {
                match failure.map(|failure| *failure) {
                    None => self.close(serial, Some(partition)),
                    Some((Code::PurgeQueue | Code::PurgeInflight, entry)) => purged.push((serial, partition, entry)),
                    Some((code, entry)) => self.fail(serial, batching, code, entry, returns)?,
                }
            }
        }
        Ok(purged)
    }

    fn send_queued(&mut self, returns: &mut Returns) -> anyhow::Result<()> {
        while let Some((serial, batching, entry)) = self.queue.pop_front() {
            let producer = match (batching, &mut self.alone) {
                (Batching::Batched, _) => &self.batched,
                (Batching::Alone, Some(producer)) => producer,
                (Batching::Alone, absent) => absent
                    .insert(Producer::new(&self.name, self.properties.client.clone().set("batch.num.messages", "1"))?),
            };
            match producer.send(serial, entry.entry(), self.partitions.of(entry.entry()).0) {
                Ok(()) => {}
                Err(Code::QueueFull) => {
                    self.queue.push_front((serial, batching, entry));
                    break;
                }
                Err(code) => self.fail(serial, batching, code, entry, returns)?,
            }
        }
        Ok(())
    }

    fn fail(
        &mut self,
        serial: usize,
        batching: Batching,
        code: Code,
        entry: Owned,
        returns: &mut Returns,
    ) -> anyhow::Result<()> {
        let is_the_message = matches!(
            code,
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidRecord | Code::InvalidTimestamp
        );
        let is_the_topic = matches!(
            code,
            Code::UnknownTopic
                | Code::UnknownTopicOrPartition
                | Code::UnknownPartition
                | Code::InvalidTopic
                | Code::TopicAuthorizationFailed
                | Code::PolicyViolation
        );
        let topic = entry.entry().topic;
        if is_the_message && batching == Batching::Batched {
            self.queue.push_back((serial, Batching::Alone, entry));
        } else if is_the_message || is_the_topic {
            returns.refuse(&format!("Kafka refuses records for topic {topic}: {code}"), entry.entry());
            self.close(serial, self.partitions.of(entry.entry()).0);
        } else {
            bail!("a record for {topic} failed: {code}");
        }
        Ok(())
    }

    /// A record without a report holds back its cursor, and fills the window, so it is not waited for long.
    fn watch(&mut self, has_reports: bool, returns: &mut Returns) -> anyhow::Result<()> {
        let oldest = self.open.iter().find(|(_, open)| !open.is_probe).map(|(serial, _)| *serial);
        if self.stall.observe(oldest, has_reports, Instant::now()) {
            let metadata = self.batched.metadata();
            let finding = metadata.as_ref().map_or(Finding::Nothing, |metadata| self.diagnose(metadata));
            if self.stall.judge(finding, Instant::now())
                && let Some(metadata) = metadata
            {
                self.take_back(&metadata, returns)?;
            }
        }
        Ok(())
    }

    fn diagnose(&self, metadata: &Metadata) -> Finding {
        let mut finding = Finding::Explained;
        for topic in self.open.values().filter(|open| !open.is_probe).map(|open| &*open.topic).collect::<HashSet<_>>() {
            let Some(topic) = partitions::find(metadata, topic) else { return Finding::Nothing };
            if topic.partitions().iter().all(|partition| partitions::visible_fault(partition).is_none()) {
                finding = Finding::Unexplained;
            }
        }
        finding
    }

    fn take_back(&mut self, metadata: &Metadata, returns: &mut Returns) -> anyhow::Result<()> {
        self.batched.purge()?;
        self.alone.as_ref().map(Producer::purge).transpose()?;
        let purged = self.collect_reports(returns)?;
        // What was taken back has left gaps in the old producers' sequence numbers.
        (self.batched, self.alone) = (Producer::new(&self.name, &self.properties.client)?, None);
        self.stall = Stall::new(Instant::now());

        let mut seen = HashSet::new();
        for (_, partition, entry) in &purged {
            if seen.insert((entry.entry().topic, *partition)) {
                self.partitions.fail(entry.entry().topic, *partition, metadata);
            }
        }
        let purged = purged.into_iter().map(|(serial, _, entry)| (serial, Batching::Batched, entry));
        for (serial, batching, entry) in purged.chain(std::mem::take(&mut self.queue)) {
            if let Some(failure) = self.partitions.of(entry.entry()).1 {
                returns.defer(failure, entry.entry());
                self.close(serial, None);
            } else {
                self.queue.push_back((serial, batching, entry));
            }
        }
        Ok(())
    }
}

impl Sink for Kafka {
    fn room(&self, _topic: &str) -> usize {
        self.properties.max_message - OVERHEAD
    }

    fn wants_more(&self) -> bool {
        self.queue.is_empty() && self.open_bytes < WINDOW && !self.stall.is_pausing
    }

    fn send(&mut self, entry: Entry) {
        let (serial, size) = (self.sent, entry.payload.len() + 64);
        self.sent += 1;
        let topic = self.topics.get(entry.topic).cloned().unwrap_or_else(|| {
            let topic = Rc::<str>::from(entry.topic);
            self.topics.insert(topic.clone());
            topic
        });
        let (partition, failure) = self.partitions.of(entry);
        // Probes stay out of the window, which they could fill. There is one at most for each waiting stream.
        let size = if failure.is_some() { 0 } else { size };
        self.open.insert(serial, Open { size, topic, is_probe: failure.is_some() });
        self.open_bytes += size;
        // A failure here shows again in `advance`, which can act on it.
        if !self.queue.is_empty() || self.batched.send(serial, entry, partition).is_err() {
            self.queue.push_back((serial, Batching::Batched, Owned::new(entry)));
        }
    }

    fn mark(&self) -> u64 {
        self.sent as u64
    }

    fn advance(&mut self, wait: Duration, returns: &mut Returns) -> anyhow::Result<u64> {
        let (had_room, were_open) = (self.wants_more(), self.open.len());
        anyhow::ensure!(self.collect_reports(returns)?.is_empty(), "the producer dropped records unasked");
        self.trouble = self.batched.trouble();
        self.send_queued(returns)?;
        self.watch(self.open.len() < were_open, returns)?;
        if had_room || !self.wants_more() {
            thread::sleep(wait);
        }
        Ok(self.open.first_key_value().map_or(self.sent, |(serial, _)| *serial) as u64)
    }

    /// Partitions answer in no order.
    fn has_confirmed(&self, marks: &Range<u64>, _confirmed: u64) -> bool {
        self.open.range(marks.start as usize..marks.end as usize).next().is_none()
    }

    fn failure_for(&mut self, entry: Entry) -> Option<&Failure> {
        self.partitions.of(entry).1
    }

    fn forget_failures(&mut self) {
        self.partitions.forget();
    }

    fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }
}
