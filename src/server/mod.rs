//! Accepts connections and serves HTTP on them, with one single-threaded runtime per worker.

mod connection;
mod connections;
mod frames;
mod http2;
mod listener;
mod mend;
mod opening;
mod query;
mod replies;
mod settings;
mod socket;
mod stream;
mod tls;
mod tunnel;
mod wire;
mod worker;

use std::io::{self, PipeWriter};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread::JoinHandle;

use rustix::process::{Resource, getrlimit, setrlimit};

pub use settings::Settings;

use crate::journal::Writer;
use crate::pipeline::Gateway;
use worker::Handle;

/// Files that the gateway needs besides its clients' sockets.
const OTHER_FILES: u64 = 256;

pub struct Server {
    handles: Arc<[Handle]>,
    /// The workers, and one for each listener.
    threads: Vec<JoinHandle<()>>,
    /// Dropped to stop the accepting.
    accepting: Vec<PipeWriter>,
}

impl Server {
    /// Starts a worker for each writer.
    pub fn start(settings: Settings, gateway: Gateway, writers: Vec<Writer>) -> anyhow::Result<Self> {
        let (settings, gateway) = (&*Box::leak(Box::new(fit_file_limit(settings))), &*Box::leak(Box::new(gateway)));
        crate::request::allow_temp_files(settings.max_temp_files);
        let started =
            writers.into_iter().enumerate().map(|(number, writer)| worker::start(settings, gateway, number, writer));
        let (handles, threads) = started.collect::<anyhow::Result<(Vec<_>, _)>>()?;
        Ok(Self { handles: handles.into(), threads, accepting: Vec::new() })
    }

    pub fn listen(&mut self, listener: TcpListener, is_tls: bool) -> io::Result<()> {
        let (stop, accepting) = io::pipe()?;
        self.threads.push(listener::start(listener, is_tls, self.handles.clone(), stop)?);
        self.accepting.push(accepting);
        Ok(())
    }

    pub fn has_lost_a_thread(&self) -> bool {
        self.threads.iter().any(JoinHandle::is_finished)
    }

    /// Stops accepting, and waits for the open requests for up to `drain_timeout`.
    pub async fn drain(self) {
        drop((self.accepting, self.handles));
        let _ = tokio::task::spawn_blocking(|| self.threads.into_iter().for_each(|thread| drop(thread.join()))).await;
    }
}

/// Raises the limit on open files. If that is still short, idle connections must be evicted before it is hit.
fn fit_file_limit(mut settings: Settings) -> Settings {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let room = files
        .saturating_sub(OTHER_FILES + ((8 + worker::EXTRA_SOCKETS) * settings.workers) as u64)
        .max(files / 2) as usize;
    if room < settings.max_connections {
        tracing::warn!("only {files} files may be open (ulimit -n), so max_connections is lowered to {room}");
        settings.max_connections = room;
    }
    settings
}
