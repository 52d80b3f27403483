//! The journal's background work: spilling, adopting, and clearing away streams that are delivered.

use std::collections::HashSet;
use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::Context;

use super::census::Census;
use super::folders::Tier;
use super::space::Space;
use super::stream::Stream;
use super::{Cursor, Subscription, adopt, damage, spill};
use crate::metrics::{Metric, Tally, Throttle};

const MEMORY: Metric = Metric::new("journal_memory_bytes", "Room that the journal's segments take in memory_dir.");
const MEMORY_LIMIT: Metric = Metric::new("journal_memory_limit_bytes", "Room that segments may take in memory_dir.");
const SPILL: Metric = Metric::new("journal_spill_bytes", "Room that the journal's segments take in spill_dir.");
const SPILL_LIMIT: Metric = Metric::new("journal_spill_limit_bytes", "Room that segments may take in spill_dir.");

const SPILL_INTERVAL: Duration = Duration::from_millis(5);
const IDLE_INTERVAL: Duration = Duration::from_millis(20);
const ROUND_INTERVAL: Duration = Duration::from_secs(1);
/// How long room is kept for a large commit that was refused, so that its client finds it on a retry.
const ROOM_KEPT: Duration = Duration::from_secs(60);

/// How a server leaves the records that it could not deliver.
#[derive(Clone, Copy, PartialEq)]
pub enum Parting {
    /// Where they are, for the server that has replaced it.
    Handover,
    /// On disk.
    Stop,
}

pub struct Keeper {
    space: Arc<Space>,
    subscriptions: Vec<Subscription>,
    own: Vec<Arc<Stream>>,
    adopted: Vec<Arc<Stream>>,
    /// Streams whose failure to be adopted is in the log.
    reported: HashSet<String>,
    census: Census,
    bytes: [Tally; 2],
    /// The size of that commit, and when one was last refused.
    room: (usize, Instant),
    needs_sync: Arc<AtomicBool>,
    spill_log: Throttle,
}

impl Keeper {
    pub fn new(space: Arc<Space>, subscriptions: Vec<Subscription>, own: Vec<Arc<Stream>>) -> io::Result<Self> {
        LazyLock::force(&damage::DAMAGED);
        MEMORY_LIMIT.tally().set(space.memory_limit);
        SPILL_LIMIT.tally().set(space.settings.spill_limit);
        let census = Census::start(&subscriptions)?;
        own.iter().for_each(|stream| census.include(stream));
        Ok(Self {
            census,
            space,
            subscriptions,
            own,
            adopted: Vec::new(),
            reported: HashSet::new(),
            bytes: [MEMORY, SPILL].map(Metric::tally),
            room: (0, Instant::now()),
            needs_sync: Arc::default(),
            spill_log: Throttle::new(),
        })
    }

    /// Works until `parting` says how to leave. The cursors of adopted streams go to `cursors`.
    pub fn run(mut self, cursors: &mpsc::Sender<Cursor>, parting: &Receiver<Parting>) -> anyhow::Result<()> {
        let _syncer = self.start_syncer();
        let mut next_round = Instant::now();
        let parting = loop {
            if Instant::now() >= next_round {
                self.adopt().for_each(|cursor| drop(cursors.send(cursor)));
                self.tidy();
                next_round = Instant::now() + ROUND_INTERVAL;
            }
            let pause = self.relieve_memory();
            for tier in [Tier::Memory, Tier::Disk] {
                self.bytes[tier as usize].set(self.space.used(tier));
            }
            match parting.recv_timeout(pause) {
                Err(RecvTimeoutError::Timeout) => {}
                // The server is failing, and its workers may still be writing. The next one adopts all as it is.
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Ok(parting) => break parting,
            }
        };
        let is_deleted = self.is_deleted();
        if parting == Parting::Stop {
            // A server that this one replaced may have left only just now.
            self.adopt().for_each(drop);
        }
        while self.space.drop_spare() {}
        self.adopted.append(&mut self.own);
        self.tidy();
        if parting == Parting::Stop || is_deleted {
            self.move_all_to_disk().context("some undelivered records may not be on disk")?;
        }
        Ok(())
    }

    fn is_deleted(&self) -> bool {
        self.own.iter().any(|stream| stream.is_deleted())
    }

    fn streams(&self) -> impl Iterator<Item = &Arc<Stream>> {
        self.adopted.iter().chain(&self.own)
    }

    fn adopt(&mut self) -> impl Iterator<Item = Cursor> {
        let known = self.adopted.len();
        let held: HashSet<_> = self.streams().map(|stream| stream.name.clone()).collect();
        // The locks went with the folder, so a stream that looks free may be another server's.
        let names = if self.is_deleted() { None } else { adopt::stream_names(&self.space).ok() };
        for name in names.into_iter().flatten().filter(|name| !held.contains(name)) {
            match adopt::adopt(&self.space, &name, &self.subscriptions) {
                Ok(stream) => self.adopted.extend(stream.map(Arc::new)),
                Err(error) if self.reported.insert(name.clone()) => {
                    tracing::error!("journal: {name} is left as it is: {error}");
                }
                Err(_) => {}
            }
        }
        self.adopted[known..].iter().for_each(|stream| self.census.include(stream));
        self.adopted[known..].iter().flat_map(Cursor::all)
    }

    fn tidy(&mut self) {
        self.streams().for_each(|stream| stream.discard_passed());
        self.adopted.extract_if(.., |stream| stream.segments().is_empty()).for_each(|stream| stream.remove());
        for stream in self.streams().filter(|stream| stream.folder(Tier::Disk).exists()) {
            let is_on_disk = stream.segments().values().any(|segment| segment.tier == Tier::Disk);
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
        let is_squeezed = self.space.is_squeezed.swap(false, Relaxed);
        match self.space.refused.swap(0, Relaxed) {
            0 if self.room.1.elapsed() >= ROOM_KEPT => self.room.0 = 0,
            0 => {}
            size => self.room = (size.max(self.room.0), Instant::now()),
        }
        let mark = self.space.spill_mark(self.room.0);
        let mut pause =
            if self.space.used(Tier::Memory) > self.space.memory_limit / 8 { SPILL_INTERVAL } else { IDLE_INTERVAL };
        for stream in self.streams() {
            if !is_squeezed && self.space.used(Tier::Memory) <= mark {
                break;
            }
            let Some(segment) = spill::candidate(stream) else { continue };
            if let Err(error) = spill::spill(stream, segment, self.space.settings.spill_limit) {
                if self.spill_log.allows() {
                    tracing::error!("{error}; beacons get 503 once memory is full too");
                }
                continue;
            }
            self.needs_sync.store(true, Relaxed);
            pause = Duration::ZERO;
        }
        pause
    }

    /// Moves all that it can, and then tells of the first failure.
    fn move_all_to_disk(&self) -> Result<(), spill::Error> {
        // Passing spill_limit by one memory's worth is better than leaving records to the next reboot.
        let limit = self.space.settings.spill_limit.saturating_add(self.space.settings.memory_limit);
        let mut moved = Ok(());
        for stream in self.streams() {
            moved = moved.and(spill::spill_all(stream, limit));
        }
        while self.space.drop_spare() {}
        if self.adopted.is_empty() {
            return Ok(());
        }
        moved.and(sync(&self.space).map_err(Into::into))?;
        tracing::warn!("undelivered records wait in {}", self.space.folder(Tier::Disk).display());
        Ok(())
    }

    /// Syncing takes long on a busy disk, and spilling must not wait for it. Dropping the result ends the thread.
    fn start_syncer(&self) -> SyncSender<()> {
        let (alive, ended) = mpsc::sync_channel(0);
        let (space, needs_sync) = (self.space.clone(), self.needs_sync.clone());
        thread::spawn(move || {
            while ended.recv_timeout(ROUND_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if needs_sync.swap(false, Relaxed)
                    && let Err(error) = sync(&space)
                {
                    tracing::error!("journal: cannot sync spill_dir: {error}");
                }
            }
        });
        alive
    }
}

fn sync(space: &Space) -> io::Result<()> {
    Ok(rustix::fs::syncfs(File::open(space.folder(Tier::Disk))?)?)
}
