//! Reads a request's body within its limits.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};

use super::{Account, Backlog, BodyStream, Flow, Hold, Link, Refusal, TempFile};
use crate::units::KIB;

/// The task that reads a body away, and its stream.
const DISCARDING: usize = KIB;
/// Each this many bytes earn a body another second. Even a 2G link carries many times as much.
const LEAST_RATE: u64 = 128;

#[derive(Clone, Copy)]
pub struct BodyLimits {
    pub max_body: usize,
    /// A longer body goes to a temporary file, in parts of this size.
    pub in_memory: usize,
    /// The longest pause, and how far a body may fall behind `LEAST_RATE`.
    pub timeout: Duration,
}

impl BodyLimits {
    /// How long the next bytes may take, after so many have come in so much time.
    pub(super) fn patience(&self, received: u64, taken: Duration) -> Duration {
        self.timeout.saturating_sub(taken.saturating_sub(Duration::from_millis(received * 1000 / LEAST_RATE)))
    }
}

#[derive(Default)]
pub struct Body {
    /// Absent once the body has been read to its end.
    incoming: Option<Incoming>,
    /// Present once it has been handed to a content unread.
    flow: Option<Rc<Flow>>,
    bytes: Bytes,
    file: Option<TempFile>,
    /// Of the buffer that it was read into, which outlives a replacement.
    capacity: usize,
}

impl Body {
    pub fn new(incoming: Incoming) -> Self {
        Self { incoming: (!incoming.is_end_stream()).then_some(incoming), ..Self::default() }
    }

    pub fn replace(&mut self, bytes: Bytes) {
        (self.bytes, self.file) = (bytes, None);
    }

    /// Whether the client may still be sending, so that the connection cannot carry another request.
    pub fn is_unread(&self) -> bool {
        self.incoming.is_some() || self.flow.as_ref().is_some_and(|flow| !flow.is_complete())
    }

    /// Whether it has gone to a content as it came, so that nobody can have it again.
    pub fn is_passed_on(&self) -> bool {
        self.flow.is_some()
    }

    /// The length that the client has announced for a body that is still to be read.
    pub fn announced_length(&self) -> Option<u64> {
        self.incoming.as_ref().map_or(Some(0), |incoming| incoming.size_hint().exact())
    }

    /// Nothing if it is all in `bytes`.
    pub(super) fn stream(&mut self, limits: BodyLimits, link: &Rc<Link>) -> Result<Option<BodyStream>, Refusal> {
        if self.is_passed_on() {
            return Err(Refusal::UpstreamFailed);
        }
        let Some(incoming) = self.incoming.take() else { return Ok(self.file.as_ref().map(BodyStream::from_file)) };
        let stream = BodyStream::from_client(incoming, link, limits);
        self.flow = Some(stream.flow.clone());
        Ok(Some(stream))
    }

    /// Reads the rest away for a moment. On HTTP/2, dropping it resets the stream, and curl then loses the reply.
    pub fn discard(&mut self, link: &Rc<Link>) {
        let Some(mut incoming) = self.incoming.take() else { return };
        let backlog = Backlog::new(link, DISCARDING);
        let rest = async move {
            let _backlog = backlog;
            while let Some(Ok(_)) = incoming.frame().await {}
        };
        tokio::task::spawn_local(tokio::time::timeout(Duration::from_secs(2), rest));
    }

    pub fn length(&self) -> u64 {
        let passed_on = self.flow.as_ref().map_or(0, |flow| flow.length.get());
        passed_on + self.file.as_ref().map_or(self.bytes.len() as u64, TempFile::length)
    }

    pub fn file(&self) -> Option<&TempFile> {
        self.file.as_ref()
    }

    /// Empty until `read` has succeeded, and for a body in a file.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub(super) fn size(&self) -> usize {
        self.capacity.max(self.bytes.len())
    }

    pub(super) async fn read(&mut self, limits: BodyLimits, link: &Rc<Link>, hold: &mut Hold) -> Result<(), Refusal> {
        if self.is_passed_on() {
            return Err(Refusal::UpstreamFailed);
        }
        let Some(incoming) = &mut self.incoming else {
            // It may have been read for a route with other limits, which then redirected.
            let fits =
                self.length() <= limits.max_body as u64 && (self.file.is_none() || limits.in_memory < usize::MAX);
            return if fits { Ok(()) } else { Err(Refusal::BodyTooLarge) };
        };
        // Checked before the first read, which is what sends `100 Continue`.
        if incoming.size_hint().lower() > limits.max_body as u64 {
            return Err(Refusal::BodyTooLarge);
        }
        let (head, mut bytes, mut room) = (hold.bytes(), Vec::new(), limits.max_body);
        let (mut file, start) = (None::<TempFile>, Instant::now());
        loop {
            let mut upload = Upload::new(link);
            let is_complete = loop {
                if bytes.len() > limits.in_memory {
                    break false;
                }
                let patience = limits.patience((limits.max_body - room) as u64, start.elapsed());
                let next =
                    tokio::time::timeout(patience, poll_fn(|context| upload.poll_chunk(incoming, context))).await;
                let Some(chunk) = next.map_err(|_| Refusal::BodyTimeout)?? else { break true };
                room = room.checked_sub(chunk.len()).ok_or(Refusal::BodyTooLarge)?;
                if bytes.capacity() - bytes.len() < chunk.len() {
                    // It doubles, but not past the declared length.
                    let rest = incoming.size_hint().exact().map_or(room, |rest| rest as usize);
                    bytes.reserve_exact(chunk.len() + rest.min(bytes.len()));
                }
                bytes.extend_from_slice(&chunk);
                hold.resize(head + bytes.capacity())?;
            };
            drop(upload);
            if !is_complete || file.is_some() {
                file.get_or_insert_default().append(std::mem::take(&mut bytes).into()).await?;
                hold.set(head);
            }
            if is_complete {
                *self = Self { capacity: bytes.capacity(), bytes: bytes.into(), file, ..Self::default() };
                return Ok(());
            }
        }
    }
}

/// A body on its way. It can be evicted from when it first keeps the gateway waiting.
pub(super) struct Upload {
    link: Rc<Link>,
    since: Option<Instant>,
}

impl Upload {
    pub fn new(link: &Rc<Link>) -> Self {
        Self { link: link.clone(), since: None }
    }

    pub fn poll_chunk(
        &mut self,
        incoming: &mut Incoming,
        context: &mut Context,
    ) -> Poll<Result<Option<Bytes>, Refusal>> {
        match Pin::new(incoming).poll_frame(context) {
            Poll::Ready(None) => Poll::Ready(Ok(None)),
            Poll::Ready(Some(Ok(frame))) => Poll::Ready(Ok(Some(frame.into_data().unwrap_or_default()))),
            Poll::Ready(Some(Err(error))) => Poll::Ready(Err(Refusal::of_body_error(&error))),
            Poll::Pending => {
                let since = self.since.get_or_insert_with(|| {
                    self.link.connection().uploads.update(|count| count + 1);
                    Instant::now()
                });
                Account::wait(&self.link, *since, context.waker());
                self.link.account.eviction.get().map_or(Poll::Pending, |refusal| Poll::Ready(Err(refusal)))
            }
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if self.since.is_some() {
            self.link.connection().uploads.update(|count| count - 1);
            self.link.account.settle();
            self.link.account.eviction.set(None);
        }
    }
}
