//! `[log]`: the gateway's own log, on stderr.
//!
//! In the master and the server a line goes into a bounded queue, which a thread of its own writes out. So a stderr
//! that is stuck costs lines, which are counted, and holds up nothing.

mod queue;
mod rate_log;
mod stderr;
mod throttle;
mod writer;

use serde::Deserialize;
use tracing::Level;

pub use rate_log::{RateLog, printable};
pub use stderr::{Queued, Stderr};
pub use throttle::Throttle;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Threshold {
    Error,
    #[serde(alias = "warning")]
    Warn,
    #[default]
    Info,
    Debug,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    level: Threshold,
    format: Format,
}

impl Settings {
    /// Only a process's first call counts.
    pub fn apply(self) {
        let level = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG][self.level as usize];
        let log = tracing_subscriber::fmt().with_writer(|| Stderr).with_target(false);
        let log = log.log_internal_errors(false).with_max_level(level);
        let _ = match self.format {
            Format::Text => log.try_init(),
            Format::Json => log.json().flatten_event(true).try_init(),
        };
    }
}
