//! Puts what PHP and Lua say into the gateway's log, as text and at a bounded rate.

use std::sync::Mutex;
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: usize = 200;

pub struct RateLog {
    source: String,
    /// When the window began, and the lines offered in it.
    window: Mutex<(Instant, usize)>,
}

impl RateLog {
    pub const MAX_LINE: usize = 4096;

    pub fn new(source: impl Into<String>) -> Self {
        Self { source: source.into(), window: Mutex::new((Instant::now(), 0)) }
    }

    /// Writes a warning for each line.
    #[cold]
    pub fn write(&self, text: &[u8]) {
        for line in text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()) {
            self.admit(line).inspect(|line| tracing::warn!("{line}"));
        }
    }

    /// Writes one error, however many lines it has.
    pub fn error(&self, text: &[u8]) {
        self.admit(text).inspect(|line| tracing::error!("{line}"));
    }

    fn admit(&self, line: &[u8]) -> Option<String> {
        let mut window = self.window.lock().unwrap();
        if window.0.elapsed() >= WINDOW {
            *window = (Instant::now(), 0);
        }
        window.1 += 1;
        let text = match window.1 - 1 {
            ..LINES_PER_WINDOW => printable(&line[..line.len().min(Self::MAX_LINE)]),
            LINES_PER_WINDOW => format!("more lines are left out for up to {WINDOW:?}"),
            _ => return None,
        };
        Some(format!("{}: {text}", self.source))
    }
}

/// Text that cannot start a line of its own, or steer a terminal.
pub fn printable(text: &[u8]) -> String {
    String::from_utf8_lossy(text).replace(char::is_control, " ")
}
