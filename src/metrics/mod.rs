//! Counters and gauges. Each thread registers cells of its own, and a read sums those of one series.

pub mod inherited;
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

    fn is_counter(self) -> bool {
        self.name.ends_with("_total")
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

/// Every metric's series and their values, with what the predecessor adds to them.
pub fn read() -> Vec<(Metric, Vec<(Labels, i64)>)> {
    let (registry, inherited) = (REGISTRY.lock().unwrap(), inherited::INHERITED.lock().unwrap());
    let sum = |metric: Metric, (labels, tallies): (&Labels, &Vec<Tally>)| {
        let before = inherited.as_ref().map_or(0, |figures| figures.value(&series_name(metric, labels)));
        (labels.clone(), before + tallies.iter().map(Tally::get).sum::<i64>())
    };
    registry.iter().map(|(&metric, series)| (metric, series.iter().map(|each| sum(metric, each)).collect())).collect()
}

fn series_name(metric: Metric, labels: &Labels) -> String {
    let labels: Vec<_> = labels.iter().map(|(label, value)| format!("{label}=\"{value}\"")).collect();
    if labels.is_empty() { metric.name.into() } else { format!("{}{{{}}}", metric.name, labels.join(",")) }
}

/// Every series, in Prometheus's text format.
pub fn exposition() -> String {
    let mut text = String::new();
    for (metric @ Metric { name, help }, series) in read() {
        let kind = if metric.is_counter() { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP beacongate_{name} {help}\n# TYPE beacongate_{name} {kind}");
        for (labels, value) in series {
            let _ = writeln!(text, "beacongate_{} {value}", series_name(metric, &labels));
        }
    }
    text + &latency::exposition()
}
