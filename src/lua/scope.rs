//! What a script can see and change of its request.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bytes::Bytes;
use hyper::header::CONTENT_TYPE;

use super::runtime::Task;
use crate::beacon::Batch;
use crate::beacon::identity::Identity;
use crate::journal::Entry;
use crate::record::Topic;
use crate::request::{Refusal, Reply, Request, headers_size};
use crate::units::KIB;

/// A waiting handler's coroutine and futures. What it keeps in its variables counts against `max_memory`.
const HANDLER: usize = 4 * KIB;

pub struct Scope<'a> {
    pub request: &'a mut Request,
    pub reply: &'a mut Reply,
    pub identity: &'a mut Identity,
    pub batch: &'a mut Batch,
    pub context: &'a mut Context,
    /// Body bytes that have been sent.
    pub streamed: u64,
    /// The topics that the route lists.
    pub topics: &'static [Topic],
}

impl Scope<'_> {
    /// A script's reply is plain text unless it has said otherwise.
    pub fn begin_output(&mut self) {
        self.context.has_output = true;
        if !(self.context.has_chosen_type
            || self.has_bodiless_status()
            || self.reply.headers.contains_key(CONTENT_TYPE))
        {
            self.reply.set(CONTENT_TYPE, "text/plain");
        }
    }

    /// Counts all that the request holds as buffered, before its script waits.
    pub(super) fn charge(&mut self) -> Result<(), Refusal> {
        let Self { request, reply, batch, context, .. } = self;
        let events = *context.batch_size.get_or_insert_with(|| batch.size());
        let size = request.size() + events + context.size() + headers_size(&reply.headers) + reply.body.len();
        // The client has been told that all is well, so what the script has yet to send must not be lost.
        if context.has_ended_reply {
            request.hold.set(size);
            return Ok(());
        }
        let charged = request.hold.resize(size);
        // The caller of a subrequest might answer 200 for events that were refused.
        if let Some(lost_records) = context.lost_records.as_ref().filter(|_| request.depth > 0) {
            lost_records.update(|earlier| earlier.or(charged.err()));
        }
        charged
    }

    pub(super) fn has_bodiless_status(&self) -> bool {
        matches!(self.reply.status.as_u16(), 204 | 304)
    }
}

type Variables = Vec<(Vec<u8>, Option<Vec<u8>>)>;

/// What a request carries for its scripts and its variables. Other requests have none.
#[derive(Default)]
pub struct Context {
    pub(super) task: Option<Task>,
    /// Those that have been set, and the groups of the route's regex.
    pub(super) variables: Variables,
    /// Where a subrequest also sets its variables, for its caller to take.
    pub(super) shared_variables: Option<Rc<RefCell<Variables>>>,
    /// `$args` is then empty, not unset, if there is no query.
    pub(super) has_set_args: bool,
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
    pub outbox: Outbox,
    /// For a subrequest, its caller's.
    pub inherited_identity: Identity,
    /// A handler has begun the reply, so no later one may.
    pub has_output: bool,
    /// Shared by a request and its subrequests: how all are refused once one could not commit its records.
    pub lost_records: Option<Rc<Cell<Option<Refusal>>>>,
}

impl Context {
    /// The first line of the first error that a handler ended in.
    pub fn error(&self) -> Option<&str> {
        self.task.as_ref()?.error.as_deref()
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        let variables = self.variables.iter().map(|(name, value)| name.len() + value.as_ref().map_or(0, Vec::len));
        let output = self.output.capacity() + self.output_ends.capacity() * size_of::<usize>() + self.chunk.0.len();
        let outbox = self.outbox.size + self.outbox.messages.capacity() * size_of::<Message>();
        HANDLER + variables.sum::<usize>() + output + outbox
    }

    pub fn set_variable(&mut self, name: &[u8], value: Option<Vec<u8>>) {
        let set = |variables: &mut Variables, value| match variables.iter_mut().find(|(known, _)| known == name) {
            Some((_, old)) => *old = value,
            None => variables.push((name.into(), value)),
        };
        if let Some(shared) = &self.shared_variables {
            set(&mut shared.borrow_mut(), value.clone());
        }
        set(&mut self.variables, value);
    }
}

/// A topic, a key and a payload.
type Message = (&'static Topic, Vec<u8>, Vec<u8>);

/// What scripts have sent, until it is committed.
#[derive(Default)]
pub struct Outbox {
    messages: Vec<Message>,
    size: usize,
}

impl Outbox {
    pub fn push(&mut self, topic: &'static Topic, key: &[u8], payload: Vec<u8>) {
        self.size += crate::journal::entry_size(topic, key, payload.len());
        self.messages.push((topic, key.into(), payload));
    }

    /// The room that it takes in the journal.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn entries(&self, time: i64) -> impl ExactSizeIterator<Item = Entry<'_>> {
        self.messages.iter().map(move |(topic, key, payload)| Entry { topic, key, time, payload })
    }
}
