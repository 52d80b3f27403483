//! Each sink's backlog stream by stream, which a server tells its successor, so that the figures hold through a reload.

use std::path::Path;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

/// What the census found in its last round.
pub(super) static LATEST: Mutex<Vec<Backlog>> = Mutex::new(Vec::new());
/// The predecessor's figures. Each stands in until this server has adopted the stream and counted it whole.
pub(super) static INHERITED: Mutex<Vec<Backlog>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(super) struct Count {
    pub records: usize,
    pub bytes: usize,
    /// Unix milliseconds.
    pub oldest: Option<i64>,
}

impl Count {
    pub fn add(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
        self.oldest = self.oldest.into_iter().chain(other.oldest).min();
    }
}

/// What one sink has yet to confirm of one stream.
#[derive(Clone, Deserialize, Serialize)]
pub struct Backlog {
    pub(super) stream: String,
    pub(super) sink: String,
    pub(super) count: Count,
    /// The counters have these records already, as accepted or as adopted.
    pub(super) is_in_counters: bool,
}

pub fn backlogs() -> Vec<Backlog> {
    LATEST.lock().unwrap().clone()
}

/// Replaces what was inherited before. A stream whose folder has gone has been delivered since it was counted.
pub fn inherit_backlogs(memory_dir: &Path, backlogs: &[Backlog]) {
    let left = backlogs.iter().filter(|backlog| memory_dir.join(&backlog.stream).exists()).cloned().collect();
    *INHERITED.lock().unwrap() = left;
}
