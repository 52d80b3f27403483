//! The one delivery loop: read from each cursor in turn, send, and move the cursors as the sink confirms.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Settings, Sink};
use crate::journal::Cursor;
use crate::metrics::{Metric, Tally, Throttle};
use crate::units::KIB;

const DELIVERED: Metric = Metric::new("sink_delivered_total", "Records that a sink has confirmed.");
const FAILURES: Metric = Metric::new("sink_failures_total", "Times that a sink failed to open, write or confirm.");
const UP: Metric =
    Metric::new("sink_up", "1 unless a sink has failed, or has confirmed nothing of what it was sent for 5 s.");

/// How much of one stream is sent before the next has its turn.
const TURN: usize = 256 * KIB;
/// How many adopted streams are read at a time. Each takes a segment's worth of heap.
const ADOPTED_AT_ONCE: usize = 2;
/// Workers never wake a sink: it looks for records this often, and so finds many at once.
const PAUSE: Duration = Duration::from_millis(5);
const IDLE_PAUSE: Duration = Duration::from_millis(25);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(2);
/// A sink that has confirmed nothing for this long counts as down, and at a stop is given up on.
const STALL: Duration = Duration::from_secs(5);

/// How long a stop may take. What is not confirmed by then stays in the journal.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub stop_sending: Instant,
    pub stop_waiting: Instant,
}

#[derive(Default)]
struct Inbox {
    cursors: Mutex<Vec<Cursor>>,
    deadline: OnceLock<Deadline>,
    /// `last_progress`, unless the sink has failed. It is judged from outside, since a write may block for ever.
    worked_at: Mutex<Option<Instant>>,
}

/// The handle to one sink's thread.
pub struct Courier {
    inbox: Arc<Inbox>,
    thread: JoinHandle<()>,
    up: Tally,
}

impl Courier {
    pub fn start(settings: Settings) -> std::io::Result<Self> {
        let inbox = Arc::<Inbox>::default();
        let name = &settings.subscription.sink;
        let builder = thread::Builder::new().name(format!("sink {name}"));
        let up = UP.labelled("sink", name);
        let delivery = Delivery {
            delivered: DELIVERED.labelled("sink", name),
            failures: FAILURES.labelled("sink", name),
            inbox: inbox.clone(),
            cursors: BTreeMap::new(),
            next_turn: 0,
            unconfirmed: VecDeque::new(),
            last_progress: Instant::now(),
            failure: None,
            read_log: Throttle::new(),
            settings,
        };
        Ok(Self { inbox, up, thread: builder.spawn(|| delivery.run())? })
    }

    pub fn deliver(&self, cursor: Cursor) {
        self.inbox.cursors.lock().unwrap().push(cursor);
    }

    pub fn stop(&self, deadline: Deadline) {
        let _ = self.inbox.deadline.set(deadline);
        self.thread.thread().unpark();
    }

    pub fn check_health(&self) {
        self.up.set(self.inbox.worked_at.lock().unwrap().is_some_and(|at| at.elapsed() < STALL).into());
    }

    pub fn has_stopped(&self) -> bool {
        self.thread.is_finished()
    }
}

/// A stretch of one stream that the sink has been given.
struct Unconfirmed {
    mark: u64,
    cursor: u64,
    position: u64,
    records: usize,
}

struct Delivery {
    settings: Settings,
    inbox: Arc<Inbox>,
    cursors: BTreeMap<u64, Cursor>,
    next_turn: u64,
    unconfirmed: VecDeque<Unconfirmed>,
    /// When the sink last confirmed something, or had nothing to confirm.
    last_progress: Instant,
    /// The failure that was logged last, until the sink works again.
    failure: Option<String>,
    read_log: Throttle,
    delivered: Tally,
    failures: Tally,
}

impl Delivery {
    fn run(mut self) {
        let mut retry = FIRST_RETRY;
        loop {
            let (is_last_try, delivered) = (self.inbox.deadline.get().is_some(), self.delivered.get());
            let Err(error) = self.settings.open().and_then(|mut sink| self.pump(&mut *sink)) else { return };
            self.failures.add(1);
            *self.inbox.worked_at.lock().unwrap() = None;
            let failure = format!("{error:#}");
            if self.failure.as_ref() != Some(&failure) {
                tracing::warn!("sink {}: {failure}; its records wait in the journal", self.settings.subscription.sink);
                self.failure = Some(failure);
            }
            if is_last_try {
                return;
            }
            self.unconfirmed.clear();
            self.cursors.values_mut().for_each(Cursor::rewind);
            retry = if self.delivered.get() > delivered { FIRST_RETRY } else { LAST_RETRY.min(retry * 2) };
            thread::park_timeout(retry);
        }
    }

    /// Delivers until the sink fails or the gateway stops.
    fn pump(&mut self, sink: &mut dyn Sink) -> anyhow::Result<()> {
        self.last_progress = Instant::now();
        let mut last_sent = Instant::now();
        loop {
            // Read first: records committed before the stop are then seen by the pass below.
            let (deadline, now) = (self.inbox.deadline.get().copied(), Instant::now());
            self.exchange_cursors();
            let may_send = deadline.is_none_or(|deadline| now < deadline.stop_sending);
            let (marked, mut has_more) = (sink.mark(), false);
            if may_send {
                has_more = self.take_turns(sink);
            }
            if sink.mark() != marked {
                last_sent = now;
            }
            let wait = match () {
                () if has_more && sink.wants_more() => Duration::ZERO,
                () if now - last_sent < Duration::from_secs(1) => PAUSE,
                () => IDLE_PAUSE,
            };
            self.confirm(sink.advance(wait)?);
            if let Some(deadline) = deadline {
                let is_done = self.unconfirmed.is_empty() && !has_more;
                if is_done || now >= deadline.stop_waiting || self.last_progress.elapsed() >= STALL {
                    return Ok(());
                }
            }
        }
    }

    fn exchange_cursors(&mut self) {
        for cursor in self.inbox.cursors.lock().unwrap().drain(..) {
            self.cursors.insert(self.cursors.last_key_value().map_or(0, |(last, _)| last + 1), cursor);
        }
        self.cursors.retain(|_, cursor| !cursor.is_finished());
    }

    /// Gives each stream one turn, so that an old backlog never starves live records. Returns whether more waits.
    fn take_turns(&mut self, sink: &mut dyn Sink) -> bool {
        let is_loaded = |cursor: &Cursor| cursor.is_adopted() && cursor.holds_segment();
        let (mut has_more, mut loaded) = (false, self.cursors.values().filter(|cursor| is_loaded(cursor)).count());
        for _ in 0..self.cursors.len() {
            if !sink.wants_more() {
                return true;
            }
            let next = self.cursors.range(self.next_turn..).next().or(self.cursors.first_key_value());
            let id = *next.expect("there are cursors").0;
            self.next_turn = id + 1;
            let cursor = self.cursors.get_mut(&id).expect("just found");
            loaded -= usize::from(is_loaded(cursor));
            if cursor.is_adopted() && loaded >= ADOPTED_AT_ONCE {
                has_more = true;
                continue;
            }
            let (before, mut records) = (cursor.position(), 0);
            let read = cursor.read(TURN, |entry| {
                self.settings.send(sink, entry);
                records += 1;
            });
            loaded += usize::from(is_loaded(cursor));
            match read {
                Ok(more) => has_more |= more,
                Err(error) if self.read_log.allows() => {
                    tracing::error!("sink {}: {error}; the other streams go on", self.settings.subscription.sink);
                }
                Err(_) => {}
            }
            if cursor.position() == before {
                continue;
            }
            let (mark, position) = (sink.mark(), cursor.position());
            // Passing over other sinks' topics fills no buffer, so it must not grow the queue either.
            let mut same_mark = self.unconfirmed.iter_mut().rev().take_while(|stretch| stretch.mark == mark);
            match same_mark.find(|stretch| stretch.cursor == id) {
                Some(stretch) => (stretch.position, stretch.records) = (position, stretch.records + records),
                None => self.unconfirmed.push_back(Unconfirmed { mark, cursor: id, position, records }),
            }
        }
        has_more
    }

    fn confirm(&mut self, mark: u64) {
        let mut positions = BTreeMap::<u64, (u64, usize)>::new();
        while let Some(stretch) = self.unconfirmed.pop_front_if(|stretch| stretch.mark <= mark) {
            let (position, records) = positions.entry(stretch.cursor).or_default();
            (*position, *records) = (stretch.position, *records + stretch.records);
            self.delivered.add(stretch.records);
            if stretch.records > 0 && self.failure.take().is_some() {
                tracing::info!("sink {}: delivering again", self.settings.subscription.sink);
            }
        }
        if !positions.is_empty() || self.unconfirmed.is_empty() {
            self.last_progress = Instant::now();
        }
        *self.inbox.worked_at.lock().unwrap() = Some(self.last_progress);
        for (cursor, (position, records)) in positions {
            self.cursors.get(&cursor).inspect(|cursor| cursor.confirm(position, records));
        }
    }
}
