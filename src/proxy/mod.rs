//! Passes a request on to other HTTP servers: chooses an `upstream`, and follows the `call` on one of its connections.

mod call;
mod connection;
mod headers;
mod upstream;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use hyper::{Method, Response};

pub use call::Call;
pub use connection::sweep;
pub use headers::{is_hop_by_hop, outgoing_headers, remove_headers, wants_websocket};
pub use upstream::Upstream;

use crate::request::{BodyLimits, Hold, Refusal, Request};
use crate::units::KIB;
use call::{Failure, Outgoing};
use connection::Connection;

/// hyper's buffers for a connection that carries short messages.
const BUFFERS: usize = 24 * KIB;
/// The same for one that streams, with the part that is being handed on.
const STREAMING: usize = 4 * connection::MAX_BUFFER;

pub struct Upstreams {
    /// The backups come last.
    pub all: Vec<Upstream>,
    pub primaries: usize,
    pub turn: AtomicUsize,
    pub connect_timeout: Duration,
    pub read_timeout: Duration,
}

impl Upstreams {
    /// `head_for` makes the request's head for one upstream. Returns the last that was tried, and its answer.
    pub async fn send(
        &'static self,
        request: &mut Request,
        limits: BodyLimits,
        mut head_for: impl FnMut(&Request, &'static Upstream) -> Result<hyper::Request<()>, Refusal>,
    ) -> (&'static Upstream, Result<(Response<()>, Call), Refusal>) {
        let mut last = (&self.all[0], Refusal::UpstreamFailed);
        for upstream in self.order() {
            let mut may_reuse = true;
            let failure = loop {
                let head = match head_for(request, upstream) {
                    Ok(head) => head,
                    Err(refusal) => return (upstream, Err(refusal)),
                };
                match self.try_once(upstream, request, head, limits, may_reuse).await {
                    Ok(answer) => return (upstream, Ok(answer)),
                    // An upstream may close a kept connection at any moment, and that is no fault of its own.
                    Err(Failure::Stale) if is_repeatable(request) => may_reuse = false,
                    Err(failure) => break failure,
                }
            };
            last = (upstream, upstream.note(&failure));
            match failure {
                Failure::Unreachable(_) => {}
                Failure::Broken(_) | Failure::Silent if is_repeatable(request) => {}
                _ => break,
            }
        }
        (last.0, Err(last.1))
    }

    /// The primaries take turns. Those that have failed lately come after all others.
    fn order(&self) -> impl Iterator<Item = &Upstream> {
        let first = if self.primaries > 1 { self.turn.fetch_add(1, Relaxed) % self.primaries } else { 0 };
        let (primaries, backups) = self.all.split_at(self.primaries);
        let mut order: Vec<_> = primaries[first..].iter().chain(&primaries[..first]).chain(backups).collect();
        order.sort_by_key(|upstream| upstream.has_failed_lately());
        order.into_iter()
    }

    async fn try_once(
        &self,
        upstream: &'static Upstream,
        request: &mut Request,
        head: hyper::Request<()>,
        limits: BodyLimits,
        may_reuse: bool,
    ) -> Result<(Response<()>, Call), Failure> {
        let (mut memory, is_long) =
            (Hold::on(&request.link), request.body.is_unread() || request.body.file().is_some());
        memory.grow(if is_long { STREAMING } else { BUFFERS }).map_err(Failure::Refused)?;
        let connection = match may_reuse.then(|| Connection::kept(upstream)).flatten() {
            Some(connection) => connection,
            None => Box::pin(Connection::open(upstream, self.connect_timeout)).await.map_err(Failure::Unreachable)?,
        };
        let body = match request.stream_body(limits).map_err(Failure::Refused)? {
            Some(stream) => Outgoing::Stream(Box::new(stream)),
            None => Outgoing::Whole(Some(Bytes::clone(request.body.bytes())).filter(|bytes| !bytes.is_empty())),
        };
        Call::start(connection, head.map(|()| body), self.read_timeout, memory).await
    }
}

/// Whether a request that an upstream may have seen can be sent again.
fn is_repeatable(request: &Request) -> bool {
    let idempotent = [Method::GET, Method::HEAD, Method::OPTIONS, Method::PUT, Method::DELETE];
    idempotent.contains(&request.head.method) && !request.body.is_passed_on()
}
