//! Opens files with one user's rights.
//!
//! Only the kernel knows what a user may read, given folders, groups, ACLs and links. So for any user but the
//! server's own, a process that runs as that user opens each file and passes the descriptor back.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, anyhow};
use rustix::fs::{Access, Mode, OFlags};
use rustix::io::Errno;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

use super::{Channel, Credentials};

const PATIENCE: Duration = Duration::from_secs(10);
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
        let (process, (orders, queue)) = (Process::start(&credentials).await?, mpsc::channel(QUEUE));
        self.orders.get_or_init(|| orders);
        tokio::spawn(supervise(process, credentials, queue));
        Ok(())
    }

    /// Whether its process has died and cannot be replaced, as when the server has dropped root.
    pub fn has_given_up(&self) -> bool {
        self.orders.get().is_some_and(mpsc::Sender::is_closed)
    }

    pub async fn open(&self, path: &Path) -> io::Result<File> {
        if self.credentials.is_none() {
            return Ok(open(path)?.into());
        }
        // As with nginx in front of php-fpm, a file that is private to the other user stays so.
        rustix::fs::access(path, Access::READ_OK)?;
        let asking = async {
            let (sender, answer) = oneshot::channel();
            self.orders.get()?.send((path.into(), sender)).await.ok()?;
            answer.await.ok()
        };
        let answer = tokio::time::timeout(PATIENCE, asking).await.ok().flatten();
        answer.unwrap_or_else(|| Err(io::Error::other("the file opener does not answer")))
    }
}

/// It does not block, even if a pipe has taken the file's place.
fn open(path: &Path) -> Result<OwnedFd, Errno> {
    rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())
}

async fn supervise(mut process: Process, credentials: Credentials, mut queue: mpsc::Receiver<Order>) {
    loop {
        process.serve(&mut queue).await;
        tracing::warn!("the file opener died");
        tokio::time::sleep(RESTART_PAUSE).await;
        match Process::start(&credentials).await {
            Ok(next) => process = next,
            Err(error) => return tracing::error!("{error:#}"),
        }
    }
}

struct Process {
    child: Child,
    messages: Channel,
    files: Channel,
}

impl Process {
    async fn start(credentials: &Credentials) -> anyhow::Result<Self> {
        let ((messages, its_messages), (files, its_files)) = (UnixStream::pair()?, UnixStream::pair()?);
        // This very binary, even if an upgrade has replaced the file.
        let child = Command::new("/proc/self/exe")
            .arg0("beacongate")
            .arg("opener")
            .env_clear()
            .process_group(0)
            .stdin(OwnedFd::from(its_messages))
            .stdout(OwnedFd::from(its_files))
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start the file opener")?;
        let mut process = Self { child, messages: Channel::new(messages)?, files: Channel::new(files)? };
        process.messages.send(credentials).await?;
        let started: Result<(), String> = process.messages.receive().await.context("the file opener died")?;
        started.map(|()| process).map_err(|reason| anyhow!(reason))
    }

    /// Returns when the process has died.
    async fn serve(&mut self, queue: &mut mpsc::Receiver<Order>) {
        loop {
            let (path, answer) = tokio::select! {
                biased;
                _ = self.child.wait() => return,
                Some(order) = queue.recv() => order,
            };
            let Ok(outcome) = self.ask(path).await else { return };
            let _ = answer.send(match outcome {
                // This fails if the server is out of descriptors, which leaves the channel in step.
                Ok(()) => self.files.receive_descriptor().await.map(File::from),
                Err(code) => Err(io::Error::from_raw_os_error(code)),
            });
        }
    }

    async fn ask(&mut self, path: PathBuf) -> io::Result<Result<(), i32>> {
        self.messages.send(&path.into_os_string()).await?;
        self.messages.receive().await
    }
}

/// The process's own life, which ends with the server's.
#[tokio::main(flavor = "current_thread")]
pub async fn run() -> anyhow::Result<()> {
    let _ = nix::sys::prctl::set_name(c"beacongate");
    let mut messages = Channel::new(io::stdin().as_fd().try_clone_to_owned()?.into())?;
    let mut files = Channel::new(io::stdout().as_fd().try_clone_to_owned()?.into())?;
    // A stop that is signalled to every process must still let the server drain.
    let _ignored =
        [SignalKind::terminate(), SignalKind::hangup(), SignalKind::user_defined1(), SignalKind::user_defined2()]
            .map(signal);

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
