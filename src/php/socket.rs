//! A connection to PHP that is watched only for reading.
//!
//! A unix socket reports that it can be written each time its peer reads. With tokio's own stream, PHP's read of a
//! request would so wake the worker thread for nothing, and cost two context switches.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bytes::BytesMut;
use rustix::net::{SendFlags, send};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Socket(AsyncFd<OwnedFd>);

fn watch(socket: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` keeps its descriptor open until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}

impl Socket {
    /// Takes a stream socket that does not block.
    pub fn new(socket: impl Into<OwnedFd>) -> io::Result<Self> {
        watch(socket.into(), Interest::READABLE).map(Self)
    }

    /// Has this thread's runtime watch it.
    pub fn move_here(self) -> io::Result<Self> {
        Self::new(self.0.into_inner())
    }

    /// Appends to `buffer`, making room if there is little. Returns how much, which is 0 at the end.
    pub async fn read(&self, buffer: &mut BytesMut) -> io::Result<usize> {
        buffer.reserve(16 * 1024);
        loop {
            let mut readable = self.0.readable().await?;
            let read = |socket: &AsyncFd<OwnedFd>| {
                let (filled, unused) = rustix::io::read(socket, buffer.spare_capacity_mut())?;
                Ok((filled.len(), !unused.is_empty()))
            };
            let Ok(outcome) = readable.try_io(read) else { continue };
            let (length, is_drained) = outcome?;
            if is_drained {
                readable.clear_ready();
            }
            // SAFETY: the read has filled that many bytes.
            unsafe { buffer.set_len(buffer.len() + length) };
            return Ok(length);
        }
    }

    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        let write = |socket: &OwnedFd| io::Result::Ok(send(socket, bytes, SendFlags::NOSIGNAL)?);
        match write(self.0.get_ref()) {
            // Only a large body fills the socket, and a second descriptor then waits for room.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                watch(self.0.get_ref().try_clone()?, Interest::WRITABLE)?.async_io(Interest::WRITABLE, write).await
            }
            written => written,
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
