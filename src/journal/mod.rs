//! Holds records from before their reply until every sink has confirmed them.
//!
//! Each worker appends to a stream of its own: a locked folder of segments on tmpfs, with a cursor per sink.
//! `format` has the bytes. These hold throughout:
//!
//! - A commit is one memory copy into one segment, and is all or nothing.
//! - A segment is freed only when every cursor has passed it.
//! - A cursor on file is never ahead of what its sink has confirmed, so a crash can only cause duplicates.
//! - Only the process that holds a stream's lock touches its files.

mod cursor;
mod damage;
mod folders;
mod format;
mod mapping;
mod space;
mod stream;
mod writer;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};

use serde::Deserialize;

pub use cursor::Cursor;
pub use folders::prepare;
pub use format::{Entry, entry_size};
pub use writer::Writer;

use crate::units::{self, Invalid, KIB, MIB};
use space::Space;
use stream::Stream;

/// `[journal]`. The config fills in folders that are left empty.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub memory_dir: PathBuf,
    #[serde(deserialize_with = "units::size")]
    pub memory_limit: usize,
    pub spill_dir: PathBuf,
    #[serde(deserialize_with = "units::size")]
    pub spill_limit: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            memory_dir: PathBuf::new(),
            memory_limit: 48 * MIB,
            spill_dir: PathBuf::new(),
            spill_limit: 10_240 * MIB,
        }
    }
}

impl Settings {
    pub fn validate(&self, workers: usize) -> Result<(), Invalid> {
        let least = workers * 32;
        let message = format!("must be at least {least}KiB for {workers} worker(s)");
        Invalid::unless(self.memory_limit >= least * KIB, "memory_limit", message)?;
        Invalid::unless(self.memory_dir != self.spill_dir, "spill_dir", "must differ from memory_dir")
    }
}

/// A sink's name and the topics that it takes. No topics means all.
#[derive(Clone, Debug)]
pub struct Subscription {
    pub sink: String,
    pub topics: Vec<String>,
}

impl Subscription {
    pub fn takes(&self, topic: &str) -> bool {
        self.topics.is_empty() || self.topics.iter().any(|taken| taken == topic)
    }
}

/// Why a commit found no room.
#[derive(Debug, thiserror::Error)]
pub enum Full {
    #[error("journal.memory_limit is reached")]
    Limit,
    #[error("journal.memory_dir takes no more: {0}")]
    Folder(io::Error),
}

pub struct Journal {
    space: Arc<Space>,
    subscriptions: Vec<Subscription>,
    streams: Mutex<Vec<Arc<Stream>>>,
}

impl Journal {
    pub fn open(settings: Settings, workers: usize, subscriptions: Vec<Subscription>) -> io::Result<Self> {
        LazyLock::force(&damage::DAMAGED);
        Ok(Self { space: Arc::new(Space::open(settings, workers)?), subscriptions, streams: Mutex::default() })
    }

    /// Starts a stream for a worker, with a cursor for each sink.
    pub fn start_stream(&self) -> io::Result<(Writer, Vec<Cursor>)> {
        let stream = Arc::new(Stream::create(&self.space, &self.subscriptions)?);
        self.streams.lock().unwrap().push(stream.clone());
        Ok((Writer::new(stream.clone()), Cursor::all(&stream, false).collect()))
    }

    /// Removes the streams that are delivered in full. The writers must be sealed.
    pub fn close(&self) {
        while self.space.drop_spare() {}
        for stream in self.streams.lock().unwrap().drain(..) {
            if stream.segments().is_empty() {
                stream.remove();
            }
        }
    }
}
