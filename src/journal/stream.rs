//! One worker's log: its segments in order, and how far each sink has confirmed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use super::folders::{self, STREAM_PREFIX, Tier, USAGE};
use super::mapping::Mapped;
use super::space::Space;
use super::{Subscription, format};

/// A position is a segment's base plus an offset into its file.
#[derive(Clone)]
pub struct Segment {
    pub base: u64,
    /// The position that follows this segment.
    pub limit: u64,
    pub tier: Tier,
    pub size: usize,
    /// Present while the file is in memory, unless it was adopted damaged.
    pub mapped: Option<Arc<Mapped>>,
    pub sealed: bool,
    /// How many sinks had yet to pass it when it was last compacted. 0 if it cannot be.
    pub compacted_for: usize,
}

impl Segment {
    pub fn sealed(base: u64, limit: u64, tier: Tier, size: usize) -> Self {
        Self { base, limit, tier, size, mapped: None, sealed: true, compacted_for: usize::MAX }
    }
}

/// A sink's confirmed position, with the topics that it is owed from this stream.
pub struct Slot {
    pub subscription: Subscription,
    pub position: AtomicU64,
    /// How many records this server has confirmed up to `position`, which moves under this lock.
    pub confirmed_records: Arc<Mutex<usize>>,
    /// Unset while tmpfs has no room for it, at the price of duplicates after a crash. Also unset in adopted and
    /// waiting streams, of which an outage may pile up many.
    file: OnceLock<File>,
}

pub struct Stream {
    pub name: String,
    /// Nothing more will be written to an adopted stream.
    pub is_adopted: bool,
    pub is_waiting: bool,
    pub slots: Vec<Slot>,
    pub space: Arc<Space>,
    /// Never held across disk I/O: a worker takes it when it starts a segment.
    segments: Mutex<BTreeMap<u64, Segment>>,
    /// A worker's stream is locked, which tells other servers that it is still being written.
    lock: Option<File>,
}

impl Stream {
    pub fn create(space: &Arc<Space>, subscriptions: &[Subscription]) -> io::Result<Self> {
        let id = format!("{:013}-{:08x}", jiff::Timestamp::now().as_millisecond(), rand::random::<u32>());
        let name = format!("{STREAM_PREFIX}{id}");
        // Locked before it gets a stream's name, so that no other server can adopt it.
        let folder = space.folder(Tier::Memory).join(format!("new-{id}"));
        folders::create_folder(&folder)?;
        let lock = folders::try_lock(&folder)?.ok_or(io::ErrorKind::WouldBlock)?;
        fs::rename(&folder, folder.with_file_name(&name))?;
        let mut stream = Self { lock: Some(lock), ..Self::new(space, name, BTreeMap::new()) };
        subscriptions.iter().for_each(|subscription| stream.add_slot(subscription.clone(), 0));
        Ok(stream)
    }

    pub fn new(space: &Arc<Space>, name: String, segments: BTreeMap<u64, Segment>) -> Self {
        Self {
            is_waiting: folders::is_waiting(&name),
            name,
            is_adopted: false,
            slots: Vec::new(),
            space: space.clone(),
            segments: Mutex::new(segments),
            lock: None,
        }
    }

    pub fn add_slot(&mut self, subscription: Subscription, position: u64) {
        self.slots.push(Slot {
            subscription,
            position: AtomicU64::new(position),
            confirmed_records: Arc::default(),
            file: OnceLock::new(),
        });
        self.save(&self.slots[self.slots.len() - 1]);
    }

    /// A failure leaves an older position on file, or none, which is safe.
    fn save(&self, slot: &Slot) {
        let position = slot.position.load(Relaxed);
        if let Some(file) = slot.file.get() {
            let _ = file.write_all_at(&format::cursor_position(position), 0);
            return;
        }
        let bytes = format::cursor(position, &slot.subscription.topics);
        let path = self.folder(Tier::Memory).join(folders::cursor_name(&slot.subscription.sink));
        if let Ok(file) = folders::open_private(&path)
            && file.write_all_at(&bytes, 0).and_then(|()| file.set_len(bytes.len() as u64)).is_ok()
            && self.lock.is_some()
        {
            let _ = slot.file.set(file);
        }
    }

    pub fn folder(&self, tier: Tier) -> PathBuf {
        self.space.folder(tier).join(&self.name)
    }

    pub fn path(&self, tier: Tier, base: u64) -> PathBuf {
        self.folder(tier).join(folders::segment_name(base))
    }

    /// Whether something has emptied `memory_dir`, as systemd-logind does at a logout.
    pub fn is_deleted(&self) -> bool {
        let paths = [self.folder(Tier::Memory), self.space.folder(Tier::Memory).join(USAGE)];
        paths.iter().any(|path| path.try_exists().is_ok_and(|exists| !exists))
    }

    /// Whether the slot's sink is owed this stream's entries of a topic.
    pub fn is_for(&self, slot: &Slot, topic: &str) -> bool {
        self.is_waiting || slot.subscription.takes(topic)
    }

    /// False if the segment has spilled or been freed since it was looked up.
    pub fn still_lists(&self, segment: &Segment) -> bool {
        self.segments().get(&segment.base).is_some_and(|now| now.tier == segment.tier)
    }

    pub fn segments(&self) -> MutexGuard<'_, BTreeMap<u64, Segment>> {
        self.segments.lock().unwrap()
    }

    /// The segment that holds `position`, or else the first one after it.
    pub fn segment_at(&self, position: u64) -> Option<Segment> {
        let segments = self.segments();
        let holder = segments.range(..=position).next_back().filter(|(_, segment)| position < segment.limit);
        holder.or_else(|| segments.range(position..).next()).map(|(_, segment)| segment.clone())
    }

    /// The position that every sink has confirmed.
    pub fn passed(&self) -> u64 {
        self.slots.iter().map(|slot| slot.position.load(Relaxed)).min().unwrap_or(0)
    }

    pub fn confirm(&self, slot: usize, position: u64, records: usize) {
        let slot = &self.slots[slot];
        let mut confirmed = slot.confirmed_records.lock().unwrap();
        *confirmed += records;
        slot.position.store(position, Relaxed);
        drop(confirmed);
        self.save(slot);
        self.discard_passed();
    }

    pub fn discard_passed(&self) {
        let passed = self.passed();
        let pop =
            || Some(self.segments().first_entry().filter(|e| e.get().sealed && e.get().limit <= passed)?.remove());
        while let Some(segment) = pop() {
            self.discard(segment);
        }
    }

    /// Frees the file of a segment that has left the list.
    pub fn discard(&self, segment: Segment) {
        let path = self.path(segment.tier, segment.base);
        match segment.mapped.and_then(Arc::into_inner) {
            Some(mapped) => self.space.recycle(path, mapped),
            None => self.space.remove(segment.tier, &path, segment.size),
        }
    }

    /// Removes the folders of a stream that has no segments left. The one that may be locked goes last.
    pub fn remove(&self) {
        for tier in [Tier::Disk, Tier::Memory] {
            let _ = fs::remove_dir_all(self.folder(tier));
        }
    }
}
