//! One request with all that the phases have made of it, and the way out for its reply.

use std::cell::Cell;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use bytes::Bytes;
use hyper::header::{CONNECTION, CONTENT_LENGTH, HeaderValue};
use hyper::{Method, Response, StatusCode, Version};
use tokio::sync::mpsc;

use super::gzip::Gzip;
use super::sdk::Call;
use super::{Route, Worker, account, body_filter, header_filter, log};
use crate::beacon::Batch;
use crate::beacon::identity::Identity;
use crate::lua::{Context, Scope};
use crate::request::{Backlog, Chunk, Part, Refusal, Reply, ReplyBody, Request};

const SPARE_HEADERS: usize = 48;

type HeadSlot = Rc<Cell<Option<Response<ReplyBody>>>>;

enum Outlet {
    /// Nothing has been sent, so the reply can still change.
    Unsent(HeadSlot),
    /// The head is out, and promised this many bytes if it had a `Content-Length`.
    Streaming(mpsc::Sender<Chunk>, Option<u64>),
    Closed,
}

#[derive(PartialEq)]
pub enum Flushed {
    WantsMore,
    /// The head allows no more of a body than there is already.
    IsComplete,
}

pub struct Exchange {
    pub worker: &'static Worker,
    pub route: Option<&'static Route>,
    /// The route that decoded `batch`. Its events are recorded wherever a script sends the request next.
    pub beacon_route: Option<&'static Route>,
    /// Set by a route with a dialect.
    pub call: Option<Box<Call>>,
    pub request: Request,
    pub identity: Identity,
    pub batch: Batch,
    /// What `batch` was first decoded from, in case a script changes it and then fails.
    pub input: Bytes,
    pub reply: Reply,
    pub refusal: Option<Refusal>,
    pub gzip: Option<Box<Gzip>>,
    pub context: Option<Box<Context>>,
    /// A script has answered with an error status, so a beacon makes no record.
    pub is_denied: bool,
    pub is_admitted: bool,
    pub is_filtered: bool,
    is_complete: bool,
    pub is_committed: bool,
    pub is_logged: bool,
    /// Body bytes streamed so far.
    pub streamed: u64,
    outlet: Outlet,
}

impl Exchange {
    pub fn new(worker: &'static Worker, request: Request, context: Option<Box<Context>>, head: HeadSlot) -> Self {
        worker.in_flight.set(worker.in_flight.get() + 1);
        Self {
            worker,
            route: None,
            beacon_route: None,
            call: None,
            request,
            identity: context.as_ref().map(|context| context.inherited_identity.clone()).unwrap_or_default(),
            batch: Batch::default(),
            input: Bytes::new(),
            reply: Reply { headers: worker.spare_headers.take(), ..Reply::default() },
            refusal: None,
            gzip: None,
            context,
            is_denied: false,
            is_admitted: false,
            is_filtered: false,
            is_complete: false,
            is_committed: false,
            is_logged: false,
            streamed: 0,
            outlet: Outlet::Unsent(head),
        }
    }

    pub fn choose_route(&mut self) -> Result<(), Refusal> {
        self.route = Some(self.worker.site.router.choose(&self.request)?);
        self.request.named_route = None;
        Ok(())
    }

    /// The route, for the phases that run only once there is one.
    pub fn route(&self) -> &'static Route {
        self.route.expect("a route was chosen")
    }

    pub fn scope(&mut self) -> Scope<'_> {
        let Self { request, reply, identity, batch, context, streamed, .. } = self;
        let topics = self.beacon_route.or(self.route).and_then(|route| route.topics.as_ref());
        let (context, topics) = (context.get_or_insert_default(), topics.map_or(&[][..], |topics| &topics.listed));
        Scope { request, reply, identity, batch, context, streamed: *streamed, topics }
    }

    /// The memory that it takes, which a phase must charge to `request.hold` before it waits.
    pub fn size(&self) -> usize {
        let (context, gzip) =
            (self.context.as_deref().map_or(0, Context::size), self.gzip.as_ref().map_or(0, |_| Gzip::SIZE));
        self.request.size() + self.batch.size() + context + gzip
    }

    pub fn has_failed_script(&self) -> bool {
        self.context.as_ref().is_some_and(|context| context.error().is_some())
    }

    pub fn is_unsent(&self) -> bool {
        matches!(self.outlet, Outlet::Unsent(_))
    }

    /// Closes the connection with no reply, or no more of it.
    pub fn hang_up(&mut self) {
        self.reply.status = StatusCode::from_u16(444).expect("a valid status");
        self.outlet = Outlet::Closed;
    }

    /// Replaces the reply, or breaks it off if its head is out. The client is told of failure either way.
    pub fn refuse(&mut self, refusal: Refusal) {
        (self.refusal, self.gzip) = (Some(refusal), None);
        if self.is_unsent() {
            self.reply = refusal.into();
            if let Some(call) = &self.call {
                call.refuse(refusal, &mut self.request, &mut self.reply);
            }
            header_filter::add_own_headers(self);
        } else {
            self.reply.body = Bytes::new();
            self.outlet = Outlet::Closed;
        }
    }

    /// Sends the head and the body so far, waiting while the client is behind.
    pub async fn flush(&mut self) -> Result<Flushed, Refusal> {
        header_filter::run(self, false)?;
        if self.is_unsent() && self.is_bodiless() {
            return Ok(Flushed::IsComplete);
        }
        body_filter::run(self, false)?;
        let length = match self.outlet {
            Outlet::Unsent(_) => self.reply.declared_length(),
            Outlet::Streaming(_, length) => length,
            Outlet::Closed => return Err(Refusal::Abandoned),
        };
        // Whatever would complete the reply waits for the log phase.
        if length.is_some_and(|length| self.streamed + self.reply.body.len() as u64 >= length) {
            return Ok(Flushed::IsComplete);
        }
        if self.is_unsent() {
            let (sender, body) = ReplyBody::streamed(self.request.link.clone());
            self.send_head(body, Outlet::Streaming(sender, length));
        }
        if let Outlet::Streaming(sender, _) = &self.outlet
            && !self.reply.body.is_empty()
        {
            let part = mem::take(&mut self.reply.body);
            let part = self.gzip.as_mut().map(|gzip| gzip.compress(&part, false)).unwrap_or(part);
            self.streamed += part.len() as u64;
            sender.try_send(Chunk::More(Part::new(part, &self.request.link))).map_err(|_| Refusal::Abandoned)?;
            // While it waits for the client, all that it holds can be evicted with the connection.
            self.request.hold.set(0);
            let backlog = Backlog::new(&self.request.link, self.size());
            // Leaves room for the next chunk. An HTTP/2 client can stall a stream without stalling its socket.
            let room = tokio::time::timeout(self.worker.site.send_timeout, sender.reserve()).await;
            drop(backlog);
            self.request.hold.set(self.size());
            room.ok().and_then(Result::ok).ok_or(Refusal::Abandoned)?;
        }
        Ok(Flushed::WantsMore)
    }

    /// The content has no more to say: the filters see what is left of the reply.
    pub fn complete(&mut self) -> Result<(), Refusal> {
        if !mem::replace(&mut self.is_complete, true) {
            header_filter::run(self, true)?;
            body_filter::run(self, true)?;
            self.seal();
        }
        Ok(())
    }

    /// Makes what is left of the body final: compressed, and true to the length that the head gives.
    fn seal(&mut self) {
        if self.is_unsent()
            && self.is_bodiless()
            && (self.gzip.is_some() || self.reply.headers.contains_key(CONTENT_LENGTH))
        {
            return self.reply.body.clear();
        }
        let reply = &mut self.reply;
        if let Some(mut gzip) = self.gzip.take() {
            reply.body = gzip.compress(&reply.body, true);
        }
        let length = if let Outlet::Streaming(_, length) = self.outlet { length } else { reply.declared_length() };
        if let Some(length) = length {
            reply.body.truncate(usize::try_from(length - self.streamed).unwrap_or(usize::MAX));
            if matches!(self.outlet, Outlet::Unsent(_)) && (reply.body.len() as u64) < length {
                reply.headers.remove(CONTENT_LENGTH);
            }
        }
    }

    /// Hands the rest of the reply to the connection.
    pub fn finish(&mut self) {
        let last = mem::take(&mut self.reply.body);
        self.streamed += last.len() as u64;
        if let Outlet::Streaming(sender, _) = &self.outlet {
            let _ = sender.try_send(Chunk::Last(Part::new(last, &self.request.link)));
            self.outlet = Outlet::Closed;
        } else {
            self.send_head(ReplyBody::whole(last, self.request.link.clone()), Outlet::Closed);
        }
    }

    fn is_bodiless(&self) -> bool {
        self.request.head.method == Method::HEAD || matches!(self.reply.status.as_u16(), 204 | 304)
    }

    fn send_head(&mut self, body: ReplyBody, next: Outlet) {
        let Outlet::Unsent(slot) = mem::replace(&mut self.outlet, next) else { return };
        let mut response = Response::new(body);
        *response.status_mut() = self.reply.status;
        // A script may read the headers after they have gone.
        let headers = &mut self.reply.headers;
        *response.headers_mut() =
            if self.context.is_some() && !self.is_logged { headers.clone() } else { mem::take(headers) };
        let has_unread_body = self.request.body.is_unread();
        self.request.link.has_unread_input.set(has_unread_body);
        self.request.link.ends_replies_by_closing.set(self.request.head.version == Version::HTTP_10);
        if self.request.head.version == Version::HTTP_2 {
            self.request.body.discard(&self.request.link);
        } else if has_unread_body || self.worker.is_draining.get() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        slot.set(Some(response));
    }
}

impl Drop for Exchange {
    /// hyper drops a request's future when its connection goes.
    fn drop(&mut self) {
        if !self.is_logged {
            self.refusal.get_or_insert(Refusal::Abandoned);
            // A script that was still deciding must not be passed by hanging up.
            self.is_denied |= !self.is_admitted && self.context.is_some();
            let _ = catch_unwind(AssertUnwindSafe(|| log::run(self)));
        }
        if self.request.depth == 0 {
            account::run(self);
        }
        self.worker.in_flight.set(self.worker.in_flight.get() - 1);
        let headers = &mut self.request.head.headers;
        if headers.capacity() <= SPARE_HEADERS {
            headers.clear();
            self.worker.spare_headers.set(mem::take(headers));
        }
    }
}
