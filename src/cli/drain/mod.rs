//! `drain`: delivers a stopped gateway's journal without serving, and succeeds only if the machine can then go.

mod leftovers;
mod progress;

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde::de::{IntoDeserializer, value};

use crate::config::{Config, ConfigText};
use crate::journal::{self, Journal, Owed, Shutdown};
use crate::master::control::JournalDirs;
use crate::master::{self, Signal, Signals};
use crate::os::Credentials;
use crate::sink::{self, Deadline, Deliveries};
use crate::units;
use progress::Progress;

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// How long the sinks get to confirm what they were sent before the end. What they do not is sent again next time.
const CONFIRMING: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
    /// Give up after this long. What is undelivered stays in spill_dir
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_duration)]
    timeout: Duration,
}

fn parse_duration(text: &str) -> Result<Duration, value::Error> {
    units::duration(text.into_deserializer())
}

struct Drain<'a> {
    folders: &'a [PathBuf],
    sinks: &'a [String],
    journal: Journal,
    deliveries: Deliveries,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut signals = Signals::new()?;
    let Config { credentials, log, journal: settings, sinks, .. } =
        Config::parse(&ConfigText::read(Some(&arguments.config))?)?;
    log.apply();
    let folders = vec![settings.memory_dir.clone(), settings.spill_dir.clone()];
    let home = JournalDirs { folders, user: credentials.user, group: credentials.group };
    let names: Vec<_> = sinks.iter().map(|sink| sink.subscription.sink.clone()).collect();
    let (memory, spill) = (settings.memory_dir.display(), settings.spill_dir.display());

    // Making the folders now, perhaps as root, could keep the gateway's own user out of them.
    if home.folders.iter().all(|folder| matches!(folder.try_exists(), Ok(false))) {
        leftovers::ensure_none(&home, &names)?;
        tracing::warn!("nothing to drain: there is no journal in {memory} or {spill}");
        return Ok(());
    }
    let _locks = take_over(&home, &credentials)?;
    let subscriptions = sinks.iter().map(|sink| sink.subscription.clone()).collect();
    // Waiting streams belong to a worker's stream, so there is one, to which nothing is written.
    let (journal, _) = Journal::open(settings.clone(), 1, subscriptions).context("cannot open the journal")?;
    let deliveries = Deliveries::start(sinks, &settings, &journal)?;
    deliveries.hurry();
    let mut drain = Drain { folders: &home.folders, sinks: &names, journal, deliveries };

    let delivered = drain.deliver(arguments.timeout, &mut signals).await;
    drain.stop().await?;
    delivered?;
    leftovers::ensure_none(&home, &names)?;
    tracing::info!("drained: nothing is left in {memory} or {spill}");
    Ok(())
}

/// Locks the journal as a master does, and becomes its user as a server does.
fn take_over(home: &JournalDirs, credentials: &Credentials) -> anyhow::Result<Vec<File>> {
    // A folder that is there shows whether this is the right user, before a missing one is made for the wrong one.
    let mut present_first = home.clone();
    present_first.folders.sort_by_key(|folder| !folder.exists());
    let locks = master::lock_journal(&present_first).context("drain needs the gateway stopped, and its user")?;
    credentials.assume()?;
    let memory_dir = &home.folders[0];
    ensure!(
        !journal::has_server(memory_dir).context("cannot open the journal")?,
        "the journal folder {} is in use by a server whose master has gone; wait until it has stopped",
        memory_dir.display()
    );
    Ok(locks)
}

impl Drain<'_> {
    /// Returns when waiting longer would deliver no more, at the timeout, or at a signal to stop.
    async fn deliver(&mut self, timeout: Duration, signals: &mut Signals) -> anyhow::Result<()> {
        let (started, mut progress) = (Instant::now(), Progress::new()?);
        loop {
            self.journal.new_cursors().try_for_each(|cursor| self.deliveries.deliver(cursor))?;
            let has_lost_a_thread = self.deliveries.any_has_stopped() || self.journal.has_stopped();
            ensure!(!has_lost_a_thread, "a thread has died; run drain again");
            ensure!(!self.journal.is_deleted(), "journal.memory_dir has been deleted; run drain again");

            let looked = Instant::now();
            let backlog = Owed::measure(self.folders, self.sinks)?;
            // One look can miss records as they move to disk, or to a waiting stream.
            if backlog.bytes == 0 && Owed::measure(self.folders, self.sinks)?.bytes == 0 {
                return Ok(());
            }
            progress.show(&backlog);
            let Some(time_left) = timeout.checked_sub(started.elapsed()) else {
                tracing::warn!("the timeout of {timeout:?} has passed");
                return Ok(());
            };
            // A look opens every segment, which must not take the disk from the sinks.
            let pause = LOOK_INTERVAL.max(10 * looked.elapsed()).min(time_left);
            match tokio::time::timeout(pause, signals.next()).await {
                Ok(Signal::Stop) => {
                    tracing::warn!("interrupted; moving what is left to disk");
                    return Ok(());
                }
                Ok(Signal::Reopen) => sink::reopen_files(),
                Ok(Signal::Reload) | Err(_) => {}
            }
        }
    }

    /// Leaves what is undelivered on disk.
    async fn stop(self) -> anyhow::Result<()> {
        let (stop_sending, stop_waiting) = (Instant::now(), Instant::now() + CONFIRMING);
        self.deliveries.stop(Deadline { stop_sending, stop_waiting });
        while !self.deliveries.all_have_stopped() && Instant::now() < stop_waiting {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        self.journal.close(Shutdown::Stop)
    }
}
