//! A pool's owner: keeps the workers at their number, times their requests, and gives the warden its orders.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, bail};
use jiff::{Timestamp, ZonedDateTime};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};

use super::scaling::{Goal, Load};
use super::{Control, Pid, Process, Stage, State, Worker};
use crate::logging::printable;
use crate::os::Backoff;
use crate::php::settings::{Backend, Processes};
use crate::php::warden::{Order, Report, Warden};
use crate::php::{Pool, resident};

const TICK: Duration = Duration::from_millis(100);
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// A worker that was asked to exit is killed after this long.
const EXIT_GRACE: Duration = Duration::from_secs(2);
const MAX_BACK_OFF: Duration = Duration::from_secs(5);
/// So that neither side's messages can fill the socket between the owner and the warden.
const MAX_STARTING: usize = 8;

/// The handle to all that runs for a pool.
pub struct Owner {
    pool: &'static Pool,
    /// Absent for a pool that passes to php-fpm.
    supervisor: Option<(oneshot::Sender<Instant>, JoinHandle<()>)>,
}

impl Owner {
    /// Returns once the first workers are up.
    pub async fn start(pool: &'static Pool) -> anyhow::Result<Self> {
        let context = || format!("php {}", pool.settings.name);
        pool.settings.opener.start().await.with_context(context)?;
        let Backend::Own(limits) = &pool.settings.backend else { return Ok(Self { pool, supervisor: None }) };
        pool.roster.state().started = Timestamp::now();
        pool.roster.owner.get_or_init(tokio::runtime::Handle::current);
        let mut supervisor = Supervisor {
            pool,
            limits,
            warden: Warden::start(pool, &limits.plan).await.with_context(context)?,
            goal: limits.scaling.first_goal(),
            starting: 0,
            booting: BTreeMap::new(),
            boots: JoinSet::new(),
            next_review: Instant::now() + REVIEW_INTERVAL,
            back_off: Backoff::up_to(MAX_BACK_OFF),
            last_failure: Instant::now(),
        };
        supervisor.start_first_workers().await.with_context(context)?;
        let (stop, stopped) = oneshot::channel();
        Ok(Self { pool, supervisor: Some((stop, tokio::spawn(supervisor.run(stopped)))) })
    }

    /// An owner gives up if its warden or file opener died and cannot be replaced, as when the server has dropped root.
    pub fn has_given_up(&self) -> bool {
        self.pool.settings.opener.has_given_up() || self.supervisor.as_ref().is_some_and(|(_, task)| task.is_finished())
    }

    /// Waits until `deadline` for scripts that are still running, and ends all the pool's processes.
    pub async fn stop(self, deadline: Instant) {
        let Some((stop, task)) = self.supervisor else { return };
        let _ = stop.send(deadline);
        let _ = task.await;
    }
}

/// A resident worker, and how its boot went.
type Boot = (Worker, Result<(), Option<String>>);

enum News {
    Report(Report),
    Boot(Boot),
}

struct Supervisor {
    pool: &'static Pool,
    limits: &'static Processes,
    warden: Warden,
    goal: Goal,
    /// Workers that have been ordered and cannot take a request yet.
    starting: usize,
    /// Those of them that are resident, and have a process.
    booting: BTreeMap<Pid, Control>,
    boots: JoinSet<Boot>,
    next_review: Instant,
    back_off: Backoff,
    last_failure: Instant,
}

impl Supervisor {
    async fn start_first_workers(&mut self) -> anyhow::Result<()> {
        // Even a pool that starts its workers on demand must show that its app boots.
        let (mut wanted, at_once) =
            if self.limits.resident.is_some() { (self.goal.size.max(1), MAX_STARTING) } else { (self.goal.size, 1) };
        while wanted + self.starting > 0 {
            while wanted > 0 && self.starting < at_once {
                self.warden.order(Order::Spawn).await;
                wanted -= 1;
                self.starting += 1;
            }
            match self.news().await.context("the pool's warden died")? {
                News::Report(Report::NotSpawned(reason)) => bail!(reason),
                News::Report(Report::Exited(pid, how)) if self.booting.contains_key(&pid) => {
                    bail!("the app did not boot: worker {pid} {how}")
                }
                News::Boot((_, Err(Some(reason)))) => bail!("the app did not boot: {reason}"),
                news => self.handle(news).await?,
            }
        }
        Ok(())
    }

    async fn news(&mut self) -> io::Result<News> {
        tokio::select! {
            report = self.warden.report() => report.map(News::Report),
            Some(Ok(boot)) = self.boots.join_next() => Ok(News::Boot(boot)),
        }
    }

    async fn run(mut self, mut stopped: oneshot::Receiver<Instant>) {
        let (mut ticks, mut deadline) = (tokio::time::interval(TICK), None);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let roster = &self.pool.roster;
        while deadline.is_none_or(|deadline| Instant::now() < deadline && roster.state().active() > 0) {
            tokio::select! {
                stop = &mut stopped, if deadline.is_none() => deadline = Some(stop.unwrap_or_else(|_| Instant::now())),
                news = self.news() => {
                    let handled = match news {
                        Ok(news) => self.handle(news).await,
                        Err(error) => Err(error),
                    };
                    if handled.is_err() && (deadline.is_some() || !self.replace_warden().await) {
                        break;
                    }
                }
                () = roster.needs_owner.notified() => {}
                _ = ticks.tick() => {}
            }
            for order in self.decide() {
                self.warden.order(order).await;
            }
        }
        if self.limits.resident.is_some() {
            let _ = tokio::time::timeout(EXIT_GRACE, self.let_workers_exit()).await;
        }
        self.warden.dismiss().await;
    }

    /// An app may have buffers to flush as its worker ends.
    async fn let_workers_exit(&mut self) {
        let roster = &self.pool.roster;
        roster.state().processes.values().for_each(|process| process.control.hang_up());
        while !roster.state().processes.is_empty() {
            match self.warden.report().await {
                Ok(Report::Exited(pid, _)) => drop(roster.state().remove(pid)),
                Ok(_) => {}
                Err(_) => return,
            }
        }
    }

    async fn replace_warden(&mut self) -> bool {
        self.fail("the pool's warden died, and its workers with it");
        self.starting = 0;
        self.booting.clear();
        self.boots = JoinSet::new();
        self.warden.dismiss().await;
        let pids: Vec<_> = self.pool.roster.state().processes.keys().copied().collect();
        pids.into_iter().for_each(|pid| drop(self.pool.roster.state().remove(pid)));
        tokio::time::sleep(self.back_off.pause).await;
        let started = Warden::start(self.pool, &self.limits.plan).await;
        started.map(|warden| self.warden = warden).inspect_err(|error| self.log(&format!("{error:#}"))).is_ok()
    }

    async fn handle(&mut self, news: News) -> io::Result<()> {
        match news {
            News::Report(report) => return self.handle_report(report).await,
            News::Boot((worker, Ok(()))) => {
                if let Some(control) = self.booting.remove(&worker.pid) {
                    self.starting -= 1;
                    self.pool.roster.state().add(worker, control);
                }
            }
            // It counts as starting until its exit is reported.
            News::Boot((worker, Err(reason))) => {
                reason.inspect(|reason| self.log(&format!("worker {} did not boot: {reason}", worker.pid)));
                self.warden.order(Order::Kill(worker.pid)).await;
            }
        }
        Ok(())
    }

    async fn handle_report(&mut self, report: Report) -> io::Result<()> {
        match report {
            Report::Spawned(pid) => {
                let resident = self.limits.resident.as_ref();
                let (mut worker, control) = Worker::receive(pid, &mut self.warden, resident.is_some()).await?;
                if let Some(settings) = resident {
                    self.booting.insert(pid, control);
                    self.boots.spawn(async move {
                        let outcome = resident::boot(worker.pipes(), settings).await;
                        (worker, outcome)
                    });
                } else {
                    self.starting -= 1;
                    self.pool.roster.state().add(worker, control);
                }
            }
            Report::Exited(pid, how) if self.booting.remove(&pid).is_some() => {
                self.starting -= 1;
                self.fail(&format!("the app did not boot: worker {pid} {how}"));
            }
            Report::NotSpawned(reason) => {
                self.starting -= 1;
                self.fail(&reason);
            }
            Report::Exited(pid, how) => {
                let process = self.pool.roster.state().remove(pid);
                // A resident worker that has asked to be replaced need not wait to be told.
                let is_due = |stage| matches!(stage, Stage::Exiting | Stage::Dismissed { kill: false });
                match process.filter(|process| !is_due(process.stage) || process.is_lost || how.is_crash()) {
                    Some(Process { job: Some(job), .. }) if job.duration.is_none() => {
                        self.log(&format!("worker {pid} {how} in {}", job.script.escape_ascii()));
                    }
                    Some(_) => self.fail(&format!("worker {pid} {how}")),
                    None => {}
                }
            }
            Report::ForkServerExited(how) => {
                self.fail(&format!("the fork server {how}; its workers are replaced as they come free"));
                self.pool.roster.state().processes.values_mut().for_each(|process| process.is_outdated = true);
            }
            Report::Stack(pid, script, frames) => self.write_slow_log(pid, &script, &frames),
        }
        Ok(())
    }

    fn decide(&mut self) -> Vec<Order> {
        let (now, scaling) = (Instant::now(), &self.limits.scaling);
        let mut state = self.pool.roster.state();
        while let Some(outdated) = state.idle.iter().position(|worker| state.processes[&worker.pid].is_outdated) {
            state.retire_idle(outdated);
        }
        if now >= self.next_review {
            self.next_review = now + REVIEW_INTERVAL;
            // While workers fail to start, a lack of spare ones must not raise the goal.
            if self.back_off_is_over(now) && scaling.review(&mut self.goal, state.load(self.starting)) {
                state.retire_idle(0);
            }
        }
        scaling.react(&mut self.goal, state.load(self.starting));
        state.times_capped = self.goal.times_capped;

        let mut orders = Vec::new();
        let written = &self.pool.settings.written;
        let State { processes, slow_requests, .. } = &mut *state;
        for (&pid, process) in &mut *processes {
            let age = now.saturating_duration_since(process.since);
            let is_running = matches!(process.stage, Stage::Running | Stage::Abandoned);
            if let Some(job) =
                process.job.as_mut().filter(|job| is_running && job.duration.is_none() && !job.is_known_slow)
                && written.request_slowlog_timeout.is_some_and(|limit| age >= limit)
            {
                job.is_known_slow = true;
                *slow_requests += 1;
                let script = self.pool.settings.script_file(&job.script);
                orders.push(Order::Trace(pid, printable(script.as_os_str().as_encoded_bytes())));
            }
            let kill = match process.stage {
                _ if is_running && written.request_terminate_timeout.is_some_and(|limit| age >= limit) => {
                    let script = process.job.as_ref().map_or(&[][..], |job| &job.script).escape_ascii();
                    self.log(&format!("worker {pid} passed request_terminate_timeout in {script}, and is killed"));
                    true
                }
                Stage::Abandoned if process.control.is_drained() => false,
                Stage::Dismissed { kill } => kill,
                Stage::Exiting if age >= EXIT_GRACE => true,
                _ => continue,
            };
            (process.stage, process.since) = (Stage::Exiting, now);
            if !kill {
                // PHP acts on TERM only once its wait for the next request ends.
                process.control.hang_up();
            }
            orders.push(if kill { Order::Kill(pid) } else { Order::Retire(pid) });
        }

        let staying = processes.values().filter(|process| process.stage != Stage::Exiting).count() + self.starting;
        let room = scaling.max_children.saturating_sub(processes.len() + self.starting);
        if self.back_off_is_over(now) {
            let wanted =
                self.goal.size.saturating_sub(staying).min(room).min(MAX_STARTING.saturating_sub(self.starting));
            orders.extend((0..wanted).map(|_| Order::Spawn));
            self.starting += wanted;
        }
        orders
    }

    fn back_off_is_over(&self, now: Instant) -> bool {
        now >= self.last_failure + self.back_off.pause
    }

    /// A failure that no request caused, and that a new worker may well repeat.
    fn fail(&mut self, reason: &str) {
        let since_last = self.last_failure.elapsed();
        // Failures within one pause are one event, such as all workers being killed at once.
        if since_last >= self.back_off.pause {
            self.back_off.fail(since_last > self.back_off.pause + MAX_BACK_OFF);
            self.last_failure = Instant::now();
        }
        self.log(reason);
    }

    fn log(&self, text: &str) {
        self.pool.log.write(text.as_bytes());
    }

    /// In php-fpm's form, which tools parse.
    fn write_slow_log(&self, pid: Pid, script: &str, frames: &[String]) {
        let Some(path) = &self.limits.slowlog else {
            let trace = if frames.is_empty() { String::new() } else { format!(": {}", frames.join(", from ")) };
            return self.log(&format!("worker {pid} is slow in {script}{trace}"));
        };
        self.log(&format!("worker {pid} is slow in {script}"));
        let (pool, time) = (self.pool, ZonedDateTime::now().strftime("%d-%b-%Y %H:%M:%S").to_string());
        let frames: String = frames.iter().map(|frame| format!("{frame}\n")).collect();
        let entry =
            format!("\n[{time}]  [pool {}] pid {pid}\nscript_filename = {script}\n{frames}", pool.settings.name);
        tokio::task::spawn_blocking(move || {
            let _ = path.parent().map(fs::create_dir_all);
            let file = fs::OpenOptions::new().append(true).create(true).mode(0o600).open(path);
            if let Err(error) = file.and_then(|mut file| file.write_all(entry.as_bytes())) {
                pool.log.write(format!("cannot write {}: {error}{entry}", path.display()).as_bytes());
            }
        });
    }
}

impl State {
    fn add(&mut self, worker: Worker, control: Control) {
        let (since, started) = (Instant::now(), Timestamp::now());
        self.processes.insert(
            worker.pid,
            Process {
                stage: Stage::Idle,
                since,
                started,
                requests: 0,
                job: None,
                is_outdated: false,
                is_lost: false,
                control,
            },
        );
        self.offer(worker);
    }

    fn remove(&mut self, pid: Pid) -> Option<Process> {
        self.idle.retain(|worker| worker.pid != pid);
        // A program that the script started may have inherited the socket, and would keep its request waiting.
        self.processes.remove(&pid).inspect(|process| process.control.hang_up())
    }

    fn retire_idle(&mut self, index: usize) {
        if let Some(worker) = self.idle.remove(index) {
            self.enter(worker.pid, Stage::Dismissed { kill: false });
        }
    }

    fn load(&self, starting: usize) -> Load {
        let longest_idle =
            self.idle.front().map_or(Duration::ZERO, |worker| self.processes[&worker.pid].since.elapsed());
        Load { spare: self.idle.len() + starting, busy: self.active(), queued: self.queue.len(), longest_idle }
    }
}
