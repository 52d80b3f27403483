//! Keeps records that their sink cannot take, in files that `replay` reads.

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};

use super::file::{self, Files};
use super::{Returns, Sink};
use crate::journal::{Entries, Entry};
use crate::metrics::{Metric, Tally};
use crate::record::saved;

pub const SET_ASIDE: Metric = Metric::new("sink_set_aside_total", "Records kept for replay, in place of delivery.");

/// One sink's folder of records set aside.
#[derive(Clone)]
pub struct Settings {
    pub folder: PathBuf,
    pub limit: usize,
    pub count: Tally,
}

/// Returns once the entries are on disk.
pub fn keep(settings: &Settings, entries: &Entries) -> anyhow::Result<()> {
    let mut aside = Aside::open(settings)?;
    entries.iter().for_each(|entry| aside.send(entry));
    aside.write(Files::finish).map(drop)
}

/// The sink that takes the place of one that has been removed.
pub struct Aside {
    settings: Settings,
    files: Files,
    /// The mark at which the folder will be at its limit.
    full_at: u64,
    /// The mark of each record that is not on disk yet.
    uncounted: VecDeque<u64>,
}

impl Aside {
    pub fn open(settings: &Settings) -> anyhow::Result<Self> {
        let files = Files::open(&file::Settings::in_folder(&settings.folder, "{topic}-{date}T{hour}.jsonl"), None)?;
        Ok(Self { settings: settings.clone(), files, full_at: 0, uncounted: VecDeque::new() })
    }

    /// `write` returns the mark that is on disk. There is no further place to go, so any file's failure is the sink's.
    fn write(&mut self, write: impl FnOnce(&mut Files, &mut Returns) -> anyhow::Result<u64>) -> anyhow::Result<u64> {
        self.check_room()?;
        let mut returns = Returns::default();
        let on_disk = write(&mut self.files, &mut returns)?;
        if let Some((name, returned)) = returns.deferred.first_key_value() {
            bail!("{name}: {}", returned.cause);
        }
        while self.uncounted.pop_front_if(|mark| *mark <= on_disk).is_some() {
            self.settings.count.add(1);
        }
        Ok(on_disk)
    }

    fn check_room(&mut self) -> anyhow::Result<()> {
        if self.mark() > self.full_at {
            // Measured anew, because the operator deletes what has been replayed.
            let Settings { folder, limit, .. } = &self.settings;
            let files = fs::read_dir(folder).into_iter().flatten().flatten();
            let used: u64 = files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum();
            ensure!(used < *limit as u64, "{} holds spill_limit; replay and delete its files", folder.display());
            self.full_at = self.mark() + *limit as u64 - used;
        }
        Ok(())
    }
}

impl Sink for Aside {
    fn wants_more(&self) -> bool {
        self.files.wants_more()
    }

    fn send(&mut self, entry: Entry) {
        self.files.send(Entry { payload: &saved::line(entry.topic, entry.key, entry.time, entry.payload), ..entry });
        self.uncounted.push_back(self.mark());
    }

    fn mark(&self) -> u64 {
        self.files.mark()
    }

    fn advance(&mut self, wait: Duration, _returns: &mut Returns) -> anyhow::Result<u64> {
        self.write(|files, returns| files.advance(wait, returns))
    }
}
