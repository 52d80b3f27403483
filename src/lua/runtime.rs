//! One worker's Lua state, and the loop that drives its handlers.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::anyhow;
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::Instant;

use super::boot::{EntryPoints, boot};
use super::boundary::{self, Outcome, Results};
use super::machine::{Entry, Machine};
use super::watchdog::Watchdog;
use super::{Context, Handler, Phase, Program, Scope, api};
use crate::beacon::identity::Identity;
use crate::intake::Intake;
use crate::journal::Entries;
use crate::logging::RateLog;
use crate::metrics::{Metric, Tally};
use crate::request::{Refusal, Reply, Request};
use crate::variables::Values;

const ERRORS: Metric = Metric::new("lua_errors_total", "Lua handlers and timers that ended in an error.");
const MEMORY: Metric = Metric::new("lua_memory_bytes", "Memory held by the workers' Lua states.");
const NO_MEMORY: &str = "not enough memory";
const MAX_WAITS: usize = 10_000;

/// What scripts need from the pipeline.
pub trait Services {
    fn capture(&'static self, subrequest: Subrequest) -> LocalBoxFuture<'static, Captured>;

    /// Commits messages that belong to no request. Returns whether there was room.
    fn commit(&self, outbox: &Entries) -> bool;
}

/// A request that a script makes, with what it takes over from its caller.
pub struct Subrequest {
    pub request: Request,
    pub identity: Identity,
    pub intake: Intake,
    pub values: Values,
    pub context: Context,
}

pub struct Captured {
    pub reply: Reply,
    pub is_truncated: bool,
}

/// Why a handler has stopped running. After `Flush` and `Eof` it is to be resumed.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Done,
    Flush,
    Eof,
    /// With `ngx.exit`'s status.
    Exit(i32),
    /// The request has a new path, and starts again.
    Redirected,
    /// The error is in the log.
    Failed,
    /// There is no room for what the request holds while it waits.
    Refused(Refusal),
}

/// The Lua state of one request or timer.
pub struct Task {
    runtime: &'static Runtime,
    pub(super) id: u32,
    waits: Option<FuturesUnordered<LocalBoxFuture<'static, (u32, Outcome, Results)>>>,
    last_wait: u32,
    deadline: Option<Instant>,
    pub(super) error: Option<String>,
    is_known_to_lua: bool,
}

impl Task {
    /// Starts something that a thread will yield for. Returns the number to yield.
    pub(super) fn wait(&mut self, work: impl AsyncFnOnce(&mut Results) -> Outcome + 'static) -> Outcome {
        let waits = self.waits.get_or_insert_default();
        if waits.len() >= MAX_WAITS {
            return Err("too many pending operations".into());
        }
        self.last_wait = self.last_wait.checked_add(1).unwrap_or(1);
        let id = self.last_wait;
        waits.push(Box::pin(async move {
            let mut results = Results::default();
            let outcome = work(&mut results).await;
            (id, outcome, results)
        }));
        Ok(id.into())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.waits = None;
        if std::mem::take(&mut self.is_known_to_lua) {
            let runtime = self.runtime;
            runtime.call(self, None, runtime.entries.finish, [0.0; 2]);
            // What filled the memory may have been in `ngx.ctx`.
            if self.error.as_ref().is_some_and(|error| error.contains(NO_MEMORY)) {
                runtime.reclaim(self);
            }
        }
    }
}

pub struct Runtime {
    pub(super) program: &'static Program,
    pub(super) services: &'static dyn Services,
    pub(super) state: RefCell<api::State>,
    /// Set when the worker is about to exit, which fires the timers early.
    pub(super) exiting: watch::Sender<bool>,
    pub(super) timers: Cell<usize>,
    machine: Machine,
    entries: EntryPoints,
    watchdog: Watchdog,
    last_task: Cell<u32>,
    pub(super) log: RateLog,
    errors: Tally,
    memory: Tally,
}

impl Runtime {
    /// Runs `init` and `init_worker`. It must be called on the worker's own runtime.
    pub fn start(
        program: &'static Program,
        services: &'static dyn Services,
        (worker, workers): (usize, usize),
    ) -> anyhow::Result<&'static Self> {
        let machine = Machine::new()?;
        let entries = boot(&machine, program, worker, workers).map_err(|error| anyhow!("lua: {error}"))?;
        machine.limit_memory(program.settings.max_memory);
        let runtime: &Self = Box::leak(Box::new(Self {
            program,
            services,
            state: RefCell::new(api::State::new(&program.settings).map_err(|message| anyhow!(message))?),
            exiting: watch::Sender::new(false),
            timers: Cell::new(0),
            watchdog: Watchdog::start(&machine, program.settings.max_run_time)?,
            machine,
            entries,
            last_task: Cell::new(0),
            log: RateLog::new("lua"),
            errors: ERRORS.tally(),
            memory: MEMORY.tally(),
        }));
        // Not timed, because `init` may load a large table. The master bounds the whole start.
        for handler in &program.startup {
            let mut task = runtime.new_task();
            let arguments = [task.id.into(), handler.phase as u8 as f64, handler.chunk as f64];
            task.is_known_to_lua = true;
            let ended =
                boundary::enter(runtime, &mut task, None, || runtime.machine.call(runtime.entries.run, arguments));
            ended.map_err(|message| anyhow!("lua: {message}"))?;
        }
        Ok(runtime)
    }

    pub(super) fn new_task(&'static self) -> Task {
        self.last_task.set(self.last_task.get().wrapping_add(1));
        let id = self.last_task.get();
        Task { runtime: self, id, waits: None, last_wait: 0, deadline: None, error: None, is_known_to_lua: false }
    }

    /// Runs a handler that may wait.
    pub async fn run(&'static self, scope: &mut Scope<'_>, handler: Handler) -> Step {
        // Not in `begin`: a filter runs in the midst of a handler, whose threads still wait.
        if let Some(task) = &mut scope.context.task {
            (task.waits, task.deadline) = (None, None);
        }
        scope.context.batch_size = None;
        let step = self.begin(scope, handler);
        self.await_step(scope, step).await
    }

    /// Runs a handler of a phase that cannot wait.
    pub fn run_now(&'static self, scope: &mut Scope, handler: Handler) -> Step {
        self.begin(scope, handler).unwrap_or(Step::Failed)
    }

    /// Goes on after `Flush` or `Eof`.
    pub async fn resume(&'static self, scope: &mut Scope<'_>, has_worked: bool) -> Step {
        let step = self.in_scope(scope, |task, scope| {
            self.call(task, Some(scope), self.entries.resume, [0.0, u8::from(has_worked).into()])
        });
        self.await_step(scope, step).await
    }

    fn begin(&'static self, scope: &mut Scope, handler: Handler) -> Option<Step> {
        self.in_scope(scope, |task, scope| {
            task.is_known_to_lua = true;
            self.call(task, Some(scope), self.entries.run, [handler.phase as u8 as f64, handler.chunk as f64])
        })
    }

    fn in_scope<T>(&'static self, scope: &mut Scope, work: impl FnOnce(&mut Task, &mut Scope) -> T) -> T {
        let mut task = scope.context.task.take().unwrap_or_else(|| self.new_task());
        let result = work(&mut task, scope);
        scope.context.task = Some(task);
        result
    }

    async fn await_step(&'static self, scope: &mut Scope<'_>, mut step: Option<Step>) -> Step {
        loop {
            // `Eof` is the last moment at which the client can be refused.
            if matches!(step, None | Some(Step::Eof))
                && let Err(refusal) = scope.charge()
            {
                return Step::Refused(refusal);
            }
            if let Some(step) = step {
                scope.context.has_ended_reply |= step == Step::Eof;
                return step;
            }
            let task = scope.context.task.as_mut().expect("a handler has begun");
            let limit = Some(self.program.settings.handler_timeout).filter(|limit| !limit.is_zero());
            task.deadline = task.deadline.or(limit.map(|limit| Instant::now() + limit));
            let Some(woken) = self.next_wake(task).await else { return Step::Failed };
            step = self.in_scope(scope, |task, scope| self.call(task, Some(scope), self.entries.resume, woken));
        }
    }

    /// Runs the callback of timer number `timer`.
    pub(super) async fn fire(&'static self, timer: u32) {
        let mut task = self.new_task();
        task.is_known_to_lua = true;
        let mut step = self.call(&mut task, None, self.entries.run, [Phase::Timer as u8 as f64, timer.into()]);
        while step.is_none()
            && let Some(woken) = self.next_wake(&mut task).await
        {
            step = self.call(&mut task, None, self.entries.resume, woken);
        }
    }

    /// Waits for one of a task's operations, and returns its number and its outcome for Lua.
    async fn next_wake(&self, task: &mut Task) -> Option<[f64; 2]> {
        let next = task.waits.get_or_insert_default().next();
        let woken = match task.deadline {
            Some(deadline) => {
                tokio::time::timeout_at(deadline, next).await.map_err(|_| "a handler outlasted handler_timeout")
            }
            None => Ok(next.await),
        };
        let woken = woken.and_then(|woken| woken.ok_or("a handler's threads all wait for each other"));
        let (id, outcome, results) = woken.inspect_err(|message| self.fail(task, message)).ok()?;
        Some([id.into(), boundary::publish(results, outcome)])
    }

    /// Calls into Lua, with the task's id in front of `arguments`. `None` means that the task waits.
    fn call(
        &'static self,
        task: &mut Task,
        scope: Option<&mut Scope>,
        entry: Entry,
        [first, second]: [f64; 2],
    ) -> Option<Step> {
        let arguments = [task.id.into(), first, second];
        let lua = || self.machine.call(entry, arguments);
        // The codes are those of `lua-compat/gateway/scheduler.lua`.
        let message = match boundary::enter(self, task, scope, || self.watchdog.watch(lua)).flatten() {
            Ok([1, _]) => return None,
            Ok([2, _]) => return Some(Step::Flush),
            Ok([3, _]) => return Some(Step::Eof),
            Ok([4, status]) => return Some(Step::Exit(status)),
            Ok([5, _]) => return Some(Step::Redirected),
            Ok(_) => return Some(Step::Done),
            Err(message) => message,
        };
        self.fail(task, &message);
        if message.contains(NO_MEMORY) {
            self.reclaim(task);
        }
        Some(Step::Failed)
    }

    fn reclaim(&'static self, task: &mut Task) {
        let id = task.id;
        let _ = boundary::enter(self, task, None, || {
            self.watchdog.watch(|| self.machine.call(self.entries.reclaim, [id.into(), 0.0, 0.0]))
        });
    }

    fn fail(&self, task: &mut Task, message: &str) {
        self.report(message.as_bytes());
        task.error.get_or_insert_with(|| message.lines().next().unwrap_or_default().chars().take(500).collect());
    }

    pub(super) fn report(&self, message: &[u8]) {
        self.errors.add(1);
        self.log.error(message);
    }

    /// Housekeeping, about once a second.
    pub fn tick(&'static self) {
        self.call(&mut self.new_task(), None, self.entries.tick, [0.0; 2]);
        self.memory.set(self.machine.used_memory());
    }

    /// Fires the pending timers early, as nginx does, and waits up to `patience` for all timers to end.
    pub async fn exit(&self, patience: Duration) {
        self.exiting.send_replace(true);
        let deadline = Instant::now() + patience;
        while self.timers.get() > 0 && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}
