//! Puts what PHP says into the gateway's log, as text and at a bounded rate.

use std::sync::Mutex;
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: usize = 200;
pub const MAX_LINE: usize = 4096;

pub struct Log {
    pool: String,
    /// When the window began, and the lines offered in it.
    window: Mutex<(Instant, usize)>,
}

impl Log {
    pub fn new(pool: &str) -> Self {
        Self { pool: pool.into(), window: Mutex::new((Instant::now(), 0)) }
    }

    pub fn write(&self, text: &[u8]) {
        for line in text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()) {
            match self.count() {
                ..LINES_PER_WINDOW => {
                    tracing::warn!("php {}: {}", self.pool, printable(&line[..line.len().min(MAX_LINE)]))
                }
                LINES_PER_WINDOW => tracing::warn!("php {}: more lines are left out for up to {WINDOW:?}", self.pool),
                _ => {}
            }
        }
    }

    fn count(&self) -> usize {
        let mut window = self.window.lock().unwrap();
        if window.0.elapsed() >= WINDOW {
            *window = (Instant::now(), 0);
        }
        window.1 += 1;
        window.1 - 1
    }
}

/// Text that cannot start a line of its own, or steer a terminal.
pub fn printable(text: &[u8]) -> String {
    String::from_utf8_lossy(text).replace(char::is_control, " ")
}
