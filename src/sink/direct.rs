//! Sends entries to a sink without the journal, for `replay`.

use std::collections::HashSet;
use std::mem;
use std::time::{Duration, Instant};

use anyhow::ensure;

use super::{Returns, Settings, Sink};
use crate::journal::Entry;

const PAUSE: Duration = Duration::from_millis(5);
const TIMEOUT: Duration = Duration::from_secs(30);
/// Keeps confirmations and failures flowing while a sink with a large buffer is being filled.
const ENTRIES_PER_ADVANCE: usize = 1000;

pub struct Direct {
    settings: Settings,
    sink: Box<dyn Sink>,
    sent: usize,
    refused: usize,
    reported: HashSet<String>,
    /// When a destination first failed. It is tried again for a while, and then fails the whole run.
    failed_at: Option<Instant>,
}

impl Direct {
    pub fn open(settings: Settings) -> anyhow::Result<Self> {
        Ok(Self { sink: settings.open()?, settings, sent: 0, refused: 0, reported: HashSet::new(), failed_at: None })
    }

    pub fn send(&mut self, entry: Entry) -> anyhow::Result<()> {
        let mut returns = Returns::default();
        self.settings.send(&mut *self.sink, entry, &mut returns);
        returns.resend_deferred(&mut *self.sink);
        self.sent += 1;
        if !self.sink.wants_more() || self.sent.is_multiple_of(ENTRIES_PER_ADVANCE) {
            self.advance_until(|sink, _| sink.wants_more())?;
        }
        Ok(())
    }

    /// Waits until all is confirmed. Returns how many entries the far end refused.
    pub fn finish(mut self) -> anyhow::Result<usize> {
        self.sink.flush();
        self.advance_until(|sink, confirmed| confirmed == sink.mark())?;
        Ok(self.refused)
    }

    fn advance_until(&mut self, is_done: impl Fn(&dyn Sink, u64) -> bool) -> anyhow::Result<()> {
        let (mut confirmed, mut since) = (self.advance(Duration::ZERO)?, Instant::now());
        while !is_done(&*self.sink, confirmed) {
            let now_confirmed = self.advance(PAUSE)?;
            if now_confirmed > confirmed {
                (confirmed, since) = (now_confirmed, Instant::now());
            }
            let trouble = self.sink.trouble().map(|trouble| format!(": {trouble}")).unwrap_or_default();
            ensure!(since.elapsed() < TIMEOUT, "it has confirmed nothing for {TIMEOUT:?}{trouble}");
        }
        Ok(())
    }

    fn advance(&mut self, wait: Duration) -> anyhow::Result<u64> {
        let mut returns = Returns::default();
        let confirmed = self.sink.advance(wait, &mut returns)?;
        for returned in mem::take(&mut returns.refused).into_values() {
            self.refused += returned.entries.len();
            if self.reported.insert(returned.cause.clone()) {
                tracing::error!("sink {}: {}; they are not sent", self.settings.subscription.sink, returned.cause);
            }
        }
        if let Some((destination, returned)) = returns.deferred.first_key_value() {
            let failed_at = self.failed_at.get_or_insert_with(Instant::now);
            ensure!(failed_at.elapsed() < TIMEOUT, "{destination}: {}", returned.cause);
            std::thread::sleep(PAUSE);
            returns.resend_deferred(&mut *self.sink);
        }
        Ok(confirmed)
    }
}
