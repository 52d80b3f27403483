//! The way from a reply to its connection: first the head, and then the body, whole or in parts.

use std::cell::Cell;
use std::mem;
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use hyper::Response;
use tokio::sync::mpsc;

use super::gzip::Gzip;
use crate::request::{Chunk, Link, Part, Refusal, ReplyBody};

type HeadSlot = Rc<Cell<Option<Response<ReplyBody>>>>;

enum State {
    /// Nothing has been sent, so the reply can still change.
    Unsent(HeadSlot),
    /// The head is out, and promised this many bytes if it had a `Content-Length`.
    Streaming(mpsc::Sender<Chunk>, Option<u64>),
    Closed,
}

pub struct Outlet {
    state: State,
    pub gzip: Option<Box<Gzip>>,
    /// Body bytes handed over so far.
    pub streamed: u64,
    /// When `finish` was last called.
    pub finished: Option<Instant>,
}

impl Default for Outlet {
    fn default() -> Self {
        Self { state: State::Unsent(Rc::default()), gzip: None, streamed: 0, finished: None }
    }
}

impl Outlet {
    /// Where the head will appear.
    pub fn head(&self) -> HeadSlot {
        if let State::Unsent(slot) = &self.state { slot.clone() } else { Rc::default() }
    }

    pub fn is_unsent(&self) -> bool {
        matches!(self.state, State::Unsent(_))
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed)
    }

    /// The length that the head has promised, if it is out.
    pub fn promised_length(&self) -> Option<Option<u64>> {
        if let State::Streaming(_, length) = self.state { Some(length) } else { None }
    }

    pub fn close(&mut self) {
        self.state = State::Closed;
    }

    pub fn size(&self) -> usize {
        self.gzip.as_ref().map_or(0, |_| Gzip::SIZE)
    }

    /// Sends the head of a reply whose body follows in parts.
    pub fn start(&mut self, head: Response<()>, length: Option<u64>, link: &Rc<Link>) {
        let (sender, body) = ReplyBody::streamed(link.clone());
        if let State::Unsent(slot) = mem::replace(&mut self.state, State::Streaming(sender, length)) {
            slot.set(Some(head.map(|()| body)));
        }
    }

    pub fn send_part(&mut self, part: Bytes, link: &Rc<Link>) -> Result<(), Refusal> {
        let State::Streaming(sender, _) = &self.state else { return Err(Refusal::Abandoned) };
        let part = self.gzip.as_mut().map(|gzip| gzip.compress(&part, false)).unwrap_or(part);
        self.streamed += part.len() as u64;
        sender.try_send(Chunk::More(Part::new(part, link))).map_err(|_| Refusal::Abandoned)
    }

    /// Waits until the client has taken enough for another part to be sent. False if it has left.
    pub async fn has_room(&self) -> bool {
        matches!(&self.state, State::Streaming(sender, _) if sender.reserve().await.is_ok())
    }

    /// Sends the last of the body, after `head` if none is out yet.
    pub fn finish(&mut self, head: Option<Response<()>>, last: Bytes, link: &Rc<Link>) {
        self.streamed += last.len() as u64;
        let now = *self.finished.insert(Instant::now());
        match mem::replace(&mut self.state, State::Closed) {
            State::Unsent(slot) => slot.set(head.map(|head| head.map(|()| ReplyBody::whole(last, link.clone(), now)))),
            State::Streaming(sender, _) => drop(sender.try_send(Chunk::Last(Part::new(last, link)))),
            State::Closed => {}
        }
    }
}
