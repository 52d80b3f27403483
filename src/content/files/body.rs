//! Reads a file in small parts, each only when it is asked for.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use rustix::io::{Errno, ReadWriteFlags, preadv2};

use crate::request::{Buffers, Hold, Refusal};
use crate::units::KIB;

const PART: u64 = 16 * KIB as u64;

pub struct FileBody {
    file: Arc<File>,
    unread: Range<u64>,
    /// Room for the one part that is on its way to the client.
    _memory: Hold,
}

impl FileBody {
    pub fn new(file: File, range: Range<u64>, buffers: &Rc<Buffers>) -> Result<Self, Refusal> {
        let mut memory = buffers.hold();
        memory.grow(next_length(&range))?;
        Ok(Self { file: Arc::new(file), unread: range, _memory: memory })
    }

    /// The next part, and whether it is the last.
    pub async fn next(&mut self) -> Result<(Bytes, bool), Refusal> {
        if self.unread.is_empty() {
            return Ok((Bytes::new(), true));
        }
        let (mut part, start) = (vec![0; next_length(&self.unread)], self.unread.start);
        // What the page cache holds is read here. Only a read that may wait for the disk goes to another thread.
        let cached = match preadv2(&self.file, &mut [IoSliceMut::new(&mut part)], start, ReadWriteFlags::NOWAIT) {
            // tmpfs and a container's overlay cannot say whether they would wait.
            Err(Errno::OPNOTSUPP) => rustix::io::pread(&self.file, &mut part[..], start),
            read => read,
        };
        if cached != Ok(part.len()) {
            let file = self.file.clone();
            let reading = tokio::task::spawn_blocking(move || file.read_exact_at(&mut part, start).map(|()| part));
            part = reading.await.map_err(io::Error::other).flatten().map_err(|_| Refusal::InternalError)?;
        }
        self.unread.start += part.len() as u64;
        Ok((part.into(), self.unread.is_empty()))
    }
}

fn next_length(unread: &Range<u64>) -> usize {
    PART.min(unread.end - unread.start) as usize
}
