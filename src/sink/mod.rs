//! Takes records from the journal to where they are going. Each sink has a thread that runs `delivery`.

mod delivery;
mod file;
mod syslog;

use std::collections::HashMap;
use std::time::Duration;

pub use delivery::{Courier, Deadline};
pub use file::{Settings as FileSettings, reopen as reopen_files};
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
}

#[derive(Clone, Debug)]
pub enum Kind {
    File(FileSettings),
    Syslog(SyslogSettings),
}

/// `[sink.NAME]`
#[derive(Clone, Debug)]
pub struct Settings {
    pub subscription: Subscription,
    pub kind: Kind,
    /// Where each topic's oversize records go.
    pub rejected_topics: HashMap<Topic, Topic>,
}

impl Settings {
    fn open(&self) -> anyhow::Result<Box<dyn Sink>> {
        Ok(match &self.kind {
            Kind::File(settings) => Box::new(file::Files::open(settings)?),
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
