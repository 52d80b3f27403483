//! Counters and gauges. Each thread registers cells of its own, and a read sums those of one series.

pub mod latency;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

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

/// The names and values of a series' labels.
pub type Labels = Vec<(&'static str, String)>;
static REGISTRY: Mutex<BTreeMap<Metric, BTreeMap<Labels, Vec<Tally>>>> = Mutex::new(BTreeMap::new());

impl Metric {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help }
    }

    pub fn tally(self) -> Tally {
        self.series(&[])
    }

    pub fn labelled(self, label: &'static str, value: &str) -> Tally {
        self.series(&[(label, value)])
    }

    /// The values come from the code or the config, never from a client, and need no escaping.
    pub fn series(self, labels: &[(&'static str, &str)]) -> Tally {
        let (tally, labels) = (Tally::default(), labels.iter().map(|&(name, value)| (name, value.into())).collect());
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

/// Every metric's series and their values.
pub fn read() -> Vec<(Metric, Vec<(Labels, i64)>)> {
    let sum = |(labels, tallies): (&Labels, &Vec<Tally>)| (labels.clone(), tallies.iter().map(Tally::get).sum());
    REGISTRY.lock().unwrap().iter().map(|(metric, series)| (*metric, series.iter().map(sum).collect())).collect()
}

/// Every series, in Prometheus's text format.
pub fn exposition() -> String {
    let mut text = String::new();
    for (Metric { name, help }, series) in read() {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP beacongate_{name} {help}\n# TYPE beacongate_{name} {kind}");
        for (labels, value) in series {
            let labels: Vec<_> = labels.iter().map(|(label, value)| format!("{label}=\"{value}\"")).collect();
            let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
            let _ = writeln!(text, "beacongate_{name}{labels} {value}");
        }
    }
    text + &latency::exposition()
}
