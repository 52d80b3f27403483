//! The warden: a small process that is the parent of one pool's PHP processes, and runs as the pool's user.
//!
//! It is started while the server is still root, so workers can be started, killed and traced later, when the
//! server is not. When the server goes, however it goes, the warden kills them all. This file is the server's
//! side; `process` is the warden's.

mod ini;
mod launcher;
mod process;
mod resident;
mod stack;
mod workspace;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use std::{fmt, io};

use anyhow::Context;
use nix::sys::signal::{Signal, killpg};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStderr;

pub use process::run;

use super::Pool;
use super::pool::Pid;
use crate::logging::RateLog;
use crate::os::{Credentials, Subprocess};

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub binary: PathBuf,
    pub worker: Option<WorkerScript>,
    pub php_ini: Option<PathBuf>,
    pub credentials: Credentials,
    pub env: BTreeMap<String, String>,
    pub ini: BTreeMap<String, String>,
    pub admin_ini: BTreeMap<String, String>,
    pub trace_depth: usize,
}

/// What a resident worker runs, and in which working folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct WorkerScript {
    pub file: PathBuf,
    pub folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Spawn,
    Retire(Pid),
    Kill(Pid),
    /// With the script, which comes back with the stack.
    Trace(Pid, String),
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// Its connection and the list of its children follow on the other channel. For a resident worker the first is
    /// its stdin, and its stdout and its `statm` come after them.
    Spawned(Pid),
    NotSpawned(String),
    Exited(Pid, Ending),
    ForkServerExited(Ending),
    Stack(Pid, String, Vec<String>),
}

/// A wait status.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ending(i32);

impl Ending {
    /// Whether the process ended in a way that no order causes.
    pub fn is_crash(self) -> bool {
        let status = ExitStatus::from_raw(self.0);
        !status.success() && !matches!(status.signal(), Some(libc::SIGKILL | libc::SIGTERM))
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "ended ({})", ExitStatus::from_raw(self.0))
    }
}

pub struct Warden(Subprocess);

impl Warden {
    pub async fn start(pool: &'static Pool, plan: &Plan) -> anyhow::Result<Self> {
        let spawned = Subprocess::spawn(|command| command.args(["warden", &pool.settings.name]).stderr(Stdio::piped()));
        let mut process = spawned.context("cannot start the pool's warden")?;
        tokio::spawn(relay_errors(pool, process.child.stderr.take().expect("it is piped")));
        process.handshake("the pool's warden", &(plan, &pool.finish_signal)).await?;
        Ok(Self(process))
    }

    /// If the warden is gone, `report` says so.
    pub async fn order(&mut self, order: Order) {
        let _ = self.0.messages.send(&order).await;
    }

    pub async fn report(&mut self) -> io::Result<Report> {
        self.0.messages.receive().await
    }

    /// The next of the descriptors that follow `Report::Spawned`.
    pub async fn descriptor(&mut self) -> io::Result<OwnedFd> {
        self.0.descriptors.receive_descriptor().await
    }

    /// Ends the warden and all its processes.
    pub async fn dismiss(&mut self) {
        self.0.messages.close().await;
        let _ = tokio::time::timeout(Duration::from_secs(5), async { while self.report().await.is_ok() {} }).await;
        // Until the warden is waited for, its id cannot name any other group.
        if let Some(group) = self.0.child.id() {
            let _ = killpg(nix::unistd::Pid::from_raw(group as i32), Signal::SIGKILL);
        }
        let _ = tokio::time::timeout(Duration::from_secs(1), self.0.child.wait()).await;
    }
}

/// Every PHP process of the pool has this pipe for its stderr.
async fn relay_errors(pool: &Pool, errors: ChildStderr) {
    let (mut errors, mut line) = (BufReader::new(errors), Vec::new());
    while let Ok(1..) = (&mut errors).take(RateLog::MAX_LINE as u64).read_until(b'\n', &mut line).await {
        pool.log.write(&line);
        line.clear();
    }
}
