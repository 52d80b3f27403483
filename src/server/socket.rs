//! A client's socket as hyper sees it. It notes when a head begins and when a write stalls, bounds the head,
//! and charges for the buffers that it is shown.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::connections::Watch;
use super::frames::Frames;
use super::stream::Stream;
use crate::request::{Activity, Hold, Rank, Refusal};
use crate::units::KIB;

/// What hyper keeps beside its read buffer: a write buffer and a spare map of headers.
const HTTP1: usize = 10 * KIB;
/// What h2 keeps beside its read buffer: a write buffer and HPACK's tables.
const HTTP2: usize = 32 * KIB;
/// What rustls takes of a reply before it waits for the socket.
const TLS_UNSENT: usize = 64 * KIB;

/// Less input than this may be a pixel, and is read first after a pause.
const SMALL_INPUT: usize = 2 * KIB;

pub struct Socket {
    pub stream: Stream,
    /// Bytes that were read before the connection was parked, to be read again.
    pub unread: Bytes,
    /// Why reading was cut off.
    pub refusal: Option<Refusal>,
    watch: Rc<Watch>,
    max_head: usize,
    head: Head,
    frames: Frames,
    /// hyper's buffers do not shrink, so each is charged at the largest that it has been.
    reading: Hold,
    writing: Hold,
    open_head: Hold,
}

/// The head being received.
#[derive(Default)]
struct Head {
    length: usize,
    has_request_line: bool,
}

impl Socket {
    pub fn new(stream: Stream, watch: Rc<Watch>, max_head: usize) -> Self {
        let [reading, writing, open_head] = [(); 3].map(|()| Hold::on(&watch.link));
        let (unread, head, frames) = (Bytes::new(), Head::default(), Frames::new());
        Self { stream, unread, refusal: None, watch, max_head, head, frames, reading, writing, open_head }
    }

    /// hyper has let go of the connection, and left these bytes unread.
    pub fn release_buffers(&mut self, unread: Bytes) {
        self.reading.set(unread.len());
        self.writing.set(0);
        self.unread = unread;
    }

    pub fn poll_may_read(&mut self, context: &Context) -> Poll<()> {
        let Self { watch, stream, .. } = self;
        let buffers = &watch.link.account.buffers;
        watch.has_paused_request.set(false);
        if !buffers.must_pause(Rank::Read) {
            return Poll::Ready(());
        }
        let input = SockRef::from(&*stream.tcp()).peek(&mut [MaybeUninit::uninit(); SMALL_INPUT]);
        if !input.is_ok_and(|length| length < SMALL_INPUT) {
            return buffers.pause(Rank::Read, context);
        }
        if !buffers.must_pause(Rank::SmallRead) {
            return Poll::Ready(());
        }
        let is_between_requests = matches!(watch.link.activity().0, Activity::New | Activity::Idle);
        watch.has_paused_request.set(is_between_requests && !watch.is_multiplexed.get());
        buffers.pause(Rank::SmallRead, context)
    }

    fn poll_frames(&mut self, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.reading.raise_to(HTTP2 + buffer.capacity());
        let start = buffer.filled().len();
        if self.unread.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        } else {
            let (now, later) = self.unread.split_at(self.unread.len().min(buffer.remaining()));
            buffer.put_slice(now);
            self.unread = Bytes::copy_from_slice(later);
        }
        self.frames.follow(&buffer.filled()[start..]);
        // A few bytes of HPACK can stand for a head of any size, in a map that is larger still.
        self.open_head.set(if self.frames.has_open_head { 4 * self.max_head } else { 0 });
        Poll::Ready(Ok(()))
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

        self.reading.raise_to(HTTP1 + self.head.length + buffer.capacity());
        let start = buffer.filled().len();
        let room = self.max_head - self.head.length;
        if !self.unread.is_empty() {
            buffer.put_slice(&self.unread.split_to(self.unread.len().min(room).min(buffer.remaining())));
        } else if let Err(error) =
            ready!(Pin::new(&mut (&mut self.stream).take(room as u64)).poll_read(context, buffer))
        {
            return Poll::Ready(Ok(Err(error)));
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

    fn note_stall(&mut self, is_stalled: bool) {
        if is_stalled && matches!(self.stream, Stream::Tls(_)) {
            self.writing.raise_to(TLS_UNSENT);
        }
        self.watch.is_about_to_write.set(is_stalled);
        let since = &self.watch.stalled_since;
        since.set(is_stalled.then(|| since.get().unwrap_or_else(Instant::now)));
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        ready!(self.poll_may_read(context));
        if self.watch.is_multiplexed.get() {
            return self.poll_frames(context, buffer);
        }
        if self.watch.link.activity().0 == Activity::Busy {
            self.reading.raise_to(HTTP1 + buffer.capacity());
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
        // hyper copies a reply into one buffer, which doubles as it grows.
        if !self.watch.is_multiplexed.get() {
            self.writing.raise_to(2 * bytes.len());
        }
        // Yields once, so that a worker handles all its ready requests and then writes all their replies. The
        // kernel's send path would otherwise push the request path out of the CPU's caches each time.
        if !self.watch.is_about_to_write.replace(true) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let written = self.stream.poll_write(context, bytes);
        self.note_stall(written.is_pending());
        if self.watch.is_multiplexed.get() {
            self.watch.link.enter(self.watch.link.activity().0);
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
