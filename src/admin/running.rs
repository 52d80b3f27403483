//! The admin thread's life: wait for the predecessor to leave the listener, serve, and then inform the successor.

use std::cell::RefCell;
use std::convert::Infallible;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{io, net, thread};

use futures_util::future::{join, join_all};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

use super::status::Monitor;
use super::succession::{self, PATIENCE, Predecessor, Successor};
use super::{Settings, answer};
use crate::tail::View;

const MAX_CONNECTIONS: usize = 256;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// A peer that reads nothing for this long is dropped, to free its connection slot.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// At a reload, a connection that has just been accepted has this long to get its answer.
const GRACE: Duration = Duration::from_millis(100);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(PartialEq)]
enum Stage {
    Serving,
    Closed,
    /// The figures are final.
    Finished,
}

/// Dropping it closes the listeners and their connections.
pub struct Admin {
    monitor: Arc<Monitor>,
    memory_dir: PathBuf,
    stage: watch::Sender<Stage>,
    /// Ends with the thread.
    running: oneshot::Receiver<()>,
}

impl Admin {
    pub fn start(
        settings: Settings,
        listeners: Vec<net::TcpListener>,
        monitor: Monitor,
        memory_dir: PathBuf,
        predecessor: Option<Predecessor>,
    ) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let inside = runtime.enter();
        let listeners = listeners.into_iter().map(TcpListener::from_std).collect::<io::Result<Vec<_>>>()?;
        let successors = succession::listen(&memory_dir).inspect_err(|error| {
            tracing::warn!("a reload will reset the metrics: cannot listen in {}: {error}", memory_dir.display());
        });
        drop(inside);
        let (monitor, (stage, stages), (is_running, running)) =
            (Arc::new(monitor), watch::channel(Stage::Serving), oneshot::channel::<()>());
        let shared = Shared { settings, monitor: monitor.clone() };
        thread::Builder::new().name("admin".into()).spawn(move || {
            runtime.block_on(run(Rc::new(shared), listeners, predecessor, successors.ok(), stages));
            drop(is_running);
        })?;
        Ok(Self { monitor, memory_dir, stage, running })
    }

    /// Makes `/readyz` fail, and leaves nothing for a successor.
    pub fn announce_stop(&self) {
        self.monitor.announce_stop();
        succession::stop_listening(&self.memory_dir);
    }

    pub fn close(&self) {
        self.stage.send_replace(Stage::Closed);
    }

    /// Gives any successor the final figures.
    pub async fn finish(self) {
        self.stage.send_replace(Stage::Finished);
        let _ = timeout(PATIENCE, self.running).await;
    }
}

struct Shared {
    settings: Settings,
    monitor: Arc<Monitor>,
}

async fn run(
    shared: Rc<Shared>,
    listeners: Vec<TcpListener>,
    predecessor: Option<Predecessor>,
    successors: Option<UnixListener>,
    mut stage: watch::Receiver<Stage>,
) {
    let successor = RefCell::new(None);
    let serving = async {
        if let Some(predecessor) = predecessor {
            let _ = timeout(PATIENCE, predecessor.answering).await;
        }
        join(join_all(listeners.into_iter().map(|listener| serve(listener, shared.clone()))), sweep()).await
    };
    // The last to come is the one that started well.
    let greeting = async {
        let Some(successors) = successors else { return };
        loop {
            let Ok((socket, _)) = successors.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            if let Ok(Some(greeted)) = timeout(PATIENCE, Successor::greet(socket, &shared.monitor)).await {
                successor.replace(Some(greeted));
            }
        }
    };
    let connections = LocalSet::new();
    let until_closed = async {
        tokio::select! {
            _ = join(serving, greeting) => {}
            _ = stage.wait_for(|stage| *stage != Stage::Serving) => {}
        }
    };
    connections.run_until(until_closed).await;
    let Some(successor) = successor.take() else { return };
    connections.run_until(sleep(GRACE)).await;
    drop(connections);
    let is_done = || stage.has_changed().is_err() || *stage.borrow() == Stage::Finished;
    let _ = successor.keep_informed(&shared.monitor, is_done).await;
}

async fn sweep() {
    loop {
        sleep(SWEEP_INTERVAL).await;
        View::close_abandoned();
    }
}

async fn serve(listener: TcpListener, shared: Rc<Shared>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(SEND_TIMEOUT));
        let shared = shared.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(&request, &shared.settings, &shared.monitor)))
        });
        let mut builder = http1::Builder::new();
        let connection = builder
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .serve_connection(TokioIo::new(stream), service);
        spawn_local(async move {
            let _ = connection.await;
            drop(place);
        });
    }
}
