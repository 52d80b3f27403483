//! Whether the gateway is ready, and its metrics arranged as `/status.json`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use serde_json::{Value, json};

use super::Entrance;
use crate::metrics::{self, Metric, Tally, inherited, latency};
use crate::{journal, php, sink};

const READY: Metric = Metric::new("ready", "Whether /readyz succeeds.");
const STALLED: &str = "it reports no error, but has stalled";

pub struct Monitor {
    is_stopping: AtomicBool,
    started: Instant,
    /// With its links resolved, as it was when the server started.
    binary: String,
    pools: Vec<php::Meter>,
    journal: journal::Health,
    entrance: Entrance,
    ready: Tally,
}

impl Monitor {
    pub fn new(pools: &[&'static php::Pool], journal: journal::Health, entrance: Entrance) -> Self {
        inherited::span();
        Self {
            is_stopping: AtomicBool::new(false),
            started: Instant::now(),
            binary: std::env::current_exe().unwrap_or_default().to_string_lossy().into(),
            pools: pools.iter().copied().filter_map(php::Meter::new).collect(),
            journal,
            entrance,
            ready: READY.tally(),
        }
    }

    pub(super) fn announce_stop(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    /// Brings up to date the metrics that are only read on demand. The error says why the gateway is not ready.
    pub fn measure(&self) -> Result<(), &'static str> {
        self.pools.iter().for_each(php::Meter::measure);
        let journal = self.journal.measure();
        let readiness = if self.is_stopping.load(Relaxed) { Err("stopping") } else { journal };
        self.ready.set(readiness.is_ok().into());
        readiness
    }

    pub fn status(&self) -> Value {
        let (readiness, counted) = (self.measure(), inherited::span());
        let mut status = json!({"sinks": {}, "pools": {}, "sources": {}});
        for (metric, series) in metrics::read() {
            for (labels, value) in series {
                let (place, rest) = match &labels[..] {
                    [("sink", name), rest @ ..] => {
                        (&mut status["sinks"][name][metric.name.trim_start_matches("sink_")], rest)
                    }
                    [("pool", name), rest @ ..] => {
                        (&mut status["pools"][name][metric.name.trim_start_matches("php_")], rest)
                    }
                    [("source", name), rest @ ..] => {
                        (&mut status["sources"][name][metric.name.trim_start_matches("source_")], rest)
                    }
                    rest => (&mut status[metric.name], rest),
                };
                *rest.iter().fold(place, |place, (_, name)| &mut place[name]) = value.into();
            }
        }
        for (name, figures) in status["sinks"].as_object_mut().into_iter().flatten() {
            let cause = || sink::cause_of_failure(name).unwrap_or_else(|| STALLED.into());
            figures["down_reason"] = json!((figures["up"] == 0).then(cause));
        }
        for (key, value) in [
            ("version", json!(env!("CARGO_PKG_VERSION"))),
            ("binary", json!(self.binary)),
            ("pid", json!(std::process::id())),
            ("host", json!(rustix::system::uname().nodename().to_string_lossy())),
            ("time", json!(jiff::Timestamp::now().as_second())),
            ("uptime_seconds", json!(self.started.elapsed().as_millis() as f64 / 1000.0)),
            ("counted_since", json!(counted.since)),
            ("counted_seconds", json!(counted.length.as_millis() as f64 / 1000.0)),
            ("listen", json!(self.entrance.origins)),
            ("pixel", json!(self.entrance.pixel)),
            ("ready", json!(readiness.is_ok())),
            ("not_ready_reason", json!(readiness.err())),
            ("request_duration_seconds", json!(latency::buckets())),
        ] {
            status[key] = value;
        }
        status
    }
}
