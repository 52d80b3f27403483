//! Moves what a sink returns out of the way of its other records: to a waiting stream if it can be sent later, and
//! aside if it never can.

use std::collections::HashSet;
use std::mem;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::{Returns, Sink, aside, causes};
use crate::journal::{Cursor, Waiting};
use crate::units::MIB;

const WRITE_INTERVAL: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(1);
const BUFFER: usize = 8 * MIB;
/// How many failing destinations, and how many refusals, the log names.
const MAX_REPORTED: usize = 100;

enum State {
    Working,
    /// The disk takes no records. `resent` are the marks of those that the sink has been given again instead.
    Failing {
        error: String,
        resent: Range<u64>,
    },
}

pub struct Diversion {
    pub returns: Returns,
    sink: String,
    /// Absent for a sink that has been removed, whose records all go aside.
    waiting: Option<Waiting>,
    aside: aside::Settings,
    state: State,
    write_at: Instant,
    /// Records that have gone to waiting streams, and that cursors have yet to pass.
    moved: usize,
    was_blocked: bool,
    /// The destinations and topics in the log, with their causes.
    reported_deferrals: HashSet<(String, String)>,
    reported_refusals: HashSet<(String, String)>,
}

impl Diversion {
    pub fn new(sink: &str, waiting: Option<Waiting>, aside: aside::Settings) -> Self {
        Self {
            returns: Returns::default(),
            sink: sink.into(),
            waiting,
            aside,
            state: State::Working,
            write_at: Instant::now(),
            moved: 0,
            was_blocked: false,
            reported_deferrals: HashSet::new(),
            reported_refusals: HashSet::new(),
        }
    }

    pub fn wants_more(&self) -> bool {
        matches!(self.state, State::Working) && self.returns.size() < BUFFER
    }

    /// Whether more live records may be moved to waiting streams.
    pub fn has_room(&self) -> bool {
        self.waiting.as_ref().is_some_and(|waiting| waiting.has_room(self.returns.size()))
    }

    /// Forgets what it holds, which the cursors will read again.
    pub fn rewind(&mut self) {
        (self.returns, self.state, self.moved) = (Returns::default(), State::Working, 0);
    }

    /// How many of the records that cursors have just passed were not moved to a waiting stream.
    pub fn less_moved(&mut self, passed: usize) -> usize {
        let moved = self.moved.min(passed);
        self.moved -= moved;
        passed - moved
    }

    /// Tells the log when the last failing destination has recovered.
    pub fn note_blockage(&mut self, is_blocked: bool) {
        if mem::replace(&mut self.was_blocked, is_blocked) && !is_blocked {
            self.reported_deferrals.clear();
            causes::note(&self.sink, None);
            tracing::info!("sink {}: delivering again, to every destination", self.sink);
        }
    }

    /// Writes what it holds, if it is time to. Returns whether it is now responsible for no record.
    pub fn settle(&mut self, sink: &mut dyn Sink, mark: u64, started: impl FnMut(Cursor)) -> anyhow::Result<bool> {
        if matches!(&self.state, State::Failing { resent, .. } if !sink.has_confirmed(resent, mark)) {
            return Ok(false);
        }
        if !self.returns.is_empty() {
            let is_full = matches!(self.state, State::Working) && !self.wants_more();
            if !is_full && Instant::now() < self.write_at {
                return Ok(false);
            }
            self.report();
            let moved = self.moved;
            let written = self.write(started);
            if let Some(waiting) = self.waiting.as_ref().filter(|_| self.moved > moved) {
                waiting.sync().context("cannot sync spill_dir")?;
            }
            self.write_at = Instant::now() + if written.is_ok() { WRITE_INTERVAL } else { RETRY };
            if let Err(error) = written {
                self.resend(sink, format!("{error:#}"));
                return Ok(false);
            }
        }
        if let State::Failing { .. } = mem::replace(&mut self.state, State::Working) {
            tracing::info!("sink {}: delivering again", self.sink);
        }
        Ok(true)
    }

    /// What it has written is no longer held, even if it then fails.
    fn write(&mut self, mut started: impl FnMut(Cursor)) -> anyhow::Result<()> {
        while let Some(group) = self.returns.deferred.first_entry() {
            let waiting = self.waiting.as_mut().context("it has no waiting streams")?;
            waiting.append(group.key(), &group.get().entries, &mut started)?;
            self.moved += group.remove().entries.len();
        }
        while let Some(group) = self.returns.refused.first_entry() {
            aside::keep(&self.aside, &group.get().entries)?;
            group.remove();
        }
        Ok(())
    }

    /// If the disk takes no records, they are resent from memory, so that fixing the disk or the sink ends the stall.
    fn resend(&mut self, sink: &mut dyn Sink, error: String) {
        if !matches!(&self.state, State::Failing { error: known, .. } if *known == error) {
            tracing::error!("sink {}: {error}; its records wait in the journal", self.sink);
        }
        let first = sink.mark();
        self.returns.resend_deferred(sink);
        self.state = State::Failing { error, resent: first..sink.mark() };
    }

    fn report(&mut self) {
        let is_news = |reported: &mut HashSet<_>, name: &String, cause: &String| {
            reported.len() < MAX_REPORTED && reported.insert((name.clone(), cause.clone()))
        };
        let (sink, folder) = (&self.sink, self.aside.folder.display());
        for (destination, returned) in &self.returns.deferred {
            if is_news(&mut self.reported_deferrals, destination, &returned.cause) {
                tracing::warn!("sink {sink}: {destination}: {}; its records wait, and the rest go on", returned.cause);
                causes::note(sink, Some(format!("{destination}: {}", returned.cause)));
            }
        }
        for (topic, returned) in &self.returns.refused {
            if is_news(&mut self.reported_refusals, topic, &returned.cause) {
                tracing::error!("sink {sink}: {}; they are set aside in {folder}", returned.cause);
            }
        }
    }
}
