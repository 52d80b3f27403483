//! A request's events, from its bytes to their commit: `open`, `read`, any edits by scripts, and `commit`.

mod call;
mod job;
mod labels;
mod masking;
mod reading;
mod records;
mod rules;
mod source;
mod store;
mod verdict;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

pub use job::Treatment;
pub use records::{Ending, Recording};
pub use rules::Rules;
pub use source::{Settings as SourceSettings, Source, Sources};
pub use store::{Store, Unstored};

use crate::beacon::Batch;
use crate::journal::Entries;
use crate::request::Refusal;
use crate::variables::{Findings, Payload};
use call::Call;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Pending,
    /// A script has yet to let the events pass. A client must not get past it by hanging up.
    AwaitingScript,
    /// A script has turned the events down, or their key is wrong.
    Denied,
    /// Whatever was to be recorded of the request has been, or its client has been told that it could not.
    Committed,
}

#[derive(Default)]
pub struct Intake {
    state: State,
    /// Set from when the request reaches a route that takes events.
    call: Option<Call>,
    /// The rules that `batch` was decoded by. Its events are recorded wherever a script sends the request next.
    read_by: Option<&'static Rules>,
    source: Option<&'static Source>,
    /// How long the source's rate limit has its client wait.
    pub wait: Duration,
    pub batch: Batch,
    /// A script has changed members of the events, so what was taken from them must be taken again.
    pub is_edited: bool,
    /// What `batch` was first decoded from, in case a script changes it and then fails.
    input: Bytes,
    pub findings: Findings,
    /// The most that its records may take.
    record_limit: usize,
    /// What scripts have sent, until it is committed.
    pub outbox: Entries,
    /// Shared by a request and its subrequests, and set if one of them could not commit its records.
    loss: Option<Rc<Cell<Option<Refusal>>>>,
}

impl Intake {
    pub fn state(&self) -> State {
        self.state
    }

    pub fn source(&self) -> Option<&'static Source> {
        self.source
    }

    pub fn has_read_events(&self) -> bool {
        self.read_by.is_some()
    }

    /// Says what is to become of the events, if there are any and they have not been committed.
    pub fn set_state(&mut self, state: State) {
        if self.has_read_events() && self.state != State::Committed {
            self.state = state;
        }
    }

    /// No script has turned the events down.
    pub fn let_pass(&mut self) {
        if self.state == State::AwaitingScript {
            self.state = State::Pending;
        }
    }

    /// An intake for a subrequest. If that loses its records, this one's commit fails too.
    pub fn for_subrequest(&mut self) -> Self {
        Self { loss: Some(self.loss.get_or_insert_default().clone()), ..Self::default() }
    }

    /// Makes the commit fail, and with it the request, because something that a script sent cannot be kept.
    pub fn refuse_commit(&mut self, refusal: Refusal) {
        self.loss.get_or_insert_default();
        self.note_loss(refusal);
    }

    pub fn note_loss(&self, refusal: Refusal) {
        self.loss.iter().for_each(|loss| loss.update(|earlier| earlier.or(Some(refusal))));
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        let payload = if let Payload::Replaced(text) = &self.findings.payload { text.len() } else { 0 };
        self.batch.size() + self.outbox.capacity() + payload
    }
}
