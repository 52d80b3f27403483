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
    overtaken_for: Duration,
    counted_at: Instant,
}

impl Straggler {
    pub fn new(serial: usize, patience: Duration, now: Instant) -> Self {
        Self { serial, patience, overtaken_for: Duration::ZERO, counted_at: now }
    }

    /// Notes that a later record is done. Returns true once, halfway to giving up.
    pub fn overtake(&mut self, now: Instant) -> bool {
        if self.is_hopeless() || now - self.counted_at < SECOND {
            return false;
        }
        let before = self.overtaken_for;
        (self.overtaken_for, self.counted_at) = (before + SECOND, now);
        before < self.patience / 2 && self.patience / 2 <= self.overtaken_for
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
        assert!((0..1000).all(|_| !straggler.overtake(end)) && !straggler.is_hopeless());

        assert_eq!([1, 2, 3].map(|seconds| straggler.overtake(end + seconds * SECOND)), [true, false, false]);
        assert!(straggler.is_hopeless() && !straggler.is_due(end + 4 * SECOND) && straggler.is_due(end + 5 * SECOND));
    }
}
