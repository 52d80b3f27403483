//! A worker's thread: a runtime of its own, which serves the connections that it is handed.

use std::net::{SocketAddr, TcpStream};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Context;
use hyper::server::conn::http1;
use tokio::sync::mpsc;
use tokio::task::{LocalSet, spawn_local};
use tokio_rustls::TlsAcceptor;

use super::connections::{Connections, Watch};
use super::replies::Replies;
use super::stream::Stream;
use super::{Settings, connection, http2, opening};
use crate::journal::Writer;
use crate::metrics::{Metric, Tally};
use crate::os::Allocator;
use crate::pipeline::{self, Gateway};
use crate::request::{Buffers, Link, Refusal, timeouts};

const OPEN: Metric = Metric::new("connections", "Open client connections.");
const EVICTED: Metric = Metric::new("connections_evicted_total", "Connections closed to make room for a new one.");
const BUFFERED: Metric = Metric::new("buffered_bytes", "Memory that counts against max_buffered.");
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
const LEAST_FOR_TIMERS: Duration = Duration::from_secs(1);
const HANDOVER_QUEUE: usize = 256;
/// Evicted connections that may still be open when more are admitted.
const MAX_CLOSING: usize = 32;
/// The sockets that a worker may have beyond its share of `max_connections`.
pub const EXTRA_SOCKETS: usize = HANDOVER_QUEUE + MAX_CLOSING;

pub struct Arrival {
    pub stream: TcpStream,
    pub peer: SocketAddr,
    /// Absent if the listener takes connections to every address.
    pub local: Option<SocketAddr>,
    pub is_tls: bool,
}

/// The acceptor's handle to a worker. Closing `connections` starts the worker's drain.
pub struct Handle {
    pub connections: mpsc::Sender<Arrival>,
    /// Connections handed over and not yet closed.
    pub load: Arc<AtomicUsize>,
}

/// What a worker's connections share.
pub struct Host {
    pub settings: &'static Settings,
    pub pipeline: pipeline::Worker,
    pub http1: http1::Builder,
    pub http2: http2::Protocol,
    pub replies: Replies,
    connections: Connections,
    load: Arc<AtomicUsize>,
    open: Tally,
    evicted: Tally,
    buffered: Tally,
}

pub fn start(
    settings: &'static Settings,
    gateway: &'static Gateway,
    number: usize,
    writer: Writer,
) -> anyhow::Result<(Handle, JoinHandle<()>)> {
    let (sender, receiver) = mpsc::channel(HANDOVER_QUEUE);
    let handle = Handle { connections: sender, load: Arc::default() };
    let load = handle.load.clone();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (ready, is_ready) = std::sync::mpsc::sync_channel(0);
    let thread = thread::Builder::new().name("worker".into()).spawn(move || {
        Allocator::keep_spare_blocks();
        let host: &Host = Box::leak(Box::new(Host {
            settings,
            pipeline: pipeline::Worker::new(gateway, writer, Buffers::new(settings.max_buffered, settings.workers)),
            http1: connection::protocol(settings),
            http2: http2::protocol(settings),
            replies: Replies::default(),
            connections: Connections::default(),
            load,
            open: OPEN.tally(),
            evicted: EVICTED.tally(),
            buffered: BUFFERED.tally(),
        }));
        let work = async {
            let started = host.pipeline.start_lua((number, settings.workers));
            if started.is_ok() & ready.send(started).is_ok() {
                // As a task it is polled only when it is woken, and not each time that any other is.
                spawn_local(host.run(receiver)).await.expect("a worker's loop does not panic");
            }
        };
        // Dropping the set ends the requests that outlasted the drain, and they still commit their records.
        LocalSet::new().block_on(&runtime, work);
        host.pipeline.store.writer.borrow_mut().seal();
    })?;
    is_ready.recv().context("a worker failed to start")??;
    Ok((handle, thread))
}

impl Host {
    async fn run(&'static self, mut arrivals: mpsc::Receiver<Arrival>) {
        let mut sweeps = tokio::time::interval(SWEEP_INTERVAL);
        sweeps.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        let lua = self.pipeline.lua.get();
        spawn_local(self.replies.send_in_turn());
        loop {
            tokio::select! {
                _ = seconds.tick() => {
                    lua.iter().for_each(|lua| lua.tick());
                    crate::proxy::sweep();
                }
                arrival = arrivals.recv() => match arrival {
                    Some(arrival) => {
                        self.admit(arrival);
                        if self.connections.len() >= self.capacity() + MAX_CLOSING {
                            // A new task runs after all that have been woken.
                            let _ = spawn_local(async {}).await;
                        }
                    }
                    None => break,
                },
                _ = sweeps.tick() => self.sweep(None),
            }
        }

        let start = Instant::now();
        self.pipeline.is_draining.set(true);
        while self.connections.len() + self.pipeline.in_flight.get() > 0
            && start.elapsed() < self.settings.drain_timeout
        {
            sweeps.tick().await;
            self.sweep(Some(start));
        }
        if let Some(lua) = lua {
            lua.exit(self.settings.drain_timeout.saturating_sub(start.elapsed()).max(LEAST_FOR_TIMERS)).await;
        }
    }

    fn sweep(&self, drain: Option<Instant>) {
        self.connections.sweep(self.settings, drain);
        timeouts::sweep(Instant::now());
        self.pipeline.buffers.make_room();
        self.pipeline.store.writer.borrow_mut().sweep();
        self.buffered.set(self.pipeline.buffers.held());
    }

    fn capacity(&self) -> usize {
        self.settings.max_connections.div_ceil(self.settings.workers)
    }

    pub fn is_over_capacity(&self) -> bool {
        self.connections.len() > self.capacity()
    }

    fn admit(&'static self, Arrival { stream, peer, local, is_tls }: Arrival) {
        let share = Share(self);
        let Ok(stream) = tokio::net::TcpStream::from_std(stream) else { return };
        let Some(local) = local.or_else(|| stream.local_addr().ok()) else { return };
        if self.connections.len() >= self.capacity() {
            // Evicting an upload does not close its connection if that is HTTP/2, hence the second bound.
            if self.connections.len() >= 2 * self.capacity() + HANDOVER_QUEUE
                || !self.connections.evict_one(&self.pipeline.buffers)
            {
                return connection::refuse(self, &mut Stream::Plain(stream), Refusal::ConnectionsFull, None);
            }
            self.evicted.add(1);
        }
        let mut watch = self.connections.add(Link::new(peer, local, self.pipeline.buffers.clone()));
        self.open.set(self.connections.len());
        let tls = self.settings.tls.as_ref().and_then(|tls| tls.acceptor.as_ref()).filter(|_| is_tls);
        // Only a trusted proxy's PROXY header is read, so that no other peer can forge its address.
        let is_proxied = self.settings.proxy_protocol && self.pipeline.gateway.proxies.trusts(watch.link.peer.ip());
        spawn_local(async move {
            let stream = if is_proxied || tls.is_some() {
                Box::pin(self.open(stream, &mut watch, is_proxied, tls)).await
            } else {
                Some(Stream::Plain(stream))
            };
            if let Some(stream) = stream {
                connection::serve(self, stream, &watch).await;
            }
            self.connections.remove(&watch);
            drop(share);
        });
    }

    /// The sweep gives it `head_timeout`, as to any connection that has yet to send a request.
    async fn open(
        &self,
        tcp: tokio::net::TcpStream,
        watch: &mut Rc<Watch>,
        is_proxied: bool,
        tls: Option<&TlsAcceptor>,
    ) -> Option<Stream> {
        let opened = watch.unless_ordered(pin!(opening::open(tcp, &watch.link, is_proxied, tls))).await.ok()?;
        let (mut stream, link) = opened.inspect_err(|&refusal| connection::count(self, refusal)).ok()??;
        self.connections.remove(watch);
        *watch = self.connections.add(link);
        if let Stream::Tls(tls) = &mut stream {
            tls.get_mut().0.charge_to(&watch.link);
        }
        Some(stream)
    }
}

/// One connection's part in the worker's load.
struct Share(&'static Host);

impl Drop for Share {
    fn drop(&mut self) {
        self.0.load.fetch_sub(1, Relaxed);
        self.0.open.set(self.0.connections.len());
    }
}
