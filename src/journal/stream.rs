//! One worker's log: its segments in order, and how far each sink has confirmed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use super::folders::{self, STREAM_PREFIX, Tier};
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
    /// Present while the file is one that this process wrote and still holds in memory.
    pub mapped: Option<Arc<Mapped>>,
    pub sealed: bool,
}

/// A sink's confirmed position, with the topics that it is owed from this stream.
pub struct Slot {
    pub subscription: Subscription,
    pub position: AtomicU64,
    /// Absent if tmpfs was full at adoption. The price is duplicates after a crash.
    file: Option<File>,
}

pub struct Stream {
    pub name: String,
    pub slots: Vec<Slot>,
    pub space: Arc<Space>,
    /// Never held across disk I/O: a worker takes it when it starts a segment.
    segments: Mutex<BTreeMap<u64, Segment>>,
    _lock: File,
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
        let mut stream = Self::new(space, name, lock, BTreeMap::new());
        subscriptions.iter().try_for_each(|subscription| stream.add_slot(subscription.clone(), 0))?;
        Ok(stream)
    }

    pub fn new(space: &Arc<Space>, name: String, lock: File, segments: BTreeMap<u64, Segment>) -> Self {
        Self { name, slots: Vec::new(), space: space.clone(), segments: Mutex::new(segments), _lock: lock }
    }

    /// Adds the slot even if its file cannot be written.
    pub fn add_slot(&mut self, subscription: Subscription, position: u64) -> io::Result<()> {
        let bytes = format::cursor(position, &subscription.topics);
        let path = self.folder(Tier::Memory).join(folders::cursor_name(&subscription.sink));
        let file = folders::open_private(&path).and_then(|file| {
            file.write_all_at(&bytes, 0)?;
            file.set_len(bytes.len() as u64)?;
            Ok(file)
        });
        self.slots.push(Slot { subscription, position: AtomicU64::new(position), file: None });
        self.slots.last_mut().expect("just pushed").file = Some(file?);
        Ok(())
    }

    pub fn folder(&self, tier: Tier) -> PathBuf {
        self.space.folder(tier).join(&self.name)
    }

    pub fn path(&self, tier: Tier, base: u64) -> PathBuf {
        self.folder(tier).join(folders::segment_name(base))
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
        self.slots.iter().map(|slot| slot.position.load(Relaxed)).min().unwrap_or(u64::MAX)
    }

    pub fn confirm(&self, slot: usize, position: u64) {
        let slot = &self.slots[slot];
        slot.position.store(position, Relaxed);
        if let Some(file) = &slot.file {
            // A failed write leaves an older position, which is safe.
            let _ = file.write_all_at(&format::cursor_position(position), 0);
        }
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

    /// Removes the folders of a stream that has no segments left. The locked one goes last.
    pub fn remove(&self) {
        for tier in [Tier::Disk, Tier::Memory] {
            let _ = fs::remove_dir_all(self.folder(tier));
        }
    }
}
