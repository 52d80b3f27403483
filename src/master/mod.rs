//! The master: holds the listeners and the gateway's lock, and starts, replaces and restarts the server process.
//!
//! Config, binary and all else change by one mechanism: a new server starts, and once it is ready the old one
//! drains. The sockets stay open throughout, so clients wait in their queues and none is refused.

mod backlog;
mod binary;
mod child;
pub mod control;
mod resources;
mod signals;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path};
use std::pin::pin;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, ensure};
use sd_notify::NotifyState;
use tokio::time::{Instant, sleep_until, timeout};

pub use backlog::{journal_of_another_user, stranded_journals};
pub use resources::lock_journal;
pub use signals::{Signal, Signals};

use crate::config::ConfigText;
use crate::os::Backoff;
use binary::Binary;
use child::Child;
use resources::Resources;

const MAX_RESTART_PAUSE: Duration = Duration::from_secs(5);
/// A server that lived this long was not in a crash loop.
const STEADY: Duration = Duration::from_secs(5);
/// How long a stop waits for a server that is starting.
const START_GRACE: Duration = Duration::from_secs(5);

struct Master {
    /// The last binary and config that worked. A crash must not bring an untried release or edit into service.
    binary: Binary,
    source: ConfigText,
    resources: Resources,
    current: Option<Child>,
    /// The server that `current` replaced, until it has drained. No reload starts before then.
    old: Option<Child>,
    wants_reload: bool,
    restarts: Backoff,
    restart_at: Instant,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(config: Option<&Path>) -> anyhow::Result<()> {
    let mut signals = Signals::new()?;
    let mut master = Master {
        binary: Binary::open(&path::absolute(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()))?)?,
        source: ConfigText::read(config)?,
        resources: Resources::default(),
        current: None,
        old: None,
        wants_reload: false,
        restarts: Backoff::up_to(MAX_RESTART_PAUSE),
        restart_at: Instant::now(),
    };
    let (started, is_stopping) = await_start(master.start_from_source(), &mut signals).await;
    let Some(started) = started else { return Ok(()) };
    started?;
    if !is_stopping {
        master.resources.home().into_iter().flat_map(stranded_journals).for_each(|advice| tracing::error!("{advice}"));
        tracing::info!("ready");
        notify(NotifyState::Ready);
        master.supervise(&mut signals).await?;
    }
    master.stop().await
}

impl Master {
    async fn supervise(&mut self, signals: &mut Signals) -> anyhow::Result<()> {
        loop {
            let is_down = self.current.is_none();
            let is_due = self.wants_reload && self.old.is_none() || is_down && Instant::now() >= self.restart_at;
            if is_due {
                let (_, is_stopping) = await_start(self.start_server(), signals).await;
                if is_stopping {
                    return Ok(());
                }
                continue;
            }
            tokio::select! {
                biased;
                signal = signals.next() => match signal {
                    Signal::Stop => return Ok(()),
                    Signal::Reload => self.wants_reload = true,
                    Signal::Reopen => self.children().for_each(|child| child.signal(nix::sys::signal::SIGUSR1)),
                },
                status = exit(&mut self.old) => tracing::info!("the old server has exited ({})", status?.0),
                status = exit(&mut self.current) => {
                    let (status, lifetime) = status?;
                    self.plan_restart(&format!("the server died ({status})"), lifetime >= STEADY);
                }
                () = sleep_until(self.restart_at), if is_down => {}
            }
        }
    }

    async fn start_server(&mut self) {
        if self.old.is_none() && std::mem::take(&mut self.wants_reload) {
            let _ = NotifyState::monotonic_usec_now().map(|now| sd_notify::notify(&[NotifyState::Reloading, now]));
            let reloaded = self.reload().await;
            notify(NotifyState::Ready);
            match reloaded {
                Ok(()) => tracing::info!("reloaded"),
                Err(error) => tracing::error!("reload failed: {error:#}"),
            }
        } else {
            match self.start_from_source().await {
                Ok(()) => tracing::info!("restarted"),
                Err(error) => self.plan_restart(&format!("{error:#}"), false),
            }
        }
    }

    async fn start_from_source(&mut self) -> anyhow::Result<()> {
        self.renew_locks()?;
        self.current = Some(Child::start(&self.binary, &self.source, &mut self.resources).await?);
        Ok(())
    }

    async fn reload(&mut self) -> anyhow::Result<()> {
        let source = ConfigText::read(self.source.path.as_deref())?;
        let binary = Binary::open(&self.binary.path)?;
        self.renew_locks()?;
        let child = Child::start(&binary, &source, &mut self.resources).await?;
        (self.binary, self.source, self.old) = (binary, source, self.current.replace(child));
        if let Some(old) = &mut self.old {
            old.hand_over().await;
        }
        Ok(())
    }

    fn renew_locks(&mut self) -> anyhow::Result<()> {
        let has_servers = self.children().next().is_some();
        self.resources.renew_locks(has_servers)
    }

    fn plan_restart(&mut self, reason: &str, was_steady: bool) {
        let pause = self.restarts.fail(was_steady);
        self.restart_at = Instant::now() + pause;
        tracing::error!("{reason}; restarting in {pause:?}");
    }

    fn children(&mut self) -> impl Iterator<Item = &mut Child> {
        self.old.iter_mut().chain(&mut self.current)
    }

    async fn stop(mut self) -> anyhow::Result<()> {
        tracing::info!("draining");
        notify(NotifyState::Stopping);
        // Only a server moves the journal to disk, so one that has died is replaced even now.
        let replaced = if self.current.is_none() { self.start_from_source().await } else { Ok(()) };
        self.resources.keep(Vec::new());
        self.children().for_each(Child::stop);
        let mut status = ExitStatus::default();
        for child in self.children() {
            let ending = child.exit().await?;
            if status.success() {
                status = ending;
            }
        }
        self.resources.home().inspect(|home| backlog::report_left(home));
        replaced.context("undelivered records may be only in memory until the next start")?;
        ensure!(status.success(), "the server did not stop cleanly ({status})");
        tracing::info!("stopped");
        Ok(())
    }
}

/// Tells systemd, if that is what runs the gateway.
fn notify(state: NotifyState) {
    let _ = sd_notify::notify(&[state]);
}

/// Runs a start, and tells whether a stop came meanwhile. A server takes requests just before it reports ready, so
/// only one that hangs is given up on and killed.
async fn await_start<T>(start: impl Future<Output = T>, signals: &mut Signals) -> (Option<T>, bool) {
    let mut start = pin!(start);
    tokio::select! {
        outcome = &mut start => (Some(outcome), false),
        () = signals.stop() => (timeout(START_GRACE, start).await.ok(), true),
    }
}

/// Waits for a child to exit, if there is one, and empties its place. Returns how long it lived, too.
async fn exit(place: &mut Option<Child>) -> std::io::Result<(ExitStatus, Duration)> {
    let Some(child) = place else { return std::future::pending().await };
    let ending = (child.exit().await?, child.started.elapsed());
    *place = None;
    Ok(ending)
}
