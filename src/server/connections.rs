//! A worker's open connections. One sweep keeps all their time limits, so that a request sets no timer.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::Settings;
use crate::request::{Account, Activity, Buffers, Hold, Link, Refusal};
use crate::units::KIB;

/// A connection's task and its entries in tables: all that it keeps when it is parked.
const CONNECTION: usize = 3 * KIB;
/// An idle connection gives up its 16 KiB of buffers after this long, and sooner if there are many.
const PARK_AFTER: Duration = Duration::from_secs(2);
const PARK_IN_A_CROWD: Duration = Duration::from_millis(50);
const CROWD: usize = 256;
/// In a drain, a client that is about to reuse its connection gets this long to do so and be told to close.
const DRAIN_GRACE: Duration = Duration::from_secs(1);
/// hyper closes an HTTP/2 connection itself once its streams end. This is for a client that has gone silent.
const GOAWAY_GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Park,
    /// HTTP/2's way to ask a client for no more requests.
    GoAway,
    Close,
    Refuse(Refusal),
    /// Close at once, because the memory is needed.
    Evict,
}

/// What hyper reads next on an HTTP/1 connection.
#[derive(Clone, Copy, PartialEq)]
pub enum Expected {
    Head,
    /// The rest of a body, which may be nothing.
    Bytes(u64),
    Chunks,
}

/// What hyper has written, and the kernel has yet to take.
#[derive(PartialEq)]
pub enum Unsent {
    Nothing,
    /// A reply is among the worker's `Replies`.
    Queued,
    /// The part of that reply for which the socket had no room.
    Rest(Vec<u8>),
}

/// What the sweep sees of a connection, and how it reaches it.
pub struct Watch {
    pub link: Rc<Link>,
    pub expected: Cell<Expected>,
    /// On HTTP/1, the head that is arriving, with the query that hyper is not shown. Its request takes it over.
    pub head: RefCell<Vec<u8>>,
    pub unsent: RefCell<Unsent>,
    /// Since when the client has taken none of the reply.
    pub stalled_since: Cell<Option<Instant>>,
    pub is_about_to_write: Cell<bool>,
    /// Its first request has said that it is also its last.
    pub closes_after_reply: Cell<bool>,
    /// HTTP/2 requests whose replies have no head yet.
    pub unanswered: Cell<usize>,
    /// A small request has arrived, and reading it is paused.
    pub has_paused_request: Cell<bool>,
    /// hyper has no buffers for it that it could give up.
    pub is_parked: Cell<bool>,
    pub is_multiplexed: Cell<bool>,
    wants_go_away: Cell<bool>,
    order: Cell<Option<Order>>,
    waker: RefCell<Waker>,
    _hold: Hold,
}

impl Watch {
    pub async fn unless_ordered<T>(&self, mut work: Pin<&mut impl Future<Output = T>>) -> Result<T, Order> {
        poll_fn(|context| {
            if !self.waker.borrow().will_wake(context.waker()) {
                self.waker.replace(context.waker().clone());
                // Its place in the queue has the old waker.
                self.link.account.settle();
            }
            if let Some(order) = self.order.take() {
                return Poll::Ready(Err(order));
            }
            // The work goes first, because a request may have arrived while the task waited for its turn.
            let outcome = work.as_mut().poll(context);
            match self.link.account.eviction.take() {
                Some(refusal) if outcome.is_pending() && self.waiting_since().is_some() => {
                    let has_head = self.link.activity().0 == Activity::Head && self.stalled_since.get().is_none();
                    Poll::Ready(Err(if has_head { Order::Refuse(refusal) } else { Order::Evict }))
                }
                _ => {
                    self.update_queue();
                    outcome.map(Ok)
                }
            }
        })
        .await
    }

    /// The connection speaks HTTP/2 from now on. Its state cannot be given up, so it counts as parked.
    pub fn multiplex(&self) {
        [&self.is_multiplexed, &self.wants_go_away, &self.is_parked].iter().for_each(|flag| flag.set(true));
    }

    fn give(&self, order: Order) {
        self.order.set(Some(order));
        self.wake();
    }

    pub fn wake(&self) {
        self.waker.borrow().wake_by_ref();
    }

    /// Since when it has been waiting for its client, if it is. An HTTP/1 upload keeps its own time.
    fn waiting_since(&self) -> Option<Instant> {
        let (link, (activity, since)) = (&self.link, self.link.activity());
        let is_waiting = if self.is_multiplexed.get() {
            link.backlogs.get() > 0 || link.uploads.get() >= self.unanswered.get()
        } else {
            activity != Activity::Busy && !self.is_about_to_write.get() && !self.has_paused_request.get()
        };
        self.stalled_since.get().or(is_waiting.then_some(since))
    }

    /// While it waits for its client it is among those that can be evicted.
    pub fn update_queue(&self) {
        if self.link.uploads.get() > 0 && !self.is_multiplexed.get() {
            return;
        }
        match self.link.account.buffers.is_filling().then(|| self.waiting_since()).flatten() {
            Some(since) => Account::wait(&self.link, since, &self.waker.borrow()),
            None => self.link.account.settle(),
        }
    }

    fn due_order(
        &self,
        now: Instant,
        settings: &Settings,
        drain: Option<Instant>,
        park_after: Duration,
    ) -> Option<Order> {
        if let Some(since) = self.stalled_since.get() {
            return (now - since >= settings.send_timeout).then_some(Order::Close);
        }
        if drain.is_some() && self.wants_go_away.take() {
            return Some(Order::GoAway);
        }
        let (activity, since) = self.link.activity();
        let (age, grace) = (now - since, if self.is_multiplexed.get() { GOAWAY_GRACE } else { DRAIN_GRACE });
        match activity {
            // hyper may still hold part of a reply whose body it has taken.
            _ if self.is_about_to_write.get() => None,
            _ if self.has_paused_request.get() => None,
            Activity::Busy => None,
            Activity::Head => (age >= settings.head_timeout).then_some(Order::Refuse(Refusal::HeadTimeout)),
            Activity::New if age >= settings.head_timeout => Some(Order::Close),
            Activity::Idle if age >= settings.idle_timeout => Some(Order::Close),
            _ if drain.is_some_and(|start| now - start.max(since) >= grace) => Some(Order::Close),
            _ => (age >= park_after && !self.is_parked.get()).then_some(Order::Park),
        }
    }
}

#[derive(Default)]
pub struct Connections {
    watches: RefCell<HashMap<*const Watch, Rc<Watch>>>,
}

impl Connections {
    pub fn len(&self) -> usize {
        self.watches.borrow().len()
    }

    pub fn add(&self, link: Link) -> Rc<Watch> {
        let link = Rc::new(link);
        let mut hold = Hold::on(&link);
        hold.set(CONNECTION);
        let watch = Rc::new(Watch {
            link,
            expected: Cell::new(Expected::Head),
            head: RefCell::default(),
            unsent: RefCell::new(Unsent::Nothing),
            stalled_since: Cell::new(None),
            is_about_to_write: Cell::new(false),
            closes_after_reply: Cell::new(false),
            unanswered: Cell::new(0),
            has_paused_request: Cell::new(false),
            is_parked: Cell::new(true),
            is_multiplexed: Cell::new(false),
            wants_go_away: Cell::new(false),
            order: Cell::new(None),
            waker: RefCell::new(Waker::noop().clone()),
            _hold: hold,
        });
        self.watches.borrow_mut().insert(Rc::as_ptr(&watch), watch.clone());
        watch
    }

    pub fn remove(&self, watch: &Watch) {
        watch.link.is_closed.set(true);
        watch.link.account.settle();
        self.watches.borrow_mut().remove(&std::ptr::from_ref(watch));
    }

    /// `drain` is when the drain began, if it has.
    pub fn sweep(&self, settings: &Settings, drain: Option<Instant>) {
        let (now, park_after) = (Instant::now(), if self.len() > CROWD { PARK_IN_A_CROWD } else { PARK_AFTER });
        for watch in self.watches.borrow().values().filter(|watch| watch.order.get().is_none()) {
            watch.due_order(now, settings, drain, park_after).inspect(|&order| watch.give(order));
            watch.update_queue();
        }
    }

    /// Closes whichever has waited longest for its client: an idle connection, a reply or an upload.
    pub fn evict_one(&self, buffers: &Rc<Buffers>) -> bool {
        // All that wait are then in the queue already.
        if buffers.is_filling() && buffers.evict_slowest(Refusal::ConnectionsFull) {
            return true;
        }
        let watches = self.watches.borrow();
        let is_staying =
            |watch: &&Rc<Watch>| watch.order.get() != Some(Order::Close) && watch.link.account.eviction.get().is_none();
        let waiting = watches.values().filter(is_staying).filter_map(|watch| Some((watch.waiting_since()?, watch)));
        if let Some((since, watch)) = waiting.min_by_key(|(since, _)| *since) {
            Account::wait(&watch.link, since, &watch.waker.borrow());
        }
        buffers.evict_slowest(Refusal::ConnectionsFull)
    }
}
