//! All the sinks' threads, and which of them gets a cursor.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use super::delivery::{Courier, Deadline};
use super::{Kind, Settings, aside};
use crate::journal::{self, Cursor};

pub struct Couriers {
    by_sink: BTreeMap<String, Courier>,
    aside_folder: PathBuf,
    aside_limit: usize,
}

impl Couriers {
    pub fn start(sinks: Vec<Settings>, journal: &journal::Settings) -> io::Result<Self> {
        let mut couriers = Self {
            by_sink: BTreeMap::new(),
            aside_folder: journal.spill_dir.join("aside"),
            aside_limit: journal.spill_limit,
        };
        for mut sink in sinks {
            let name = sink.subscription.sink.clone();
            sink.aside = Some(couriers.aside(&name));
            sink.memory_dir = Some(journal.memory_dir.clone());
            couriers.by_sink.insert(name, Courier::start(sink)?);
        }
        Ok(couriers)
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
            let settings = Settings::new(cursor.subscription().clone(), Kind::Aside(aside), Default::default());
            self.by_sink.insert(name.clone(), Courier::start(settings)?);
        }
        self.by_sink[name].deliver(cursor);
        Ok(())
    }

    pub fn stop(&self, deadline: Deadline) {
        self.by_sink.values().for_each(|courier| courier.stop(deadline));
    }

    /// Brings `sink_up` up to date.
    pub fn check_health(&self) {
        self.by_sink.values().for_each(Courier::check_health);
    }

    pub fn any_has_stopped(&self) -> bool {
        self.by_sink.values().any(Courier::has_stopped)
    }

    pub fn all_have_stopped(&self) -> bool {
        self.by_sink.values().all(Courier::has_stopped)
    }
}
