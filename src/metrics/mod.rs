//! Counters and gauges. Each thread registers cells of its own, and a read sums those of one series.

mod rate_log;
mod throttle;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub use rate_log::{RateLog, printable};
pub use throttle::Throttle;

/// A metric's name (without the `beacongate_` prefix) and meaning. Counters end in `_total`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    name: &'static str,
    help: &'static str,
}

/// Aligned so that two workers' cells never share a cache line.
#[derive(Default)]
#[repr(align(64))]
struct Padded(AtomicI64);

/// One thread's share of a series.
#[derive(Clone)]
pub struct Tally(Arc<Padded>);

type Series = BTreeMap<String, Vec<Tally>>;
static REGISTRY: Mutex<BTreeMap<Metric, Series>> = Mutex::new(BTreeMap::new());

impl Metric {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help }
    }

    pub fn tally(self) -> Tally {
        self.register(String::new())
    }

    /// `value` comes from the code or the config, never from a client, and needs no escaping.
    pub fn labelled(self, label: &str, value: &str) -> Tally {
        self.register(format!("{{{label}=\"{value}\"}}"))
    }

    fn register(self, labels: String) -> Tally {
        let tally = Tally(Arc::default());
        REGISTRY.lock().unwrap().entry(self).or_default().entry(labels).or_default().push(tally.clone());
        tally
    }
}

impl Tally {
    pub fn add(&self, amount: usize) {
        self.0.0.fetch_add(amount as i64, Relaxed);
    }

    pub fn set(&self, value: usize) {
        self.0.0.store(value as i64, Relaxed);
    }

    pub fn get(&self) -> i64 {
        self.0.0.load(Relaxed)
    }
}

/// Every series, in Prometheus's text format.
pub fn exposition() -> String {
    let mut text = String::new();
    for (Metric { name, help }, series) in &*REGISTRY.lock().unwrap() {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP beacongate_{name} {help}\n# TYPE beacongate_{name} {kind}");
        for (labels, tallies) in series {
            let _ = writeln!(text, "beacongate_{name}{labels} {}", tallies.iter().map(Tally::get).sum::<i64>());
        }
    }
    text
}
