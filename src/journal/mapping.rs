//! Files on tmpfs, mapped into memory. What is stored here survives the death of the process.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, fallocate};

use super::format::{self, END_OFFSET, HEADER};

pub struct Mapping(MmapRaw);

impl Mapping {
    /// Allocates first: touching a sparse page of a full tmpfs raises SIGBUS, where this gives ENOSPC.
    pub fn new(file: &File, size: usize) -> io::Result<Self> {
        fallocate(file, FallocateFlags::empty(), 0, size as u64)?;
        MmapOptions::new().len(size).populate().map_raw(file).map(Self)
    }

    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset + 8 <= self.0.len());
        // SAFETY: the word is in bounds and aligned, and is only ever accessed atomically.
        unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().add(offset).cast()) }
    }
}

/// A mapped segment. Bytes before `end` never change while it is shared; those after it belong to its `Tail`.
pub struct Mapped {
    mapping: Mapping,
    end: AtomicUsize,
}

impl Mapped {
    pub fn new(file: &File, size: usize) -> io::Result<Self> {
        let mapping = Mapping::new(file, size)?;
        for (at, word) in format::header(HEADER).as_chunks::<8>().0.iter().enumerate() {
            mapping.word(at * 8).store(u64::from_ne_bytes(*word), Release);
        }
        Ok(Self { mapping, end: AtomicUsize::new(HEADER) })
    }

    /// Maps a segment that another server wrote. `None` if its header is damaged or it is cut short.
    pub fn open(path: &Path) -> Option<Self> {
        let (file, mut header) = (File::options().read(true).write(true).open(path).ok()?, [0; HEADER]);
        file.read_exact_at(&mut header, 0).ok()?;
        let size = file.metadata().ok()?.len() as usize;
        let end = format::committed_end(&header).filter(|&end| end <= size && format::is_plain(&header))?;
        Some(Self { mapping: Mapping::new(&file, size).ok()?, end: AtomicUsize::new(end) })
    }

    pub fn size(&self) -> usize {
        self.mapping.0.len()
    }

    /// The committed entries.
    pub fn entries(&self) -> &[u8] {
        // SAFETY: `end` is in bounds, and nothing writes before it until `clear`, which needs `&mut self`.
        unsafe { slice::from_raw_parts(self.mapping.0.as_ptr().add(HEADER), self.end.load(Acquire) - HEADER) }
    }

    pub fn clear(&mut self) {
        self.set_end(HEADER);
    }

    fn set_end(&self, end: usize) {
        self.mapping.word(END_OFFSET).store(u64::from_ne_bytes(format::guard(end as u32)), Release);
        self.end.store(end, Release);
    }
}

/// The only writer of a mapped segment.
pub struct Tail(Arc<Mapped>);

impl Tail {
    pub fn new(mapped: Mapped) -> Self {
        Self(Arc::new(mapped))
    }

    pub fn share(&self) -> Arc<Mapped> {
        self.0.clone()
    }

    pub fn space(&mut self) -> &mut [u8] {
        let end = self.0.end.load(Acquire);
        // SAFETY: readers stop at `end`, which only this tail moves, and a segment has one tail.
        unsafe { slice::from_raw_parts_mut(self.0.mapping.0.as_mut_ptr().add(end), self.0.size() - end) }
    }

    /// Commits the first `length` bytes of the space.
    pub fn advance(&mut self, length: usize) {
        assert!(length <= self.space().len());
        self.0.set_end(self.0.end.load(Acquire) + length);
    }
}
