//! Keeps a fault that strikes every request from filling the log.

use std::sync::Mutex;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(60);

/// Lets one log line through per minute. A counter beside it keeps the true number.
#[derive(Default)]
pub struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn allows(&self) -> bool {
        let mut last = self.0.lock().unwrap();
        let due = last.is_none_or(|last| last.elapsed() >= INTERVAL);
        if due {
            *last = Some(Instant::now());
        }
        due
    }
}
