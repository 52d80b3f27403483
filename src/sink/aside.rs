//! Keeps records that their sink cannot take, in files that `replay` reads.

use std::fs;
use std::path::{Path, PathBuf};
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
}

impl Aside {
    pub fn open(settings: &Settings) -> anyhow::Result<Self> {
        let files = Files::open(&file::Settings::in_folder(&settings.folder, "{topic}-{date}T{hour}.jsonl"))?;
        Ok(Self { settings: settings.clone(), files, full_at: 0 })
    }

    pub fn folder(&self) -> &Path {
        &self.settings.folder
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
        self.settings.count.add(1);
    }

    fn mark(&self) -> u64 {
        self.files.mark()
    }

    fn advance(&mut self, wait: Duration) -> anyhow::Result<u64> {
        if self.mark() > self.full_at {
            // Measured anew, because the operator deletes what has been replayed.
            let Settings { folder, limit, .. } = &self.settings;
            let files = fs::read_dir(folder).into_iter().flatten().flatten();
            let used: u64 = files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum();
            ensure!(used < *limit as u64, "{} holds spill_limit; replay and delete its files", folder.display());
            self.full_at = self.mark() + *limit as u64 - used;
        }
        self.files.advance(wait)
    }
}
