//! Bytes that are too many to hold in memory: a large upload, or a reply for a slow client.

use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

use super::Refusal;
use crate::logging::Throttle;
use crate::units::KIB;

/// What is left of `max_temp_files`.
static ROOM: AtomicU64 = AtomicU64::new(0);

pub fn allow_temp_files(bytes: usize) {
    ROOM.store(bytes as u64, Relaxed);
}

/// Bytes that count against `max_temp_files`. Dropping it gives them back.
#[derive(Default)]
pub struct DiskRoom(u64);

impl DiskRoom {
    pub fn grow(&mut self, bytes: u64) -> Result<(), Refusal> {
        take_room(bytes).map(|()| self.0 += bytes)
    }
}

impl Drop for DiskRoom {
    fn drop(&mut self) {
        ROOM.fetch_add(self.0, Relaxed);
    }
}

fn take_room(bytes: u64) -> Result<(), Refusal> {
    ROOM.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(bytes)).map(drop).map_err(|_| Refusal::TempFilesFull)
}

/// A nameless file in `TMPDIR`, created by the first append. Its I/O happens off the worker.
#[derive(Clone, Default)]
pub struct TempFile(Rc<Inner>);

#[derive(Default)]
struct Inner {
    file: OnceCell<Arc<File>>,
    length: Cell<u64>,
}

impl TempFile {
    pub fn length(&self) -> u64 {
        self.0.length.get()
    }

    pub async fn append(&self, bytes: Bytes) -> Result<Range<u64>, Refusal> {
        let size = bytes.len() as u64;
        take_room(size)?;
        let (start, file) = (self.0.length.replace(self.length() + size), self.0.file.get().cloned());
        let file = off_worker(move || {
            let file = file.map_or_else(|| tempfile::tempfile().map(Arc::new), Ok)?;
            file.write_all_at(&bytes, start).map(|()| file)
        });
        match file.await {
            Ok(file) => {
                self.0.file.get_or_init(|| file);
                Ok(start..start + size)
            }
            Err(refusal) => {
                ROOM.fetch_add(self.0.length.replace(start) - start, Relaxed);
                Err(refusal)
            }
        }
    }

    pub async fn read(&self, range: Range<u64>) -> Result<Bytes, Refusal> {
        let file = self.0.file.get().ok_or(Refusal::InternalError)?.clone();
        off_worker(move || {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(&mut bytes, range.start).map(|()| bytes.into())
        })
        .await
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        ROOM.fetch_add(self.length.get(), Relaxed);
    }
}

pub async fn off_worker<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other).flatten().map_err(|error| {
        static LOG: Throttle = Throttle::new();
        if LOG.allows() {
            tracing::error!("cannot use a temporary file in {}: {error}", std::env::temp_dir().display());
        }
        Refusal::TempFilesFull
    })
}

/// Reads a temporary file from its start, in parts.
pub struct FileReader {
    file: TempFile,
    position: u64,
}

impl From<&TempFile> for FileReader {
    fn from(file: &TempFile) -> Self {
        Self { file: file.clone(), position: 0 }
    }
}

impl FileReader {
    pub async fn next(&mut self) -> Result<Bytes, Refusal> {
        let range = self.position..self.file.length().min(self.position + 256 * KIB as u64);
        self.position = range.end;
        self.file.read(range).await
    }

    pub fn is_done(&self) -> bool {
        self.position == self.file.length()
    }
}
