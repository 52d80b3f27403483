//! What the master and a server say to each other, over a socket that is the server's stdin.
//!
//! ```text
//! master: Source            server: Needs, or Failed
//! master: the sockets       server: Ready, or Failed
//! master: Handover, if the server is replaced
//! ```
//!
//! Each message is a line of JSON. A master outlives upgrades of the binary, so messages only ever gain optional
//! fields. The server reads the config, not the master, which may be too old to understand it.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;

/// What a server needs from its master.
#[derive(Serialize, Deserialize)]
pub struct Needs {
    pub listeners: Vec<Listen>,
    pub backlog: u16,
    pub home: Home,
    pub drain_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Listen {
    pub address: SocketAddr,
    pub is_admin: bool,
}

/// The journal's folders and their owner.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Home {
    pub folders: Vec<PathBuf>,
    pub user: u32,
    pub group: u32,
}

#[derive(Serialize, Deserialize)]
pub enum FromServer {
    Needs(Needs),
    Ready,
    Failed(String),
}

/// Tells a server to drain, and to leave its backlog where its successor finds it.
#[derive(Serialize, Deserialize)]
pub struct Handover;

pub struct Control(BufReader<UnixStream>);

impl Control {
    pub fn new(stream: std::os::unix::net::UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        UnixStream::from_std(stream).map(BufReader::new).map(Self)
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await
    }

    /// Fails if the other side has gone.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        match self.0.read_line(&mut line).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(serde_json::from_str(&line)?),
        }
    }

    pub async fn send_listener(&mut self, listener: &TcpListener) -> io::Result<()> {
        let stream = self.0.get_ref();
        let send = || {
            let (mut space, descriptors) =
                ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [listener.as_fd()]);
            let mut ancillary = SendAncillaryBuffer::new(&mut space);
            ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
            Ok(sendmsg(stream, &[IoSlice::new(b"\n")], &mut ancillary, SendFlags::NOSIGNAL)?)
        };
        stream.async_io(Interest::WRITABLE, send).await.map(drop)
    }

    pub async fn receive_listener(&mut self) -> io::Result<TcpListener> {
        let stream = self.0.get_ref();
        let receive = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut ancillary = RecvAncillaryBuffer::new(&mut space);
            recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
            let descriptor = match ancillary.drain().next() {
                Some(RecvAncillaryMessage::ScmRights(mut descriptors)) => descriptors.next(),
                _ => None,
            };
            descriptor.map(TcpListener::from).ok_or(io::ErrorKind::UnexpectedEof.into())
        };
        stream.async_io(Interest::READABLE, receive).await
    }
}
