//! Hands a listening socket's connections to the least loaded worker, on a thread that does nothing else.

use std::io::{self, PipeReader};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{SocketFlags, acceptfrom_with};

use super::worker::{Arrival, Handle};
use crate::logging::Throttle;
use crate::os;

/// It runs until the other end of `stop` is closed, and never drops a connection that it has accepted.
pub fn start(
    listener: TcpListener,
    is_tls: bool,
    handles: Arc<[Handle]>,
    stop: PipeReader,
) -> io::Result<JoinHandle<()>> {
    os::defer_accept(&listener);
    let local = Some(listener.local_addr()?).filter(|address| !address.ip().to_canonical().is_unspecified());
    thread::Builder::new().name("listener".into()).spawn(move || {
        os::never_preempt();
        while wait_for_connection(&listener, &stop) {
            match acceptfrom_with(&listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC) {
                Ok((stream, peer)) => {
                    let Some(peer) = peer.and_then(|peer| SocketAddr::try_from(peer).ok()) else { continue };
                    hand_over(Arrival { stream: stream.into(), peer, local, is_tls }, &handles);
                }
                // During a reload, the other server may have taken it.
                Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => {}
                Err(error) => {
                    static LOG: Throttle = Throttle::new();
                    if LOG.allows() {
                        tracing::error!("cannot accept connections: {}", io::Error::from(error));
                    }
                    thread::sleep(Duration::from_millis(50));
                }
            }
        }
    })
}

/// False once it is time to stop.
fn wait_for_connection(listener: &TcpListener, stop: &PipeReader) -> bool {
    let mut watched = [PollFd::new(listener, PollFlags::IN), PollFd::new(stop, PollFlags::IN)];
    // After a signal, `accept` finds nothing and the wait starts again.
    let _ = poll(&mut watched, None);
    watched[1].revents().is_empty()
}

fn hand_over(arrival: Arrival, handles: &[Handle]) {
    let handle = handles.iter().min_by_key(|handle| handle.load.load(Relaxed)).expect("there is a worker");
    handle.load.fetch_add(1, Relaxed);
    let _ = handle.connections.blocking_send(arrival);
}
