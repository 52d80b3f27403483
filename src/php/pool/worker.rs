//! A worker's kept connection, and whether the next request may use it.
//!
//! Every process that a script forks or starts inherits the connection. Two rules keep those processes out of other
//! requests. What they write to a socket is dropped, because only the worker's bytes are kept. And while one of them
//! exists, no further request is written, because it could read it.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::thread::{self, ThreadId};

use super::Pid;
use crate::php::resident::{Pipes, Remote};
use crate::php::socket::Socket;
use crate::php::warden::Warden;

/// A worker's connection. Owning it is the exclusive right to use that worker.
pub struct Worker {
    pub pid: Pid,
    pub stream: Stream,
    /// The thread whose runtime watches the stream.
    pub thread: ThreadId,
    /// The kernel's list of the worker's children. A worker is a subreaper, so it has one while it has any descendant.
    children: File,
}

pub enum Stream {
    Classic(Socket),
    Resident { pipes: Pipes, statm: File },
}

/// The owner's duplicate of a worker's connection.
pub enum Control {
    Classic(OwnedFd),
    Resident(Remote),
}

impl Control {
    /// Ends the worker's wait for its next request.
    pub fn hang_up(&self) {
        match self {
            Self::Classic(socket) => drop(rustix::net::shutdown(socket, rustix::net::Shutdown::Both)),
            Self::Resident(remote) => remote.stop(),
        }
    }

    /// Whether a classic worker has read all that it was sent.
    pub fn is_drained(&self) -> bool {
        matches!(self, Self::Classic(socket) if crate::os::unread_bytes(socket).is_ok_and(|unread| unread == 0))
    }
}

impl Worker {
    /// Takes the descriptors that follow `Report::Spawned`.
    pub async fn receive(pid: Pid, warden: &mut Warden, is_resident: bool) -> io::Result<(Self, Control)> {
        let (input, children) = (warden.descriptor().await?, warden.descriptor().await?);
        let (stream, control) = if is_resident {
            let (output, statm) = (warden.descriptor().await?, warden.descriptor().await?);
            let (pipes, remote) = Pipes::new(input, output)?;
            (Stream::Resident { pipes, statm: statm.into() }, Control::Resident(remote))
        } else {
            (Stream::Classic(Socket::new(input.try_clone()?, Some(pid))?), Control::Classic(input))
        };
        Ok((Self { pid, stream, thread: thread::current().id(), children: children.into() }, control))
    }

    #[inline]
    pub fn move_to(self, thread: ThreadId) -> Result<Self, Pid> {
        if self.thread == thread { Ok(self) } else { self.move_from_other(thread) }
    }

    #[inline(never)]
    fn move_from_other(self, thread: ThreadId) -> Result<Self, Pid> {
        let stream = match self.stream {
            Stream::Classic(socket) => socket.move_here().map(Stream::Classic),
            Stream::Resident { pipes, statm } => pipes.move_here().map(|pipes| Stream::Resident { pipes, statm }),
        };
        Ok(Self { stream: stream.map_err(|_| self.pid)?, thread, ..self })
    }

    pub fn pipes(&mut self) -> &mut Pipes {
        let Stream::Resident { pipes, .. } = &mut self.stream else { unreachable!("the pool is resident") };
        pipes
    }

    /// What makes the worker unfit for another request, if anything.
    pub fn defect(&self, max_memory: Option<usize>) -> Option<&'static str> {
        match &self.stream {
            Stream::Classic(socket) if socket.has_foreign_writes() => {
                return Some("a process of the script wrote to its connection, which was dropped");
            }
            Stream::Resident { statm, .. } if max_memory.is_some_and(|limit| resident_bytes(statm) > Some(limit)) => {
                return Some("it has passed max_worker_memory");
            }
            _ => {}
        }
        let has_children = !matches!(rustix::io::pread(&self.children, &mut [0; 1], 0), Ok(0));
        has_children.then_some("the script left a process behind, which shares its connection")
    }
}

/// The second figure of `/proc/PID/statm` is the resident set, in pages.
fn resident_bytes(statm: &File) -> Option<usize> {
    let mut text = [0; 64];
    let length = statm.read_at(&mut text, 0).ok()?;
    let pages: usize = str::from_utf8(&text[..length]).ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}
