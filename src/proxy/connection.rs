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
        std::iter::from_fn(next).find_map(|mut idle| idle.connection.is_ready().then_some(idle.connection))
    }

    /// Keeps it for another request, unless it is unfit for one, or memory is getting short.
    pub fn keep(mut self, mut memory: Hold, size: usize) {
        if !self.is_ready() || memory.buffers().is_filling() {
            return;
        }
        memory.set(size);
        self.is_reused = true;
        IDLE.with(|idle| {
            let mut idle = idle.borrow_mut();
            let queue = idle.entry(self.upstream).or_default();
            queue.drain(..queue.len().saturating_sub(MAX_IDLE - 1));
            queue.push_back(Idle { connection: self, since: Instant::now(), _memory: memory });
        });
    }

    fn is_ready(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.sender.is_ready()
    }

    /// Reads and writes as far as it can. An error reaches whoever waits for the reply or its body.
    pub fn drive(&mut self, context: &mut Context) {
        if let Some(driver) = self.driver.take_if(|driver| Pin::new(&mut **driver).poll(context).is_ready()) {
            let parts = driver.into_parts();
            self.tunnel = Some(Tunnel { stream: parts.io.into_inner(), received: parts.read_buf });
        }
    }
}

/// Closes this worker's connections that have been idle for too long, or that their upstream has closed.
pub fn sweep() {
    let is_fit = |idle: &mut Idle| idle.since.elapsed() < IDLE_TIMEOUT && idle.connection.is_ready();
    IDLE.with(|idle| idle.borrow_mut().values_mut().for_each(|queue| queue.retain_mut(is_fit)));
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
