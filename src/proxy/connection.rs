//! A connection to an upstream, and the idle ones that a worker keeps.
//!
//! No task drives it. Whoever waits for its reply polls it, so a request costs no hop, and an idle one costs nothing.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::io;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpStream, UnixStream};

use super::call::Outgoing;
use super::upstream::Upstream;
use crate::request::{Duplex, Hold, Tunnel};
use crate::units::{KIB, PeerAddress};

/// It also bounds the head of a reply.
pub const MAX_BUFFER: usize = 64 * KIB;
/// For each upstream in each worker.
const MAX_IDLE: usize = 128;
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

struct Idle {
    connection: Connection,
    since: Instant,
    _memory: Hold,
}

thread_local! {
    /// The one that was used last is at the back. Never dropped, since the runtime ends before the thread.
    static IDLE: &'static RefCell<HashMap<*const Upstream, VecDeque<Idle>>> = Box::leak(Box::default());
}

pub struct Connection {
    pub upstream: &'static Upstream,
    pub sender: http1::SendRequest<Outgoing>,
    /// Absent once it has ended.
    driver: Option<Box<Driver>>,
    /// What is left of it then, if it has been upgraded.
    pub tunnel: Option<Tunnel>,
    pub is_reused: bool,
}

type Driver = http1::Connection<TokioIo<Box<dyn Duplex>>, Outgoing>;

impl Connection {
    pub async fn open(upstream: &'static Upstream, timeout: Duration) -> io::Result<Self> {
        let stream = tokio::time::timeout(timeout, connect(upstream)).await??;
        let handshake = http1::Builder::new().max_buf_size(MAX_BUFFER).writev(false).handshake(TokioIo::new(stream));
        let (sender, driver) = handshake.await.map_err(io::Error::other)?;
        Ok(Self { upstream, sender, driver: Some(Box::new(driver)), tunnel: None, is_reused: false })
    }

    /// An idle connection that has not been closed.
    pub fn kept(upstream: &'static Upstream) -> Option<Self> {
        let next = || IDLE.with(|idle| idle.borrow_mut().get_mut(&std::ptr::from_ref(upstream))?.pop_back());
        let fresh = std::iter::from_fn(next).filter(|idle| idle.since.elapsed() < IDLE_TIMEOUT);
        fresh.map(|idle| idle.connection).find_map(Self::if_ready)
    }

    /// Keeps it for another request, unless it is unfit for one, or memory is getting short.
    pub fn keep(self, mut memory: Hold, size: usize) {
        let Some(connection) = self.if_ready().filter(|_| !memory.buffers().is_filling()) else { return };
        memory.set(size);
        IDLE.with(|idle| {
            let (mut idle, now) = (idle.borrow_mut(), Instant::now());
            let queue = idle.entry(connection.upstream).or_default();
            let is_full = queue.len() >= MAX_IDLE;
            queue.pop_front_if(|oldest| is_full || now - oldest.since >= IDLE_TIMEOUT);
            queue.push_back(Idle { connection: Self { is_reused: true, ..connection }, since: now, _memory: memory });
        });
    }

    fn if_ready(mut self) -> Option<Self> {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.sender.is_ready().then_some(self)
    }

    /// Reads and writes as far as it can. An error reaches whoever waits for the reply or its body.
    pub fn drive(&mut self, context: &mut Context) {
        if let Some(driver) = self.driver.take_if(|driver| Pin::new(&mut **driver).poll(context).is_ready()) {
            let parts = driver.into_parts();
            self.tunnel = Some(Tunnel { stream: parts.io.into_inner(), received: parts.read_buf });
        }
    }
}

async fn connect(upstream: &Upstream) -> io::Result<Box<dyn Duplex>> {
    let tcp = match &upstream.address {
        PeerAddress::Unix(path) => return Ok(Box::new(UnixStream::connect(path).await?)),
        PeerAddress::Tcp(name) => TcpStream::connect(name).await?,
    };
    tcp.set_nodelay(true)?;
    Ok(match &upstream.tls {
        Some((connector, name)) => Box::new(connector.connect(name.clone(), tcp).await?),
        None => Box::new(tcp),
    })
}
