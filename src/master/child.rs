//! A server process, as its master sees it.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::binary::Binary;
use super::control::{FromServer, Handover};
use super::resources::Resources;
use crate::config::ConfigText;
use crate::os::Channel;

const START_TIMEOUT: Duration = Duration::from_secs(60);
/// A server keeps to its own deadlines. This, beyond `drain_timeout`, is for one that hangs.
const KILL_MARGIN: Duration = Duration::from_secs(30);
/// How long a server that has failed to start gets to write out its log.
const LOG_FLUSH_GRACE: Duration = Duration::from_secs(3);
const STUCK_CHECK: Duration = Duration::from_secs(1);

pub struct Child {
    process: tokio::process::Child,
    control: Channel,
    pub started: Instant,
    drain_timeout: Duration,
    kill_at: Option<Instant>,
}

impl Child {
    /// Returns once the server is ready. A server that fails to start changes nothing.
    pub async fn start(binary: &Binary, source: &ConfigText, resources: &mut Resources) -> anyhow::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let process = binary.command().arg("server").stdin(OwnedFd::from(theirs)).kill_on_drop(true).spawn();
        let mut child = Self {
            process: process.with_context(|| format!("cannot run {}", binary.path.display()))?,
            control: Channel::new(ours)?,
            started: Instant::now(),
            drain_timeout: Duration::ZERO,
            kill_at: None,
        };
        let greeting = timeout(START_TIMEOUT, child.greet(source, resources)).await;
        let greeting = greeting.unwrap_or_else(|_| Err(anyhow!("the server was not ready after {START_TIMEOUT:?}")));
        if greeting.is_err() {
            child.control.close().await;
            child.kill_at = Some(Instant::now() + LOG_FLUSH_GRACE);
            let _ = child.exit().await;
        }
        greeting.map(|()| child)
    }

    async fn greet(&mut self, source: &ConfigText, resources: &mut Resources) -> anyhow::Result<()> {
        // If a send fails, the receive after it says why.
        let _ = self.control.send(source).await;
        let FromServer::Needs(needs) = self.receive().await? else { bail!("the server spoke out of turn") };
        self.drain_timeout = needs.drain_timeout;
        let listeners = resources.provide(&needs).await?;
        for (_, listener) in &listeners {
            let _ = self.control.send_descriptor(listener.as_fd()).await;
        }
        self.receive().await?;
        resources.keep(listeners);
        Ok(())
    }

    async fn receive(&mut self) -> anyhow::Result<FromServer> {
        match self.control.receive().await {
            Ok(FromServer::Failed(reason)) => bail!(reason),
            Ok(message) => Ok(message),
            Err(_) => bail!("the server ended as it started ({})", ended(&mut self.process).await?),
        }
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = self.process.id() {
            let _ = kill(Pid::from_raw(pid as i32), signal);
        }
    }

    pub async fn hand_over(&mut self) {
        let _ = self.control.send(&Handover).await;
        self.expect_exit();
    }

    pub fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        self.expect_exit();
    }

    fn expect_exit(&mut self) {
        self.kill_at.get_or_insert(Instant::now() + self.drain_timeout + KILL_MARGIN);
    }

    pub async fn exit(&mut self) -> std::io::Result<ExitStatus> {
        if let Some(deadline) = self.kill_at {
            tokio::select! {
                status = ended(&mut self.process) => return status,
                () = sleep_until(deadline) => self.process.start_kill()?,
            }
        }
        ended(&mut self.process).await
    }
}

/// A process cannot be reaped while one of its threads is in a write to a hung disk, as the log's may be. It has
/// ended all the same once its main thread has, and tokio reaps it later.
async fn ended(process: &mut tokio::process::Child) -> std::io::Result<ExitStatus> {
    let mut seen = None;
    loop {
        tokio::select! {
            biased;
            status = process.wait() => return status,
            () = sleep(STUCK_CHECK) => {}
        }
        // Only at the second look, so that an ordinary exit has had time to let go of its locks.
        if let Some(status) = seen {
            return Ok(status);
        }
        seen = process.id().and_then(zombie_status);
    }
}

/// In `/proc/PID/stat` the state is the third field, and the wait status the 52nd.
fn zombie_status(pid: u32) -> Option<ExitStatus> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let from_fourth = stat.rsplit_once(") ")?.1.strip_prefix("Z ")?;
    from_fourth.split_whitespace().nth(52 - 4)?.parse().ok().map(ExitStatus::from_raw)
}
