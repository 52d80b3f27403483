//! A client's socket as hyper sees it. It notes when a head begins and when a write stalls, and bounds the head.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::connections::Watch;
use super::stream::Stream;
use crate::request::{Activity, Buffers, Hold, Refusal};

pub struct Socket {
    pub stream: Stream,
    /// Bytes that were read before the connection was parked, to be read again.
    pub unread: Bytes,
    /// Why reading was cut off.
    pub refusal: Option<Refusal>,
    watch: Rc<Watch>,
    buffers: Rc<Buffers>,
    max_head: usize,
    head: Head,
}

/// The head being received.
#[derive(Default)]
struct Head {
    length: usize,
    has_request_line: bool,
}

impl Socket {
    pub fn new(stream: Stream, watch: Rc<Watch>, buffers: Rc<Buffers>, max_head: usize) -> Self {
        Self { stream, unread: Bytes::new(), refusal: None, watch, buffers, max_head, head: Head::default() }
    }

    fn poll_head(&mut self, context: &mut Context, buffer: &mut ReadBuf) -> Poll<Result<io::Result<()>, Refusal>> {
        let is_begun = self.watch.link.activity().0 == Activity::Head;
        if !is_begun {
            self.head = Head::default();
        } else if self.head.length == self.max_head {
            return Poll::Ready(Err(if self.head.has_request_line {
                Refusal::HeadTooLarge
            } else {
                Refusal::UriTooLong
            }));
        }

        let start = buffer.filled().len();
        let room = self.max_head - self.head.length;
        if !self.unread.is_empty() {
            buffer.put_slice(&self.unread.split_to(self.unread.len().min(room).min(buffer.remaining())));
        } else {
            match Pin::new(&mut (&mut self.stream).take(room as u64)).poll_read(context, buffer) {
                Poll::Pending if is_begun => return self.poll_evicted(context).map(Err),
                Poll::Pending => return Poll::Pending,
                Poll::Ready(Err(error)) => return Poll::Ready(Ok(Err(error))),
                Poll::Ready(Ok(())) => {}
            }
        }

        let received = &buffer.filled()[start..];
        self.head.length += received.len();
        self.head.has_request_line |= memchr::memchr(b'\n', received).is_some();
        // Some clients send a stray line end after a body. That starts no request.
        if !is_begun && !received.iter().all(u8::is_ascii_whitespace) {
            self.watch.link.enter(Activity::Head);
        }
        Poll::Ready(Ok(Ok(())))
    }

    fn note_stall(&self, is_stalled: bool) {
        self.watch.is_about_to_write.set(is_stalled);
        let since = &self.watch.stalled_since;
        since.set(is_stalled.then(|| since.get().unwrap_or_else(Instant::now)));
    }

    /// A head that waits for its client counts as an upload.
    fn poll_evicted(&mut self, context: &Context) -> Poll<Refusal> {
        let mut hold = self.watch.head_hold.borrow_mut();
        let hold: &mut Hold = hold.get_or_insert_with(|| self.buffers.hold());
        match hold.grow(self.head.length.saturating_sub(hold.bytes())) {
            Ok(()) => hold.poll_evicted(context),
            Err(refusal) => Poll::Ready(refusal),
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let is_multiplexed = self.watch.is_multiplexed.get();
        if is_multiplexed && !self.unread.is_empty() {
            let length = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread.split_to(length));
            return Poll::Ready(Ok(()));
        }
        if is_multiplexed || self.watch.link.activity().0 == Activity::Busy {
            return Pin::new(&mut self.stream).poll_read(context, buffer);
        }
        Poll::Ready(ready!(self.poll_head(context, buffer)).unwrap_or_else(|refusal| {
            self.refusal = Some(refusal);
            Err(io::ErrorKind::Other.into())
        }))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        // Yields once, so that a worker handles all its ready requests and then writes all their replies. The
        // kernel's send path would otherwise push the request path out of the CPU's caches each time.
        if !self.watch.is_about_to_write.replace(true) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let written = self.stream.poll_write(context, bytes);
        self.note_stall(written.is_pending());
        if self.watch.is_multiplexed.get() && self.watch.link.activity().0 == Activity::Idle {
            self.watch.link.enter(Activity::Idle);
        }
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let flushed = self.stream.poll_flush(context);
        if flushed.is_pending() || self.watch.stalled_since.get().is_some() {
            self.note_stall(flushed.is_pending());
        }
        flushed
    }

    /// The connection closes the socket itself, once it has had the last word.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
