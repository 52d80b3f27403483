//! A worker's kept connection, and whether the next request may use it.
//!
//! Every process that a script forks or starts inherits the connection. Two rules keep those processes out of other
//! requests. What they write is dropped, because only the worker's bytes are kept. And while one of them exists, no
//! further request is written, because it could read it.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::thread::{self, ThreadId};

use super::Pid;
use crate::php::socket::Socket;

/// A worker's connection. Owning it is the exclusive right to use that worker.
pub struct Worker {
    pub pid: Pid,
    pub stream: Socket,
    /// The thread whose runtime watches the stream.
    pub thread: ThreadId,
    /// The kernel's list of the worker's children. A worker is a subreaper, so it has one while it has any descendant.
    children: File,
}

impl Worker {
    pub fn new(pid: Pid, socket: OwnedFd, children: OwnedFd) -> io::Result<Self> {
        let stream = Socket::new(socket, Some(pid))?;
        Ok(Self { pid, stream, thread: thread::current().id(), children: children.into() })
    }

    pub fn move_to(self, thread: ThreadId) -> Result<Self, Pid> {
        if self.thread == thread {
            return Ok(self);
        }
        let stream = self.stream.move_here().map_err(|_| self.pid)?;
        Ok(Self { stream, thread, ..self })
    }

    /// What a script's processes have done that makes the worker unfit for another request, if anything.
    pub fn intrusion(&self) -> Option<&'static str> {
        if self.stream.has_foreign_writes() {
            return Some("a process of the script wrote to its connection, which was dropped");
        }
        let has_children = !matches!(self.children.read_at(&mut [0], 0), Ok(0));
        has_children.then_some("the script left a process behind, which shares its connection")
    }
}
