//! Takes records from the journal to where they are going. Each sink has a thread that runs `delivery`.

mod aside;
mod batching;
mod causes;
mod client;
mod deliveries;
mod delivery;
mod direct;
mod diversion;
mod encoding;
mod file;
mod http;
mod kafka;
mod lanes;
mod returns;
mod s3;
mod syslog;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use causes::cause_of_failure;
pub use deliveries::Deliveries;
pub use delivery::Deadline;
pub use direct::Direct;
pub use file::reopen as reopen_files;
pub use s3::Listing;

use crate::journal::{Entry, Subscription, covers};
use crate::logging::Throttle;
use crate::metrics::{Metric, Tally};
use crate::record::Topic;
use crate::units::{self, Invalid};
use returns::{Failure, Returns};

const SPLIT: Metric = Metric::new("sink_split_total", "Records that were too long for a sink, and were sent in parts.");

/// An open connection or file. After an error it is dropped, and all that it had not confirmed is sent again.
trait Sink {
    /// The longest payload that fits under `topic`.
    fn room(&self, _topic: &str) -> usize {
        usize::MAX
    }

    /// Whether the sink's buffer is below its bound.
    fn wants_more(&self) -> bool;

    /// Buffers an entry.
    fn send(&mut self, entry: Entry);

    /// A number that grows with what has been sent. `advance` reaches it when all of that is confirmed.
    fn mark(&self) -> u64;

    /// Moves buffered entries on, taking up to `wait` if it has to, and returns the mark confirmed so far.
    /// An entry that goes to `returns` counts as confirmed.
    fn advance(&mut self, wait: Duration, returns: &mut Returns) -> anyhow::Result<u64>;

    /// Whether all that was sent between two marks is confirmed. `confirmed` is what `advance` last returned.
    fn has_confirmed(&self, marks: &Range<u64>, confirmed: u64) -> bool {
        marks.is_empty() || marks.end <= confirmed
    }

    /// Why the entry's destination has taken nothing since it last had an entry deferred.
    fn failure_for(&mut self, _entry: Entry) -> Option<&Failure> {
        None
    }

    fn forget_failures(&mut self) {}

    /// Why it cannot deliver for now, though it is still open and tries by itself.
    fn trouble(&self) -> Option<&str> {
        None
    }

    fn gathering(&self) -> Option<Gathering> {
        None
    }

    /// Nothing more is coming for now, so what it has gathered should go.
    fn flush(&mut self) {}
}

/// How a sink stands that sends its records in batches.
#[derive(Clone, Copy)]
struct Gathering {
    /// The mark at which the batch began that is still open. All that has been sent since is confirmed together.
    since: u64,
    /// It is filling a batch, or has only just sent one, so its silence is no stall.
    is_on_time: bool,
    /// Its records would stay in memory for longer than losing the machine may cost.
    is_slow: bool,
}

/// A sink's `type`.
#[derive(serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    File,
    Http,
    Kafka,
    S3,
    Syslog,
}

pub enum Kind {
    Aside(aside::Settings),
    File(file::Settings),
    Http(Arc<http::Endpoint>),
    Kafka(kafka::Properties),
    S3(Arc<s3::Bucket>),
    Syslog(syslog::Settings),
}

impl Kind {
    /// `keys` are those that not every sink has. Relative paths start at `folder`.
    pub fn read(r#type: Type, keys: toml::Table, folder: &Path) -> Result<Self, Invalid> {
        match r#type {
            Type::File => units::read::<file::Keys>(keys)?.resolve(folder).map(Self::File),
            Type::Kafka => units::read::<kafka::Settings>(keys)?.resolve(folder).map(Self::Kafka),
            Type::Http => units::read::<http::Settings>(keys)?.resolve(folder).map(Self::Http),
            Type::S3 => units::read::<s3::Settings>(keys)?.resolve(folder).map(Self::S3),
            Type::Syslog => units::read::<syslog::Settings>(keys)?.resolve(folder).map(Self::Syslog),
        }
    }
}

/// `[sink.NAME]`
pub struct Settings {
    pub subscription: Subscription,
    kind: Kind,
    /// Where the oversize records of a topic or a pattern go. The first that fits counts.
    rejected_topics: Vec<(String, Topic)>,
    /// Folder for state that must survive a restart, such as a torn-write marker.
    state_dir: Option<PathBuf>,
    /// How much of the journal one batch may keep waiting.
    max_gathered: usize,
    split: Tally,
    split_log: Throttle,
}

impl Settings {
    pub fn new(subscription: Subscription, kind: Kind, rejected_topics: Vec<(String, Topic)>) -> Self {
        let split = SPLIT.labelled("sink", &subscription.sink);
        Self {
            subscription,
            kind,
            rejected_topics,
            state_dir: None,
            max_gathered: usize::MAX,
            split,
            split_log: Throttle::new(),
        }
    }

    pub fn bucket(&self) -> Option<&s3::Bucket> {
        if let Kind::S3(bucket) = &self.kind { Some(bucket) } else { None }
    }

    fn open(&self) -> anyhow::Result<Box<dyn Sink>> {
        Ok(match &self.kind {
            Kind::Aside(settings) => Box::new(aside::Aside::open(settings)?),
            Kind::Kafka(properties) => Box::new(kafka::Kafka::connect(&self.subscription.sink, properties)?),
            Kind::File(settings) => Box::new(file::Files::open(settings, self.state_dir.as_deref())?),
            Kind::Http(endpoint) => Box::new(http::open(endpoint)?),
            Kind::S3(bucket) => Box::new(s3::open(bucket, self.max_gathered)?),
            Kind::Syslog(settings) => Box::new(syslog::Syslog::connect(settings)?),
        })
    }

    /// Sends an entry whole, or else in parts to its rejected topic.
    fn send(&self, sink: &mut dyn Sink, entry: Entry, returns: &mut Returns) {
        let wrapped = matches!(self.kind, Kind::Syslog(_)).then(|| syslog::wrapped(entry)).flatten();
        let entry = Entry { payload: wrapped.as_deref().unwrap_or(entry.payload), ..entry };
        if entry.payload.len() <= sink.room(entry.topic) {
            return sink.send(entry);
        }
        let listed = self.rejected_topics.iter().find(|(pattern, _)| covers(pattern, entry.topic));
        let rejected = listed.map_or_else(|| Topic::rejected_name(entry.topic), |(_, topic)| topic.to_string());
        self.split.add(1);
        if self.split_log.allows() {
            let (name, length, room) = (&self.subscription.sink, entry.payload.len(), sink.room(entry.topic));
            tracing::warn!("sink {name}: it takes {room} bytes, so a record of {length} goes to {rejected} in parts");
        }
        for part in crate::record::parts::split(entry.topic, entry.payload, sink.room(&rejected)) {
            let part = Entry { topic: &rejected, payload: part.as_bytes(), ..entry };
            match sink.failure_for(part) {
                Some(failure) => returns.defer(failure, part),
                None => sink.send(part),
            }
        }
    }
}
