//! The lines that wait for stderr, in a bounded number of bytes.

use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::metrics::{Metric, Tally};
use crate::units::MIB;

const DROPPED: Metric = Metric::new("log_dropped_total", "Lines of the server's log that stderr did not take.");

/// The writer thread may hold up to the same amount, which it has taken from the queue.
const CAPACITY: usize = 2 * MIB;
/// A flush gives up on a stderr that has taken nothing for this long.
const STALL: Duration = Duration::from_secs(2);
/// It also gives up on one that only trickles.
const LONGEST_FLUSH: Duration = Duration::from_secs(5);

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    /// Dropped lines that have not been reported in the log yet.
    unreported: usize,
    /// When the writer last made progress. `None` while it is idle.
    busy_since: Option<Instant>,
}

pub struct Queue {
    /// Never held across a write.
    state: Mutex<State>,
    has_lines: Condvar,
    is_idle: Condvar,
    dropped: Tally,
}

impl Queue {
    pub fn new() -> Self {
        Self { state: Mutex::default(), has_lines: Condvar::new(), is_idle: Condvar::new(), dropped: DROPPED.tally() }
    }

    /// Takes whole lines, or drops them.
    pub fn push(&self, lines: &[u8]) {
        self.push_within(lines, CAPACITY);
    }

    /// Ignores the bound, for the line that reports dropped lines.
    pub fn push_unbounded(&self, lines: &[u8]) {
        self.push_within(lines, usize::MAX);
    }

    fn push_within(&self, lines: &[u8], capacity: usize) {
        let mut state = self.state();
        if state.lines.len() + lines.len() > capacity {
            drop(state);
            return self.count_dropped(lines);
        }
        state.lines.extend_from_slice(lines);
        if state.busy_since.is_none() {
            state.busy_since = Some(Instant::now());
            self.has_lines.notify_one();
        }
    }

    pub fn count_dropped(&self, lines: &[u8]) {
        let count = memchr::memchr_iter(b'\n', lines).count();
        self.dropped.add(count);
        self.state().unreported += count;
    }

    pub fn take_unreported(&self) -> usize {
        std::mem::take(&mut self.state().unreported)
    }

    /// Waits for lines. The writer calls this when it is done with the last ones.
    pub fn take(&self) -> Vec<u8> {
        let mut state = self.state();
        while state.lines.is_empty() {
            state.busy_since = None;
            self.is_idle.notify_all();
            state = self.has_lines.wait(state).unwrap();
        }
        std::mem::take(&mut state.lines)
    }

    pub fn note_progress(&self) {
        self.state().busy_since = Some(Instant::now());
    }

    /// Waits until all is written, for as long as stderr keeps taking it.
    pub fn flush(&self) {
        let (start, mut state) = (Instant::now(), self.state());
        while let Some(since) = state.busy_since {
            // A stalled reader may resume at any moment, so the timeout starts no earlier than this call.
            let deadline = (since.max(start) + STALL).min(start + LONGEST_FLUSH);
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { return };
            state = self.is_idle.wait_timeout(state, left).unwrap().0;
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}
