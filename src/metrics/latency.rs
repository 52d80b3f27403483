//! The histogram of how long requests take.

use std::fmt::Write;
use std::sync::Mutex;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Tally;
use super::inherited::INHERITED;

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

/// The sum of the workers' shares and the predecessor's figures.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Histogram {
    buckets: [i64; MICROSECONDS.len() + 1],
    microseconds: i64,
}

pub(super) fn read() -> Histogram {
    let mut sum = INHERITED.lock().unwrap().as_ref().map(|figures| figures.latency.clone()).unwrap_or_default();
    for share in SHARES.lock().unwrap().iter() {
        sum.buckets.iter_mut().zip(&share.buckets).for_each(|(count, tally)| *count += tally.get());
        sum.microseconds += share.microseconds.get();
    }
    sum
}

/// Each bucket's bound in seconds, which the last lacks, and how many requests took no longer.
pub fn buckets() -> Vec<(Option<f64>, i64)> {
    let mut total = 0;
    let bucket = |(index, count): (usize, i64)| {
        total += count;
        (MICROSECONDS.get(index).map(|&bound| bound as f64 / 1e6), total)
    };
    read().buckets.into_iter().enumerate().map(bucket).collect()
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
    let seconds = read().microseconds as f64 / 1e6;
    text + &format!("{NAME}_sum {seconds}\n{NAME}_count {total}\n")
}
