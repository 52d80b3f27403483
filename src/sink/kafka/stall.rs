//! Decides when to take unanswered records back from the producer, so that their partitions hold up no others.
//!
//! Sending pauses first, so that all that can be delivered is, and nothing is taken back that is about to arrive.

use std::time::{Duration, Instant};

/// How long the oldest record may wait when the cluster's metadata shows a fault, and when it shows none.
const TIMEOUT: Duration = Duration::from_secs(3);
const TIMEOUT_UNEXPLAINED: Duration = Duration::from_secs(10);
/// How often the cluster is asked, and the least time with no report before records are taken back.
const QUIET: Duration = Duration::from_secs(1);

/// What the cluster says of the topics that have unanswered records.
#[derive(Clone, Copy)]
pub enum Finding {
    /// It does not answer, which is an outage. Or a topic is missing, and librdkafka will fail its records itself.
    Nothing,
    /// Each has a partition with no leader, or with replicas out of sync.
    Explained,
    Unexplained,
}

pub struct Stall {
    /// The serial number of the oldest unanswered record, and since when it has been that.
    oldest: Option<usize>,
    since: Instant,
    last_report: Instant,
    asked_at: Instant,
    pub is_pausing: bool,
}

impl Stall {
    pub fn new(now: Instant) -> Self {
        Self { oldest: None, since: now, last_report: now, asked_at: now, is_pausing: false }
    }

    /// Returns whether it is time to ask the cluster.
    pub fn observe(&mut self, oldest: Option<usize>, has_reports: bool, now: Instant) -> bool {
        if oldest != self.oldest || oldest.is_none() {
            *self = Self { oldest, ..Self::new(now) };
        } else if has_reports {
            self.last_report = now;
        }
        now - self.since >= TIMEOUT && now - self.asked_at >= QUIET
    }

    /// Returns whether to take the records back now.
    pub fn judge(&mut self, finding: Finding, now: Instant) -> bool {
        let (is_late, quiet) = match finding {
            Finding::Nothing => (false, QUIET),
            Finding::Explained => (true, QUIET),
            Finding::Unexplained => (now - self.since >= TIMEOUT_UNEXPLAINED, TIMEOUT_UNEXPLAINED),
        };
        if let Finding::Nothing = finding {
            self.last_report = now;
        }
        let was_pausing = std::mem::replace(&mut self.is_pausing, is_late);
        self.asked_at = now;
        is_late && was_pausing && now - self.last_report >= quiet
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second in which records are taken back, if the cluster says `finding` and reports come until `busy_until`.
    fn taken_back_at(finding: impl Fn(u64) -> Finding, busy_until: u64) -> Option<u64> {
        let start = Instant::now();
        let mut stall = Stall::new(start);
        (0..100).find(|&second| {
            let now = start + Duration::from_secs(second);
            stall.observe(Some(7), second <= busy_until, now) && stall.judge(finding(second), now)
        })
    }

    #[test]
    fn records_are_taken_back_only_from_a_cluster_that_answers_and_once_reports_have_ceased() {
        assert_eq!(taken_back_at(|_| Finding::Nothing, 0), None);
        assert_eq!(taken_back_at(|_| Finding::Explained, 0), Some(4));
        assert_eq!(taken_back_at(|_| Finding::Explained, 20), Some(21));
        assert_eq!(taken_back_at(|_| Finding::Unexplained, 0), Some(11));
        assert_eq!(taken_back_at(|_| Finding::Unexplained, 20), Some(30));
        let outage_until_50 = |second| if second <= 50 { Finding::Nothing } else { Finding::Unexplained };
        assert_eq!(taken_back_at(outage_until_50, 0), Some(60));
    }
}
