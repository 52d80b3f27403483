//! A request's body for a content that passes it on as it comes.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, LocalBoxStream};
use hyper::body::{Body as _, Incoming};
use tokio::time::Sleep;

use super::body::{BodyLimits, Upload};
use super::{FileReader, Link, Refusal, TempFile};

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Moving,
    AwaitingClient,
    Complete,
    Refused(Refusal),
}

/// How far a streamed body has come, for those who no longer hold it.
#[derive(Default)]
pub struct Flow {
    pub length: Cell<u64>,
    stage: Cell<Stage>,
}

impl Flow {
    pub fn awaits_client(&self) -> bool {
        self.stage.get() == Stage::AwaitingClient
    }

    pub fn refusal(&self) -> Option<Refusal> {
        if let Stage::Refused(refusal) = self.stage.get() { Some(refusal) } else { None }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.stage.get() == Stage::Complete
    }
}

pub struct BodyStream {
    source: Source,
    length: Option<u64>,
    pub flow: Rc<Flow>,
}

enum Source {
    Client(Client),
    File(LocalBoxStream<'static, Result<Bytes, Refusal>>),
}

struct Client {
    incoming: Incoming,
    link: Rc<Link>,
    limits: BodyLimits,
    /// Only the time in which the client was waited for counts against it.
    waited: Duration,
    waiting: Option<(Upload, Instant, Pin<Box<Sleep>>)>,
}

impl BodyStream {
    pub(super) fn from_client(incoming: Incoming, link: &Rc<Link>, limits: BodyLimits) -> Self {
        let length = incoming.size_hint().exact();
        let client = Client { incoming, link: link.clone(), limits, waited: Duration::ZERO, waiting: None };
        Self { source: Source::Client(client), length, flow: Rc::default() }
    }

    pub(super) fn from_file(file: &TempFile) -> Self {
        let next = async |mut file: FileReader| if file.is_done() { None } else { Some((file.next().await, file)) };
        let source = Source::File(stream::unfold(file.into(), next).boxed_local());
        Self { source, length: Some(file.length()), flow: Rc::default() }
    }

    pub fn length(&self) -> Option<u64> {
        self.length
    }

    pub fn poll_next(&mut self, context: &mut Context) -> Poll<Result<Option<Bytes>, Refusal>> {
        let Flow { length, stage } = &*self.flow;
        let next = match &mut self.source {
            Source::File(parts) => ready!(parts.poll_next_unpin(context)).transpose(),
            Source::Client(client) => {
                stage.set(Stage::AwaitingClient);
                ready!(client.poll_next(context, length.get()))
            }
        };
        length.update(|length| length + next.iter().flatten().map(|part| part.len() as u64).sum::<u64>());
        stage.set(match next {
            Ok(Some(_)) if Some(length.get()) != self.length => Stage::Moving,
            Ok(_) => Stage::Complete,
            Err(refusal) => Stage::Refused(refusal),
        });
        Poll::Ready(next)
    }
}

impl Client {
    fn poll_next(&mut self, context: &mut Context, received: u64) -> Poll<Result<Option<Bytes>, Refusal>> {
        let (upload, since, timer) = self.waiting.get_or_insert_with(|| {
            let timer = tokio::time::sleep(self.limits.patience(received, self.waited));
            (Upload::new(&self.link), Instant::now(), Box::pin(timer))
        });
        let next = match upload.poll_chunk(&mut self.incoming, context) {
            Poll::Ready(next) => next,
            Poll::Pending => Err(ready!(timer.as_mut().poll(context).map(|()| Refusal::BodyTimeout))),
        };
        self.waited += since.elapsed();
        self.waiting = None;
        let is_too_long = |part: &Bytes| received + part.len() as u64 > self.limits.max_body as u64;
        Poll::Ready(if next.iter().flatten().any(is_too_long) { Err(Refusal::BodyTooLarge) } else { next })
    }
}
