//! Enforces the memory and disk limits. The totals live in a mapped file, so that the limits hold over two servers.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use super::folders::{self, Tier};
use super::mapping::{Mapped, Mapping};
use super::{Full, Settings};
use crate::units::{KIB, MIB};

const PAGE: usize = 4 * KIB;
/// A commit above this size leaves the last quarter of memory to smaller ones.
const LARGE_COMMIT: usize = 16 * KIB;
const MAX_SPARE_BYTES: usize = 32 * MIB;

type Spare = (PathBuf, Mapped);

/// When something last happened.
#[derive(Default)]
pub struct LastTime(Mutex<Option<Instant>>);

impl LastTime {
    pub fn note(&self) {
        *self.0.lock().unwrap() = Some(Instant::now());
    }

    pub fn is_within(&self, span: Duration) -> bool {
        self.0.lock().unwrap().is_some_and(|at| at.elapsed() < span)
    }
}

pub struct Space {
    pub settings: Settings,
    /// What segments may take of `settings.memory_limit`. The rest is for cursors, which take a page each.
    pub memory_limit: usize,
    pub segment_size: usize,
    /// tmpfs filled up before the limit was reached, so spilling must not wait for the half-way mark.
    pub is_tmpfs_full: AtomicBool,
    /// The largest commit that was refused since maintenance last looked.
    pub refused: AtomicUsize,
    /// Segments have spilled since `spill_dir` was last synced.
    pub needs_sync: AtomicBool,
    pub maintained: LastTime,
    /// When a sink last held records that it will not confirm soon.
    pub disk_asked: LastTime,
    pub memory_dir_failed: LastTime,
    pub spill_dir_failed: LastTime,
    workers: usize,
    totals: Mapping,
    _shared_lock: File,
    /// Emptied segments, oldest first. A copy into a reused mapping costs a third of one into a fresh mapping.
    spares: Mutex<VecDeque<Spare>>,
    spare_bytes: AtomicUsize,
}

impl Space {
    pub fn wants_all_on_disk(&self) -> bool {
        self.disk_asked.is_within(Duration::from_secs(1))
    }

    pub fn open(settings: Settings, workers: usize) -> io::Result<Self> {
        let file = folders::open_private(&settings.memory_dir.join(folders::USAGE))?;
        let mut limit = settings.memory_limit;
        let capacity = rustix::fs::fstatvfs(&file).map(|fs| (fs.f_blocks * fs.f_frsize) as usize)?;
        if (1..limit).contains(&capacity) {
            tracing::warn!("journal.memory_dir holds only {capacity} bytes, which is less than memory_limit");
            limit = capacity;
        }
        let space = Self {
            memory_limit: limit - (limit / 32).max(4 * PAGE).min(limit / 4),
            is_tmpfs_full: AtomicBool::new(false),
            refused: AtomicUsize::new(0),
            needs_sync: AtomicBool::new(false),
            maintained: LastTime::default(),
            disk_asked: LastTime::default(),
            memory_dir_failed: LastTime::default(),
            spill_dir_failed: LastTime::default(),
            workers,
            // The segments being written cannot spill, so together they get an eighth of the limit.
            segment_size: (limit / (8 * workers) / PAGE * PAGE).clamp(PAGE, MIB),
            settings,
            totals: Mapping::new(&file, PAGE)?,
            _shared_lock: file.try_clone()?,
            spares: Mutex::default(),
            spare_bytes: AtomicUsize::new(0),
        };
        // A server that starts alone counts afresh, which mends whatever a crash left half done.
        if file.try_lock().is_ok() {
            for tier in [Tier::Memory, Tier::Disk] {
                space.total(tier).store(segment_bytes(space.folder(tier))?, Relaxed);
            }
        }
        file.lock_shared()?;
        Ok(space)
    }

    pub fn folder(&self, tier: Tier) -> &Path {
        match tier {
            Tier::Memory => &self.settings.memory_dir,
            Tier::Disk => &self.settings.spill_dir,
        }
    }

    pub fn sync(&self) -> io::Result<()> {
        Ok(rustix::fs::syncfs(File::open(self.folder(Tier::Disk))?)?)
    }

    fn total(&self, tier: Tier) -> &AtomicU64 {
        self.totals.word(tier as usize * 8)
    }

    pub fn used(&self, tier: Tier) -> usize {
        let spare = if tier == Tier::Memory { self.spare_bytes.load(Relaxed) } else { 0 };
        (self.total(tier).load(Relaxed) as usize).saturating_sub(spare)
    }

    pub fn reserve(&self, tier: Tier, size: usize, limit: usize) -> bool {
        let grow = |total: u64| Some(total + size as u64).filter(|&total| total <= limit as u64);
        self.total(tier).fetch_update(Relaxed, Relaxed, grow).is_ok()
    }

    pub fn release(&self, tier: Tier, size: usize) {
        let _ = self.total(tier).fetch_update(Relaxed, Relaxed, |total| Some(total.saturating_sub(size as u64)));
    }

    pub fn admit(&self, commit: usize) -> Result<(), Full> {
        if commit <= LARGE_COMMIT {
            return Ok(());
        }
        // The segments being written stay in memory whatever spills.
        let most = self.large_limit().saturating_sub(self.workers * self.segment_size).max(LARGE_COMMIT);
        if commit > most {
            return Err(Full::Never(most));
        }
        if self.used(Tier::Memory) + commit > self.large_limit() {
            self.refused.fetch_max(commit, Relaxed);
            return Err(Full::Limit);
        }
        Ok(())
    }

    fn large_limit(&self) -> usize {
        self.memory_limit / 4 * 3
    }

    /// The use of memory above which segments spill, so that a commit of this size finds room.
    pub fn spill_mark(&self, commit: usize) -> usize {
        self.large_limit().saturating_sub(commit).min(self.memory_limit / 2)
    }

    /// An empty segment at `path`, of at least `size` bytes.
    pub fn allocate(&self, path: &Path, size: usize) -> Result<Mapped, Full> {
        let size = size.max(self.segment_size).next_multiple_of(PAGE);
        // Outsize commits are seldom of one size, so they may waste a little.
        let most = if size == self.segment_size { size } else { size + size / 8 };
        let fits = |spare: &Spare| (size..=most).contains(&spare.1.size());
        if let Some((old_path, mapped)) = self.take_spare(|spares| spares.iter().rposition(fits)) {
            if fs::rename(&old_path, path).is_ok() {
                return Ok(mapped);
            }
            self.remove(Tier::Memory, &old_path, mapped.size());
        }
        while !self.reserve(Tier::Memory, size, self.memory_limit) {
            if !self.drop_spare() {
                return Err(Full::Limit);
            }
        }
        folders::create_whole(path, |file| Mapped::new(file, size)).map_err(|error| {
            self.release(Tier::Memory, size);
            self.is_tmpfs_full.store(true, Relaxed);
            self.memory_dir_failed.note();
            self.drop_spare();
            Full::Folder(error)
        })
    }

    /// Takes back a memory segment that is no longer needed.
    pub fn recycle(&self, path: PathBuf, mut mapped: Mapped) {
        let room = MAX_SPARE_BYTES.min(self.memory_limit / 4);
        if mapped.size() > room {
            return self.remove(Tier::Memory, &path, mapped.size());
        }
        // The oldest make way, so that the spares come to have the sizes that are asked for.
        while self.spare_bytes.load(Relaxed) + mapped.size() > room && self.drop_spare() {}
        mapped.clear();
        // Under its old name, the empty file would hide the copy on disk from whoever adopts the stream.
        let spare_path = path.with_extension("spare");
        if fs::rename(&path, &spare_path).is_err() {
            return self.remove(Tier::Memory, &path, mapped.size());
        }
        self.spare_bytes.fetch_add(mapped.size(), Relaxed);
        self.spares.lock().unwrap().push_back((spare_path, mapped));
    }

    pub fn remove(&self, tier: Tier, path: &Path, size: usize) {
        let _ = fs::remove_file(path);
        self.release(tier, size);
    }

    pub fn drop_spare(&self) -> bool {
        self.take_spare(|_| Some(0)).map(|(path, mapped)| self.remove(Tier::Memory, &path, mapped.size())).is_some()
    }

    fn take_spare(&self, choose: impl FnOnce(&VecDeque<Spare>) -> Option<usize>) -> Option<Spare> {
        let mut spares = self.spares.lock().unwrap();
        let chosen = choose(&spares)?;
        let spare = spares.remove(chosen)?;
        self.spare_bytes.fetch_sub(spare.1.size(), Relaxed);
        Some(spare)
    }
}

/// Whether a file in a stream's folder counts toward its tier's limit.
pub fn is_counted(name: &str) -> bool {
    folders::cursor_sink(name).is_none()
}

fn segment_bytes(top: &Path) -> io::Result<u64> {
    let mut total = 0;
    for (_, stream) in folders::list(top)?.iter().filter(|(name, _)| folders::is_stream(name)) {
        for (_, path) in folders::list(stream)?.iter().filter(|(name, _)| is_counted(name)) {
            total += fs::metadata(path)?.len();
        }
    }
    Ok(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its segments are of 1 MiB, and its spares may take just under 12 MiB.
    fn space(folder: &Path) -> Space {
        Space::open(Settings { memory_dir: folder.into(), spill_dir: folder.into(), ..Settings::default() }, 1).unwrap()
    }

    fn use_once(space: &Space, name: &str, size: usize) {
        let path = space.folder(Tier::Memory).join(name);
        space.recycle(path.clone(), space.allocate(&path, size).unwrap());
    }

    #[test]
    fn an_outsize_spare_goes_only_to_a_commit_of_about_its_size() {
        let folder = tempfile::tempdir().unwrap();
        let space = space(folder.path());
        use_once(&space, "first", 1100 * KIB);
        let size_for = |size: usize| space.allocate(&folder.path().join(size.to_string()), size).unwrap().size();
        assert_eq!([1, 1104 * KIB, 1040 * KIB].map(size_for), [MIB, 1104 * KIB, 1100 * KIB]);
        use_once(&space, "second", 4 * MIB);
        assert_eq!(size_for(3 * MIB), 3 * MIB);
    }

    #[test]
    fn the_oldest_spares_make_way_within_a_quarter_of_memory() {
        let folder = tempfile::tempdir().unwrap();
        let space = space(folder.path());
        for mebibytes in [2, 3, 4, 5, 12] {
            use_once(&space, &mebibytes.to_string(), mebibytes * MIB);
        }
        let mut names: Vec<_> = folders::list(folder.path()).unwrap().into_iter().map(|(name, _)| name).collect();
        names.sort();
        assert_eq!(names, ["4.spare", "5.spare", folders::USAGE]);
        assert_eq!((space.total(Tier::Memory).load(Relaxed), space.used(Tier::Memory)), (9 * MIB as u64, 0));
    }
}
