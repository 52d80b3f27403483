//! Appends a worker's records to its stream.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Full;
use super::folders::Tier;
use super::format::{self, HEADER};
use super::mapping::Tail;
use super::stream::{Segment, Stream};

/// With the worker's sweep, and the sync of `spill_dir` each second, a record is on disk within two seconds.
const SEALED_FOR_DISK_AFTER: Duration = Duration::from_millis(400);

struct Active {
    tail: Tail,
    base: u64,
    seed: u32,
    started: Instant,
}

pub struct Writer {
    stream: Arc<Stream>,
    active: Option<Active>,
    next_base: u64,
}

/// Room for one request's entries. They become visible together, or not at all.
pub struct Commit<'a> {
    space: &'a mut [u8],
    written: usize,
    seed: u32,
}

impl Commit<'_> {
    /// Appends an entry whose payload is `pieces` joined.
    pub fn push(&mut self, topic: &str, key: &[u8], time: i64, pieces: &[&[u8]]) {
        self.written += format::write_entry(&mut self.space[self.written..], self.seed, topic, key, time, pieces);
    }
}

impl Writer {
    pub(super) fn new(stream: Arc<Stream>) -> Self {
        Self { stream, active: None, next_base: 0 }
    }

    /// Whether a commit of this size would be let in now. If not, spilling starts to make room for it.
    pub fn admit(&self, size: usize) -> Result<(), Full> {
        self.stream.space.admit(size)
    }

    /// Commits what `fill` pushes, whose `entry_size`s add up to `size`.
    pub fn commit(&mut self, size: usize, fill: impl FnOnce(&mut Commit)) -> Result<(), Full> {
        self.admit(size)?;
        if self.active.as_mut().is_none_or(|active| active.tail.space().len() < size) {
            self.start_segment(HEADER + size)?;
        }
        let active = self.active.as_mut().expect("a segment was started");
        let mut commit = Commit { space: &mut active.tail.space()[..size], written: 0, seed: active.seed };
        fill(&mut commit);
        let written = commit.written;
        active.tail.advance(written);
        // An outsize segment must not wait for this worker's next request before it can be freed.
        if HEADER + size > self.stream.space.segment_size {
            self.seal();
        }
        Ok(())
    }

    fn start_segment(&mut self, size: usize) -> Result<(), Full> {
        let base = self.next_base;
        let mapped = self.stream.space.allocate(&self.stream.path(Tier::Memory, base), size)?;
        let size = mapped.size();
        let tail = Tail::new(mapped);
        self.seal();
        self.next_base += size as u64;
        let segment = Segment::sealed(base, self.next_base, Tier::Memory, size);
        let segment = Segment { mapped: Some(tail.share()), sealed: false, ..segment };
        self.stream.segments().insert(base, segment);
        self.active = Some(Active { tail, base, seed: format::seed(&self.stream.name, base), started: Instant::now() });
        Ok(())
    }

    /// To be called ten times a second. Only a segment that has ended can go to disk.
    pub fn sweep(&mut self) {
        let is_due = |active: &Active| active.started.elapsed() >= SEALED_FOR_DISK_AFTER;
        if self.stream.space.wants_all_on_disk() && self.active.as_ref().is_some_and(is_due) {
            self.seal();
        }
    }

    /// Ends the current segment, so that it can be freed once the sinks have passed it.
    pub fn seal(&mut self) {
        if let Some(base) = self.active.take().map(|active| active.base)
            && let Some(segment) = self.stream.segments().get_mut(&base)
        {
            segment.sealed = true;
        }
    }
}
