//! One request with all that the phases have made of it, and the way out for its reply.

use std::cell::Cell;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use hyper::header::{CONNECTION, CONTENT_LENGTH, HeaderValue};
use hyper::{Method, Response};
use tokio::sync::mpsc;

use super::gzip::Gzip;
use super::{Route, Worker, header_filter, log};
use crate::beacon::Batch;
use crate::beacon::identity::Identity;
use crate::request::{Chunk, Refusal, Reply, ReplyBody, Request};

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
    pub request: Request,
    pub identity: Identity,
    pub batch: Batch,
    pub reply: Reply,
    pub refusal: Option<Refusal>,
    pub gzip: Option<Box<Gzip>>,
    pub is_filtered: bool,
    pub is_logged: bool,
    /// Body bytes streamed so far.
    pub streamed: u64,
    outlet: Outlet,
}

impl Exchange {
    pub fn new(worker: &'static Worker, request: Request, head: HeadSlot) -> Self {
        worker.in_flight.set(worker.in_flight.get() + 1);
        Self {
            worker,
            route: None,
            request,
            identity: Identity::default(),
            batch: Batch::default(),
            reply: Reply::default(),
            refusal: None,
            gzip: None,
            is_filtered: false,
            is_logged: false,
            streamed: 0,
            outlet: Outlet::Unsent(head),
        }
    }

    pub fn choose_route(&mut self) -> Result<(), Refusal> {
        self.route = Some(self.worker.site.router.choose(&self.request)?);
        Ok(())
    }

    /// The route, for the phases that run only once there is one.
    pub fn route(&self) -> &'static Route {
        self.route.expect("a route was chosen")
    }

    /// Replaces the reply, or breaks it off if its head is out. The client is told of failure either way.
    pub fn refuse(&mut self, refusal: Refusal) {
        (self.refusal, self.gzip) = (Some(refusal), None);
        if matches!(self.outlet, Outlet::Unsent(_)) {
            self.reply = refusal.into();
            header_filter::add_own_headers(self);
        } else {
            self.reply.body.clear();
            self.outlet = Outlet::Closed;
        }
    }

    /// Sends the head and the body so far, waiting while the client is behind.
    pub async fn flush(&mut self) -> Result<Flushed, Refusal> {
        header_filter::run(self, false)?;
        let (length, is_bodiless) = match self.outlet {
            Outlet::Unsent(_) => (self.reply.declared_length(), self.is_bodiless()),
            Outlet::Streaming(_, length) => (length, false),
            Outlet::Closed => return Err(Refusal::Abandoned),
        };
        // Whatever would complete the reply waits for the log phase.
        if is_bodiless || length.is_some_and(|length| self.streamed + self.reply.body.len() as u64 >= length) {
            return Ok(Flushed::IsComplete);
        }
        if matches!(self.outlet, Outlet::Unsent(_)) {
            let (sender, body) = ReplyBody::streamed(self.request.link.clone());
            self.send_head(body, Outlet::Streaming(sender, length));
        }
        if let Outlet::Streaming(sender, _) = &self.outlet
            && !self.reply.body.is_empty()
        {
            let part = mem::take(&mut self.reply.body);
            let part = self.gzip.as_mut().map_or_else(|| part.clone(), |gzip| gzip.compress(&part, false));
            self.streamed += part.len() as u64;
            sender.send(Chunk::More(part)).await.map_err(|_| Refusal::Abandoned)?;
            // Leaves room for the last chunk, which is sent without waiting.
            drop(sender.reserve().await);
        }
        Ok(Flushed::WantsMore)
    }

    /// Makes what is left of the body final: compressed, and true to the length that the head gives.
    pub fn seal(&mut self) {
        if matches!(self.outlet, Outlet::Unsent(_))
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
        if let Outlet::Streaming(sender, _) = &self.outlet {
            let _ = sender.try_send(Chunk::Last(last));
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
        *response.headers_mut() = mem::take(&mut self.reply.headers);
        let has_unread_body = self.request.body.is_unread();
        self.request.link.has_unread_input.set(has_unread_body);
        if has_unread_body || self.worker.is_draining.get() {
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
            let _ = catch_unwind(AssertUnwindSafe(|| log::run(self)));
        }
        self.worker.count(self.reply.status, self.refusal);
        self.worker.in_flight.set(self.worker.in_flight.get() - 1);
    }
}
