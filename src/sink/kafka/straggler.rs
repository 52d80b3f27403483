//! Tells a record that Kafka will not get to, as when its partition has no leader, from an outage.
//!
//! Only seconds in which later records are confirmed count against the oldest one, so an outage counts for nothing.

use std::time::{Duration, Instant};

const SECOND: Duration = Duration::from_secs(1);
/// How long the other records get to finish before a straggler is taken back.
const SETTLE: Duration = Duration::from_secs(2);

/// The oldest record that awaits its report.
pub struct Straggler {
    pub serial: usize,
    patience: Duration,
    late_at: Option<Instant>,
    overtaken_for: Duration,
    counted_at: Instant,
}

impl Straggler {
    pub fn new(serial: usize, patience: Duration, now: Instant) -> Self {
        Self { serial, patience, late_at: Some(now + patience / 2), overtaken_for: Duration::ZERO, counted_at: now }
    }

    /// True once, when it has waited half the patience for whatever cause.
    pub fn is_newly_late(&mut self, now: Instant) -> bool {
        self.late_at.take_if(|at| *at <= now).is_some()
    }

    /// Notes that a later record is done.
    pub fn overtake(&mut self, now: Instant) {
        if !self.is_hopeless() && now - self.counted_at >= SECOND {
            (self.overtaken_for, self.counted_at) = (self.overtaken_for + SECOND, now);
        }
    }

    pub fn is_hopeless(&self) -> bool {
        self.overtaken_for >= self.patience
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.is_hopeless() && now - self.counted_at >= SETTLE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_counts_as_one_second_however_much_is_confirmed_at_its_end() {
        let start = Instant::now();
        let mut straggler = Straggler::new(0, 4 * SECOND, start);
        let end = start + 3600 * SECOND;
        (0..1000).for_each(|_| straggler.overtake(end));
        assert!(!straggler.is_hopeless());
        assert_eq!([start, end, end].map(|now| straggler.is_newly_late(now)), [false, true, false]);

        (1..=3).for_each(|seconds| straggler.overtake(end + seconds * SECOND));
        assert!(straggler.is_hopeless() && !straggler.is_due(end + 4 * SECOND) && straggler.is_due(end + 5 * SECOND));
    }
}
