//! Bounds the bytes that one worker holds for requests, by closing the upload that has taken longest.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use super::Refusal;

pub struct Buffers {
    limit: usize,
    held: Cell<usize>,
    /// The claims that wait for their client, oldest first.
    waiting: RefCell<BTreeMap<Key, (Rc<Claim>, Waker)>>,
    serial: Cell<u64>,
}

type Key = (Instant, u64);

#[derive(Default)]
struct Claim {
    bytes: Cell<usize>,
    evicted: Cell<Option<Refusal>>,
}

/// One request's share. Dropping it gives the bytes back.
pub struct Hold {
    buffers: Rc<Buffers>,
    claim: Rc<Claim>,
    key: Option<Key>,
}

impl Buffers {
    pub fn new(limit: usize) -> Rc<Self> {
        Rc::new(Self { limit, held: Cell::new(0), waiting: RefCell::default(), serial: Cell::new(0) })
    }

    pub fn hold(self: &Rc<Self>) -> Hold {
        Hold { buffers: self.clone(), claim: Rc::default(), key: None }
    }

    /// When the slowest upload began to wait.
    pub fn slowest(&self) -> Option<Instant> {
        self.waiting.borrow().first_key_value().map(|(key, _)| key.0)
    }

    pub fn evict_slowest(&self, refusal: Refusal) -> bool {
        let Some((_, (claim, waker))) = self.waiting.borrow_mut().pop_first() else { return false };
        self.held.set(self.held.get() - claim.bytes.take());
        claim.evicted.set(Some(refusal));
        waker.wake();
        true
    }
}

impl Hold {
    pub fn bytes(&self) -> usize {
        self.claim.bytes.get()
    }

    pub fn grow(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.try_grow(bytes, true);
        let (buffers, claim) = (&self.buffers, &self.claim);
        // A request that is alone may pass the limit: its own size limit bounds it.
        while buffers.held.get() > buffers.limit.max(claim.bytes.get()) && claim.evicted.get().is_none() {
            if !buffers.evict_slowest(Refusal::BuffersFull) {
                return Err(Refusal::BuffersFull);
            }
        }
        claim.evicted.get().map_or(Ok(()), Err)
    }

    /// Takes `bytes` only if there is room, or if it `must`. Evicts nobody.
    pub fn try_grow(&mut self, bytes: usize, must: bool) -> bool {
        let is_granted = must || self.buffers.held.get() + bytes <= self.buffers.limit;
        if is_granted {
            self.claim.bytes.set(self.bytes() + bytes);
            self.buffers.held.set(self.buffers.held.get() + bytes);
        }
        is_granted
    }

    pub fn shrink(&mut self, bytes: usize) {
        let bytes = bytes.min(self.bytes());
        self.claim.bytes.set(self.bytes() - bytes);
        self.buffers.held.set(self.buffers.held.get() - bytes);
    }

    /// Marks the request as waiting for its client. Ready if it has been evicted.
    pub fn poll_evicted(&mut self, context: &Context) -> Poll<Refusal> {
        if let Some(refusal) = self.claim.evicted.get() {
            return Poll::Ready(refusal);
        }
        if self.key.is_none() {
            let key = (Instant::now(), self.buffers.serial.replace(self.buffers.serial.get() + 1));
            self.buffers.waiting.borrow_mut().insert(key, (self.claim.clone(), context.waker().clone()));
            self.key = Some(key);
        }
        Poll::Pending
    }

    /// The upload is complete. Its bytes still count, but it can no longer be evicted.
    pub fn settle(&mut self) {
        if let Some(key) = self.key.take() {
            self.buffers.waiting.borrow_mut().remove(&key);
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.settle();
        self.buffers.held.set(self.buffers.held.get() - self.claim.bytes.get());
    }
}
