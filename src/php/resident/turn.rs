//! A worker's side of one request: the frames of its reply, and then the proof that it is ready for another.
//!
//! Frames name no request. So after each reply the worker is asked for its pid, which it gives only once it waits for
//! a request again. Whatever it sends before that is still this request's, and can never reach the next client.

use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};

use super::frame::{self, Frame, Kind};
use super::pipes::{Pipes, READ_SIZE};

/// How long a stream may go on after it was told to stop.
const STOP_GRACE: Duration = Duration::from_secs(5);
/// How much of any stray output is logged.
const STRAY_SHOWN: usize = 512;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// No frame has come yet.
    Asked,
    Streaming,
    /// The reply's last frame has begun.
    Replied,
    Ready,
    /// The worker wants to be replaced.
    Leaving,
}

/// Why a worker is of no more use.
pub enum Fault {
    /// Its exit is reported by the warden, with the cause.
    Gone,
    Protocol(String),
}

pub enum Event {
    Frame(Frame),
    /// Part of the latest frame's body.
    Body(Bytes),
}

/// All progress is kept here, so any wait may be cancelled and taken up again.
pub struct Turn {
    received: BytesMut,
    /// What is left of the latest frame's body.
    unread: usize,
    stage: Stage,
    stopped_at: Option<Instant>,
}

impl Turn {
    /// For a worker that is sent a request.
    pub fn new() -> Self {
        Self { received: BytesMut::with_capacity(READ_SIZE), unread: 0, stage: Stage::Asked, stopped_at: None }
    }

    /// For a worker that has just been started, and owes no reply.
    pub fn without_request(pipes: &Pipes) -> Self {
        let mut turn = Self::new();
        turn.end_reply(pipes);
        turn
    }

    pub fn size(&self) -> usize {
        self.received.capacity().max(READ_SIZE)
    }

    /// Whether more of the reply is to come.
    pub fn has_more(&self) -> bool {
        self.unread > 0 || matches!(self.stage, Stage::Asked | Stage::Streaming)
    }

    pub async fn next(&mut self, pipes: &mut Pipes) -> Result<Event, Fault> {
        loop {
            if let Some(event) = self.next_received(pipes)? {
                return Ok(event);
            }
            if !pipes.read(&mut self.received).await {
                return Err(Fault::Gone);
            }
        }
    }

    pub fn next_received(&mut self, pipes: &Pipes) -> Result<Option<Event>, Fault> {
        if self.unread > 0 {
            let length = self.unread.min(self.received.len());
            // A slice would keep the whole buffer that it was read into.
            let part = Bytes::copy_from_slice(&self.received[..length]);
            self.received.advance(length);
            self.unread -= length;
            return Ok((length > 0).then_some(Event::Body(part)));
        }
        let Some(frame) = frame::take(&mut self.received).map_err(|_| self.stray_output())? else { return Ok(None) };
        self.unread = frame.body_length;
        if frame.wants_pong {
            let _ = pipes.try_write(&frame::pong());
        }
        match (self.stage, frame.kind) {
            (_, Kind::Stop) => self.stage = Stage::Leaving,
            (Stage::Asked | Stage::Streaming, Kind::Reply) if frame.has_sequel => self.stage = Stage::Streaming,
            (Stage::Asked | Stage::Streaming, Kind::Reply | Kind::Error) => self.end_reply(pipes),
            // The app has failed in its work after the reply.
            (Stage::Replied, Kind::Error) => {}
            (Stage::Replied, Kind::Pid) => self.stage = Stage::Ready,
            _ => return Err(Fault::Protocol("it sent a frame that no request asked for".into())),
        }
        Ok(Some(Event::Frame(frame)))
    }

    fn end_reply(&mut self, pipes: &Pipes) {
        self.stage = Stage::Replied;
        // If the worker has exited, the next read says so.
        let _ = pipes.try_write(&frame::ask_pid());
    }

    fn stray_output(&self) -> Fault {
        let shown = self.received[..self.received.len().min(STRAY_SHOWN)].escape_ascii();
        Fault::Protocol(format!("its stdout holds something other than a frame with up to 256 KiB of headers: {shown}"))
    }

    /// Drops the rest of the reply, and waits for the worker. Returns whether it can take another request.
    pub async fn settle(&mut self, pipes: &mut Pipes, log: impl Fn(&[u8])) -> Result<bool, Fault> {
        loop {
            match (self.stage, self.stopped_at) {
                (Stage::Ready, _) if self.received.is_empty() && self.unread == 0 => return Ok(true),
                (Stage::Ready, _) => return Err(self.stray_output()),
                (Stage::Leaving, _) => return Ok(false),
                (Stage::Streaming, None) => {
                    self.stopped_at = Some(Instant::now());
                    let _ = pipes.try_write(&frame::stop_stream());
                }
                _ => {}
            }
            let Event::Frame(frame) = self.next(pipes).await? else { continue };
            if frame.kind == Kind::Error {
                log(&frame.context);
            }
            if frame.has_sequel && self.stopped_at.is_some_and(|time| time.elapsed() > STOP_GRACE) {
                return Err(Fault::Protocol("it streams on though its client has left".into()));
            }
        }
    }
}
