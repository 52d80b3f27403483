//! A sink's cursors: whose turn it is, and what each has given the sink that is not yet confirmed.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::diversion::Diversion;
use super::{Settings, Sink};
use crate::journal::{Cursor, Entry, Progress};
use crate::logging::Throttle;
use crate::record::parts::is_part;

/// How many adopted streams take turns with the live ones, so that an old backlog never starves live records.
const ADOPTED_AT_ONCE: usize = 2;
const REST: Duration = Duration::from_secs(1);

/// A stretch of one stream that the sink has been given.
struct Stretch {
    marks: Range<u64>,
    /// The position that follows it.
    end: u64,
    records: usize,
    /// It is one record, sent to find out whether a failing destination has recovered. That may take any time.
    is_probe: bool,
}

#[derive(Clone, Copy)]
enum State {
    Flowing,
    /// An adopted stream that has been read to its end.
    Exhausted,
    Unreadable {
        until: Instant,
    },
    /// Its next record is for a failing destination, and cannot be moved out of the way.
    Blocked {
        until: Instant,
    },
}

struct Lane {
    cursor: Cursor,
    state: State,
    unconfirmed: VecDeque<Stretch>,
}

#[derive(Default)]
pub struct Lanes {
    lanes: Vec<Lane>,
    next_turn: usize,
}

impl Lanes {
    pub fn add(&mut self, cursor: Cursor) {
        self.lanes.push(Lane { cursor, state: State::Flowing, unconfirmed: VecDeque::new() });
    }

    /// Takes on new cursors, and lets go of those that have nothing left to deliver.
    pub fn renew(&mut self, cursors: impl Iterator<Item = Cursor>) {
        cursors.for_each(|cursor| self.add(cursor));
        self.lanes.retain(|lane| !(lane.unconfirmed.is_empty() && lane.cursor.is_finished()));
    }

    pub fn rewind(&mut self) {
        for lane in &mut self.lanes {
            lane.cursor.rewind();
            lane.unconfirmed.clear();
            lane.state = State::Flowing;
        }
    }

    /// Whether nothing but probes awaits confirmation.
    pub fn is_idle(&self) -> bool {
        self.lanes.iter().flat_map(|lane| &lane.unconfirmed).all(|stretch| stretch.is_probe)
    }

    pub fn ask_for_disk(&self) {
        self.lanes.first().inspect(|lane| lane.cursor.ask_for_disk());
    }

    pub fn is_journal_filling(&self) -> bool {
        self.lanes.first().is_some_and(|lane| lane.cursor.is_journal_filling())
    }

    pub fn is_any_blocked(&self) -> bool {
        self.lanes.iter().any(|lane| matches!(lane.state, State::Blocked { .. }))
    }

    /// Gives each lane one turn, for as long as the sink wants more. Returns whether more waits.
    pub fn take_turns(&mut self, settings: &Settings, sink: &mut dyn Sink, diversion: &mut Diversion) -> bool {
        let (now, count, mut has_more) = (Instant::now(), self.lanes.len(), false);
        let mut adopted = (0..count).filter(|&at| self.lanes[at].cursor.is_adopted() && self.lanes[at].is_ready(now));
        let last_adopted = adopted.nth(ADOPTED_AT_ONCE - 1).unwrap_or(count);
        for _ in 0..count {
            if !(sink.wants_more() && diversion.wants_more()) {
                return true;
            }
            let index = self.next_turn % count;
            self.next_turn = index + 1;
            let lane = &mut self.lanes[index];
            if lane.is_ready(now) {
                let must_queue = lane.cursor.is_adopted() && index > last_adopted;
                has_more |= must_queue || lane.take_turn(settings, sink, diversion, now);
            }
        }
        has_more
    }

    /// Moves each cursor past what the sink has confirmed. Returns how many records that is, if any cursor moved.
    pub fn confirm(&mut self, sink: &dyn Sink, mark: u64) -> Option<usize> {
        let confirm = |lane: &mut Lane| {
            let is_confirmed = |stretch: &mut Stretch| sink.has_confirmed(&stretch.marks, mark);
            let stretches = std::iter::from_fn(|| lane.unconfirmed.pop_front_if(is_confirmed));
            let (end, records) = stretches.map(|each| (each.end, each.records)).reduce(|a, b| (b.0, a.1 + b.1))?;
            lane.cursor.confirm(end, records);
            Some(records)
        };
        self.lanes.iter_mut().filter_map(confirm).reduce(|a, b| a + b)
    }
}

impl Lane {
    fn is_ready(&self, now: Instant) -> bool {
        match self.state {
            State::Flowing => true,
            State::Exhausted => false,
            State::Unreadable { until } => now >= until,
            State::Blocked { until } => now >= until && self.unconfirmed.is_empty(),
        }
    }

    /// Returns whether more waits.
    fn take_turn(&mut self, settings: &Settings, sink: &mut dyn Sink, diversion: &mut Diversion, now: Instant) -> bool {
        let (start, first_mark, is_waiting) = (self.cursor.position(), sink.mark(), self.cursor.is_waiting());
        let (mut records, mut is_probe, has_room) = (0, false, diversion.has_room());
        // A waiting stream may have passed to a sink that takes only some of its topics.
        let subscription = is_waiting.then(|| self.cursor.subscription().clone());
        let is_owed =
            |entry: Entry| subscription.as_ref().is_none_or(|own| own.takes(entry.topic) || is_part(entry.payload));
        // Any other sink confirms record by record, so it may be given a whole part of the journal.
        let (gathers, mut has_filled_batch) = (sink.gathering().is_some(), false);
        let read = self.cursor.read(|entry| {
            has_filled_batch = gathers && !sink.wants_more();
            match sink.failure_for(entry) {
                _ if is_probe || has_filled_batch => return false,
                _ if !is_owed(entry) => {}
                None => settings.send(sink, entry, &mut diversion.returns),
                Some(failure) if !is_waiting && has_room => diversion.returns.defer(failure, entry),
                Some(_) if !is_waiting || records > 0 || !self.unconfirmed.is_empty() => return false,
                Some(_) => {
                    settings.send(sink, entry, &mut diversion.returns);
                    is_probe = true;
                }
            }
            records += 1;
            true
        });
        self.state = match &read {
            _ if is_probe => State::Blocked { until: now + REST },
            Ok(Progress::Declined) if !has_filled_batch => State::Blocked { until: now + REST },
            Ok(Progress::CaughtUp) if self.cursor.is_adopted() => State::Exhausted,
            Ok(_) => State::Flowing,
            Err(error) => {
                static LOG: Throttle = Throttle::new();
                if LOG.allows() {
                    tracing::error!("sink {}: {error}; the other streams go on", settings.subscription.sink);
                }
                State::Unreadable { until: now + REST }
            }
        };
        let stretch = Stretch { marks: first_mark..sink.mark(), end: self.cursor.position(), records, is_probe };
        match self.unconfirmed.back_mut() {
            _ if stretch.end == start && records == 0 => {}
            // Passing over other sinks' topics fills no buffer, so it must not grow the queue either.
            Some(last) if stretch.marks.is_empty() => (last.end, last.records) = (stretch.end, last.records + records),
            // Nor must a batch that takes minutes to fill.
            Some(last)
                if !is_probe
                    && !last.is_probe
                    && sink.gathering().is_some_and(|open| open.since <= last.marks.start) =>
            {
                (last.marks.end, last.end, last.records) = (stretch.marks.end, stretch.end, last.records + records);
            }
            _ => self.unconfirmed.push_back(stretch),
        }
        !is_probe && (has_filled_batch || matches!(read, Ok(Progress::More)))
    }
}
