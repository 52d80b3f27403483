//! Shows how far a drain has come: as a bar on a terminal, and otherwise as lines of the log.

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::journal::Owed;

const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Progress {
    bar: ProgressBar,
    next_line: Instant,
}

impl Progress {
    pub fn new() -> anyhow::Result<Self> {
        let style = ProgressStyle::with_template("{wide_bar} {percent}% {msg}")?;
        let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        Ok(Self { bar, next_line: Instant::now() })
    }

    pub fn show(&mut self, backlog: &Owed) {
        if !self.bar.is_hidden() {
            // Records that move to a waiting stream count twice for a moment.
            let most = self.bar.length().unwrap_or(0).max(backlog.bytes);
            self.bar.set_length(most);
            self.bar.set_position(most - backlog.bytes);
            self.bar.set_message(describe(backlog));
        } else if Instant::now() >= self.next_line {
            tracing::info!("{}", describe(backlog));
            self.next_line = Instant::now() + LINE_INTERVAL;
        }
    }
}

pub fn describe(backlog: &Owed) -> String {
    let sinks: Vec<_> = backlog.sinks.iter().map(|sink| format!("sink {sink}")).collect();
    let whom = if sinks.is_empty() { "the sinks".into() } else { sinks.join(", ") };
    format!("{} of records wait for {whom}", ByteSize(backlog.bytes))
}
