//! What a request knows of its connection.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Account, Buffers, Hold};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    /// Accepted, and nothing received yet.
    New,
    /// Part of a request's head is in.
    Head,
    /// A request is in the pipeline.
    Busy,
    /// Between requests.
    Idle,
}

pub trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

/// A connection to an upstream that no longer speaks HTTP.
pub struct Tunnel {
    pub stream: Box<dyn Duplex>,
    /// What came with the head of its last reply.
    pub received: Bytes,
}

pub struct Link {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    /// Where the gateway accepted it, whatever a PROXY header says.
    pub listener: SocketAddr,
    /// Where the connection's bytes go once its reply has switched protocols.
    pub tunnel: RefCell<Option<Box<Tunnel>>>,
    /// The client speaks TLS, to the gateway or to a proxy that says so in its PROXY header.
    pub is_secure: bool,
    /// The client may still be sending when the connection closes.
    pub has_unread_input: Cell<bool>,
    /// As HTTP/1.0 does, so that only a reset shows that one broke off.
    pub ends_replies_by_closing: Cell<bool>,
    pub account: Account,
    /// Requests that wait for their body.
    pub uploads: Cell<usize>,
    /// How many `Backlog`s there are.
    pub backlogs: Cell<usize>,
    pub is_closed: Cell<bool>,
    /// Of an HTTP/2 stream, its connection.
    connection: Option<Rc<Link>>,
    activity: Cell<(Activity, Instant)>,
}

impl Link {
    pub fn new(peer: SocketAddr, local: SocketAddr, buffers: Rc<Buffers>) -> Self {
        let [peer, local] = [peer, local].map(|address| SocketAddr::new(address.ip().to_canonical(), address.port()));
        Self {
            peer,
            local,
            listener: local,
            tunnel: RefCell::default(),
            is_secure: false,
            has_unread_input: Cell::new(false),
            ends_replies_by_closing: Cell::new(false),
            account: Account::new(buffers),
            uploads: Cell::new(0),
            backlogs: Cell::new(0),
            is_closed: Cell::new(false),
            connection: None,
            activity: Cell::new((Activity::New, Instant::now())),
        }
    }

    /// A link between the same ends, for a request whose reply must not make the connection look idle.
    pub fn beside(&self) -> Self {
        Self { is_secure: self.is_secure, ..self.between(self.peer, self.local) }
    }

    /// A link on the same worker, between other ends.
    pub fn between(&self, peer: SocketAddr, local: SocketAddr) -> Self {
        Self { listener: self.listener, ..Self::new(peer, local, self.account.buffers.clone()) }
    }

    /// The link of a new stream on this HTTP/2 connection.
    pub fn stream(self: &Rc<Self>) -> Self {
        Self { connection: Some(self.clone()), ..self.beside() }
    }

    pub(super) fn connection(self: &Rc<Self>) -> &Rc<Self> {
        self.connection.as_ref().unwrap_or(self)
    }

    /// Its request is about to end and free its memory.
    pub fn is_leaving(&self) -> bool {
        self.account.eviction.get().is_some() || self.connection.as_deref().unwrap_or(self).is_closed.get()
    }

    /// What the connection is doing, and since when.
    pub fn activity(&self) -> (Activity, Instant) {
        self.activity.get()
    }

    /// A request's head is complete. Its time still counts from its first byte.
    pub fn mark_busy(&self) {
        self.activity.set((Activity::Busy, self.activity.get().1));
    }

    pub fn enter(&self, activity: Activity) {
        self.enter_at(activity, Instant::now());
    }

    pub fn enter_at(&self, activity: Activity, now: Instant) {
        self.activity.set((activity, now));
    }
}

/// Memory that stays until the client has caught up. It is on the connection's account, because h2 lets go of a
/// reply that it has taken whole only when the connection closes.
pub struct Backlog {
    connection: Rc<Link>,
    _hold: Hold,
}

impl Backlog {
    pub fn new(link: &Rc<Link>, bytes: usize) -> Self {
        let connection = link.connection().clone();
        let mut hold = Hold::on(&connection);
        hold.set(bytes);
        connection.backlogs.update(|count| count + 1);
        Self { connection, _hold: hold }
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.connection.backlogs.update(|count| count - 1);
    }
}
