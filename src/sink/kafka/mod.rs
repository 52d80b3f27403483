//! The Kafka sink. An entry is confirmed by its delivery report, or else by being set aside.

mod producer;
mod refused;
mod settings;
mod straggler;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::bail;
use rdkafka::error::RDKafkaErrorCode as Code;

pub use settings::{Properties, Settings};

use super::{Sink, aside};
use crate::journal::Entry;
use crate::units::MIB;
use producer::{Owned, Producer, Report};
use refused::Refused;
use straggler::Straggler;

/// The payload bytes that may await their reports.
const WINDOW: usize = 8 * MIB;
/// For the key, and for the framing of a message and its batch.
const OVERHEAD: usize = 512;

/// The broker judges a whole batch by its worst message, so a refused one gets a second try by itself.
#[derive(Clone, Copy, PartialEq)]
enum Lane {
    Batched,
    Alone,
}

pub struct Kafka {
    name: String,
    properties: Properties,
    batched: Producer,
    alone: Option<Producer>,
    /// The size and topic of each entry that is not yet confirmed, by serial number.
    open: BTreeMap<usize, (usize, Rc<str>)>,
    open_bytes: usize,
    sent: usize,
    /// Entries that no producer has taken yet.
    waiting: VecDeque<(usize, Lane, Owned)>,
    topics: HashSet<Rc<str>>,
    straggler: Straggler,
    refused: Refused,
}

impl Kafka {
    pub fn connect(name: &str, properties: &Properties, aside: Option<&aside::Settings>) -> anyhow::Result<Self> {
        Ok(Self {
            name: name.into(),
            properties: properties.clone(),
            batched: Producer::new(name, &properties.client)?,
            alone: None,
            open: BTreeMap::new(),
            open_bytes: 0,
            sent: 0,
            waiting: VecDeque::new(),
            topics: HashSet::new(),
            straggler: Straggler::new(0, properties.patience, Instant::now()),
            refused: Refused::new(name, aside),
        })
    }

    fn close(&mut self, serial: usize) {
        self.open_bytes -= self.open.remove(&serial).map_or(0, |(size, _)| size);
    }

    fn oldest(&self) -> usize {
        self.open.first_key_value().map_or(self.sent, |(serial, _)| *serial)
    }

    /// One record without a report holds back every cursor, so it may not be waited for while the rest flows on.
    fn watch_oldest(&mut self, has_closed_any: bool) -> anyhow::Result<()> {
        let now = Instant::now();
        if has_closed_any {
            self.straggler.overtake(now);
        }
        if self.straggler.serial != self.oldest() || self.open.is_empty() || self.refused.is_failing() {
            self.straggler = Straggler::new(self.oldest(), self.properties.patience, now);
        } else if self.straggler.is_newly_late(now) {
            let (_, topic) = &self.open[&self.straggler.serial];
            tracing::warn!("sink {}: a record for topic {topic} is holding up the journal", self.name);
        } else if self.straggler.is_due(now) {
            self.batched.take_back()?;
            self.alone.as_ref().map(Producer::take_back).transpose()?;
            self.collect_reports()?;
            // What was taken back has left gaps in the old producers' sequence numbers.
            (self.batched, self.alone) = (Producer::new(&self.name, &self.properties.client)?, None);
            self.straggler = Straggler::new(self.oldest(), self.properties.patience, now);
        }
        Ok(())
    }

    fn collect_reports(&mut self) -> anyhow::Result<()> {
        let alone = self.alone.as_ref().map(Producer::reports).transpose()?.unwrap_or_default();
        for (lane, reports) in [(Lane::Batched, self.batched.reports()?), (Lane::Alone, alone)] {
            for Report { serial, failure } in reports {
                match failure.map(|failure| *failure) {
                    None => self.close(serial),
                    Some((code, entry)) => self.fail(serial, lane, code, entry)?,
                }
            }
        }
        Ok(())
    }

    fn send_waiting(&mut self) -> anyhow::Result<()> {
        while let Some((serial, lane, entry)) = self.waiting.pop_front() {
            let producer = match (lane, &mut self.alone) {
                (Lane::Batched, _) => &self.batched,
                (Lane::Alone, Some(producer)) => producer,
                (Lane::Alone, absent) => absent
                    .insert(Producer::new(&self.name, self.properties.client.clone().set("batch.num.messages", "1"))?),
            };
            match producer.send(serial, entry.entry()) {
                Ok(()) => {}
                Err(Code::QueueFull) => {
                    self.waiting.push_front((serial, lane, entry));
                    break;
                }
                Err(code) => self.fail(serial, lane, code, entry)?,
            }
        }
        Ok(())
    }

    fn fail(&mut self, serial: usize, lane: Lane, code: Code, entry: Owned) -> anyhow::Result<()> {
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
        if is_the_message && lane == Lane::Batched {
            self.waiting.push_back((serial, Lane::Alone, entry));
        } else if is_the_message || is_the_topic {
            self.refused.add(serial, entry, code.to_string());
        } else if matches!(code, Code::PurgeQueue | Code::PurgeInflight) {
            self.refused.add(serial, entry, "they get no answer while later ones do".into());
        } else {
            bail!("a record for {} failed: {code}", entry.entry().topic);
        }
        Ok(())
    }
}

impl Sink for Kafka {
    fn room(&self, _topic: &str) -> usize {
        self.properties.max_message - OVERHEAD
    }

    fn wants_more(&self) -> bool {
        self.waiting.is_empty()
            && self.open_bytes < WINDOW
            && !self.refused.is_failing()
            && !self.straggler.is_hopeless()
    }

    fn send(&mut self, entry: Entry) {
        let (serial, size) = (self.sent, entry.payload.len() + 64);
        self.sent += 1;
        let topic = self.topics.get(entry.topic).cloned().unwrap_or_else(|| {
            let topic = Rc::<str>::from(entry.topic);
            self.topics.insert(topic.clone());
            topic
        });
        self.open.insert(serial, (size, topic));
        self.open_bytes += size;
        // A failure here shows again in `advance`, which can act on it.
        if !self.waiting.is_empty() || self.batched.send(serial, entry).is_err() {
            self.waiting.push_back((serial, Lane::Batched, Owned::new(entry)));
        }
    }

    fn mark(&self) -> u64 {
        self.sent as u64
    }

    fn advance(&mut self, wait: Duration) -> anyhow::Result<u64> {
        let (had_room, were_open) = (self.wants_more(), self.open.len());
        self.collect_reports()?;
        self.send_waiting()?;
        self.refused.settle().into_iter().for_each(|serial| self.close(serial));
        self.watch_oldest(self.open.len() < were_open)?;
        if had_room || !self.wants_more() {
            thread::sleep(wait);
        }
        Ok(self.oldest() as u64)
    }

    fn refused(&self) -> usize {
        self.refused.count
    }
}
