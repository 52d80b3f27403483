//! `[source.NAME]`: an app that sends events, with its keys, its topic, its rate limit and its figures.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Deserialize;

use crate::beacon::Keys;
use crate::metrics::{Metric, Tally};
use crate::record::Topic;
use crate::request::Refusal;
use crate::units::{self, Invalid};

const ACCEPTED: Metric =
    Metric::new("source_accepted_total", "A source's records committed, not counting rejected ones.");
const REJECTED: Metric = Metric::new("source_rejected_total", "A source's records committed to a rejected topic.");
const LIMITED: Metric = Metric::new("source_limited_total", "Events that were refused for a source's rate_limit.");
const RATE_LIMIT: Metric = Metric::new("source_rate_limit", "A source's rate_limit in events a second, or 0.");
const LAST_USED: Metric = Metric::new(
    "source_key_last_used_seconds",
    "When a key, by its place in `keys` from 1, last came, in Unix time. 0 if not since the start or the last reload.",
);

/// A source that has been quiet may send this much of its rate at once.
const BURST: Duration = Duration::from_secs(1);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "units::one_or_list")]
    keys: Vec<String>,
    topic: Option<Topic>,
    rate_limit: Option<NonZero<u32>>,
}

#[derive(Default)]
pub struct Source {
    /// Empty for a route's `write_keys`, which have no figures.
    pub name: String,
    /// With when each was last used.
    keys: Vec<(String, Tally)>,
    /// Its own, and the rejected topic that goes with it.
    pub topics: Option<(Topic, Topic)>,
    limiter: Option<Limiter>,
    limited: Tally,
}

impl Source {
    pub fn new(name: &str, Settings { keys, topic, rate_limit }: Settings) -> Result<Self, Invalid> {
        let mut source = Self::of_keys(&keys).map_err(|message| Invalid::new("keys", message))?;
        for (place, (_, last_used)) in source.keys.iter_mut().enumerate() {
            *last_used = LAST_USED.series(&[("source", name), ("key", &(place + 1).to_string())]);
        }
        RATE_LIMIT.labelled("source", name).set(rate_limit.map_or(0, |rate| rate.get() as usize));
        // The first two then read 0 until a worker adds tallies of its own.
        let [_, _, limited] = [ACCEPTED, REJECTED, LIMITED].map(|metric| metric.labelled("source", name));
        let topics = topic.map(|topic| (topic.clone(), topic.rejected()));
        Ok(Self { name: name.into(), topics, limiter: rate_limit.map(Limiter::new), limited, ..source })
    }

    pub fn of_keys(keys: &[String]) -> Result<Self, &'static str> {
        // A key from a file or a secret store often ends in a newline.
        let keys: Vec<_> = keys.iter().map(|key| (key.trim().to_owned(), Tally::default())).collect();
        match () {
            () if keys.len() > Keys::MAX_LISTED => Err("holds more than 10,000 keys"),
            () if keys.iter().any(|(key, _)| key.is_empty()) => Err("needs at least one key, and none that is empty"),
            () => Ok(Self { keys, ..Self::default() }),
        }
    }

    /// One worker's counts of its accepted and its rejected records.
    pub(super) fn new_tallies(&self) -> [Tally; 2] {
        [ACCEPTED, REJECTED].map(|metric| metric.labelled("source", &self.name))
    }

    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    /// Counts the events against the rate limit. The error is how long its client should wait.
    pub(super) fn admit(&self, events: usize) -> Result<(), Duration> {
        let Some(limiter) = self.limiter.as_ref().filter(|_| events > 0) else { return Ok(()) };
        limiter.admit(events, limiter.started.elapsed()).inspect_err(|_| self.limited.add(events))
    }
}

/// The sources that one route takes events from.
#[derive(Default)]
pub struct Sources {
    pub all: Vec<&'static Source>,
    /// Each key's source, and its place there.
    by_key: HashMap<&'static [u8], (&'static Source, usize)>,
    pub(super) keys: Keys,
}

impl Sources {
    /// `checks_keys` is false for a dialect that has none, whose route has one source.
    pub fn add(&mut self, source: &'static Source, checks_keys: bool) -> Result<(), String> {
        self.all.push(source);
        for (place, (key, _)) in source.keys.iter().enumerate().filter(|_| checks_keys) {
            self.keys.add(key.as_bytes());
            match self.by_key.insert(key.as_bytes(), (source, place)) {
                Some((other, _)) if !std::ptr::eq(other, source) => {
                    return Err(format!("`{}` shares a key with another of this route's sources", other.name));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The one source that all of a request's keys belong to. Where no keys are checked, it is the route's only one.
    pub(super) fn identify(&self, keys: &Keys, now: Timestamp) -> Result<&'static Source, Refusal> {
        if self.by_key.is_empty() {
            return Ok(self.all[0]);
        }
        let listed = keys.iter().map(|key| self.by_key.get(key).copied()).collect::<Option<Vec<_>>>();
        let listed = listed.unwrap_or_default();
        let source = listed.first().ok_or(Refusal::WrongKey)?.0;
        if listed.iter().any(|(other, _)| !std::ptr::eq(*other, source)) {
            return Err(Refusal::WrongKey);
        }
        // Written once a second at most, so that workers do not take the cache line from each other.
        let times = listed.iter().map(|(_, place)| &source.keys[*place].1);
        times.filter(|time| time.get() != now.as_second()).for_each(|time| time.set(now.as_second() as usize));
        Ok(source)
    }
}

/// A rate that all workers share. A batch is taken whole and paid for afterwards, so none is too large ever to pass.
struct Limiter {
    rate: NonZero<u32>,
    started: Instant,
    /// The nanoseconds after `started` by which all that was taken is paid for, plus `BURST`.
    paid_at: AtomicU64,
}

impl Limiter {
    fn new(rate: NonZero<u32>) -> Self {
        Self { rate, started: Instant::now(), paid_at: AtomicU64::new(0) }
    }

    fn admit(&self, events: usize, now: Duration) -> Result<(), Duration> {
        let cost = (events as u64).saturating_mul(1_000_000_000) / u64::from(self.rate.get());
        let (earliest, latest) = (now.as_nanos() as u64, (now + BURST).as_nanos() as u64);
        let take = |paid_at: u64| (paid_at < latest).then(|| paid_at.max(earliest) + cost);
        self.paid_at
            .fetch_update(Relaxed, Relaxed, take)
            .map(drop)
            .map_err(|paid_at| Duration::from_nanos(paid_at - latest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_its_rate_and_one_burst_whatever_the_size_of_its_batches() {
        for batch in [1, 10, 100] {
            let limiter = Limiter::new(NonZero::new(100).unwrap());
            let is_taken = |millisecond: &u64| limiter.admit(batch, Duration::from_millis(*millisecond)).is_ok();
            assert_eq!((0..=10_000).filter(is_taken).count() * batch, 1100, "{batch}");
        }
    }

    #[test]
    fn a_batch_above_the_rate_is_taken_and_the_next_is_told_how_long_to_wait() {
        let limiter = Limiter::new(NonZero::new(100).unwrap());
        assert_eq!(limiter.admit(1000, Duration::from_secs(60)), Ok(()));
        assert_eq!(limiter.admit(1, Duration::from_secs(62)), Err(Duration::from_secs(7)));
    }
}
