//! The socket under TLS. It charges for the records that rustls has read and cannot decrypt yet.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::request::{Buffers, Hold, Link, Rank};
use crate::units::KIB;

/// A session's keys and state, and the first 4 KiB of its buffer.
const SESSION: usize = 10 * KIB;
/// The longest message that rustls takes.
const MAX_MESSAGE: usize = 64 * KIB;

pub struct Wire {
    pub tcp: TcpStream,
    /// Bytes read since TLS last gave any.
    pub undecrypted: usize,
    hold: Hold,
    /// Present during the handshake. After it, the connection decides when to read.
    buffers: Option<Rc<Buffers>>,
}

impl Wire {
    pub fn new(tcp: TcpStream, link: &Rc<Link>) -> Self {
        Self { tcp, undecrypted: 0, hold: Hold::on(link), buffers: Some(link.account.buffers.clone()) }
    }

    /// The handshake is over, and the connection has a new link.
    pub fn charge_to(&mut self, link: &Rc<Link>) {
        let bytes = self.hold.bytes();
        (self.hold, self.buffers) = (Hold::on(link), None);
        self.hold.set(bytes);
    }
}

impl AsyncRead for Wire {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let (wire, start) = (&mut *self, buffer.filled().len());
        if let Some(buffers) = wire.buffers.as_ref().filter(|buffers| buffers.must_pause(Rank::SmallRead)) {
            return buffers.pause(Rank::SmallRead, context);
        }
        let read = Pin::new(&mut wire.tcp).poll_read(context, buffer);
        wire.undecrypted += buffer.filled().len() - start;
        // The buffer doubles as it grows.
        wire.hold.raise_to(SESSION + wire.undecrypted.min(MAX_MESSAGE).next_power_of_two());
        read
    }
}

impl AsyncWrite for Wire {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tcp).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tcp).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(context)
    }
}
