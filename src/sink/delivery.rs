//! The one delivery loop: read from each cursor in turn, send, and move the cursors as the sink confirms.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::diversion::Diversion;
use super::lanes::Lanes;
use super::{Settings, Sink, causes};
use crate::journal::Cursor;
use crate::metrics::{Metric, Tally};
use crate::os::Backoff;

const DELIVERED: Metric = Metric::new("sink_delivered_total", "Records that a sink has confirmed.");
const FAILURES: Metric = Metric::new("sink_failures_total", "Times that a sink failed to open, write or confirm.");
const UP: Metric = Metric::new(
    "sink_up",
    "1 unless a sink or one of its destinations has failed, or it has confirmed nothing of what it was sent for 5 s.",
);

/// Workers never wake a sink: it looks for records this often, and so finds many at once.
const PAUSE: Duration = Duration::from_millis(5);
const IDLE_PAUSE: Duration = Duration::from_millis(25);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(2);
/// How often a sink that gathers must send, while the disk cannot take what waits for it.
const PRESSED_FLUSHES: Duration = Duration::from_millis(250);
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
    is_hurried: AtomicBool,
    /// `last_progress`, unless the sink has failed. Another thread checks it, since a write may block for ever.
    worked_at: Mutex<Option<Instant>>,
}

/// The handle to one sink's thread.
pub struct Delivery {
    inbox: Arc<Inbox>,
    thread: JoinHandle<()>,
    up: Tally,
}

impl Delivery {
    pub fn start(settings: Settings, diversion: Diversion) -> std::io::Result<Self> {
        let inbox = Arc::<Inbox>::default();
        let name = &settings.subscription.sink;
        let builder = thread::Builder::new().name(format!("sink {name}"));
        let up = UP.labelled("sink", name);
        let pump = DeliveryLoop {
            delivered: DELIVERED.labelled("sink", name),
            failures: FAILURES.labelled("sink", name),
            inbox: inbox.clone(),
            lanes: Lanes::default(),
            diversion,
            last_progress: Instant::now(),
            failure: None,
            settings,
        };
        Ok(Self { inbox, up, thread: builder.spawn(|| pump.run())? })
    }

    pub fn deliver(&self, cursor: Cursor) {
        self.inbox.cursors.lock().unwrap().push(cursor);
    }

    pub fn stop(&self, deadline: Deadline) {
        let _ = self.inbox.deadline.set(deadline);
        self.thread.thread().unpark();
    }

    pub fn hurry(&self) {
        self.inbox.is_hurried.store(true, Relaxed);
    }

    pub fn check_health(&self) {
        self.up.set(self.inbox.worked_at.lock().unwrap().is_some_and(|at| at.elapsed() < STALL).into());
    }

    pub fn has_stopped(&self) -> bool {
        self.thread.is_finished()
    }
}

struct DeliveryLoop {
    settings: Settings,
    inbox: Arc<Inbox>,
    lanes: Lanes,
    diversion: Diversion,
    /// When the sink last confirmed something, or had nothing to confirm.
    last_progress: Instant,
    /// The failure that was logged last, until the sink works again.
    failure: Option<String>,
    delivered: Tally,
    failures: Tally,
}

impl DeliveryLoop {
    fn run(mut self) {
        let mut retries = Backoff::up_to(MAX_RETRY_PAUSE);
        loop {
            let (is_last_try, delivered) = (self.inbox.deadline.get().is_some(), self.delivered.get());
            let Err(error) = self.settings.open().and_then(|mut sink| self.pump(&mut *sink)) else { return };
            self.failures.add(1);
            self.note_failure(&format!("{error:#}"));
            if is_last_try {
                return;
            }
            self.lanes.rewind();
            self.diversion.rewind();
            thread::park_timeout(retries.fail(self.delivered.get() > delivered));
        }
    }

    fn note_failure(&mut self, failure: &str) {
        *self.inbox.worked_at.lock().unwrap() = None;
        if self.failure.as_deref() != Some(failure) {
            let name = &self.settings.subscription.sink;
            tracing::warn!("sink {name}: {failure}; its records wait in the journal");
            self.failure = Some(failure.into());
            causes::note(name, self.failure.clone());
        }
    }

    /// Delivers until the sink fails or the gateway stops.
    fn pump(&mut self, sink: &mut dyn Sink) -> anyhow::Result<()> {
        self.last_progress = Instant::now();
        let (mut last_sent, mut last_flush, mut had_trouble) = (Instant::now(), Instant::now(), false);
        loop {
            // Read first: records committed before the stop are then seen by the pass below.
            let (deadline, now) = (self.inbox.deadline.get().copied(), Instant::now());
            self.lanes.renew(self.inbox.cursors.lock().unwrap().drain(..));
            let may_send = deadline.is_none_or(|deadline| now < deadline.stop_sending);
            let marked = sink.mark();
            let has_more = may_send && self.lanes.take_turns(&self.settings, sink, &mut self.diversion);
            if sink.mark() != marked {
                last_sent = now;
            }
            let is_pressed = now - last_flush >= PRESSED_FLUSHES && self.lanes.is_journal_filling();
            if is_pressed || !has_more && (deadline.is_some() || self.inbox.is_hurried.load(Relaxed)) {
                sink.flush();
                last_flush = now;
            }
            let wait = match () {
                () if has_more && sink.wants_more() && self.diversion.wants_more() => Duration::ZERO,
                () if now - last_sent < Duration::from_secs(1) => PAUSE,
                () => IDLE_PAUSE,
            };
            let confirmed = sink.advance(wait, &mut self.diversion.returns)?;
            // No cursor may pass a record that the sink has returned until that is on disk again.
            if self.diversion.settle(sink, confirmed, |cursor| self.lanes.add(cursor))? {
                self.confirm(sink, confirmed);
            }
            match (sink.trouble(), had_trouble) {
                (Some(trouble), _) => {
                    self.failures.add((!had_trouble).into());
                    self.note_failure(trouble);
                }
                (None, true) => self.note_recovery(),
                (None, false) => {}
            }
            had_trouble = sink.trouble().is_some();
            if let Some(deadline) = deadline {
                let is_done = self.lanes.is_idle() && !has_more;
                if is_done || now >= deadline.stop_waiting || self.last_progress.elapsed() >= STALL {
                    return Ok(());
                }
            }
        }
    }

    fn confirm(&mut self, sink: &dyn Sink, mark: u64) {
        let passed = self.lanes.confirm(sink, mark);
        let delivered = self.diversion.less_moved(passed.unwrap_or(0));
        self.delivered.add(delivered);
        if delivered > 0 && sink.trouble().is_none() {
            self.note_recovery();
        }
        let gathering = sink.gathering().filter(|gathering| gathering.is_on_time && !self.lanes.is_idle());
        if gathering.is_some_and(|gathering| gathering.is_slow) {
            self.lanes.ask_for_disk();
        }
        if passed.is_some() || self.lanes.is_idle() || gathering.is_some() {
            self.last_progress = Instant::now();
        }
        let is_blocked = self.lanes.is_any_blocked();
        self.diversion.note_blockage(is_blocked);
        *self.inbox.worked_at.lock().unwrap() =
            Some(self.last_progress).filter(|_| !is_blocked && sink.trouble().is_none());
    }

    fn note_recovery(&mut self) {
        if self.failure.take().is_some() {
            tracing::info!("sink {}: delivering again", self.settings.subscription.sink);
            causes::note(&self.settings.subscription.sink, None);
        }
    }
}
