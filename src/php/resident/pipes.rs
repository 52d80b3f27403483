//! The server's ends of a resident worker's stdin and stdout.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

use super::frame;
use crate::units::KIB;

/// What a pipe holds.
pub const READ_SIZE: usize = 64 * KIB;

pub struct Pipes {
    input: File,
    output: pipe::Receiver,
    /// Closed once the worker has exited. A program that it started may keep the pipes open for longer.
    life: oneshot::Sender<()>,
}

/// What the pool's owner keeps of a worker's pipes. Dropping it tells their user that the worker has exited.
pub struct Remote {
    input: File,
    _life: oneshot::Receiver<()>,
}

impl Remote {
    /// Asks the worker to exit. One that cannot be asked is killed later.
    pub fn stop(&self) {
        let _ = (&self.input).write_all(&frame::stop_worker());
    }
}

impl Pipes {
    pub fn new(input: OwnedFd, output: OwnedFd) -> io::Result<(Self, Remote)> {
        rustix::io::ioctl_fionbio(&input, true)?;
        let (input, (life, watched)) = (File::from(input), oneshot::channel());
        let remote = Remote { input: input.try_clone()?, _life: watched };
        Ok((Self { input, output: pipe::Receiver::from_owned_fd(output)?, life }, remote))
    }

    /// Has this thread's runtime watch them.
    pub fn move_here(self) -> io::Result<Self> {
        Ok(Self { output: pipe::Receiver::from_owned_fd_unchecked(self.output.into_nonblocking_fd()?)?, ..self })
    }

    /// Waits for bytes, and appends them to `buffer`. Returns false at the end.
    pub async fn read(&mut self, buffer: &mut BytesMut) -> bool {
        buffer.reserve(READ_SIZE / 2);
        tokio::select! {
            biased;
            read = self.output.read_buf(buffer) => read.is_ok_and(|length| length > 0),
            () = self.life.closed() => {
                // The runtime may not have seen the worker's last bytes yet.
                let mut rest = vec![0; READ_SIZE];
                let length = rustix::io::read(&self.output, &mut rest[..]).unwrap_or(0);
                buffer.extend_from_slice(&rest[..length]);
                length > 0
            }
        }
    }

    /// Writes as much as the pipe has room for.
    pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        match (&self.input).write(bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
            written => written,
        }
    }

    pub async fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        let rest = &bytes[self.try_write(bytes)?..];
        if rest.is_empty() {
            return Ok(());
        }
        // Only a large body fills the pipe, and a second descriptor then waits for room.
        let mut watched = pipe::Sender::from_file_unchecked(self.input.try_clone()?)?;
        tokio::select! {
            written = watched.write_all(rest) => written,
            () = self.life.closed() => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }
}
