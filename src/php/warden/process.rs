//! The `warden` subcommand: it carries out orders, reports exits, and leaves no PHP process behind.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::process::{self, Signal, WaitId, WaitIdOptions, WaitOptions};
use tokio::signal::unix::{SignalKind, signal};

use super::{Ending, Order, Plan, Report, launcher, resident};
use crate::os::{Channel, connect_to_parent};
use crate::php::pool::Pid;

enum Launcher {
    Classic(Box<launcher::Launcher>),
    Resident(Box<resident::Launcher>),
}

impl Launcher {
    fn new(plan: Plan, finish_signal: &str) -> anyhow::Result<Self> {
        Ok(match plan.worker.clone() {
            Some(script) => Self::Resident(resident::Launcher::new(plan, script).into()),
            None => Self::Classic(launcher::Launcher::new(plan, finish_signal)?.into()),
        })
    }

    fn spawn(&mut self) -> anyhow::Result<(Pid, Vec<OwnedFd>)> {
        match self {
            Self::Classic(classic) => {
                classic.spawn().map(|worker| (worker.pid, vec![worker.connection.into(), worker.children.into()]))
            }
            Self::Resident(resident) => resident.spawn(),
        }
    }

    fn trace(&self, pid: Pid) -> Vec<String> {
        match self {
            Self::Classic(classic) => classic.trace(pid),
            Self::Resident(resident) => resident.trace(pid),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn run() -> anyhow::Result<()> {
    let (mut messages, mut connections) = connect_to_parent()?;
    // PHP inherits this. The worker that has just handed it a request has more to hand out, and pixels to answer.
    crate::os::never_preempt();
    // mimalloc has turned huge pages off for this process. PHP would inherit that too.
    let _ = nix::sys::prctl::set_thp_disable(false);
    // Workers are forked as grandchildren of the fork server, and so become ours.
    process::set_child_subreaper(Some(process::getpid()))?;

    let (plan, finish_signal): (Plan, String) = messages.receive().await?;
    let launcher = plan.credentials.assume().and_then(|()| Launcher::new(plan, &finish_signal));
    messages.send(&launcher.as_ref().map(drop).map_err(|error| format!("{error:#}"))).await?;
    let Ok(mut launcher) = launcher else { return Ok(()) };

    let mut workers = HashSet::new();
    let _ = serve(&mut launcher, &mut workers, &mut messages, &mut connections).await;
    if let Launcher::Classic(classic) = &launcher {
        workers.extend(classic.fork_server());
    }
    workers.iter().for_each(|&pid| send(pid, Signal::KILL));
    let deadline = Instant::now() + Duration::from_secs(2);
    while !workers.is_empty() && Instant::now() < deadline {
        for (pid, _) in reap() {
            workers.remove(&pid);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    drop(launcher);
    // Whatever the scripts have started goes too, and this process with it.
    Ok(process::kill_process_group(process::getpid(), Signal::KILL)?)
}

/// Returns when the server has gone.
async fn serve(
    launcher: &mut Launcher,
    workers: &mut HashSet<Pid>,
    messages: &mut Channel,
    connections: &mut Channel,
) -> io::Result<()> {
    let mut exits = signal(SignalKind::child())?;
    loop {
        let order = tokio::select! {
            order = messages.receive() => Some(order?),
            _ = exits.recv() => None,
        };
        for (pid, ending) in reap() {
            if workers.remove(&pid) {
                messages.send(&Report::Exited(pid, ending)).await?;
            } else if let Launcher::Classic(classic) = launcher
                && classic.forget_fork_server(pid)
            {
                messages.send(&Report::ForkServerExited(ending)).await?;
            }
        }
        // Only a child that has not been waited for is signalled, so no id can have been reused.
        match order {
            Some(Order::Spawn) => match launcher.spawn() {
                Ok((pid, descriptors)) => {
                    workers.insert(pid);
                    messages.send(&Report::Spawned(pid)).await?;
                    for descriptor in descriptors {
                        connections.send_descriptor(descriptor.as_fd()).await?;
                    }
                }
                Err(error) => messages.send(&Report::NotSpawned(format!("cannot start a worker: {error:#}"))).await?,
            },
            // A resident worker has been asked over its stdin, and a signal would skip its shutdown functions.
            Some(Order::Retire(_)) if matches!(launcher, Launcher::Resident(_)) => {}
            Some(Order::Retire(pid)) if workers.contains(&pid) => send(pid, Signal::TERM),
            Some(Order::Kill(pid)) if workers.contains(&pid) => send(pid, Signal::KILL),
            Some(Order::Trace(pid, script)) => messages.send(&Report::Stack(pid, script, launcher.trace(pid))).await?,
            _ => {}
        }
    }
}

pub fn send(pid: Pid, signal: Signal) {
    let _ = process::Pid::from_raw(pid).map(|pid| process::kill_process(pid, signal));
}

/// How a child has ended, if it has. It is left for `reap`, so that its id stays its own until then.
pub fn ending(pid: Pid) -> Option<Ending> {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let status = process::waitid(WaitId::Pid(process::Pid::from_raw(pid)?), options).ok()??;
    status.exit_status().map(|code| code << 8).or(status.terminating_signal()).map(Ending)
}

fn reap() -> impl Iterator<Item = (Pid, Ending)> {
    std::iter::from_fn(|| process::wait(WaitOptions::NOHANG).ok().flatten())
        .map(|(pid, status)| (pid.as_raw_pid(), Ending(status.as_raw())))
}
