//! A request's exclusive use of one worker, and its wait in the queue.

use std::net::Shutdown;
use std::thread;

use bytes::BytesMut;
use socket2::SockRef;
use tokio::sync::oneshot;

use super::{Job, Roster, Scaling, Stage, Stream, Worker};
use crate::php::fastcgi::{Record, RequestId};
use crate::php::resident::Pipes;
use crate::php::script::Script;
use crate::php::socket::Socket;
use crate::php::{Pool, fastcgi};
use crate::request::{Refusal, Request, timeouts};

/// Dropped without `end`, it has the worker killed: nobody knows what state that is in.
pub struct Lease {
    pool: &'static Pool,
    worker: Option<Worker>,
    is_refusing_output: bool,
}

/// A place in the queue.
struct Ticket {
    roster: &'static Roster,
    number: u64,
    turn: oneshot::Receiver<Worker>,
    is_served: bool,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.is_served {
            return;
        }
        let mut state = self.roster.state();
        state.queue.remove(&self.number);
        // Its turn came just as it gave up.
        if let Ok(worker) = self.turn.try_recv() {
            state.offer(worker);
        }
    }
}

impl Pool {
    pub(in crate::php) async fn lease(
        &'static self,
        scaling: &Scaling,
        request: &Request,
        script: &Script,
    ) -> Result<Lease, Refusal> {
        let (roster, here) = (&self.roster, thread::current().id());
        let free = {
            let mut state = roster.state();
            // The one used last has warm caches, and leaves the others to be retired.
            let nearest =
                state.idle.iter().rposition(|worker| worker.thread == here).or(state.idle.len().checked_sub(1));
            match nearest.and_then(|index| state.idle.remove(index)) {
                Some(worker) => {
                    state.enter(worker.pid, Stage::Running);
                    Ok(worker)
                }
                // Workers that are yet to be started are as good as free.
                None if state.queue.len() + state.processes.len()
                    >= self.settings.written.max_queue + scaling.max_children =>
                {
                    return Err(Refusal::PhpQueueFull);
                }
                None => {
                    let (sender, turn) = oneshot::channel();
                    state.tickets += 1;
                    let number = state.tickets;
                    state.queue.insert(number, sender);
                    state.longest_queue = state.longest_queue.max(state.queue.len());
                    if state.processes.len() < scaling.max_children {
                        roster.needs_owner.notify_one();
                    }
                    Err(Ticket { roster, number, turn, is_served: false })
                }
            }
        };
        let worker = match free {
            Ok(worker) => worker,
            Err(mut ticket) => {
                let turn = timeouts::within(self.settings.written.queue_timeout, &mut ticket.turn).await;
                let worker = turn.and_then(Result::ok).ok_or(Refusal::PhpQueueTimeout)?;
                ticket.is_served = true;
                worker
            }
        };

        let mut state = roster.state();
        state.accepted += 1;
        state.most_active = state.most_active.max(state.processes.len() - state.idle.len());
        if let Some(process) = state.processes.get_mut(&worker.pid) {
            process.requests += 1;
            process.job = Some(Job {
                method: request.head.method.clone(),
                target: request.target().into(),
                script: script.name.clone(),
                content_length: request.body.length(),
                ..Job::default()
            });
        }
        drop(state);
        let worker = worker.move_to(here).map_err(|pid| {
            roster.dismiss(pid, Stage::Dismissed { kill: true });
            Refusal::PhpFailed
        })?;
        Ok(Lease { pool: self, worker: Some(worker), is_refusing_output: false })
    }
}

impl Roster {
    #[cold]
    fn dismiss(&self, pid: super::Pid, stage: Stage) {
        let mut state = self.state();
        if let Some(process) = state.processes.get_mut(&pid).filter(|process| process.stage != Stage::Exiting) {
            process.stage = stage;
            process.is_lost = stage == Stage::Dismissed { kill: true };
        }
        self.needs_owner.notify_one();
    }
}

impl Lease {
    pub fn stream(&self) -> &Socket {
        let worker = self.worker.as_ref().expect("the request has not ended");
        let Stream::Classic(socket) = &worker.stream else { unreachable!("the pool is classic") };
        socket
    }

    pub fn pipes(&mut self) -> &mut Pipes {
        self.worker.as_mut().expect("the request has not ended").pipes()
    }

    /// Has this thread watch the worker. Returns whether there still is one.
    pub fn move_here(&mut self) -> bool {
        match self.worker.take().map(|worker| worker.move_to(thread::current().id())) {
            Some(Ok(worker)) => self.worker = Some(worker),
            Some(Err(pid)) => self.pool.roster.dismiss(pid, Stage::Dismissed { kill: true }),
            None => {}
        }
        self.worker.is_some()
    }

    /// The request has ended, and the worker is free.
    pub fn end(&mut self, is_reusable: bool) {
        let Some(worker) = self.worker.take() else { return };
        if let Stream::Classic(socket) = &worker.stream {
            socket.clear_readiness();
        }
        let defect = worker.defect(self.pool.settings.resident().and_then(|resident| resident.max_memory));
        let mut state = self.pool.roster.state();
        let Some(process) = state.processes.get_mut(&worker.pid) else { return };
        process.job.iter_mut().for_each(|job| job.duration = Some(process.since.elapsed()));
        let max_requests = self.pool.settings.written.max_requests;
        let is_spent = process.is_outdated || max_requests > 0 && process.requests >= max_requests;
        let is_fit = is_reusable && defect.is_none() && !self.is_refusing_output;
        if is_fit && !is_spent && process.stage == Stage::Running {
            return state.offer(worker);
        }
        std::hint::cold_path();
        let script = process.job.as_ref().map_or(&[][..], |job| &job.script).escape_ascii().to_string();
        drop(state);
        if let Some(defect) = defect {
            self.pool.log.write(format!("worker {} is replaced after {script}: {defect}", worker.pid).as_bytes());
        }
        self.pool.roster.dismiss(worker.pid, Stage::Dismissed { kill: false });
    }

    /// The worker was dead before the request reached it, so the script is not to blame.
    pub fn forget_job(&self) {
        if let Some(process) =
            self.pool.roster.state().processes.get_mut(&self.worker.as_ref().map_or(0, |worker| worker.pid))
        {
            process.job = None;
        }
    }

    /// Has the owner's thread, which outlives the others, wait for a script that has finished its reply.
    pub fn leave_to_owner(&mut self, id: RequestId, received: BytesMut) {
        let lease = Self { worker: self.worker.take(), ..*self };
        self.pool.roster.spawn_on_owner(lease.wait_for_end(id, received));
    }

    async fn wait_for_end(mut self, id: RequestId, mut received: BytesMut) {
        if !self.move_here() {
            return;
        }
        loop {
            match fastcgi::take_record(&mut received, id) {
                Some(Record::Output(_)) => {}
                Some(Record::Errors(text)) => self.pool.log.write(&text),
                Some(Record::End) => return self.end(received.is_empty()),
                None if self.stream().read(&mut received).await.is_ok_and(|length| length > 0) => {}
                None | Some(Record::Invalid) => return,
            }
        }
    }

    /// Makes the script's next write fail, and collects what it wrote before that.
    pub fn refuse_output(&mut self, id: RequestId, received: &mut BytesMut) {
        self.is_refusing_output = true;
        let socket = SockRef::from(self.stream());
        let _ = socket.shutdown(Shutdown::Read);
        // No end of the request can reach us now. PHP reads this extra record as it closes, which the owner sees.
        let mut spare = Vec::new();
        fastcgi::append_body(&mut spare, id, b"", true);
        let _ = socket.send(&spare);
        while let Ok(1..) = self.stream().try_read(received) {}
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(worker) = self.worker.take() {
            self.pool.roster.dismiss(
                worker.pid,
                if self.is_refusing_output { Stage::Abandoned } else { Stage::Dismissed { kill: true } },
            );
        }
    }
}
