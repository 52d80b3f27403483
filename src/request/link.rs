//! What a request knows of its connection.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::Instant;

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

pub struct Link {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    /// The client speaks TLS, to the gateway or to a proxy that says so in its PROXY header.
    pub is_secure: bool,
    /// The client may still be sending when the connection closes.
    pub has_unread_input: Cell<bool>,
    /// As HTTP/1.0 does, so that only a reset shows that one broke off.
    pub ends_replies_by_closing: Cell<bool>,
    activity: Cell<(Activity, Instant)>,
}

impl Link {
    pub fn new(peer: SocketAddr, local: SocketAddr) -> Self {
        let [peer, local] = [peer, local].map(|address| SocketAddr::new(address.ip().to_canonical(), address.port()));
        Self {
            peer,
            local,
            is_secure: false,
            has_unread_input: Cell::new(false),
            ends_replies_by_closing: Cell::new(false),
            activity: Cell::new((Activity::New, Instant::now())),
        }
    }

    /// A link between the same ends, for a request whose reply must not make the connection look idle.
    pub fn beside(&self) -> Self {
        Self { is_secure: self.is_secure, ..Self::new(self.peer, self.local) }
    }

    /// What the connection is doing, and since when.
    pub fn activity(&self) -> (Activity, Instant) {
        self.activity.get()
    }

    /// A request's head is complete. Its time still counts from its first byte, or for a pipelined one from
    /// the reply before it.
    pub fn mark_busy(&self) {
        self.activity.set((Activity::Busy, self.activity.get().1));
    }

    pub fn enter(&self, activity: Activity) {
        self.activity.set((activity, Instant::now()));
    }
}
