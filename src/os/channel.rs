//! Lines of JSON, and file descriptors, between two of our own processes.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;

/// A descriptor is lost if it arrives while a message is being read, so the two must not race on one channel.
pub struct Channel {
    stream: BufReader<UnixStream>,
    /// Kept here, so that a cancelled `receive` loses nothing.
    line: Vec<u8>,
}

impl Channel {
    pub fn new(stream: std::os::unix::net::UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream: BufReader::new(UnixStream::from_std(stream)?), line: Vec::new() })
    }

    /// Over a socket that the parent process has passed as stdin or stdout.
    pub fn inherited(socket: impl AsFd) -> io::Result<Self> {
        Self::new(socket.as_fd().try_clone_to_owned()?.into())
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        self.stream.write_all(line.as_bytes()).await
    }

    /// Fails if the other side has gone.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        match self.stream.read_until(b'\n', &mut self.line).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(serde_json::from_slice(&std::mem::take(&mut self.line))?),
        }
    }

    /// Tells the other side that nothing more will be sent.
    pub async fn close(&mut self) {
        let _ = self.stream.shutdown().await;
    }

    pub async fn send_descriptor(&mut self, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        let (stream, descriptors) = (self.stream.get_ref(), [descriptor]);
        let send = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut ancillary = SendAncillaryBuffer::new(&mut space);
            ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
            Ok(sendmsg(stream, &[IoSlice::new(b"\n")], &mut ancillary, SendFlags::NOSIGNAL)?)
        };
        stream.async_io(Interest::WRITABLE, send).await.map(drop)
    }

    pub async fn receive_descriptor(&mut self) -> io::Result<OwnedFd> {
        let stream = self.stream.get_ref();
        let receive = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut ancillary = RecvAncillaryBuffer::new(&mut space);
            recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
            let descriptor = match ancillary.drain().next() {
                Some(RecvAncillaryMessage::ScmRights(mut descriptors)) => descriptors.next(),
                _ => None,
            };
            descriptor.ok_or(io::ErrorKind::UnexpectedEof.into())
        };
        stream.async_io(Interest::READABLE, receive).await
    }
}
