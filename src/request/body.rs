//! Reads a request's body within its limits.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::http::request::Parts;

use super::{Buffers, Hold, Refusal, TempFile};

#[derive(Clone, Copy)]
pub struct BodyLimits {
    pub max_body: usize,
    /// A longer body goes to a temporary file, in parts of this size.
    pub in_memory: usize,
    /// For the body, or for each part of one that goes to a file.
    pub timeout: Duration,
}

#[derive(Default)]
pub struct Body {
    /// Absent once the body has been read to its end.
    incoming: Option<Incoming>,
    bytes: Bytes,
    file: Option<TempFile>,
    hold: Option<Hold>,
}

impl Body {
    pub fn new(incoming: Incoming) -> Self {
        Self { incoming: (!incoming.is_end_stream()).then_some(incoming), bytes: Bytes::new(), file: None, hold: None }
    }

    pub fn replace(&mut self, bytes: Bytes) {
        (self.bytes, self.file) = (bytes, None);
    }

    /// Whether the client may still be sending, so that the connection cannot carry another request.
    pub fn is_unread(&self) -> bool {
        self.incoming.is_some()
    }

    /// Reads the rest away for a moment. On HTTP/2, dropping it resets the stream, and curl then loses the reply.
    pub fn discard(&mut self) {
        let Some(mut incoming) = self.incoming.take() else { return };
        let rest = async move { while let Some(Ok(_)) = incoming.frame().await {} };
        tokio::task::spawn_local(tokio::time::timeout(Duration::from_secs(2), rest));
    }

    pub fn length(&self) -> u64 {
        self.file.as_ref().map_or(self.bytes.len() as u64, TempFile::length)
    }

    pub fn file(&self) -> Option<&TempFile> {
        self.file.as_ref()
    }

    /// Empty until `read` has succeeded, and for a body in a file.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Counts what the body was decoded into as buffered, for as long as the request lasts.
    pub fn charge(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.hold.as_mut().map_or(Ok(()), |hold| hold.grow(bytes))
    }

    /// The head counts as buffered too: one HTTP/2 connection can hold many.
    pub async fn read(&mut self, head: &Parts, limits: BodyLimits, buffers: &Rc<Buffers>) -> Result<(), Refusal> {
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
        let (mut hold, mut bytes, mut room) = (buffers.hold(), BytesMut::new(), limits.max_body);
        let fields = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
        hold.grow(fields.sum::<usize>() + head.uri.path_and_query().map_or(0, |target| target.as_str().len()))?;
        let mut file = None::<TempFile>;
        loop {
            let collect = async {
                while bytes.len() <= limits.in_memory {
                    let Some(chunk) = next_chunk(incoming, &mut hold).await? else { return Ok(true) };
                    room = room.checked_sub(chunk.len()).ok_or(Refusal::BodyTooLarge)?;
                    hold.grow(chunk.len())?;
                    bytes.extend_from_slice(&chunk);
                }
                Ok(false)
            };
            let is_complete =
                tokio::time::timeout(limits.timeout, collect).await.map_err(|_| Refusal::BodyTimeout)??;
            hold.settle();
            if !is_complete || file.is_some() {
                file.get_or_insert_default().append(bytes.split().freeze()).await?;
                hold.shrink(usize::MAX);
            }
            if is_complete {
                *self = Self { incoming: None, bytes: bytes.freeze(), file, hold: Some(hold) };
                return Ok(());
            }
        }
    }
}

async fn next_chunk(incoming: &mut Incoming, hold: &mut Hold) -> Result<Option<Bytes>, Refusal> {
    poll_fn(|context| match Pin::new(&mut *incoming).poll_frame(context) {
        Poll::Ready(None) => Poll::Ready(Ok(None)),
        Poll::Ready(Some(Ok(frame))) => Poll::Ready(Ok(Some(frame.into_data().unwrap_or_default()))),
        Poll::Ready(Some(Err(error))) => Poll::Ready(Err(Refusal::of_body_error(&error))),
        Poll::Pending => hold.poll_evicted(context).map(Err),
    })
    .await
}
