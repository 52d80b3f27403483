//! The Kafka sink. An entry is confirmed by its delivery report, or else by being set aside.

mod producer;
mod settings;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::thread;
use std::time::Duration;

use anyhow::bail;
use rdkafka::error::RDKafkaErrorCode as Code;

pub use settings::{Properties, Settings};

use super::Sink;
use super::aside::{self, Aside};
use crate::journal::Entry;
use crate::units::MIB;
use producer::{Owned, Producer, Report};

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
    /// The size of each entry that is not yet confirmed, by serial number.
    open: BTreeMap<usize, usize>,
    open_bytes: usize,
    sent: usize,
    /// Entries that no producer has taken yet.
    waiting: VecDeque<(usize, Lane, Owned)>,
    /// Absent in a replay, whose input still has the records.
    aside: Option<Aside>,
    /// The mark at which each entry set aside will be on disk.
    being_set_aside: VecDeque<(u64, usize)>,
    refused: usize,
    reported: HashSet<(String, i32)>,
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
            aside: aside.map(Aside::open).transpose()?,
            being_set_aside: VecDeque::new(),
            refused: 0,
            reported: HashSet::new(),
        })
    }

    fn close(&mut self, serial: usize) {
        self.open_bytes -= self.open.remove(&serial).unwrap_or_default();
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
            self.set_aside(serial, code, entry.entry());
        } else {
            bail!("a record for {} failed: {code}", entry.entry().topic);
        }
        Ok(())
    }

    fn set_aside(&mut self, serial: usize, code: Code, entry: Entry) {
        self.refused += 1;
        if self.reported.insert((entry.topic.into(), code as i32)) {
            let fate = self
                .aside
                .as_ref()
                .map_or("not sent".into(), |aside| format!("set aside in {}", aside.folder().display()));
            tracing::error!(
                "sink {}: Kafka refuses records for topic {}: {code}; they are {fate}",
                self.name,
                entry.topic
            );
        }
        match &mut self.aside {
            Some(aside) => {
                aside.send(entry);
                self.being_set_aside.push_back((aside.mark(), serial));
            }
            None => self.close(serial),
        }
    }
}

impl Sink for Kafka {
    fn room(&self, _topic: &str) -> usize {
        self.properties.max_message - OVERHEAD
    }

    fn wants_more(&self) -> bool {
        self.waiting.is_empty() && self.open_bytes < WINDOW
    }

    fn send(&mut self, entry: Entry) {
        let (serial, size) = (self.sent, entry.payload.len() + 64);
        self.sent += 1;
        self.open.insert(serial, size);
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
        let had_room = self.wants_more();
        self.collect_reports()?;
        self.send_waiting()?;
        if let Some(aside) = self.aside.as_mut().filter(|_| !self.being_set_aside.is_empty()) {
            let on_disk = aside.advance(Duration::ZERO)?;
            while let Some((_, serial)) = self.being_set_aside.pop_front_if(|(mark, _)| *mark <= on_disk) {
                self.close(serial);
            }
        }
        if had_room || !self.wants_more() {
            thread::sleep(wait);
        }
        Ok(self.open.first_key_value().map_or(self.sent, |(serial, _)| *serial) as u64)
    }

    fn refused(&self) -> usize {
        self.refused
    }
}
