//! `serve`: puts the journal, the sinks and the server together, and takes them apart in order.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use nix::unistd::{getegid, geteuid};
use tokio::signal::unix::{SignalKind, signal};

use crate::admin;
use crate::config::{Config, Source};
use crate::journal::{self, Journal};
use crate::server::{self, Server};
use crate::sink::{self, Courier, Deadline};

#[tokio::main(flavor = "current_thread")]
pub async fn run(path: Option<&Path>) -> anyhow::Result<()> {
    let config = Config::parse(&Source::read(path)?)?;
    let [terminate, interrupt, quit, reopen] =
        [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::quit(), SignalKind::user_defined1()].map(signal);
    let (mut terminate, mut interrupt, mut quit, mut reopen) = (terminate?, interrupt?, quit?, reopen?);

    for folder in [&config.journal.memory_dir, &config.journal.spill_dir] {
        journal::prepare(folder, geteuid(), getegid())?;
    }
    let subscriptions = config.sinks.iter().map(|sink| sink.subscription.clone()).collect();
    let journal =
        Journal::open(config.journal, config.server.workers, subscriptions).context("cannot open the journal")?;
    let couriers = config.sinks.into_iter().map(Courier::start).collect::<Result<Vec<_>, _>>()?;
    let mut writers = Vec::new();
    for _ in 0..config.server.workers {
        let (writer, cursors) = journal.start_stream().context("cannot start a journal stream")?;
        couriers.iter().zip(cursors).for_each(|(courier, cursor)| courier.deliver(cursor));
        writers.push(writer);
    }

    let settings = config.server.clone();
    let server = Server::start(config.server, config.site, writers)?;
    for &address in &settings.listen {
        let listener = server::bind(address, settings.backlog)?;
        tracing::info!("listening on {}", listener.local_addr()?);
        server.listen(listener)?;
    }
    for &address in &config.admin.listen {
        let listener = server::bind(address, settings.backlog)?;
        tracing::info!("admin listening on {}", listener.local_addr()?);
        tokio::spawn(admin::serve(listener.try_into()?));
    }
    tracing::info!("ready");

    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = quit.recv() => break,
            _ = reopen.recv() => sink::reopen_files(),
            () = tokio::time::sleep(Duration::from_secs(1)) => {
                ensure!(!server.has_lost_a_worker() && !couriers.iter().any(Courier::has_stopped), "a thread has died");
            }
        }
    }

    tracing::info!("draining");
    server.drain().await;
    let stop_waiting = Instant::now() + settings.drain_timeout;
    couriers.iter().for_each(|courier| courier.stop(Deadline { stop_sending: stop_waiting, stop_waiting }));
    while !couriers.iter().all(Courier::has_stopped) && Instant::now() < stop_waiting {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    journal.close();
    tracing::info!("stopped");
    Ok(())
}
