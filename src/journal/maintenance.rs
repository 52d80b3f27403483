//! The journal's background work: spilling, adopting, and clearing away streams that are delivered.

use std::collections::HashSet;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::Context;

use super::adopt::Adopter;
use super::census::Census;
use super::compactor::Compactor;
use super::folders::Tier;
use super::space::Space;
use super::stream::Stream;
use super::{Cursor, Subscription, damage, spill};
use crate::logging::Throttle;

const SPILL_INTERVAL: Duration = Duration::from_millis(5);
const IDLE_INTERVAL: Duration = Duration::from_millis(20);
const ROUND_INTERVAL: Duration = Duration::from_secs(1);
/// How long room is kept for a large commit that was refused, so that its client finds it on a retry.
const ROOM_KEPT: Duration = Duration::from_secs(60);

/// How a server leaves the records that it could not deliver.
#[derive(Clone, Copy, PartialEq)]
pub enum Shutdown {
    /// Where they are, for the server that has replaced it.
    Handover,
    /// On disk.
    Stop,
}

pub struct Maintenance {
    space: Arc<Space>,
    subscriptions: Vec<Subscription>,
    /// The workers' streams.
    own: Vec<Arc<Stream>>,
    /// The streams that this server's sinks have started, and the channel that announces new ones.
    waiting: Vec<Arc<Stream>>,
    new_waiting: Receiver<Arc<Stream>>,
    adopter: Option<Adopter>,
    adopted: Vec<Arc<Stream>>,
    /// Streams whose failure to be adopted is in the log.
    reported: HashSet<String>,
    census: Census,
    compactor: Compactor,
    /// The size of the largest commit that was refused lately, and when one last was.
    room: (usize, Instant),
    spill_log: Throttle,
}

impl Maintenance {
    pub fn new(
        space: Arc<Space>,
        subscriptions: Vec<Subscription>,
        own: Vec<Arc<Stream>>,
        new_waiting: Receiver<Arc<Stream>>,
    ) -> io::Result<Self> {
        LazyLock::force(&damage::DAMAGED);
        let maintenance = Self {
            census: Census::start(&subscriptions)?,
            compactor: Compactor::start(space.clone())?,
            space,
            subscriptions,
            own,
            waiting: Vec::new(),
            new_waiting,
            adopter: None,
            adopted: Vec::new(),
            reported: HashSet::new(),
            room: (0, Instant::now()),
            spill_log: Throttle::new(),
        };
        maintenance.own.iter().for_each(|stream| maintenance.include(stream));
        Ok(maintenance)
    }

    /// Works until `shutdown` says how to leave. The cursors of adopted streams go to `cursors`.
    pub fn run(mut self, cursors: &mpsc::Sender<Cursor>, shutdown: &Receiver<Shutdown>) -> anyhow::Result<()> {
        let mut next_round = Instant::now();
        let shutdown = loop {
            self.space.maintained.note();
            self.take_waiting();
            // What a replaced server leaves in memory is not safe from deletion until it is adopted, so that is prompt.
            if self.become_adopter() || Instant::now() >= next_round {
                self.adopt().for_each(|cursor| drop(cursors.send(cursor)));
                self.tidy();
                next_round = Instant::now() + ROUND_INTERVAL;
            }
            let pause = self.relieve_memory();
            match shutdown.recv_timeout(pause) {
                Err(RecvTimeoutError::Timeout) => {}
                received => break received,
            }
        };
        self.compactor.stop();
        // The server is failing, and its workers may still be writing. The next one adopts all as it is.
        let Ok(shutdown) = shutdown else { return Ok(()) };
        let is_deleted = self.is_deleted();
        if shutdown == Shutdown::Stop {
            // A server that this one replaced may have left only just now.
            self.become_adopter();
            self.adopt().for_each(drop);
        }
        while self.space.drop_spare() {}
        self.take_waiting();
        self.adopted.append(&mut self.waiting);
        self.adopted.append(&mut self.own);
        self.tidy();
        if shutdown == Shutdown::Stop || is_deleted {
            self.move_all_to_disk().context("some undelivered records may not be on disk")?;
        }
        Ok(())
    }

    fn is_deleted(&self) -> bool {
        self.own.iter().any(|stream| stream.is_deleted())
    }

    fn streams(&self) -> impl Iterator<Item = &Arc<Stream>> {
        self.adopted.iter().chain(&self.waiting).chain(&self.own)
    }

    fn include(&self, stream: &Arc<Stream>) {
        self.census.include(stream);
        self.compactor.include(stream);
    }

    fn take_waiting(&mut self) {
        while let Ok(stream) = self.new_waiting.try_recv() {
            self.include(&stream);
            self.waiting.push(stream);
        }
    }

    /// Returns whether this server has got the right to adopt just now.
    fn become_adopter(&mut self) -> bool {
        if self.adopter.is_some() || self.is_deleted() {
            return false;
        }
        self.adopter = Adopter::new(&self.space);
        self.adopter.is_some()
    }

    fn adopt(&mut self) -> impl Iterator<Item = Cursor> {
        let known = self.adopted.len();
        let held: HashSet<_> = self.streams().map(|stream| stream.name.clone()).collect();
        // The locks went with the folder, so a stream that looks free may be another server's.
        if let Some(adopter) = self.adopter.as_ref().filter(|_| !self.is_deleted()) {
            for name in adopter.stream_names().into_iter().flatten().filter(|name| !held.contains(name)) {
                match adopter.adopt(&name, &self.subscriptions) {
                    Ok(stream) => self.adopted.extend(stream.map(Arc::new)),
                    Err(error) if self.reported.insert(name.clone()) => {
                        tracing::error!("journal: {name} is left as it is: {error}");
                    }
                    Err(_) => {}
                }
            }
        }
        self.adopted[known..].iter().for_each(|stream| self.include(stream));
        self.adopted[known..].iter().flat_map(Cursor::all)
    }

    fn tidy(&mut self) {
        self.streams().for_each(|stream| stream.discard_passed());
        self.adopted.extract_if(.., |stream| stream.segments().is_empty()).for_each(|stream| stream.remove());
        for stream in self.streams().filter(|stream| stream.folder(Tier::Disk).exists()) {
            // A sink's thread may be writing to a waiting stream's folder.
            let is_on_disk = stream.is_waiting || stream.segments().values().any(|segment| segment.tier == Tier::Disk);
            // Neither failure loses anything: cursors that are missing on disk cause duplicates at worst.
            let _ = if is_on_disk {
                spill::save_cursors(stream)
            } else {
                std::fs::remove_dir_all(stream.folder(Tier::Disk))
            };
        }
    }

    /// Spills a segment of each stream if memory is over its mark. Returns how long to rest.
    fn relieve_memory(&mut self) -> Duration {
        let is_tmpfs_full = self.space.is_tmpfs_full.swap(false, Relaxed);
        match self.space.refused.swap(0, Relaxed) {
            0 if self.room.1.elapsed() >= ROOM_KEPT => self.room.0 = 0,
            0 => {}
            size => self.room = (size.max(self.room.0), Instant::now()),
        }
        let mark = if self.space.wants_all_on_disk() { 0 } else { self.space.spill_mark(self.room.0) };
        let mut pause =
            if self.space.used(Tier::Memory) > self.space.memory_limit / 8 { SPILL_INTERVAL } else { IDLE_INTERVAL };
        for stream in self.streams() {
            if !is_tmpfs_full && self.space.used(Tier::Memory) <= mark {
                break;
            }
            let Some(segment) = spill::candidate(stream) else { continue };
            if let Err(error) = spill::spill(stream, segment, self.space.settings.spill_limit) {
                self.space.spill_dir_failed.note();
                if self.spill_log.allows() {
                    tracing::error!("{error}; beacons get 503 once memory is full too");
                }
                continue;
            }
            pause = Duration::ZERO;
        }
        pause
    }

    /// Moves all that it can, and then returns the first error.
    fn move_all_to_disk(&self) -> Result<(), spill::Error> {
        // Passing spill_limit by one memory's worth is better than leaving records to the next reboot.
        let limit = self.space.settings.spill_limit.saturating_add(self.space.settings.memory_limit);
        let mut moved = Ok(());
        for stream in self.streams() {
            moved = moved.and(spill::spill_all(stream, limit));
        }
        while self.space.drop_spare() {}
        if self.adopted.iter().all(|stream| stream.segments().is_empty()) {
            return Ok(());
        }
        moved.and(self.space.sync().map_err(Into::into))?;
        tracing::warn!("undelivered records wait in {}", self.space.folder(Tier::Disk).display());
        Ok(())
    }
}
