//! Counters and gauges. Each thread registers cells of its own, and a read sums those of one series.

pub mod latency;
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
    pub name: &'static str,
    help: &'static str,
}

/// Aligned so that two workers' cells never share a cache line.
#[derive(Default)]
#[repr(align(64))]
struct Padded(AtomicI64);

/// One thread's share of a series.
#[derive(Clone, Default)]
pub struct Tally(Arc<Padded>);

/// A label's name and value, or two empty strings.
pub type Label = (&'static str, String);
static REGISTRY: Mutex<BTreeMap<Metric, BTreeMap<Label, Vec<Tally>>>> = Mutex::new(BTreeMap::new());

impl Metric {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help }
    }

    pub fn tally(self) -> Tally {
        self.labelled("", "")
    }

    /// `value` comes from the code or the config, never from a client, and needs no escaping.
    pub fn labelled(self, label: &'static str, value: &str) -> Tally {
        let tally = Tally(Arc::default());
        REGISTRY.lock().unwrap().entry(self).or_default().entry((label, value.into())).or_default().push(tally.clone());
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

/// Every metric's series and their values.
pub fn read() -> Vec<(Metric, Vec<(Label, i64)>)> {
    let sum = |(label, tallies): (&Label, &Vec<Tally>)| (label.clone(), tallies.iter().map(Tally::get).sum());
    REGISTRY.lock().unwrap().iter().map(|(metric, series)| (*metric, series.iter().map(sum).collect())).collect()
}

/// Every series, in Prometheus's text format.
pub fn exposition() -> String {
    let mut text = String::new();
    for (Metric { name, help }, series) in read() {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP beacongate_{name} {help}\n# TYPE beacongate_{name} {kind}");
        for ((label, label_value), value) in series {
            let label = if label.is_empty() { String::new() } else { format!("{{{label}=\"{label_value}\"}}") };
            let _ = writeln!(text, "beacongate_{name}{label} {value}");
        }
    }
    text + &latency::exposition()
}
