//! What a server tells its successor during a reload, so that the admin listener speaks for both.
//!
//! The successor connects to a socket in `memory_dir` before it takes a request, and only listens:
//!
//! ```text
//! Report, Views               at once
//! Report, Tail                once the old server has closed its admin listener. Only now does the new one answer
//!                             there, so no reader sees a counter fall.
//! Report, Items, …            until the old server exits
//! ```
//!
//! Each message is a line of JSON. One that a release does not understand is passed over.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use rustix::net::sockopt::socket_peercred;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::status::Monitor;
use crate::journal::{self, Backlog};
use crate::metrics::inherited::{self, Figures};
use crate::os::Channel;
use crate::tail::handover::{self, Handover, Items, Named};

const SOCKET: &str = "succession";
/// How long a server waits for the other at each step. Without it, only the figures and the tail suffer.
pub const PATIENCE: Duration = Duration::from_secs(2);
const RELAY_INTERVAL: Duration = Duration::from_millis(10);
const RELAYS_PER_REPORT: usize = 10;

#[derive(Deserialize, Serialize)]
enum Message {
    Report { figures: Figures, backlogs: Vec<Backlog> },
    Views(Vec<Named>),
    Tail(Handover),
    Items(Items),
}

/// A socket's path may have only 107 bytes, so the folder is named by a descriptor.
fn at_socket<T>(memory_dir: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(memory_dir)?;
    act(Path::new(&format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd())))
}

/// `memory_dir` may be a folder that all users share.
fn is_own_user(socket: impl AsFd) -> bool {
    socket_peercred(socket).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

/// Takes the socket's name from the predecessor.
pub fn listen(memory_dir: &Path) -> io::Result<tokio::net::UnixListener> {
    stop_listening(memory_dir);
    let listener = at_socket(memory_dir, |path| UnixListener::bind(path))?;
    fs::set_permissions(memory_dir.join(SOCKET), Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true)?;
    tokio::net::UnixListener::from_std(listener)
}

pub fn stop_listening(memory_dir: &Path) {
    let _ = fs::remove_file(memory_dir.join(SOCKET));
}

/// The new server's end.
pub struct Predecessor {
    /// Ends when the predecessor no longer answers on the admin listener.
    pub(super) answering: oneshot::Receiver<()>,
}

impl Predecessor {
    /// Takes on the figures and the views of the server that is running, if there is one, and goes on following it.
    pub fn meet(memory_dir: &Path) -> Option<Self> {
        let socket =
            at_socket(memory_dir, |path| UnixStream::connect(path)).ok().filter(|socket| is_own_user(socket))?;
        let (is_answering, answering) = oneshot::channel();
        let mut heir = Heir { memory_dir: memory_dir.into(), backlogs: Vec::new(), is_answering: Some(is_answering) };
        socket.set_read_timeout(Some(PATIENCE)).ok()?;
        let mut lines = BufReader::new(socket.try_clone().ok()?).lines();
        for line in lines.by_ref().take(2) {
            heir.take(&line.ok()?);
        }
        socket.set_read_timeout(None).ok()?;
        let follow = move || lines.map_while(Result::ok).for_each(|line| heir.take(&line));
        thread::Builder::new().name("predecessor".into()).spawn(follow).ok()?;
        Some(Self { answering })
    }
}

/// Dropped when the predecessor has gone.
struct Heir {
    memory_dir: PathBuf,
    backlogs: Vec<Backlog>,
    is_answering: Option<oneshot::Sender<()>>,
}

impl Heir {
    fn take(&mut self, line: &str) {
        match serde_json::from_str(line) {
            Ok(Message::Report { figures, backlogs }) => {
                figures.inherit();
                self.backlogs = backlogs;
                journal::inherit_backlogs(&self.memory_dir, &self.backlogs);
            }
            Ok(Message::Views(views)) => handover::reopen(views),
            Ok(Message::Tail(tail)) => {
                tail.take();
                self.is_answering = None;
            }
            Ok(Message::Items(items)) => items.show(),
            Err(_) => {}
        }
    }
}

impl Drop for Heir {
    fn drop(&mut self) {
        inherited::forget_gauges();
        journal::inherit_backlogs(&self.memory_dir, &self.backlogs);
    }
}

/// The old server's end.
pub struct Successor(Channel);

impl Successor {
    pub async fn greet(socket: tokio::net::UnixStream, monitor: &Monitor) -> Option<Self> {
        let socket = socket.into_std().ok().filter(|socket| is_own_user(socket))?;
        let mut successor = Self(Channel::new(socket).ok()?);
        successor.report(monitor).await.ok()?;
        successor.0.send(&Message::Views(handover::named_views())).await.ok()?;
        Some(successor)
    }

    async fn report(&mut self, monitor: &Monitor) -> io::Result<()> {
        let _ = monitor.measure();
        self.0.send(&Message::Report { figures: Figures::read(), backlogs: journal::backlogs() }).await
    }

    /// For when the admin listener has closed. Makes a last report once `is_done` holds.
    pub async fn keep_informed(mut self, monitor: &Monitor, mut is_done: impl FnMut() -> bool) -> io::Result<()> {
        let (tail, mut relay) = Handover::give().await;
        self.report(monitor).await?;
        self.0.send(&Message::Tail(tail)).await?;
        for round in 1.. {
            let (is_last, items) = (is_done(), Items::take(&mut relay));
            if !items.is_empty() {
                self.0.send(&Message::Items(items)).await?;
            }
            if is_last {
                break;
            }
            if round % RELAYS_PER_REPORT == 0 {
                self.report(monitor).await?;
            }
            tokio::time::sleep(RELAY_INTERVAL).await;
        }
        self.report(monitor).await
    }
}
