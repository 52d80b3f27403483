//! Keeps records that their sink cannot take, in files that `replay` reads.

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;

use super::Sink;
use super::file::{self, Files};
use crate::journal::Entry;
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

    /// Returns once all that was sent is on disk.
    pub fn finish(mut self) -> anyhow::Result<()> {
        self.check_room()?;
        self.files.finish()?;
        self.settings.count.add(self.uncounted.len());
        Ok(())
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
    fn room(&self, _topic: &str) -> usize {
        usize::MAX
    }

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

    fn advance(&mut self, wait: Duration) -> anyhow::Result<u64> {
        self.check_room()?;
        let on_disk = self.files.advance(wait)?;
        while self.uncounted.pop_front_if(|mark| *mark <= on_disk).is_some() {
            self.settings.count.add(1);
        }
        Ok(on_disk)
    }
}
