//! A connection to PHP that is watched only for reading, and keeps only the bytes that its own worker wrote.
//!
//! A unix socket reports that it can be written each time its peer reads. With tokio's own stream, PHP's read of a
//! request would so wake the worker thread for nothing, and cost two context switches.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Poll, ready};

use bytes::BytesMut;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg};
use rustix::net::{SendFlags, send};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::pool::Pid;
use crate::units::KIB;

/// The most that one read takes.
pub const READ_SIZE: usize = 16 * KIB;

thread_local! {
    /// Kept, so that it is not zeroed for each read.
    static PART: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_SIZE]);
}

pub struct Socket {
    watched: AsyncFd<OwnedFd>,
    /// What any other process writes is dropped. With `SO_PASSCRED`, each read is from one process, and names it.
    peer: Option<Pid>,
    has_foreign_writes: AtomicBool,
}

fn watch(socket: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` keeps its descriptor open until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}

/// Reads once. Returns the length and, with `SO_PASSCRED` on, the process that wrote the bytes.
pub fn receive(socket: &impl AsRawFd, part: &mut [u8]) -> nix::Result<(usize, Option<Pid>)> {
    let (mut parts, mut control) = ([IoSliceMut::new(part)], nix::cmsg_space!(UnixCredentials));
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::empty())?;
    match message.cmsgs().ok().and_then(|mut all| all.next()) {
        Some(ControlMessageOwned::ScmCredentials(sender)) => Ok((message.bytes, Some(sender.pid()))),
        _ => Ok((message.bytes, None)),
    }
}

impl Socket {
    /// Takes a stream socket that does not block. With a `peer`, it must have `SO_PASSCRED` on.
    pub fn new(socket: impl Into<OwnedFd>, peer: Option<Pid>) -> io::Result<Self> {
        Ok(Self { watched: watch(socket.into(), Interest::READABLE)?, peer, has_foreign_writes: false.into() })
    }

    /// Has this thread's runtime watch it.
    pub fn move_here(self) -> io::Result<Self> {
        Ok(Self { watched: watch(self.watched.into_inner(), Interest::READABLE)?, ..self })
    }

    pub fn has_foreign_writes(&self) -> bool {
        self.has_foreign_writes.load(Relaxed)
    }

    /// Waits for bytes, and appends the peer's to `buffer`. Returns how many came from anyone: 0 at the end.
    pub async fn read(&self, buffer: &mut BytesMut) -> io::Result<usize> {
        if self.has_foreign_writes() {
            // It may write without end.
            tokio::task::yield_now().await;
        }
        poll_fn(|context| {
            loop {
                if let Ok(read) = ready!(self.watched.poll_read_ready(context))?.try_io(|_| self.try_read(buffer)) {
                    return Poll::Ready(read);
                }
            }
        })
        .await
    }

    /// For the end of a reply. It saves the next `read` a system call that would find nothing.
    pub fn clear_readiness(&self) {
        let _ = self.watched.try_io(Interest::READABLE, |_| io::Result::<()>::Err(io::ErrorKind::WouldBlock.into()));
    }

    /// As `read`, but fails if nothing has come.
    pub fn try_read(&self, buffer: &mut BytesMut) -> io::Result<usize> {
        PART.with_borrow_mut(|part| {
            let (length, sender) = receive(&self.watched, part)?;
            if self.peer.is_none() || sender == self.peer {
                buffer.extend_from_slice(&part[..length]);
            } else if length > 0 {
                self.has_foreign_writes.store(true, Relaxed);
            }
            Ok(length)
        })
    }

    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        let write = |socket: &OwnedFd| io::Result::Ok(send(socket, bytes, SendFlags::NOSIGNAL)?);
        match write(self.watched.get_ref()) {
            // Only a large body fills the socket, and a second descriptor then waits for room.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let watched = watch(self.watched.get_ref().try_clone()?, Interest::WRITABLE)?;
                Box::pin(watched.async_io(Interest::WRITABLE, write)).await
            }
            written => written,
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watched.as_fd()
    }
}
