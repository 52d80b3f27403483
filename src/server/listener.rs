//! Hands a listening socket's connections to the least loaded worker.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{SocketAddrAny, SocketFlags, acceptfrom_with};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::worker::{Arrival, Handle};
use crate::logging::Throttle;

/// Unlike tokio's own listener, this one leaves the accepted sockets for their workers to register.
#[allow(unsafe_code)]
pub fn register(listener: TcpListener) -> io::Result<AsyncFd<TcpListener>> {
    // SAFETY: a `TcpListener` owns its descriptor, and keeps it open until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(listener, Interest::READABLE) }?)
}

/// Runs until `stop` is ready, and never drops a connection that it has accepted.
pub async fn accept(listener: AsyncFd<TcpListener>, is_tls: bool, handles: &[Handle], stop: impl Future) {
    let mut stop = std::pin::pin!(stop);
    let local = listener.get_ref().local_addr().ok().filter(|address| !address.ip().to_canonical().is_unspecified());
    loop {
        let next = listener.async_io(Interest::READABLE, accept_waiting);
        let accepted = tokio::select! {
            biased;
            _ = &mut stop => return,
            accepted = next => accepted,
        };
        match accepted {
            Ok((stream, peer)) => {
                let Some(peer) = peer.and_then(|peer| SocketAddr::try_from(peer).ok()) else { continue };
                let handle = handles.iter().min_by_key(|handle| handle.load.load(Relaxed)).expect("there is a worker");
                handle.load.fetch_add(1, Relaxed);
                let _ = handle.connections.send(Arrival { stream: stream.into(), peer, local, is_tls }).await;
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                static LOG: Throttle = Throttle::new();
                if LOG.allows() {
                    tracing::error!("cannot accept connections: {error}");
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

/// Asks first, because an `accept` that finds nothing still makes a socket, and frees it again.
fn accept_waiting(listener: &TcpListener) -> io::Result<(OwnedFd, Option<SocketAddrAny>)> {
    if poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&Timespec::default())) == Ok(0) {
        return Err(io::ErrorKind::WouldBlock.into());
    }
    Ok(acceptfrom_with(listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)?)
}
