//! Opens files with one user's rights.
//!
//! Only the kernel knows what a user may read, given folders, groups, ACLs and links. So for any user but the
//! server's own, a process that runs as that user opens each file and passes the descriptor back.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Context;
use rustix::fs::{Access, Mode, OFlags};
use rustix::io::Errno;
use tokio::sync::{mpsc, oneshot};

use super::{Credentials, Subprocess, connect_to_parent};

const TIMEOUT: Duration = Duration::from_secs(10);
const RESTART_PAUSE: Duration = Duration::from_millis(100);
const QUEUE: usize = 64;

type Order = (PathBuf, oneshot::Sender<io::Result<File>>);

pub struct Opener {
    /// Absent if it is the server's own.
    credentials: Option<Credentials>,
    orders: OnceLock<mpsc::Sender<Order>>,
}

impl Opener {
    pub fn new(credentials: &Credentials, server: &Credentials) -> Self {
        Self { credentials: (credentials != server).then(|| credentials.clone()), orders: OnceLock::new() }
    }

    /// Must be called before the server drops root.
    pub async fn start(&self) -> anyhow::Result<()> {
        let Some(credentials) = self.credentials.clone() else { return Ok(()) };
        let (process, (orders, queue)) = (spawn(&credentials).await?, mpsc::channel(QUEUE));
        self.orders.get_or_init(|| orders);
        tokio::spawn(supervise(process, credentials, queue));
        Ok(())
    }

    /// Whether its process has died and cannot be replaced, as when the server has dropped root.
    pub fn has_given_up(&self) -> bool {
        self.orders.get().is_some_and(mpsc::Sender::is_closed)
    }

    pub fn is_own(&self) -> bool {
        self.credentials.is_none()
    }

    pub async fn open(&self, path: &Path) -> io::Result<File> {
        if self.is_own() {
            return Ok(open(path)?.into());
        }
        // As with nginx in front of php-fpm, a file that is private to the other user stays so.
        rustix::fs::access(path, Access::READ_OK)?;
        let asking = async {
            let (sender, answer) = oneshot::channel();
            self.orders.get()?.send((path.into(), sender)).await.ok()?;
            answer.await.ok()
        };
        let answer = tokio::time::timeout(TIMEOUT, asking).await.ok().flatten();
        answer.unwrap_or_else(|| Err(io::Error::other("the file opener does not answer")))
    }
}

/// It does not block, even if a pipe has taken the file's place.
fn open(path: &Path) -> Result<OwnedFd, Errno> {
    rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())
}

async fn supervise(mut process: Subprocess, credentials: Credentials, mut queue: mpsc::Receiver<Order>) {
    loop {
        let _ = serve(&mut process, &mut queue).await;
        tracing::warn!("the file opener died");
        tokio::time::sleep(RESTART_PAUSE).await;
        match spawn(&credentials).await {
            Ok(next) => process = next,
            Err(error) => return tracing::error!("{error:#}"),
        }
    }
}

async fn spawn(credentials: &Credentials) -> anyhow::Result<Subprocess> {
    let spawned = Subprocess::spawn(|command| command.arg("opener").env_clear().stderr(Stdio::null()));
    let mut process = spawned.context("cannot start the file opener")?;
    process.handshake("the file opener", credentials).await?;
    Ok(process)
}

/// Passes orders to the process until it dies.
async fn serve(process: &mut Subprocess, queue: &mut mpsc::Receiver<Order>) -> io::Result<()> {
    loop {
        let (path, answer) = tokio::select! {
            biased;
            _ = process.child.wait() => return Ok(()),
            Some(order) = queue.recv() => order,
        };
        process.messages.send(&path.into_os_string()).await?;
        let _ = answer.send(match process.messages.receive().await? {
            // This fails if the server is out of descriptors, which leaves the channel in step.
            Ok(()) => process.descriptors.receive_descriptor().await.map(File::from),
            Err(code) => Err(io::Error::from_raw_os_error(code)),
        });
    }
}

/// The `opener` subcommand, which runs until the server exits.
#[tokio::main(flavor = "current_thread")]
pub async fn run() -> anyhow::Result<()> {
    let (mut messages, mut files) = connect_to_parent()?;
    let assumed = messages.receive::<Credentials>().await?.assume();
    messages.send(&assumed.as_ref().map_err(|error| format!("{error:#}"))).await?;
    assumed?;
    while let Ok(path) = messages.receive::<OsString>().await {
        let file = open(path.as_ref());
        messages.send(&file.as_ref().map(drop).map_err(|error| error.raw_os_error())).await?;
        if let Ok(file) = file {
            files.send_descriptor(file.as_fd()).await?;
        }
    }
    Ok(())
}
