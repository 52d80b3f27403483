//! Holds records from before their reply until every sink has confirmed them.
//!
//! Each worker appends to a stream of its own: a locked folder of segments on tmpfs, with a cursor per sink.
//! `format` has the bytes. These hold throughout:
//!
//! - A commit is one memory copy into one segment, and is all or nothing.
//! - An entry is freed only when every sink that takes its topic has confirmed it. Its position never changes.
//! - A cursor on file is never ahead of what its sink has confirmed, so a crash can only cause duplicates.
//! - Only one process touches a stream's files: the server that holds its lock or, once that has gone, the one server
//!   that has the right to adopt. So a reload and recovery from a crash are one path.
//! - A segment leaves memory only once it is whole on disk.

mod adopt;
mod backlog;
mod census;
mod claims;
mod compaction;
mod compactor;
mod cursor;
mod damage;
mod entries;
mod folders;
mod format;
mod health;
mod maintenance;
mod mapping;
mod owed;
mod reader;
mod room;
mod space;
mod spill;
mod stream;
mod subscription;
mod waiting;
mod writer;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use serde::Deserialize;
use smart_default::SmartDefault;

pub use backlog::{Backlog, backlogs, inherit_backlogs};
pub use cursor::Cursor;
pub use entries::Entries;
pub use folders::list as list_folder;
pub use folders::{create_private, create_whole, prepare, try_lock};
pub use format::{Entry, entry_size};
pub use health::Health;
pub use maintenance::Shutdown;
pub use owed::folders_with_backlog;
pub use owed::{Owed, has_server};
pub use reader::Progress;
pub use subscription::{Subscription, covers};
pub use waiting::Waiting;
pub use writer::{Commit, Writer};

use crate::units::{self, Invalid, KIB, MIB};
use maintenance::Maintenance;
use space::Space;
use stream::Stream;

/// `[journal]`. The config fills in folders that are left empty.
#[derive(Clone, Debug, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub memory_dir: PathBuf,
    #[serde(deserialize_with = "units::size")]
    #[default(48 * MIB)]
    pub memory_limit: usize,
    pub spill_dir: PathBuf,
    #[serde(deserialize_with = "units::size")]
    #[default(10_240 * MIB)]
    pub spill_limit: usize,
}

impl Settings {
    pub fn validate(&self, workers: usize) -> Result<(), Invalid> {
        let least = workers * 32;
        let message = format!("must be at least {least}KiB for {workers} worker(s)");
        Invalid::unless(self.memory_limit >= least * KIB, "memory_limit", message)?;
        Invalid::unless(self.memory_dir != self.spill_dir, "spill_dir", "must differ from memory_dir")
    }
}

/// Why a commit found no room.
#[derive(Debug, thiserror::Error)]
pub enum Full {
    #[error("journal.memory_limit is reached")]
    Limit,
    #[error("journal.memory_limit lets one request commit {0} bytes at most")]
    Never(usize),
    #[error("journal.memory_dir takes no more: {0}")]
    Folder(io::Error),
}

pub struct Journal {
    cursors: mpsc::Receiver<Cursor>,
    shutdown: mpsc::Sender<Shutdown>,
    own: Vec<Arc<Stream>>,
    waiting: mpsc::Sender<Arc<Stream>>,
    maintenance: JoinHandle<anyhow::Result<()>>,
}

impl Journal {
    /// Starts a stream for each worker, and returns their writers.
    pub fn open(settings: Settings, workers: usize, sinks: Vec<Subscription>) -> io::Result<(Self, Vec<Writer>)> {
        let space = Arc::new(Space::open(settings, workers)?);
        let streams =
            (0..workers).map(|_| Stream::create(&space, &sinks).map(Arc::new)).collect::<io::Result<Vec<_>>>()?;
        let writers = streams.iter().cloned().map(Writer::new).collect();
        let ((found, cursors), (shutdown, parts)) = (mpsc::channel(), mpsc::channel());
        streams.iter().flat_map(Cursor::all).for_each(|cursor| drop(found.send(cursor)));
        let (waiting, new_waiting) = mpsc::channel();
        let maintenance = Maintenance::new(space, sinks, streams.clone(), new_waiting)?;
        let maintenance =
            thread::Builder::new().name("journal".into()).spawn(move || maintenance.run(&found, &parts))?;
        Ok((Self { cursors, shutdown, own: streams, waiting, maintenance }, writers))
    }

    /// Where a sink puts the records that must wait. `sink` is its place in the list that `open` was given.
    pub fn waiting(&self, sink: usize) -> Waiting {
        Waiting::new(self.own[0].clone(), sink, self.waiting.clone())
    }

    pub fn health(&self) -> Health {
        Health::new(self.own[0].space.clone())
    }

    /// The cursors of the streams that have been started or adopted since the last call.
    pub fn new_cursors(&self) -> impl Iterator<Item = Cursor> {
        self.cursors.try_iter()
    }

    pub fn has_stopped(&self) -> bool {
        self.maintenance.is_finished()
    }

    /// If so, the server must stop: that moves what it has mapped to disk, and the next one gets a new folder.
    pub fn is_deleted(&self) -> bool {
        self.own.iter().any(|stream| stream.is_deleted())
    }

    /// The writers must be sealed. Fails if records that should be on disk are not.
    pub fn close(self, shutdown: Shutdown) -> anyhow::Result<()> {
        let _ = self.shutdown.send(shutdown);
        self.maintenance.join().unwrap_or_else(|_| Err(anyhow::anyhow!("the journal's thread has died")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_journal_that_is_dropped_unclosed_leaves_its_writers_their_streams() {
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings {
            memory_dir: folder.path().into(),
            spill_dir: folder.path().join("spill"),
            ..Settings::default()
        };
        let sinks = vec![Subscription { sink: "all".into(), topics: Vec::new() }];
        let (Journal { shutdown, maintenance, own, .. }, mut writers) = Journal::open(settings, 1, sinks).unwrap();
        drop(shutdown);
        maintenance.join().unwrap().unwrap();

        writers[0].commit(entry_size("t", b"", 1), |commit| commit.push("t", b"", 0, &[b"x"])).unwrap();
        assert!(own[0].path(folders::Tier::Memory, 0).exists());
    }
}
