//! Reads a request's body within its limits.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use hyper::body::{Body as _, Incoming};

use super::{Buffers, Hold, Refusal};

pub struct Body {
    /// Absent once the body has been read to its end.
    incoming: Option<Incoming>,
    bytes: Bytes,
    hold: Option<Hold>,
}

impl Body {
    pub fn new(incoming: Incoming) -> Self {
        Self { incoming: (!incoming.is_end_stream()).then_some(incoming), bytes: Bytes::new(), hold: None }
    }

    /// Whether the client may still be sending, so that the connection cannot carry another request.
    pub fn is_unread(&self) -> bool {
        self.incoming.is_some()
    }

    /// Empty until `read` has succeeded.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Counts what the body was decoded into as buffered, for as long as the request lasts.
    pub fn charge(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.hold.as_mut().map_or(Ok(()), |hold| hold.grow(bytes))
    }

    pub async fn read(&mut self, limit: usize, timeout: Duration, buffers: &Rc<Buffers>) -> Result<(), Refusal> {
        let Some(incoming) = &mut self.incoming else { return Ok(()) };
        // Checked before the first read, which is what sends `100 Continue`.
        if incoming.size_hint().lower() > limit as u64 {
            return Err(Refusal::BodyTooLarge);
        }
        let mut hold = buffers.hold();
        let mut bytes = BytesMut::new();
        let collect = async {
            while let Some(chunk) = next_chunk(incoming, &mut hold).await? {
                if bytes.len() + chunk.len() > limit {
                    return Err(Refusal::BodyTooLarge);
                }
                hold.grow(chunk.len())?;
                bytes.extend_from_slice(&chunk);
            }
            Ok(())
        };
        tokio::time::timeout(timeout, collect).await.map_err(|_| Refusal::BodyTimeout)??;
        hold.settle();
        *self = Self { incoming: None, bytes: bytes.freeze(), hold: Some(hold) };
        Ok(())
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
