//! One worker's share of `max_buffered`: counts what its clients make it hold, and makes room when that is too much.
//!
//! Bytes are in a `Hold`, and a hold is on the `Account` of a connection or a stream. While an account waits for its
//! client it can be evicted, oldest first. What waits for a script or for PHP cannot, so more of that is refused.
//! A request is charged only when it waits: one that runs to its end at once, as a pixel does, is never refused.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use tokio::task::{spawn_local, yield_now};

use super::paused::Paused;
use super::{Link, Refusal};
use crate::metrics::{Metric, Tally};
use crate::units::{KIB, MIB};

const EVICTED: Metric =
    Metric::new("buffers_evicted_total", "Connections and uploads told to make room within max_buffered.");
/// With less, a few ordinary connections would evict each other.
const LEAST_LIMIT: usize = MIB;
/// A pixel that waits for a script is smaller than this, and has room that larger requests cannot take.
const SMALL_REQUEST: usize = 32 * KIB;
/// Turns of the run queue in which an evicted connection closes, then its streams, then their scripts.
const TURNS_TO_LEAVE: usize = 3;
const RESUMED_AT_ONCE: usize = 32;
/// The most that one streamed reply has: its producer, two parts in its channel, one in hyper and one in h2.
const BACKLOGS_OF_A_REPLY: usize = 5;

/// What all workers hold past their shares.
static EXCESS: AtomicUsize = AtomicUsize::new(0);

pub struct Buffers {
    limit: usize,
    /// This worker's part of `EXCESS`, and the most that all may have for connections with many replies.
    excess: Cell<usize>,
    max_excess: usize,
    held: Cell<usize>,
    /// The part of `held` that is on the accounts in `queue`.
    waiting: Cell<usize>,
    /// The accounts that wait for their client, oldest first.
    queue: RefCell<BTreeMap<Place, (Rc<Link>, Waker)>>,
    /// The part of `held` that has been evicted, and is freed once its tasks have run.
    leaving: Cell<usize>,
    leavers: RefCell<Vec<Rc<Link>>>,
    /// What has been taken past the limit since the evicted last had their turn. Too much of it pauses other work.
    overdraft: Cell<usize>,
    /// The tasks that pause, by `Rank`.
    paused: [RefCell<Paused>; 3],
    is_clearing: Cell<bool>,
    evicted: Tally,
}

/// The order in which paused work goes on.
#[derive(Clone, Copy)]
pub enum Rank {
    /// It already holds memory, and may end.
    Request,
    /// It may be a pixel.
    SmallRead,
    Read,
}

type Place = (Instant, *const Account);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Working,
    /// In the queue, since this time.
    Waiting(Instant),
    Leaving,
}

/// All that ends with one connection or one HTTP/2 stream.
pub struct Account {
    pub buffers: Rc<Buffers>,
    bytes: Cell<usize>,
    state: Cell<State>,
    /// Set until its task has dealt with it.
    pub eviction: Cell<Option<Refusal>>,
}

/// Bytes that count as buffered. Dropping it gives them back.
pub struct Hold {
    buffers: Rc<Buffers>,
    link: Option<Rc<Link>>,
    bytes: usize,
}

impl Buffers {
    pub fn new(max_buffered: usize, workers: usize) -> Rc<Self> {
        Rc::new(Self {
            // The allocator rounds sizes up, and leaves gaps.
            limit: (max_buffered / workers).max(LEAST_LIMIT) / 8 * 7,
            excess: Cell::new(0),
            max_excess: max_buffered / 8,
            held: Cell::new(0),
            waiting: Cell::new(0),
            queue: RefCell::default(),
            leaving: Cell::new(0),
            leavers: RefCell::default(),
            overdraft: Cell::new(0),
            paused: Default::default(),
            is_clearing: Cell::new(false),
            evicted: EVICTED.tally(),
        })
    }

    /// A hold on no account, which no eviction is expected to free.
    pub fn hold(self: &Rc<Self>) -> Hold {
        Hold { buffers: self.clone(), link: None, bytes: 0 }
    }

    pub fn held(&self) -> usize {
        self.held.get()
    }

    /// Until then, connections need not join the queue between their requests.
    pub fn is_filling(&self) -> bool {
        self.held.get() > self.eighths(2)
    }

    pub fn evict_slowest(self: &Rc<Self>, refusal: Refusal) -> bool {
        let Some((_, (link, waker))) = self.queue.borrow_mut().pop_first() else { return false };
        link.account.enter(State::Leaving);
        link.account.eviction.set(Some(refusal));
        self.leavers.borrow_mut().push(link);
        waker.wake();
        self.start_clearing();
        true
    }

    fn eighths(&self, count: usize) -> usize {
        self.limit / 8 * count
    }

    fn staying(&self) -> usize {
        self.held.get() - self.leaving.get()
    }

    /// One that has the worker nearly to itself may pass the limit: its own size limits bound it.
    fn is_alone(&self, own: usize, total: usize) -> bool {
        total.saturating_sub(own) < self.eighths(2)
    }

    /// Whether a hold of `own` bytes may take `more`, beside all that cannot be evicted.
    fn admits(&self, own: usize, more: usize) -> bool {
        let working = self.staying() - self.waiting.get();
        let share = self.eighths(if own + more <= SMALL_REQUEST { 7 } else { 6 });
        working + more <= share || self.is_alone(own, working)
    }

    /// Brings `EXCESS` up to date, and returns it.
    fn excess_of_all(&self) -> usize {
        let excess = self.staying().saturating_sub(self.limit);
        match excess.wrapping_sub(self.excess.replace(excess)) {
            0 => EXCESS.load(Relaxed),
            change => EXCESS.fetch_add(change, Relaxed).wrapping_add(change),
        }
    }

    /// The last eighth is never evicted, so that a new connection has time to send its request.
    pub fn make_room(self: &Rc<Self>) {
        loop {
            let excess = self.excess_of_all();
            let is_spared = |(link, _): &(Rc<Link>, Waker)| {
                let is_bounded = link.backlogs.get() <= BACKLOGS_OF_A_REPLY || excess <= self.max_excess;
                is_bounded && self.is_alone(link.account.bytes.get(), self.staying())
            };
            if self.staying() <= self.limit
                || self.waiting.get() <= self.eighths(1)
                || self.queue.borrow().values().next().is_none_or(is_spared)
            {
                return;
            }
            self.evict_slowest(Refusal::BuffersFull);
            self.evicted.add(1);
        }
    }

    #[cold]
    fn overdraw(self: &Rc<Self>, bytes: usize) {
        self.overdraft.update(|overdraft| overdraft + bytes);
        self.make_room();
        self.start_clearing();
    }

    fn is_overdrawn(&self) -> bool {
        self.overdraft.get() > self.limit / 32
    }

    /// Asked before work that may take memory. An evicted task frees its own only when it runs, which may be after
    /// thousands of others, so those pause for it.
    pub fn must_pause(&self, rank: Rank) -> bool {
        self.is_overdrawn() || self.paused[..rank as usize].iter().any(|tasks| !tasks.borrow().is_empty())
    }

    pub fn pause<T>(&self, rank: Rank, context: &Context) -> Poll<T> {
        self.paused[rank as usize].borrow_mut().push(context.waker());
        Poll::Pending
    }

    fn start_clearing(self: &Rc<Self>) {
        if !self.is_clearing.replace(true) {
            spawn_local(self.clone().clear());
        }
    }

    /// Lets the evicted run, and then the paused, a few at a time.
    async fn clear(self: Rc<Self>) {
        let paused = || self.paused.iter().find(|tasks| !tasks.borrow().is_empty());
        while self.leavers.borrow().len() + self.overdraft.get() > 0 || paused().is_some() {
            let leavers = self.leavers.take();
            for _ in 0..TURNS_TO_LEAVE {
                yield_now().await;
            }
            for link in leavers.iter().filter(|link| link.account.state.get() == State::Leaving) {
                link.account.enter(State::Working);
            }
            self.overdraft.set(0);
            self.make_room();
            while !self.is_overdrawn()
                && let Some(paused) = paused()
            {
                let next = || paused.borrow_mut().pop();
                std::iter::from_fn(next).take(RESUMED_AT_ONCE).for_each(Waker::wake);
                yield_now().await;
            }
        }
        self.is_clearing.set(false);
    }
}

impl Account {
    pub fn new(buffers: Rc<Buffers>) -> Self {
        Self { buffers, bytes: Cell::new(0), state: Cell::new(State::Working), eviction: Cell::new(None) }
    }

    /// The total that its bytes are part of, beside `held`.
    fn subtotal(&self) -> Option<&Cell<usize>> {
        match self.state.get() {
            State::Working => None,
            State::Waiting(_) => Some(&self.buffers.waiting),
            State::Leaving => Some(&self.buffers.leaving),
        }
    }

    fn enter(&self, state: State) {
        self.subtotal().inspect(|total| total.update(|total| total - self.bytes.get()));
        self.state.set(state);
        self.subtotal().inspect(|total| total.update(|total| total + self.bytes.get()));
    }

    /// It no longer waits for its client.
    pub fn settle(&self) {
        if let State::Waiting(since) = self.state.get() {
            self.enter(State::Working);
            self.buffers.queue.borrow_mut().remove(&(since, std::ptr::from_ref(self)));
        }
    }

    /// Puts the link's account in the queue. `waker` is woken if it is evicted.
    pub fn wait(link: &Rc<Link>, since: Instant, waker: &Waker) {
        let (account, buffers) = (&link.account, &link.account.buffers);
        if account.state.get() == State::Waiting(since) || account.eviction.get().is_some() {
            return;
        }
        account.settle();
        account.enter(State::Waiting(since));
        buffers.queue.borrow_mut().insert((since, std::ptr::from_ref(account)), (link.clone(), waker.clone()));
        buffers.make_room();
    }
}

impl Hold {
    pub fn on(link: &Rc<Link>) -> Self {
        Self { buffers: link.account.buffers.clone(), link: Some(link.clone()), bytes: 0 }
    }

    /// Moves all that it counts to a new one.
    pub fn take(&mut self) -> Self {
        Self { buffers: self.buffers.clone(), link: self.link.clone(), bytes: std::mem::take(&mut self.bytes) }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn buffers(&self) -> &Rc<Buffers> {
        &self.buffers
    }

    /// Takes `bytes`, and evicts others for them, unless the room has gone to what cannot be evicted.
    pub fn grow(&mut self, bytes: usize) -> Result<(), Refusal> {
        if bytes > 0 && !self.buffers.admits(self.bytes, bytes) {
            return Err(Refusal::BuffersFull);
        }
        self.set(self.bytes + bytes);
        Ok(())
    }

    /// Takes `bytes` only if nobody need be evicted for them, or if it `must`.
    pub fn try_grow(&mut self, bytes: usize, must: bool) -> bool {
        let buffers = &self.buffers;
        let is_granted = must || buffers.held.get() + bytes <= buffers.limit && buffers.admits(self.bytes, bytes);
        if is_granted {
            self.set(self.bytes + bytes);
        }
        is_granted
    }

    pub fn shrink(&mut self, bytes: usize) {
        self.set(self.bytes.saturating_sub(bytes));
    }

    /// Grows or shrinks to `bytes`.
    pub fn resize(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.set(self.bytes.min(bytes));
        self.grow(bytes - self.bytes)
    }

    /// Follows a buffer that never shrinks.
    pub fn raise_to(&mut self, bytes: usize) {
        self.set(self.bytes.max(bytes));
    }

    /// As `resize`, for memory that cannot be refused.
    pub fn set(&mut self, bytes: usize) {
        let (old, buffers) = (std::mem::replace(&mut self.bytes, bytes), &self.buffers);
        if old == bytes {
            return;
        }
        let adjust = |total: &Cell<usize>| total.set(total.get() - old + bytes);
        adjust(&buffers.held);
        if let Some(account) = self.link.as_ref().map(|link| &link.account) {
            adjust(&account.bytes);
            account.subtotal().inspect(|total| adjust(total));
        }
        if bytes > old && buffers.held.get() > buffers.limit {
            buffers.overdraw(bytes - old);
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.set(0);
    }
}
