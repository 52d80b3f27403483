//! Holds the records that Kafka will not take until they are set aside on disk.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::producer::Owned;
use crate::sink::Sink;
use crate::sink::aside::{self, Aside};

const WRITE_INTERVAL: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(1);

pub struct Refused {
    sink: String,
    /// Absent in a replay, whose input still has the records.
    aside: Option<aside::Settings>,
    /// By serial number. They still count toward the window, which bounds them.
    held: Vec<(usize, Owned)>,
    write_at: Instant,
    failure: Option<String>,
    reported: HashSet<(String, String)>,
    pub count: usize,
}

impl Refused {
    pub fn new(sink: &str, aside: Option<&aside::Settings>) -> Self {
        Self {
            sink: sink.into(),
            aside: aside.cloned(),
            held: Vec::new(),
            write_at: Instant::now(),
            failure: None,
            reported: HashSet::new(),
            count: 0,
        }
    }

    pub fn is_failing(&self) -> bool {
        self.failure.is_some()
    }

    pub fn add(&mut self, serial: usize, entry: Owned, cause: String) {
        let topic = entry.entry().topic;
        if self.reported.insert((topic.into(), cause.clone())) {
            let fate = self.aside.as_ref().map(|aside| format!("set aside in {}", aside.folder.display()));
            let fate = fate.as_deref().unwrap_or("not sent");
            tracing::error!("sink {}: Kafka refuses records for topic {topic}: {cause}; they are {fate}", self.sink);
        }
        self.count += 1;
        self.held.push((serial, entry));
    }

    /// Writes what is held, if it is time to. Returns the serial numbers that are done with.
    pub fn settle(&mut self) -> Vec<usize> {
        if self.held.is_empty() || Instant::now() < self.write_at {
            return Vec::new();
        }
        if let Err(error) = self.write() {
            let failure = format!("{error:#}");
            if self.failure.as_ref() != Some(&failure) {
                tracing::error!("sink {}: {failure}; its records wait in the journal", self.sink);
            }
            (self.failure, self.write_at) = (Some(failure), Instant::now() + RETRY);
            return Vec::new();
        }
        if self.failure.take().is_some() {
            tracing::info!("sink {}: delivering again", self.sink);
        }
        self.write_at = Instant::now() + WRITE_INTERVAL;
        self.held.drain(..).map(|(serial, _)| serial).collect()
    }

    fn write(&self) -> anyhow::Result<()> {
        let Some(settings) = &self.aside else { return Ok(()) };
        let mut aside = Aside::open(settings)?;
        self.held.iter().for_each(|(_, entry)| aside.send(entry.entry()));
        aside.finish()
    }
}
