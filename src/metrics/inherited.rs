//! The figures of the server that this one has replaced. Its counters are added to ours, so a reload resets none.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::latency::{self, Histogram};
use super::{read, series_name};

/// The gauges to which a server that drains still adds.
const SUMMED_GAUGES: [&str; 2] = ["connections", "buffered_bytes"];

pub(super) static INHERITED: Mutex<Option<Figures>> = Mutex::new(None);
static CLOCK: OnceLock<(Instant, Span)> = OnceLock::new();

/// The time that the counters cover.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Span {
    /// When they started from zero, in Unix milliseconds.
    pub since: i64,
    /// By the monotonic clock.
    pub length: Duration,
}

/// A server's figures, its predecessors' included.
#[derive(Deserialize, Serialize)]
pub struct Figures {
    counters: BTreeMap<String, i64>,
    gauges: BTreeMap<String, i64>,
    pub(super) latency: Histogram,
    span: Span,
}

impl Figures {
    pub fn read() -> Self {
        let (mut counters, mut gauges) = (BTreeMap::new(), BTreeMap::new());
        for (metric, series) in read() {
            let values = series.iter().map(|(labels, value)| (series_name(metric, labels), *value));
            if metric.is_counter() {
                counters.extend(values);
            } else if SUMMED_GAUGES.contains(&metric.name) {
                gauges.extend(values);
            }
        }
        Self { counters, gauges, latency: latency::read(), span: span() }
    }

    /// Replaces those that were inherited before.
    pub fn inherit(self) {
        CLOCK.get_or_init(|| (Instant::now(), self.span));
        *INHERITED.lock().unwrap() = Some(self);
    }

    pub(super) fn value(&self, series: &str) -> i64 {
        self.counters.get(series).or(self.gauges.get(series)).copied().unwrap_or(0)
    }
}

/// For when the predecessor has exited.
pub fn forget_gauges() {
    INHERITED.lock().unwrap().iter_mut().for_each(|figures| figures.gauges.clear());
}

/// The first call starts the clock, unless the predecessor's has been taken over.
pub fn span() -> Span {
    let start = || (Instant::now(), Span { since: jiff::Timestamp::now().as_millisecond(), length: Duration::ZERO });
    let (at, before) = CLOCK.get_or_init(start);
    Span { length: before.length + at.elapsed(), ..*before }
}
