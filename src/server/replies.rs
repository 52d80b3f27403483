//! Sends a worker's short replies together, once it has handled all its ready requests. The kernel's send path would
//! otherwise push the request path out of the processor's caches each time.
//!
//! A reply that waits here is ahead of all else on its connection: `Socket` sends it before it takes more input,
//! writes again or closes.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::os::fd::{BorrowedFd, RawFd};
use std::rc::Rc;
use std::task::{Poll, Waker};

use rustix::net::{SendFlags, send};

use super::connections::{Unsent, Watch};
use crate::units::KIB;

/// A longer reply is not worth the copy.
pub const MAX_REPLY: usize = 2 * KIB;
/// With more, they are sent at once.
const MAX_QUEUED: usize = 64 * KIB;

struct Reply {
    socket: RawFd,
    length: usize,
    watch: Rc<Watch>,
}

#[derive(Default)]
pub struct Replies {
    /// The replies, and their bytes end to end.
    queue: RefCell<(Vec<Reply>, Vec<u8>)>,
    sender: Cell<Option<Waker>>,
}

impl Replies {
    /// Runs for as long as the worker. When woken, it waits behind all the tasks that were ready before.
    pub async fn send_in_turn(&self) {
        poll_fn(|context| {
            self.send();
            self.sender.set(Some(context.waker().clone()));
            Poll::Pending
        })
        .await
    }

    /// The socket must stay open while `watch.unsent` says `Queued`.
    pub fn push(&self, socket: RawFd, watch: &Rc<Watch>, reply: &[u8]) {
        if self.queue.borrow().1.len() + reply.len() > MAX_QUEUED {
            self.send();
        }
        let (replies, bytes) = &mut *self.queue.borrow_mut();
        replies.push(Reply { socket, length: reply.len(), watch: watch.clone() });
        bytes.extend_from_slice(reply);
        watch.unsent.replace(Unsent::Queued);
        watch.is_about_to_write.set(true);
        if let Some(sender) = self.sender.take() {
            sender.wake();
        }
    }

    /// What a socket does not take goes back to its connection, which waits for room or meets the error.
    #[allow(unsafe_code)]
    pub fn send(&self) {
        let (replies, bytes) = &mut *self.queue.borrow_mut();
        let mut rest = &bytes[..];
        for Reply { socket, length, watch } in replies.drain(..) {
            let reply = rest.split_off(..length).expect("its bytes were queued with it");
            // SAFETY: a `Socket` that is dropped sends its reply first, so the descriptor is open.
            let sent = send(unsafe { BorrowedFd::borrow_raw(socket) }, reply, SendFlags::NOSIGNAL).unwrap_or(0);
            if sent == length {
                watch.unsent.replace(Unsent::Nothing);
                watch.is_about_to_write.set(false);
                watch.update_queue();
            } else {
                watch.unsent.replace(Unsent::Rest(reply[sent..].into()));
                watch.wake();
            }
        }
        bytes.clear();
    }
}
