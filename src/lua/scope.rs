//! What a script can see and change of its request.

use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};

use super::runtime::Task;
use crate::beacon::Redaction;
use crate::beacon::identity::Identity;
use crate::intake::Intake;
use crate::record::Topic;
use crate::request::{Refusal, Reply, Request, headers_size};
use crate::units::KIB;
use crate::variables::{Values, View};

/// A waiting handler's coroutine and futures. What it keeps in its variables counts against `max_memory`.
const HANDLER: usize = 4 * KIB;

pub struct Scope<'a> {
    pub request: &'a mut Request,
    pub reply: &'a mut Reply,
    pub identity: &'a mut Identity,
    pub intake: &'a mut Intake,
    pub values: &'a mut Values,
    pub context: &'a mut Context,
    /// Body bytes that have been sent.
    pub streamed: u64,
    pub default_type: Option<&'static HeaderValue>,
    /// The topics that the route lists.
    pub topics: &'static [Topic],
    pub redaction: &'static Redaction,
}

impl Scope<'_> {
    /// A script's reply is plain text unless it has said otherwise.
    pub fn begin_output(&mut self) {
        self.context.has_output = true;
        if !(self.context.has_chosen_type
            || self.reply.has_bodiless_status()
            || self.reply.headers.contains_key(CONTENT_TYPE))
        {
            let plain = HeaderValue::from_static("text/plain");
            self.reply.headers.insert(CONTENT_TYPE, self.default_type.cloned().unwrap_or(plain));
        }
    }

    /// Counts all that the request holds as buffered, before its script waits.
    pub(super) fn charge(&mut self) -> Result<(), Refusal> {
        let Self { request, reply, intake, values, context, .. } = self;
        let events = *context.batch_size.get_or_insert_with(|| intake.batch.size()) + intake.outbox.capacity();
        let size =
            request.size() + events + values.size() + context.size() + headers_size(&reply.headers) + reply.body.len();
        // The client has been told that all is well, so what the script has yet to send must not be lost.
        if context.has_ended_reply {
            request.hold.set(size);
            return Ok(());
        }
        let charged = request.hold.resize(size);
        // The caller of a subrequest might answer 200 for events that were refused.
        if let (Err(refusal), 1..) = (charged, request.depth) {
            intake.note_loss(refusal);
        }
        charged
    }

    pub(super) fn view(&self) -> View<'_> {
        let Self { request, reply, identity, values, .. } = self;
        View { streamed: self.streamed, ..View::new(request, reply, identity, values) }
    }
}

/// What a request carries for its scripts. Other requests have none.
#[derive(Default)]
pub struct Context {
    pub(super) task: Option<Task>,
    /// A script has set `Content-Type`, or removed it.
    pub(super) has_chosen_type: bool,
    /// `ngx.eof()` has been called.
    pub(super) has_ended_reply: bool,
    /// Measured once for each handler, because one may wait for each of thousands of events.
    pub(super) batch_size: Option<usize>,
    /// What has been printed, and where each call's part of it ends.
    pub output: Vec<u8>,
    pub output_ends: Vec<usize>,
    /// `ngx.arg` of a body filter.
    pub chunk: (Bytes, bool),
    /// A handler has begun the reply, so no later one may.
    pub has_output: bool,
    /// The error of a light thread that nobody waited for.
    pub(super) unwaited_error: Option<String>,
}

impl Context {
    /// The first line of the first error that a handler or one of its threads ended in.
    pub fn error(&self) -> Option<&str> {
        self.task.as_ref()?.error.as_deref().or(self.unwaited_error.as_deref())
    }

    /// Lets another handler make the reply.
    pub fn forget_output(&mut self) {
        (self.output, self.output_ends, self.has_output, self.has_chosen_type) = Default::default();
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        HANDLER + self.output.capacity() + self.output_ends.capacity() * size_of::<usize>() + self.chunk.0.len()
    }
}
