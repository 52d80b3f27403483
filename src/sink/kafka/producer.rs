//! A librdkafka producer whose delivery reports are collected, not called back.

use std::mem;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, bail};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext, PurgeConfig};
use rdkafka::{ClientConfig, ClientContext, Message};

use super::contact::{self, Contact};
use crate::journal::Entry;
use crate::logging::Throttle;

/// An entry that has left the journal's memory.
pub struct Owned {
    topic: String,
    key: Vec<u8>,
    time: i64,
    payload: Vec<u8>,
}

impl Owned {
    pub fn new(Entry { topic, key, time, payload }: Entry) -> Self {
        Self { topic: topic.into(), key: key.into(), time, payload: payload.into() }
    }

    pub fn entry(&self) -> Entry<'_> {
        Entry { topic: &self.topic, key: &self.key, time: self.time, payload: &self.payload }
    }
}

/// What became of the entry with this serial number.
pub struct Report {
    pub serial: usize,
    pub partition: i32,
    pub failure: Option<Box<(RDKafkaErrorCode, Owned)>>,
}

struct Listener {
    sink: String,
    reports: Mutex<Vec<Report>>,
    contact: Mutex<Contact>,
    has_events: AtomicBool,
    errors: Throttle,
}

impl ClientContext for Listener {
    fn log(&self, level: RDKafkaLogLevel, _facility: &str, message: &str) {
        self.has_events.store(true, Relaxed);
        // Debug lines come only if the `debug` property asks for them.
        if matches!(level, RDKafkaLogLevel::Debug) || self.errors.allows() {
            tracing::warn!("sink {}: {message}", self.sink);
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.log(RDKafkaLogLevel::Error, "", reason);
        let mut contact = self.contact.lock().unwrap();
        match code(&error) {
            RDKafkaErrorCode::AllBrokersDown => contact.note_all_down(),
            _ => contact.note_error(reason),
        }
    }

    fn stats_raw(&self, json: &[u8]) {
        self.has_events.store(true, Relaxed);
        self.contact.lock().unwrap().note_statistics(json);
    }
}

impl ProducerContext for Listener {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult, serial: usize) {
        let failure = result.as_ref().err().map(|(error, message)| {
            let entry = Entry {
                topic: message.topic(),
                key: message.key().unwrap_or_default(),
                time: message.timestamp().to_millis().unwrap_or_default(),
                payload: message.payload().unwrap_or_default(),
            };
            Box::new((code(error), Owned::new(entry)))
        });
        self.has_events.store(true, Relaxed);
        let partition = result.as_ref().unwrap_or_else(|(_, message)| message).partition();
        self.reports.lock().unwrap().push(Report { serial, partition, failure });
    }
}

fn code(error: &KafkaError) -> RDKafkaErrorCode {
    error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail)
}

pub struct Producer(BaseProducer<Listener>);

impl Producer {
    pub fn new(sink: &str, config: &ClientConfig) -> anyhow::Result<Self> {
        let listener = Listener {
            sink: sink.into(),
            reports: Mutex::default(),
            contact: Mutex::default(),
            has_events: AtomicBool::new(false),
            errors: Throttle::new(),
        };
        let mut config = config.clone();
        config.set("statistics.interval.ms", contact::INTERVAL_MS);
        config.set_log_level(if config.get("debug").is_some() {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Warning
        });
        config.create_with_context(listener).map(Self).context("cannot make a producer")
    }

    pub fn send(&self, serial: usize, entry: Entry, partition: Option<i32>) -> Result<(), RDKafkaErrorCode> {
        let mut record = BaseRecord::with_opaque_to(entry.topic, serial).payload(entry.payload).timestamp(entry.time);
        record.key = Some(entry.key).filter(|key| !key.is_empty());
        record.partition = partition;
        self.0.send(record).map_err(|(error, _)| code(&error))
    }

    /// All the topics that the cluster has. `None` if it does not answer soon.
    pub fn metadata(&self) -> Option<Metadata> {
        self.0.client().fetch_metadata(None, Duration::from_secs(1)).ok()
    }

    /// Why it is connected to no broker, as of the last call of `reports`.
    pub fn trouble(&self) -> Option<String> {
        self.0.context().contact.lock().unwrap().trouble.clone()
    }

    /// Makes all that has no report yet fail as purged.
    pub fn purge(&self) -> anyhow::Result<()> {
        self.0.purge(PurgeConfig::default().queue().inflight());
        self.0.flush(Duration::from_secs(5)).context("cannot take records back from the producer")
    }

    /// The reports that have come in. Fails if the producer must be made anew.
    pub fn reports(&self) -> anyhow::Result<Vec<Report>> {
        let listener = self.0.context();
        // A poll that does not wait handles one event.
        self.0.poll(Duration::ZERO);
        while listener.has_events.swap(false, Relaxed) {
            self.0.poll(Duration::ZERO);
        }
        if let Some((_, reason)) = self.0.client().fatal_error() {
            bail!("the producer failed for good, and is made anew: {reason}");
        }
        Ok(mem::take(&mut listener.reports.lock().unwrap()))
    }
}
