//! A reply: a head, and either whole bytes or a bounded stream.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::{Buf, Bytes};
use hyper::body::{Body, Frame, SizeHint};
use hyper::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER};
use hyper::{HeaderMap, StatusCode};
use tokio::sync::mpsc;

use super::{Activity, Backlog, Link, Refusal};
use crate::units::KIB;

/// The task that hands a part to h2, and its frame.
const SENDING: usize = KIB;

/// One transparent pixel.
const GIF: &[u8; 43] = b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff\
    \x21\xf9\x04\x01\0\0\0\0\
    \x2c\0\0\0\0\x01\0\x01\0\0\x02\x02\x44\x01\0\x3b";

/// A reply in the making.
#[derive(Default)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// The bytes that have not been sent yet.
    pub body: Bytes,
    /// It says no more than its status, so an error page may take its place.
    pub is_status_page: bool,
}

impl Reply {
    pub fn set(&mut self, name: HeaderName, value: &'static str) {
        self.headers.insert(name, HeaderValue::from_static(value));
    }

    pub fn declared_length(&self) -> Option<u64> {
        self.headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
    }

    pub fn has_bodiless_status(&self) -> bool {
        matches!(self.status.as_u16(), 204 | 304)
    }

    /// What nginx answers for a status alone.
    pub fn set_status_page(&mut self, status: i32) {
        let code = u16::try_from(status).ok().and_then(|status| status.try_into().ok());
        (self.status, self.body) = (code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), Bytes::new());
        self.headers.remove(CONTENT_LENGTH);
        self.is_status_page = true;
        if status > 300 && status != 304 {
            self.body = format!("{}\n", self.status).into();
            self.set(CONTENT_TYPE, "text/plain");
        }
    }

    pub fn set_gif(&mut self) {
        self.headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("image/gif") });
        self.headers.insert(CACHE_CONTROL, const { HeaderValue::from_static("no-store") });
        self.body = Bytes::from_static(GIF);
    }
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        let mut reply = Self { status: refusal.status(), body: refusal.message().into(), ..Self::default() };
        reply.set(CONTENT_TYPE, "text/plain; charset=utf-8");
        reply.set(CACHE_CONTROL, "no-store");
        if reply.status == StatusCode::SERVICE_UNAVAILABLE {
            reply.set(RETRY_AFTER, "5");
        }
        reply
    }
}

/// Bytes of a body. They count as buffered until hyper has copied them, or h2 has written them.
pub struct Part {
    bytes: Bytes,
    _backlog: Backlog,
}

impl Part {
    pub fn new(bytes: Bytes, link: &Rc<Link>) -> Self {
        // A buffer that has grown by doubling may be half empty.
        let (size, bytes) = match if bytes.len() > KIB { bytes.try_into_mut() } else { Err(bytes) } {
            Ok(own) => (own.capacity(), own.freeze()),
            Err(bytes) => (bytes.len(), bytes),
        };
        Self { bytes, _backlog: Backlog::new(link, SENDING + size) }
    }
}

impl Buf for Part {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}

/// A stream that closes before its `Last` chunk is broken, and the client sees it so.
pub enum Chunk {
    More(Part),
    Last(Part),
}

/// A reply's body as hyper takes it. hyper drops it when the last byte is out, which idles the connection.
pub struct ReplyBody {
    last: Option<Part>,
    stream: Option<mpsc::Receiver<Chunk>>,
    link: Rc<Link>,
    /// When a whole body was handed over. hyper takes that at once.
    ended: Option<Instant>,
}

impl ReplyBody {
    pub fn whole(bytes: Bytes, link: Rc<Link>, now: Instant) -> Self {
        Self { last: (!bytes.is_empty()).then(|| Part::new(bytes, &link)), stream: None, link, ended: Some(now) }
    }

    pub fn streamed(link: Rc<Link>) -> (mpsc::Sender<Chunk>, Self) {
        let (sender, receiver) = mpsc::channel(2);
        (sender, Self { last: None, stream: Some(receiver), link, ended: None })
    }
}

impl Body for ReplyBody {
    type Data = Part;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Part>>>> {
        if let Some(stream) = &mut self.stream {
            match ready!(stream.poll_recv(context)) {
                Some(Chunk::More(part)) => return Poll::Ready(Some(Ok(Frame::data(part)))),
                Some(Chunk::Last(part)) => (self.last, self.stream) = (Some(part).filter(Buf::has_remaining), None),
                None => return Poll::Ready(Some(Err(io::Error::other("the reply broke off")))),
            }
        }
        Poll::Ready(self.last.take().map(|part| Ok(Frame::data(part))))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_none() && self.last.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let length = self.last.as_ref().map_or(0, Buf::remaining);
        if self.stream.is_some() { SizeHint::new() } else { SizeHint::with_exact(length as u64) }
    }
}

impl Drop for ReplyBody {
    fn drop(&mut self) {
        self.link.enter_at(Activity::Idle, self.ended.unwrap_or_else(Instant::now));
    }
}
