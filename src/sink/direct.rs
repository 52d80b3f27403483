//! Sends entries to a sink without the journal, for `replay`.

use std::time::{Duration, Instant};

use anyhow::ensure;

use super::{Settings, Sink};
use crate::journal::Entry;

const PAUSE: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(30);
/// Keeps confirmations and failures flowing while a sink with a large buffer is being filled.
const ENTRIES_PER_ADVANCE: usize = 1000;

pub struct Direct {
    settings: Settings,
    sink: Box<dyn Sink>,
    sent: usize,
}

impl Direct {
    pub fn open(mut settings: Settings) -> anyhow::Result<Self> {
        settings.aside = None;
        Ok(Self { sink: settings.open()?, settings, sent: 0 })
    }

    pub fn send(&mut self, entry: Entry) -> anyhow::Result<()> {
        self.settings.send(&mut *self.sink, entry);
        self.sent += 1;
        if !self.sink.wants_more() || self.sent.is_multiple_of(ENTRIES_PER_ADVANCE) {
            self.advance_until(|sink, _| sink.wants_more())?;
        }
        Ok(())
    }

    /// Waits until all is confirmed. Returns how many entries the far end refused.
    pub fn finish(mut self) -> anyhow::Result<usize> {
        self.advance_until(|sink, confirmed| confirmed == sink.mark())?;
        Ok(self.sink.refused())
    }

    fn advance_until(&mut self, is_done: impl Fn(&dyn Sink, u64) -> bool) -> anyhow::Result<()> {
        let (mut confirmed, mut since) = (self.sink.advance(Duration::ZERO)?, Instant::now());
        while !is_done(&*self.sink, confirmed) {
            let now_confirmed = self.sink.advance(PAUSE)?;
            if now_confirmed > confirmed {
                (confirmed, since) = (now_confirmed, Instant::now());
            }
            ensure!(since.elapsed() < PATIENCE, "it has confirmed nothing for {PATIENCE:?}");
        }
        Ok(())
    }
}
