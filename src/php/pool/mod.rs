//! A pool's workers and its queue. Requests lease workers directly; the `owner` sees to everything else.

mod lease;
mod owner;
mod scaling;
mod worker;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use hyper::Method;
use jiff::Timestamp;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};

pub use lease::Lease;
pub use owner::Owner;
pub use scaling::Scaling;
use worker::{Control, Stream, Worker};

pub type Pid = i32;

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Idle,
    Running,
    /// Running for a client that has left. It drains its connection when it is done.
    Abandoned,
    /// To be asked to exit, or killed.
    Dismissed {
        kill: bool,
    },
    Exiting,
}

/// A worker's latest request.
#[derive(Clone, Default)]
pub struct Job {
    pub method: Method,
    pub target: Vec<u8>,
    pub script: Vec<u8>,
    pub content_length: u64,
    pub duration: Option<Duration>,
    is_known_slow: bool,
}

pub struct Process {
    pub stage: Stage,
    pub since: Instant,
    pub started: Timestamp,
    pub requests: u64,
    pub job: Option<Job>,
    /// Its fork server has died, so it shares no OPcache with newer workers.
    is_outdated: bool,
    /// Its connection failed. It is killed to be sure, but may have died first, so its end is logged either way.
    is_lost: bool,
    control: Control,
}

#[derive(Default)]
pub struct State {
    pub processes: BTreeMap<Pid, Process>,
    /// The one that has been idle longest is first.
    idle: VecDeque<Worker>,
    queue: BTreeMap<u64, oneshot::Sender<Worker>>,
    tickets: u64,
    pub started: Timestamp,
    pub accepted: u64,
    pub longest_queue: usize,
    pub most_active: usize,
    pub times_capped: u64,
    pub slow_requests: u64,
}

#[derive(Default)]
pub struct Roster {
    state: Mutex<State>,
    needs_owner: Notify,
    owner: OnceLock<Handle>,
}

impl Roster {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Runs a task on the owner's thread, which outlives the others.
    pub fn spawn_on_owner(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.owner.get().map(|owner| owner.spawn(task));
    }
}

impl State {
    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    pub fn idle(&self) -> usize {
        self.idle.len()
    }

    pub fn active(&self) -> usize {
        self.processes.values().filter(|process| matches!(process.stage, Stage::Running | Stage::Abandoned)).count()
    }

    fn enter(&mut self, pid: Pid, stage: Stage) {
        if let Some(process) = self.processes.get_mut(&pid).filter(|process| process.stage != Stage::Exiting) {
            (process.stage, process.since) = (stage, Instant::now());
        }
    }

    /// Gives a free worker to the request that has waited longest, or else lets it idle.
    fn offer(&mut self, mut worker: Worker) {
        let pid = worker.pid;
        if self.processes.get(&pid).is_none_or(|process| process.stage == Stage::Exiting) {
            return;
        }
        while let Some((_, waiter)) = self.queue.pop_first() {
            match waiter.send(worker) {
                Ok(()) => return self.enter(pid, Stage::Running),
                Err(unwanted) => worker = unwanted,
            }
        }
        self.enter(pid, Stage::Idle);
        self.idle.push_back(worker);
    }
}
