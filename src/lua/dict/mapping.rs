//! Memory that several processes map, behind a lock that survives the death of its holder.
//!
//! ```text
//! 0    a robust, process-shared pthread mutex
//! 64   a byte that is 1 while the contents are in use, and so stays 1 if their user dies or panics
//! 128  the contents
//! ```
#![allow(unsafe_code)]

use std::fs::File;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, compiler_fence};
use std::{io, slice};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, fallocate};

const IN_USE: usize = 64;
const CONTENTS: usize = 128;
const _: () = assert!(size_of::<libc::pthread_mutex_t>() <= IN_USE);

pub struct Mapping(MmapRaw);

impl Mapping {
    /// `file` is new, and no other process can find it yet.
    pub fn create(file: &File, size: usize) -> io::Result<Self> {
        let mapping = Self::open(file, size)?;
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the attributes are initialised first, and nothing else uses the mutex yet.
        unsafe {
            check(libc::pthread_mutexattr_init(attributes.as_mut_ptr()))?;
            check(libc::pthread_mutexattr_setpshared(attributes.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED))?;
            check(libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST))?;
            check(libc::pthread_mutex_init(mapping.mutex(), attributes.as_ptr()))?;
            check(libc::pthread_mutexattr_destroy(attributes.as_mut_ptr()))?;
        }
        Ok(mapping)
    }

    /// Allocates first: touching a sparse page of a full tmpfs raises SIGBUS, where this gives ENOSPC.
    pub fn open(file: &File, size: usize) -> io::Result<Self> {
        assert!(size > CONTENTS);
        fallocate(file, FallocateFlags::empty(), 0, size as u64)?;
        MmapOptions::new().len(size).map_raw(file).map(Self)
    }

    fn mutex(&self) -> *mut libc::pthread_mutex_t {
        self.0.as_mut_ptr().cast()
    }

    /// Gives `work` the contents, and tells it whether the last one to have them failed to finish.
    pub fn with<T>(&self, work: impl FnOnce(&mut [u8], bool) -> T) -> io::Result<T> {
        let _held = self.lock()?;
        // SAFETY: both lie within the mapping, and the lock keeps every other thread and process out of them.
        let (in_use, contents) = unsafe {
            let start = self.0.as_mut_ptr();
            (
                AtomicU8::from_ptr(start.add(IN_USE)),
                slice::from_raw_parts_mut(start.add(CONTENTS), self.0.len() - CONTENTS),
            )
        };
        let may_be_torn = in_use.load(Relaxed) != 0;
        // A kill may come between any two instructions, so no write may move out from between the two marks.
        in_use.store(1, Relaxed);
        compiler_fence(SeqCst);
        let result = work(contents, may_be_torn);
        compiler_fence(SeqCst);
        in_use.store(0, Relaxed);
        Ok(result)
    }

    fn lock(&self) -> io::Result<Held<'_>> {
        // SAFETY: `create` initialised the mutex before the file had its name.
        match unsafe { libc::pthread_mutex_lock(self.mutex()) } {
            // SAFETY: with this code, the lock is held.
            libc::EOWNERDEAD => check(unsafe { libc::pthread_mutex_consistent(self.mutex()) })?,
            code => check(code)?,
        }
        Ok(Held(self))
    }
}

struct Held<'a>(&'a Mapping);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        // SAFETY: this thread has locked it, since a `Held` never leaves `with`.
        unsafe { libc::pthread_mutex_unlock(self.0.mutex()) };
    }
}

fn check(code: i32) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}

/// Nanoseconds on the monotonic clock. Unlike an `Instant`, they mean the same to another process.
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes to `time` alone.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_next_user_after_one_that_panicked_is_told_that_the_contents_may_be_torn() {
        let mapping = Mapping::create(&tempfile::tempfile().unwrap(), 4096).unwrap();
        let may_be_torn = || mapping.with(|_, may_be_torn| may_be_torn).unwrap();
        assert!(!may_be_torn());
        std::panic::catch_unwind(|| mapping.with(|_, _| panic!("half way"))).unwrap_err();
        assert_eq!([may_be_torn(), may_be_torn()], [true, false]);
    }
}
