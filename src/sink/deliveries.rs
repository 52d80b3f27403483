//! All the sinks' threads, and which of them gets a cursor.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use super::delivery::{Deadline, Delivery};
use super::diversion::Diversion;
use super::{Kind, Settings, aside};
use crate::journal::{self, Cursor, Journal};

pub struct Deliveries {
    by_sink: BTreeMap<String, Delivery>,
    aside_folder: PathBuf,
    aside_limit: usize,
}

impl Deliveries {
    /// The sinks are in the order in which the journal was given them.
    pub fn start(sinks: Vec<Settings>, settings: &journal::Settings, journal: &Journal) -> io::Result<Self> {
        let mut deliveries = Self {
            by_sink: BTreeMap::new(),
            aside_folder: settings.spill_dir.join("aside"),
            aside_limit: settings.spill_limit,
        };
        for (index, mut sink) in sinks.into_iter().enumerate() {
            let name = sink.subscription.sink.clone();
            sink.state_dir = Some(settings.memory_dir.clone());
            // One batch fills while another is sent, and an outage needs room too.
            sink.max_gathered = settings.spill_limit.max(settings.memory_limit) / 4;
            let diversion = Diversion::new(&name, Some(journal.waiting(index)), deliveries.aside(&name));
            deliveries.by_sink.insert(name, Delivery::start(sink, diversion)?);
        }
        Ok(deliveries)
    }

    fn aside(&self, sink: &str) -> aside::Settings {
        let count = aside::SET_ASIDE.labelled("sink", sink);
        aside::Settings { folder: self.aside_folder.join(sink), limit: self.aside_limit, count }
    }

    /// An adopted stream may have a cursor for a sink that is gone from the config. Its backlog is set aside.
    pub fn deliver(&mut self, cursor: Cursor) -> io::Result<()> {
        let name = &cursor.subscription().sink;
        if cursor.is_finished() {
            return Ok(());
        }
        if !self.by_sink.contains_key(name) {
            let aside = self.aside(name);
            tracing::warn!(
                "sink {name} is no longer configured; any backlog is set aside in {}",
                aside.folder.display()
            );
            let settings = Settings::new(cursor.subscription().clone(), Kind::Aside(aside.clone()), Default::default());
            self.by_sink.insert(name.clone(), Delivery::start(settings, Diversion::new(name, None, aside))?);
        }
        self.by_sink[name].deliver(cursor);
        Ok(())
    }

    pub fn stop(&self, deadline: Deadline) {
        self.by_sink.values().for_each(|delivery| delivery.stop(deadline));
    }

    /// From now on, a sink that gathers sends its batch as soon as it has read all that there is.
    pub fn hurry(&self) {
        self.by_sink.values().for_each(Delivery::hurry);
    }

    /// Brings `sink_up` up to date.
    pub fn check_health(&self) {
        self.by_sink.values().for_each(Delivery::check_health);
    }

    pub fn any_has_stopped(&self) -> bool {
        self.by_sink.values().any(Delivery::has_stopped)
    }

    pub fn all_have_stopped(&self) -> bool {
        self.by_sink.values().all(Delivery::has_stopped)
    }
}
