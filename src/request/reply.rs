//! A reply: a head, and either whole bytes or a bounded stream.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use hyper::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER};
use hyper::{HeaderMap, StatusCode};
use tokio::sync::mpsc;

use super::{Activity, Link, Refusal};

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
}

impl Reply {
    pub fn set(&mut self, name: HeaderName, value: &'static str) {
        self.headers.insert(name, HeaderValue::from_static(value));
    }

    pub fn declared_length(&self) -> Option<u64> {
        self.headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
    }

    pub fn set_gif(&mut self) {
        self.set(CONTENT_TYPE, "image/gif");
        self.set(CACHE_CONTROL, "no-store");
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

/// A stream that closes before its `Last` chunk is broken, and the client sees it so.
pub enum Chunk {
    More(Bytes),
    Last(Bytes),
}

/// A reply's body as hyper takes it. hyper drops it when the last byte is out, which idles the connection.
pub struct ReplyBody {
    last: Bytes,
    stream: Option<mpsc::Receiver<Chunk>>,
    link: Rc<Link>,
}

impl ReplyBody {
    pub fn whole(bytes: Bytes, link: Rc<Link>) -> Self {
        Self { last: bytes, stream: None, link }
    }

    pub fn streamed(link: Rc<Link>) -> (mpsc::Sender<Chunk>, Self) {
        let (sender, receiver) = mpsc::channel(2);
        (sender, Self { last: Bytes::new(), stream: Some(receiver), link })
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if let Some(stream) = &mut self.stream {
            match ready!(stream.poll_recv(context)) {
                Some(Chunk::More(bytes)) => return Poll::Ready(Some(Ok(Frame::data(bytes)))),
                Some(Chunk::Last(bytes)) => (self.last, self.stream) = (bytes, None),
                None => return Poll::Ready(Some(Err(io::Error::other("the reply broke off")))),
            }
        }
        Poll::Ready((!self.last.is_empty()).then(|| Ok(Frame::data(std::mem::take(&mut self.last)))))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_none() && self.last.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        if self.stream.is_some() { SizeHint::new() } else { SizeHint::with_exact(self.last.len() as u64) }
    }
}

impl Drop for ReplyBody {
    fn drop(&mut self) {
        self.link.enter(Activity::Idle);
    }
}
