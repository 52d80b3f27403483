//! One request on a connection to an upstream: its body goes out while the reply comes in, each at its reader's pace.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use hyper::Response;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::connection::Connection;
use super::{BUFFERS, STREAMING};
use crate::request::{BodyStream, Flow, Hold, Refusal, Tunnel};

pub enum Failure {
    /// The upstream has seen nothing of the request.
    Unreachable(io::Error),
    /// A kept connection was closed before any reply.
    Stale,
    Broken(anyhow::Error),
    Silent,
    /// The fault is not the upstream's.
    Refused(Refusal),
}

pub enum Outgoing {
    Whole(Option<Bytes>),
    Stream(Box<BodyStream>),
}

impl Body for Outgoing {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready(bytes.take().map(|bytes| Ok(Frame::data(bytes)))),
            Self::Stream(stream) => stream.poll_next(context).map(|next| {
                next.map_err(|refusal| io::Error::other(refusal.label())).transpose().map(|part| part.map(Frame::data))
            }),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(None))
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Self::Stream(stream) => stream.length().map(SizeHint::with_exact).unwrap_or_default(),
        }
    }
}

/// The connection, while it has a request.
struct Line {
    connection: Connection,
    upload: Option<Rc<Flow>>,
    timeout: Duration,
}

pub struct Call {
    /// Absent once the reply has ended.
    line: Option<Line>,
    body: Incoming,
    memory: Hold,
}

impl Line {
    /// hyper's connection and `work` wake each other, so each round gives both a turn.
    fn poll<T>(&mut self, context: &mut Context, mut work: impl FnMut(&mut Context) -> Poll<T>) -> Poll<T> {
        if let Poll::Ready(outcome) = work(&mut Context::from_waker(Waker::noop())) {
            return Poll::Ready(outcome);
        }
        self.connection.drive(context);
        work(context)
    }

    /// The upstream's silence does not count while the request's body moves, or waits for its client.
    async fn wait<T>(&mut self, mut work: impl FnMut(&mut Context) -> Poll<hyper::Result<T>>) -> Result<T, Failure> {
        loop {
            let sent = self.upload.as_ref().map(|flow| flow.length.get());
            let outcome = tokio::time::timeout(self.timeout, poll_fn(|context| self.poll(context, &mut work))).await;
            match (outcome, self.upload.as_deref()) {
                (Ok(Ok(value)), _) => return Ok(value),
                (_, Some(flow)) if let Some(refusal) = flow.refusal() => return Err(Failure::Refused(refusal)),
                (Ok(Err(error)), _) => return Err(Failure::Broken(error.into())),
                (Err(_), Some(flow)) if flow.awaits_client() || Some(flow.length.get()) != sent => {}
                (Err(_), _) => return Err(Failure::Silent),
            }
        }
    }
}

impl Call {
    pub(super) async fn start(
        mut connection: Connection,
        request: hyper::Request<Outgoing>,
        timeout: Duration,
        memory: Hold,
    ) -> Result<(Response<()>, Self), Failure> {
        let upload = if let Outgoing::Stream(stream) = request.body() { Some(stream.flow.clone()) } else { None };
        let mut response = pin!(connection.sender.send_request(request));
        // As with replies, a worker prepares all its ready requests and then writes them all, which suits the CPU's caches.
        let mut has_yielded = false;
        poll_fn(|context| {
            if std::mem::replace(&mut has_yielded, true) {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
        let mut line = Line { connection, upload, timeout };
        let (head, body) = match line.wait(|context| response.as_mut().poll(context)).await {
            Err(Failure::Broken(_)) if line.connection.is_reused => return Err(Failure::Stale),
            response => response?.into_parts(),
        };
        Ok((Response::from_parts(head, ()), Self { line: Some(line), body, memory }))
    }

    /// What has arrived of the body, without waiting, and whether that is all.
    pub fn take_received(&mut self) -> Result<(Bytes, bool), Refusal> {
        let line = self.line.as_mut().ok_or(Refusal::UpstreamFailed)?;
        let body = &mut self.body;
        let part = match line.poll(&mut Context::from_waker(Waker::noop()), |context| poll_part(body, context)) {
            Poll::Ready(part) => self.settle(part.map_err(|error| Failure::Broken(error.into())))?,
            Poll::Pending => (Bytes::new(), false),
        };
        if !part.1 {
            self.memory.resize(STREAMING)?;
        }
        Ok(part)
    }

    /// The next part, and whether it is the last.
    pub async fn next(&mut self) -> Result<(Bytes, bool), Refusal> {
        let (line, body) = (self.line.as_mut().ok_or(Refusal::UpstreamFailed)?, &mut self.body);
        let part = line.wait(|context| poll_part(body, context)).await;
        self.settle(part)
    }

    /// The connection, after a reply that has switched protocols.
    pub fn into_tunnel(mut self) -> Result<Tunnel, Refusal> {
        let connection = &mut self.line.as_mut().ok_or(Refusal::UpstreamFailed)?.connection;
        connection.drive(&mut Context::from_waker(Waker::noop()));
        connection.tunnel.take().ok_or(Refusal::UpstreamFailed)
    }

    fn settle(&mut self, part: Result<(Bytes, bool), Failure>) -> Result<(Bytes, bool), Refusal> {
        let Some(line) = self.line.take_if(|_| !matches!(part, Ok((_, false)))) else {
            return part.map_err(|_| Refusal::UpstreamFailed);
        };
        let part = part.map_err(|failure| line.connection.upstream.note(&failure))?;
        let size = self.memory.bytes().max(BUFFERS + 2 * part.0.len());
        line.connection.keep(self.memory.buffers().hold(), size);
        Ok(part)
    }
}

/// Trailers are dropped.
fn poll_part(body: &mut Incoming, context: &mut Context) -> Poll<hyper::Result<(Bytes, bool)>> {
    Pin::new(&mut *body).poll_frame(context).map(|frame| match frame.transpose()? {
        Some(frame) => Ok((frame.into_data().unwrap_or_default(), body.is_end_stream())),
        None => Ok((Bytes::new(), true)),
    })
}
