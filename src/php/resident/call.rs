//! One request on a leased resident worker.

use std::sync::Arc;

use bytes::Bytes;
use hyper::header::CONTENT_LENGTH;
use hyper::{Method, StatusCode};

use super::context::Head;
use super::frame::{Frame, Kind};
use super::turn::{Event, Fault, Turn};
use crate::php::form::UploadFolder;
use crate::php::output::Source;
use crate::php::pool::Lease;
use crate::php::{Pool, head};
use crate::request::{FileReader, Hold, Refusal, Reply, TempFile};

/// A request as it is written. It is kept until a worker has answered, because a worker may decline it.
#[derive(Clone)]
pub struct Message {
    /// The frame up to its body.
    pub opening: Bytes,
    pub body: Bytes,
    /// In place of `body`.
    pub file: Option<TempFile>,
    /// Deleted once the worker has finished with it.
    pub uploads: Option<Arc<UploadFolder>>,
}

pub struct Call {
    pool: &'static Pool,
    /// Absent once the worker is free or lost.
    work: Option<Work>,
    /// Counts what has been received.
    memory: Hold,
}

/// What must outlive a request that is dropped.
struct Work {
    lease: Lease,
    turn: Turn,
    _uploads: Option<Arc<UploadFolder>>,
}

impl Call {
    /// `None` if the worker was dead, and so has run nothing.
    pub async fn begin(
        pool: &'static Pool,
        mut lease: Lease,
        message: &Message,
        memory: Hold,
    ) -> Result<Option<Self>, Refusal> {
        let Ok(written) = lease.pipes().try_write(&message.opening) else {
            lease.forget_job();
            return Ok(None);
        };
        let message = Message { opening: message.opening.slice(written..), ..message.clone() };
        if message.opening.is_empty() && message.body.is_empty() && message.file.is_none() {
            return Ok(Some(Self::new(pool, lease, message, memory)));
        }
        // Half a frame would cost the worker, so the rest is written even if the client leaves.
        let writing = tokio::task::spawn_local(Self::write_rest(pool, lease, message, memory));
        within_read_timeout(pool, writing).await?.map_err(|_| Refusal::InternalError)?.map(Some)
    }

    async fn write_rest(
        pool: &'static Pool,
        mut lease: Lease,
        message: Message,
        mut memory: Hold,
    ) -> Result<Self, Refusal> {
        charge(&mut memory, message.opening.len() + message.body.len());
        for part in [&message.opening, &message.body].into_iter().filter(|part| !part.is_empty()) {
            lease.pipes().write_all(part).await.map_err(|_| Refusal::PhpFailed)?;
        }
        let mut file = message.file.as_ref().map(FileReader::from);
        while let Some(file) = file.as_mut().filter(|file| !file.is_done()) {
            let part = file.next().await?;
            charge(&mut memory, part.len());
            lease.pipes().write_all(&part).await.map_err(|_| Refusal::PhpFailed)?;
        }
        Ok(Self::new(pool, lease, message, memory))
    }

    fn new(pool: &'static Pool, lease: Lease, message: Message, memory: Hold) -> Self {
        Self { pool, work: Some(Work { lease, turn: Turn::new(), _uploads: message.uploads }), memory }
    }

    /// Returns false if the worker has declined the request, and wants to be replaced.
    pub async fn read_head(&mut self, method: &Method, reply: &mut Reply) -> Result<bool, Refusal> {
        loop {
            let Event::Frame(frame) = self.next().await? else { continue };
            let head = match frame.kind {
                Kind::Stop => return Ok(false),
                Kind::Error => {
                    self.pool.log.write(&frame.context);
                    return Err(Refusal::PhpError);
                }
                Kind::Reply | Kind::Pid => Head::decode(&frame.context),
            };
            match head {
                Ok(head) if head.is_interim() && frame.has_sequel => {}
                Ok(head) => return self.apply(&head, &frame, method, reply).map(|()| true),
                Err(reason) => return Err(self.fail(Fault::Protocol(reason))),
            }
        }
    }

    fn apply(&self, head: &Head, frame: &Frame, method: &Method, reply: &mut Reply) -> Result<(), Refusal> {
        let block = head.to_block();
        let is_valid = StatusCode::from_u16(head.status).is_ok() && head::apply(block.as_bytes(), reply).is_ok();
        if !is_valid {
            self.pool.log.write(format!("a reply with status {} has a bad status or header", head.status).as_bytes());
            return Err(Refusal::PhpFailed);
        }
        // An app leaves out the body of a reply to HEAD, but may say how long it would be.
        let is_left_out = method == Method::HEAD && frame.body_length == 0;
        if !frame.has_sequel && !is_left_out && !reply.has_bodiless_status() {
            reply.headers.insert(CONTENT_LENGTH, frame.body_length.into());
        }
        Ok(())
    }

    async fn next(&mut self) -> Result<Event, Refusal> {
        let Work { lease, turn, .. } = self.work.as_mut().ok_or(Refusal::PhpFailed)?;
        charge(&mut self.memory, turn.size());
        within_read_timeout(self.pool, turn.next(lease.pipes())).await?.map_err(|fault| self.fail(fault))
    }

    /// What an event after the head adds to the body.
    fn output(&mut self, event: Event) -> Result<Bytes, Refusal> {
        match event {
            Event::Body(part) => Ok(part),
            Event::Frame(Frame { kind: Kind::Reply, .. }) => Ok(Bytes::new()),
            Event::Frame(frame) => {
                self.pool.log.write(&frame.context);
                Err(Refusal::PhpFailed)
            }
        }
    }

    /// Has the worker killed.
    fn fail(&mut self, fault: Fault) -> Refusal {
        self.work = None;
        log_fault(self.pool, fault);
        Refusal::PhpFailed
    }
}

impl Source for Call {
    fn has_more(&self) -> bool {
        self.work.as_ref().is_some_and(|work| work.turn.has_more())
    }

    async fn step(&mut self) -> Result<Bytes, Refusal> {
        let event = self.next().await?;
        self.output(event)
    }

    fn take_received(&mut self) -> Result<Bytes, Refusal> {
        let mut parts = Vec::new();
        while let Some(Work { lease, turn, .. }) = self.work.as_mut().filter(|work| work.turn.has_more()) {
            let Some(event) = turn.next_received(lease.pipes()).map_err(|fault| self.fail(fault))? else { break };
            parts.push(self.output(event)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() })
    }

    async fn wait_for_end(mut self) {
        if let Some(work) = &mut self.work {
            work.settle(self.pool).await;
        }
        self.work = None;
    }

    async fn abandon(self) {
        self.wait_for_end().await;
    }
}

impl Work {
    async fn settle(&mut self, pool: &Pool) {
        match self.turn.settle(self.lease.pipes(), |text| pool.log.write(text)).await {
            Ok(is_reusable) => self.lease.end(is_reusable),
            Err(fault) => log_fault(pool, fault),
        }
    }
}

/// A call is dropped when its client has gone or has been refused, and when its thread ends at a stop or reload. None
/// of these may kill the app halfway through its work, so the owner's thread, which outlives the others, takes over.
impl Drop for Call {
    fn drop(&mut self) {
        let (pool, Some(mut work)) = (self.pool, self.work.take()) else { return };
        pool.roster.spawn_on_owner(async move {
            if work.lease.move_here() {
                work.settle(pool).await;
            }
        });
    }
}

async fn within_read_timeout<T>(pool: &Pool, waiting: impl Future<Output = T>) -> Result<T, Refusal> {
    match pool.settings.written.read_timeout {
        Some(limit) => tokio::time::timeout(limit, waiting).await.map_err(|_| Refusal::PhpTimeout),
        None => Ok(waiting.await),
    }
}

fn charge(memory: &mut Hold, bytes: usize) {
    memory.shrink(memory.bytes());
    memory.try_grow(bytes, true);
}

fn log_fault(pool: &Pool, fault: Fault) {
    if let Fault::Protocol(reason) = fault {
        pool.log.write(format!("a worker is killed: {reason}").as_bytes());
    }
}
