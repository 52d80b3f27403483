//! The histogram of how long requests take.

use std::fmt::Write;
use std::sync::Mutex;
use std::time::Duration;

use super::Tally;

const NAME: &str = "beacongate_request_duration_seconds";
/// The buckets' upper bounds. One more holds the rest.
const MICROSECONDS: [u64; 14] =
    [25, 100, 250, 1000, 2500, 5000, 10_000, 25_000, 100_000, 250_000, 1_000_000, 2_500_000, 10_000_000, 30_000_000];

/// One worker's share.
#[derive(Clone, Default)]
pub struct Latency {
    buckets: [Tally; MICROSECONDS.len() + 1],
    microseconds: Tally,
}

static SHARES: Mutex<Vec<Latency>> = Mutex::new(Vec::new());

impl Latency {
    pub fn register() -> Self {
        let share = Self::default();
        SHARES.lock().unwrap().push(share.clone());
        share
    }

    pub fn add(&self, duration: Duration) {
        let microseconds = duration.as_micros() as u64;
        self.buckets[MICROSECONDS.iter().take_while(|&&bound| bound < microseconds).count()].add(1);
        self.microseconds.add(microseconds as usize);
    }
}

/// Each bucket's bound in seconds, which the last lacks, and how many requests took no longer.
pub fn buckets() -> Vec<(Option<f64>, i64)> {
    let (shares, mut count) = (SHARES.lock().unwrap(), 0);
    let bucket = |index: usize| {
        count += shares.iter().map(|share| share.buckets[index].get()).sum::<i64>();
        (MICROSECONDS.get(index).map(|&bound| bound as f64 / 1e6), count)
    };
    (0..=MICROSECONDS.len()).map(bucket).collect()
}

pub(super) fn exposition() -> String {
    let mut text = format!("# HELP {NAME} From a request's first byte to its reply's last.\n# TYPE {NAME} histogram\n");
    let mut total = 0;
    for (bound, count) in buckets() {
        let _ = writeln!(
            text,
            "{NAME}_bucket{{le=\"{}\"}} {count}",
            bound.map_or("+Inf".into(), |bound| bound.to_string())
        );
        total = count;
    }
    let seconds = SHARES.lock().unwrap().iter().map(|share| share.microseconds.get()).sum::<i64>() as f64 / 1e6;
    text + &format!("{NAME}_sum {seconds}\n{NAME}_count {total}\n")
}
