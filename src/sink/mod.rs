//! Takes records from the journal to where they are going. Each sink has a thread that runs `delivery`.

mod aside;
mod couriers;
mod delivery;
mod direct;
mod file;
mod kafka;
mod lines;
mod syslog;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

pub use couriers::Couriers;
pub use delivery::Deadline;
pub use direct::Direct;
pub use file::{Settings as FileSettings, reopen as reopen_files};
pub use kafka::Settings as KafkaSettings;
pub use syslog::Settings as SyslogSettings;

use crate::journal::{Entry, Subscription};
use crate::record::Topic;

/// An open connection or file. After an error it is dropped, and all that it had not confirmed is sent again.
trait Sink {
    /// The longest payload that fits under `topic`.
    fn room(&self, topic: &str) -> usize;

    /// Whether the sink's buffer is below its bound.
    fn wants_more(&self) -> bool;

    /// Buffers an entry.
    fn send(&mut self, entry: Entry);

    /// A number that grows with what has been sent. `advance` reaches it when all of that is confirmed.
    fn mark(&self) -> u64;

    /// Moves buffered entries on, taking up to `wait` if it has to, and returns the mark confirmed so far.
    fn advance(&mut self, wait: Duration) -> anyhow::Result<u64>;

    /// How many of the confirmed entries the far end refused for good.
    fn refused(&self) -> usize {
        0
    }
}

pub enum Kind {
    Aside(aside::Settings),
    Kafka(kafka::Properties),
    File(FileSettings),
    Syslog(SyslogSettings),
}

/// `[sink.NAME]`
pub struct Settings {
    pub subscription: Subscription,
    kind: Kind,
    /// Where each topic's oversize records go.
    rejected_topics: HashMap<Topic, Topic>,
    /// Where the records go that the far end refuses for good.
    aside: Option<aside::Settings>,
    /// Where a server can leave word for the next.
    memory_dir: Option<PathBuf>,
}

impl Settings {
    pub fn new(subscription: Subscription, kind: Kind, rejected_topics: HashMap<Topic, Topic>) -> Self {
        Self { subscription, kind, rejected_topics, aside: None, memory_dir: None }
    }

    pub fn is_kafka(&self) -> bool {
        matches!(self.kind, Kind::Kafka(_))
    }

    fn open(&self) -> anyhow::Result<Box<dyn Sink>> {
        Ok(match &self.kind {
            Kind::Aside(settings) => Box::new(aside::Aside::open(settings)?),
            Kind::Kafka(properties) => {
                Box::new(kafka::Kafka::connect(&self.subscription.sink, properties, self.aside.as_ref())?)
            }
            Kind::File(settings) => Box::new(file::Files::open(settings, self.memory_dir.as_deref())?),
            Kind::Syslog(settings) => Box::new(syslog::Syslog::connect(settings)?),
        })
    }

    /// Sends an entry whole, or else in parts to its rejected topic.
    fn send(&self, sink: &mut dyn Sink, entry: Entry) {
        if entry.payload.len() <= sink.room(entry.topic) {
            return sink.send(entry);
        }
        let rejected =
            self.rejected_topics.get(entry.topic).map_or_else(|| Topic::rejected_name(entry.topic), Topic::to_string);
        for part in crate::record::parts::split(entry.topic, entry.payload, sink.room(&rejected)) {
            sink.send(Entry { topic: &rejected, payload: part.as_bytes(), ..entry });
        }
    }
}
