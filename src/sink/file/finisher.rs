//! Decides when the file of an hour or a day is finished: once that is over, and its records have stopped coming.
//!
//! It goes by the files' names and times alone, so it also finishes what earlier servers and `replay` have written.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::template::Periods;
use super::{Settings, writer};
use crate::logging::Throttle;

/// Any further file is left for a later search.
const MAX_UNFINISHED: usize = 10_000;
const MAX_SEARCH_INTERVAL: Duration = Duration::from_secs(600);
/// How long delivery may be held up at a time.
const TURN: Duration = Duration::from_millis(50);

pub struct Finisher {
    delay: Duration,
    periods: Periods,
    /// By the end of their hour or day.
    unfinished: BTreeSet<(Timestamp, String)>,
    started: Instant,
    searched: Option<Instant>,
    errors: Throttle,
}

impl Finisher {
    pub fn new(settings: &Settings, delay: Duration) -> anyhow::Result<Self> {
        let (periods, unfinished) = (settings.path.periods()?, BTreeSet::new());
        Ok(Self { delay, periods, unfinished, started: Instant::now(), searched: None, errors: Throttle::new() })
    }

    pub fn note(&mut self, name: String) {
        if let Some(end) = self.periods.end_of(&name).filter(|_| self.unfinished.len() < MAX_UNFINISHED) {
            self.unfinished.insert((end, name));
        }
    }

    /// Finishes the files that are due. Records wait for those that are `failing`, so they are not.
    pub fn run(&mut self, settings: &Settings, failing: &BTreeSet<String>) {
        // The backlog that a new server adopts gets as long to show up as any other record.
        if self.started.elapsed() < self.delay {
            return;
        }
        if self.searched.is_none_or(|at| at.elapsed() >= self.delay.saturating_mul(10).min(MAX_SEARCH_INTERVAL)) {
            self.search(settings);
        }
        let (start, now) = (Instant::now(), Timestamp::now());
        let is_over = |end| Duration::try_from(now.duration_since(end)).is_ok_and(|since| since >= self.delay);
        let mut settled = Vec::new();
        for file @ (_, name) in self.unfinished.iter().take_while(|(end, _)| is_over(*end)) {
            if failing.contains(name) {
                continue;
            }
            // A backlog that is still arriving for this period may have records for the later ones too.
            if start.elapsed() >= TURN || self.was_just_written(name) {
                break;
            }
            if let Err(error) = writer::finish(settings, name)
                && error.kind() != ErrorKind::NotFound
                && self.errors.allows()
            {
                tracing::warn!("cannot mark {name} as finished: {error}; it is tried again later");
            }
            settled.push(file.clone());
        }
        for file in &settled {
            self.unfinished.remove(file);
        }
    }

    fn was_just_written(&self, name: &str) -> bool {
        let modified = fs::metadata(name).and_then(|file| file.modified());
        modified.is_ok_and(|time| time.elapsed().is_ok_and(|since| since < self.delay))
    }

    fn search(&mut self, settings: &Settings) {
        for path in glob::glob(&settings.path.glob()).into_iter().flatten().flatten() {
            let name = path.to_string_lossy();
            if !name.ends_with(writer::DONE) && !writer::is_finished(settings, &name) && path.is_file() {
                self.note(name.into());
            }
        }
        self.searched = Some(Instant::now());
    }
}
