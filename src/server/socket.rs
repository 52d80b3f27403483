//! A client's socket as hyper sees it. It notes when a head begins and when a write stalls, bounds the head,
//! and charges for the buffers that it is shown.
//!
//! On HTTP/1 no read goes past the end of a request. hyper's buffer is therefore empty when it asks for a head, and
//! the copy of the head that is kept here starts where hyper's does. So one that hyper refuses can be mended.

use std::cell::Ref;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::{Buf, Bytes};
use memchr::memmem::Finder;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::connections::{Expected, Unsent, Watch};
use super::frames::Frames;
use super::query;
use super::replies::{MAX_REPLY, Replies};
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
    /// Bytes that have been received, and that hyper has yet to be given.
    pub unread: Bytes,
    /// Why reading was cut off.
    pub refusal: Option<Refusal>,
    watch: Rc<Watch>,
    replies: &'static Replies,
    max_head: usize,
    frames: Frames,
    /// hyper's buffers do not shrink, so each is charged at the largest that it has been.
    reading: Hold,
    copies: Hold,
    writing: Hold,
    open_head: Hold,
}

impl Socket {
    pub fn new(stream: Stream, watch: Rc<Watch>, replies: &'static Replies, max_head: usize) -> Self {
        let [reading, copies, writing, open_head] = [(); 4].map(|()| Hold::on(&watch.link));
        let (unread, frames) = (Bytes::new(), Frames::new());
        Self { stream, unread, refusal: None, watch, replies, max_head, frames, reading, copies, writing, open_head }
    }

    pub fn head(&self) -> Ref<'_, Vec<u8>> {
        self.watch.head.borrow()
    }

    /// hyper has let go of the connection. The next to take it reads `first` before all else.
    pub fn release_buffers(&mut self, first: &[u8]) {
        self.unread = [first, &self.unread].concat().into();
        self.watch.head.take();
        self.reading.set(0);
        self.copies.set(self.unread.len());
        self.writing.set(0);
    }

    /// Reads to the end of a head that hyper has given up on.
    pub fn poll_rest_of_head(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while !self.head().ends_with(b"\n\r\n") && !self.head().ends_with(b"\n\n") {
            let mut space = [MaybeUninit::uninit(); 4 * KIB];
            let mut buffer = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut *self).poll_read(context, &mut buffer))?;
            if buffer.filled().is_empty() {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
        }
        Poll::Ready(Ok(()))
    }

    pub fn poll_may_read(&mut self, context: &Context) -> Poll<()> {
        let Self { watch, stream, unread, .. } = self;
        let buffers = &watch.link.account.buffers;
        watch.has_paused_request.set(false);
        // A few bytes of HTTP/2 that came with its preface can open a hundred streams, so they wait like any others.
        if !buffers.must_pause(Rank::Read) || !unread.is_empty() && !watch.is_multiplexed.get() {
            return Poll::Ready(());
        }
        let input = match unread.len() {
            0 => SockRef::from(&*stream.tcp()).peek(&mut [MaybeUninit::uninit(); SMALL_INPUT]),
            length => Ok(length),
        };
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

    /// Adds input to `buffer`, and returns it. `cut` says how much of what there is may go, and the rest waits.
    fn poll_input<'b>(
        &mut self,
        context: &mut Context,
        buffer: &'b mut ReadBuf,
        cut: impl FnOnce(&[u8]) -> usize,
    ) -> Poll<io::Result<&'b [u8]>> {
        let start = buffer.filled().len();
        if self.unread.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
            let end = start + cut(&buffer.filled()[start..]);
            if end < buffer.filled().len() {
                self.unread = Bytes::copy_from_slice(&buffer.filled()[end..]);
                self.copies.raise_to(self.watch.head.borrow().capacity() + self.unread.len());
                buffer.set_filled(end);
            }
        } else {
            let length = cut(&self.unread[..self.unread.len().min(buffer.remaining())]);
            buffer.put_slice(&self.unread[..length]);
            self.unread.advance(length);
            if self.unread.is_empty() {
                self.unread = Bytes::new();
                self.copies.set(self.watch.head.borrow().capacity());
            }
        }
        Poll::Ready(Ok(&buffer.filled()[start..]))
    }

    fn poll_frames(&mut self, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.reading.raise_to(HTTP2 + buffer.capacity());
        let received = ready!(self.poll_input(context, buffer, <[u8]>::len))?;
        self.frames.follow(received);
        // A few bytes of HPACK can stand for a head of any size, in a map that is larger still.
        self.open_head.set(if self.frames.has_open_head { 4 * self.max_head } else { 0 });
        Poll::Ready(Ok(()))
    }

    fn poll_head(&mut self, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.watch.expected.set(Expected::Head);
        let room = self.max_head - self.head().len();
        if room == 0 {
            let has_line = self.head().contains(&b'\n');
            self.refusal = Some(if has_line { Refusal::HeadTooLarge } else { Refusal::UriTooLong });
            return Poll::Ready(Err(io::ErrorKind::Other.into()));
        }

        self.reading.raise_to(HTTP1 + self.watch.head.borrow().len() + buffer.capacity());
        let length = ready!(self.poll_input(context, buffer, |input| through_empty_line(input).min(room)))?.len();
        let (mut head, filled) = (self.watch.head.borrow_mut(), buffer.filled_mut());
        let mut start = filled.len() - length;
        if head.is_empty() {
            // Some clients send a stray line end after a body. That starts no request.
            start += filled[start..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
            if start == filled.len() {
                return Poll::Ready(Ok(()));
            }
            self.watch.link.enter(Activity::Head);
            *head = filled[start..].to_vec();
            let end = start + query::cut_out(&mut filled[start..]);
            buffer.set_filled(end);
        } else {
            head.extend_from_slice(&filled[start..]);
        }
        self.copies.raise_to(head.capacity() + self.unread.len());
        Poll::Ready(Ok(()))
    }

    /// Waits until the kernel has all of a reply that was queued.
    #[inline]
    pub fn poll_unsent(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        if *self.watch.unsent.borrow() == Unsent::Nothing { Poll::Ready(Ok(())) } else { self.poll_send(context) }
    }

    #[cold]
    fn poll_send(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        if self.is_queued() {
            self.replies.send();
        }
        let watch = self.watch.clone();
        let unsent = &mut *watch.unsent.borrow_mut();
        while let Unsent::Rest(rest) = unsent {
            let written = Pin::new(&mut self.stream).poll_write(context, rest);
            self.note_stall(written.is_pending());
            rest.drain(..ready!(written)?);
            if rest.is_empty() {
                *unsent = Unsent::Nothing;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn is_queued(&self) -> bool {
        *self.watch.unsent.borrow() == Unsent::Queued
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

/// The length of `input` through its first empty line, which is how both a head and a chunked body end. A line end
/// in the first two bytes counts, because its line may have begun in the read before.
fn through_empty_line(input: &[u8]) -> usize {
    static AFTER_A_LINE: LazyLock<[Finder; 2]> = LazyLock::new(|| [Finder::new(b"\n\r\n"), Finder::new(b"\n\n")]);
    match input {
        [b'\n', ..] => 1,
        [b'\r', b'\n', ..] => 2,
        _ => AFTER_A_LINE.iter().fold(input.len(), |end, finder| {
            finder.find(&input[..end]).map_or(end, |start| start + finder.needle().len())
        }),
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        // hyper asks for the next request at once. If none is there, the reply can keep its place in the queue.
        if self.is_queued() && self.unread.is_empty() {
            ready!(self.stream.tcp().poll_read_ready(context))?;
        }
        ready!(self.poll_unsent(context))?;
        ready!(self.poll_may_read(context));
        if self.watch.is_multiplexed.get() {
            return self.poll_frames(context, buffer);
        }
        let link = &self.watch.link;
        match self.watch.expected.get() {
            Expected::Bytes(rest @ 1..) => {
                self.reading.raise_to(HTTP1 + buffer.capacity());
                let received = ready!(self.poll_input(context, buffer, |input| rest.min(input.len() as u64) as usize))?;
                self.watch.expected.set(Expected::Bytes(rest - received.len() as u64));
                Poll::Ready(Ok(()))
            }
            // Only hyper follows the chunks. If a reply has ended and left no input unread, they have ended too.
            Expected::Chunks if link.activity().0 == Activity::Busy || link.has_unread_input.get() => {
                self.reading.raise_to(HTTP1 + buffer.capacity());
                self.poll_input(context, buffer, through_empty_line).map_ok(drop)
            }
            _ => self.poll_head(context, buffer),
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if !self.watch.is_multiplexed.get() {
            // hyper asks for a head only when the last reply is out, so this is its own refusal of that head. The
            // connection will mend the head, or answer with the cause.
            if self.watch.expected.get() == Expected::Head {
                return Poll::Ready(Ok(bytes.len()));
            }
            // hyper copies a reply into one buffer, which doubles as it grows.
            self.writing.raise_to(2 * bytes.len());
        }
        ready!(self.poll_unsent(context))?;
        // Once hyper has dropped the reply's body, its buffer holds all that is left.
        let is_complete = self.watch.link.activity().0 == Activity::Idle && !self.watch.is_multiplexed.get();
        let is_last = is_complete && self.watch.closes_after_reply.get();
        if !self.watch.is_about_to_write.get() {
            if let (Stream::Plain(tcp), true) = (&self.stream, is_complete && !is_last && bytes.len() <= MAX_REPLY) {
                self.replies.push(tcp.as_raw_fd(), &self.watch, bytes);
                return Poll::Ready(Ok(bytes.len()));
            }
            // Any other write yields once, and so is made together with the queued replies.
            self.watch.is_about_to_write.set(true);
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let written = match is_last.then(|| self.stream.try_write_last(bytes)).flatten() {
            Some(length) => Poll::Ready(Ok(length)),
            None => Pin::new(&mut self.stream).poll_write(context, bytes),
        };
        self.note_stall(written.is_pending());
        if self.watch.is_multiplexed.get() {
            self.watch.link.enter(self.watch.link.activity().0);
        }
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        if self.is_queued() {
            return Poll::Ready(Ok(()));
        }
        ready!(self.poll_unsent(context))?;
        let flushed = Pin::new(&mut self.stream).poll_flush(context);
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

impl Drop for Socket {
    fn drop(&mut self) {
        if self.is_queued() {
            self.replies.send();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_is_cut_after_its_first_empty_line() {
        for (length, number) in (0..9).flat_map(|length| (0..3_usize.pow(length)).map(move |number| (length, number))) {
            let input: Vec<u8> = (0..length).map(|place| b"a\r\n"[number / 3_usize.pow(place) % 3]).collect();
            let mut expected = 0;
            for line in input.split_inclusive(|&byte| byte == b'\n') {
                expected += line.len();
                if matches!(line, b"\n" | b"\r\n") {
                    break;
                }
            }
            assert_eq!(through_empty_line(&input), expected, "{}", input.escape_ascii());
        }
    }
}
