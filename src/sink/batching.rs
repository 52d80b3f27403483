//! What sinks that send batches share: one batch fills while the one before it is sent, and tried again until it is taken.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::sync::mpsc as orders;

use super::{Failure, Gathering, Returns, Sink};
use crate::journal::Entry;
use crate::os::Backoff;

/// A batch that waits longer than this for its answer counts as stalled.
const ON_TIME: Duration = Duration::from_secs(20);
/// Records that wait no longer than this are as safe in memory as those of any other sink.
const QUICK: Duration = Duration::from_secs(1);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(5);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// One kind of batch. It fills on the sink's thread, and is delivered on another.
pub trait Batch: Send + Sized + 'static {
    /// Adds a record.
    fn push(&mut self, entry: Entry);

    /// Whether it should go without waiting for more.
    fn is_full(&self) -> bool;

    /// Moves all that it holds to a new batch.
    fn take(&mut self) -> Self;

    /// Returns once each record is delivered, or is in the returns. An error drops the sink.
    fn deliver(self, retries: &mut Retries) -> impl Future<Output = anyhow::Result<Returns>>;

    /// Why the entry's destination takes nothing, as earlier batches have found.
    fn failure_for(&mut self, _entry: Entry) -> Option<&Failure> {
        None
    }
}

enum Report {
    Trouble(String),
    Done(anyhow::Result<Returns>),
}

pub struct Retries {
    reports: Sender<Report>,
    backoff: Backoff,
}

impl Retries {
    /// Says why a try has failed, and waits before the next: at least as long as the far end has asked.
    pub async fn wait(&mut self, cause: String, asked: Option<Duration>) {
        let _ = self.reports.send(Report::Trouble(cause));
        tokio::time::sleep(self.backoff.fail(false).max(asked.unwrap_or_default().min(MAX_RETRY_AFTER))).await;
    }
}

struct InFlight {
    /// The mark that follows it.
    end: u64,
    since: Instant,
    trouble: Option<String>,
}

pub struct Batching<B> {
    open: B,
    /// When the open batch got its first record.
    opened: Option<Instant>,
    is_flushed: bool,
    max_age: Duration,
    in_flight: Option<InFlight>,
    sent: u64,
    confirmed: u64,
    /// Dropping it ends the thread, and with it any request that is under way.
    batches: orders::Sender<B>,
    reports: Receiver<Report>,
}

impl<B: Batch> Batching<B> {
    pub fn start(empty: B, max_age: Duration) -> anyhow::Result<Self> {
        let ((batches, orders), (reporter, reports)) = (orders::channel(1), mpsc::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        thread::Builder::new().name("uploads".into()).spawn(move || runtime.block_on(upload(orders, reporter)))?;
        let (opened, in_flight) = (None, None);
        Ok(Self { open: empty, opened, is_flushed: false, max_age, in_flight, sent: 0, confirmed: 0, batches, reports })
    }

    fn send_if_due(&mut self) {
        let is_due = |opened: &mut Instant| self.is_flushed || self.open.is_full() || opened.elapsed() >= self.max_age;
        if self.in_flight.is_none() && self.opened.take_if(is_due).is_some() {
            // If the thread has died, the next wait for its report says so.
            let _ = self.batches.try_send(self.open.take());
            self.in_flight = Some(InFlight { end: self.sent, since: Instant::now(), trouble: None });
            self.is_flushed = false;
        }
    }
}

async fn upload<B: Batch>(mut orders: orders::Receiver<B>, reports: Sender<Report>) {
    while let Some(batch) = orders.recv().await {
        let mut retries = Retries { reports: reports.clone(), backoff: Backoff::up_to(MAX_RETRY_PAUSE) };
        tokio::select! {
            outcome = batch.deliver(&mut retries) => drop(reports.send(Report::Done(outcome))),
            _ = orders.recv() => return,
        }
    }
}

impl<B: Batch> Sink for Batching<B> {
    fn wants_more(&self) -> bool {
        !self.open.is_full()
    }

    fn send(&mut self, entry: Entry) {
        self.open.push(entry);
        self.opened.get_or_insert_with(Instant::now);
        self.sent += 1;
    }

    fn mark(&self) -> u64 {
        self.sent
    }

    fn advance(&mut self, wait: Duration, returns: &mut Returns) -> anyhow::Result<u64> {
        // A batch that has just gone makes room, so there is no reason to wait.
        let was_idle = self.in_flight.is_none();
        self.send_if_due();
        let wait = if was_idle && self.in_flight.is_some() { Duration::ZERO } else { wait };
        let report = match self.reports.recv_timeout(wait) {
            Err(mpsc::RecvTimeoutError::Timeout) => return Ok(self.confirmed),
            report => report.context("its thread has died")?,
        };
        let in_flight = self.in_flight.as_mut().expect("only a batch is reported on");
        match report {
            Report::Trouble(cause) => in_flight.trouble = Some(cause),
            Report::Done(returned) => {
                returns.append(returned?);
                (self.confirmed, self.in_flight) = (in_flight.end, None);
                self.send_if_due();
            }
        }
        Ok(self.confirmed)
    }

    fn failure_for(&mut self, entry: Entry) -> Option<&Failure> {
        self.open.failure_for(entry)
    }

    fn trouble(&self) -> Option<&str> {
        self.in_flight.as_ref()?.trouble.as_deref()
    }

    fn gathering(&self) -> Option<Gathering> {
        let waited = self.in_flight.as_ref().map(|in_flight| in_flight.since.elapsed()).unwrap_or_default();
        Some(Gathering {
            since: self.in_flight.as_ref().map_or(self.confirmed, |in_flight| in_flight.end),
            is_on_time: self.trouble().is_none() && waited < ON_TIME,
            is_slow: self.max_age > QUICK || waited > QUICK / 4,
        })
    }

    fn flush(&mut self) {
        self.is_flushed = self.opened.is_some();
    }
}
