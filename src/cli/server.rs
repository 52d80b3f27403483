//! The server process: puts the journal, the sinks and the workers together, and takes them apart in order.

use std::fs::File;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use crate::admin::{Admin, Entrance, Monitor, Predecessor};
use crate::config::{Config, ConfigText};
use crate::journal::{Journal, Shutdown};
use crate::lua::DictFolder;
use crate::master::control::{FromServer, Handover, JournalDirs, Listen, Needs};
use crate::master::{Signal, Signals};
use crate::os::Channel;
use crate::os::opener::Opener;
use crate::php::Owner;
use crate::server::Server;
use crate::sink::{self, Deadline, Deliveries};

const WATCH_INTERVAL: Duration = Duration::from_millis(50);
/// However long the requests took to drain, the sinks get this long, which is enough for healthy ones.
const LEAST_FOR_SINKS: Duration = Duration::from_secs(5);
/// A backlog that takes longer than this to send is left to the new server.
const HANDOVER_SENDING: Duration = Duration::from_secs(1);

struct Running {
    server: Server,
    admin: Admin,
    pools: Vec<Owner>,
    opener: Option<&'static Opener>,
    journal: Journal,
    dicts: DictFolder,
    deliveries: Deliveries,
    drain_timeout: Duration,
    stop_delay: Duration,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run() -> anyhow::Result<()> {
    let mut signals = Signals::new()?;
    let mut control =
        Channel::inherited(std::io::stdin()).context("this command is for the master to run; use `serve`")?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;

    let mut running = match start(&mut control).await {
        Ok(running) => running,
        Err(error) => return control.send(&FromServer::Failed(format!("{error:#}"))).await.map_err(|_| error),
    };
    let _ = control.send(&FromServer::Ready).await;
    running.dicts.settle();
    let shutdown = running.serve(&mut control, &mut signals).await?;
    running.stop(shutdown, &mut signals).await
}

async fn start(control: &mut Channel) -> anyhow::Result<Running> {
    let source = control.receive::<ConfigText>().await?;
    let config = Config::parse(&source)?;
    config.log.apply();
    let tls_addresses = config.server.tls.as_ref().map_or(&[][..], |tls| &tls.listen);
    let roles =
        [(&config.server.listen[..], false, false), (tls_addresses, false, true), (&config.admin.listen, true, false)];
    let listens = roles
        .iter()
        .flat_map(|&(all, is_admin, is_tls)| all.iter().map(move |&address| Listen { address, is_admin, is_tls }));
    let listens: Vec<_> = listens.collect();
    let (credentials, drain_timeout) = (config.credentials, config.server.drain_timeout);
    let stop_delay = config.admin.stop_delay;
    let folders = vec![config.journal.memory_dir.clone(), config.journal.spill_dir.clone()];
    let home = JournalDirs { folders, user: credentials.user, group: credentials.group };
    let needs = Needs {
        listeners: listens.clone(),
        backlog: config.server.backlog,
        home,
        drain_timeout: drain_timeout + stop_delay,
    };
    control.send(&FromServer::Needs(needs)).await?;
    let mut listeners = Vec::new();
    for listen in listens {
        listeners.push((listen, TcpListener::from(control.receive_descriptor().await?)));
    }
    // Before root is dropped, because a pool may have a user of its own.
    let mut pools = Vec::new();
    for pool in config.pools.iter().copied() {
        pools.push(Owner::start(pool).await?);
    }
    if let Some(opener) = config.opener {
        opener.start().await?;
    }
    let mut dicts = DictFolder::new(&config.journal.memory_dir);
    credentials.assume()?;
    dicts.open(&config.gateway.program, &config.journal)?;

    let predecessor = Predecessor::meet(&config.journal.memory_dir);
    let subscriptions = config.sinks.iter().map(|sink| sink.subscription.clone()).collect();
    let (journal, writers) = Journal::open(config.journal.clone(), config.server.workers, subscriptions)
        .context("cannot open the journal")?;
    let mut deliveries = Deliveries::start(config.sinks, &config.journal, &journal)?;
    journal.new_cursors().try_for_each(|cursor| deliveries.deliver(cursor))?;

    let (mut server, mut for_admin) = (Server::start(config.server, config.gateway, writers)?, Vec::new());
    let mut origins = Vec::new();
    for (listen, listener) in listeners {
        if listen.is_admin {
            for_admin.push(listener);
        } else {
            origins.push(format!("{}://{}", if listen.is_tls { "https" } else { "http" }, listener.local_addr()?));
            server.listen(listener, listen.is_tls)?;
        }
    }
    let entrance = Entrance::new(origins, Config::table(&source, "route").unwrap_or_default());
    let monitor = Monitor::new(&config.pools, journal.health(), entrance);
    let admin = Admin::start(config.admin, for_admin, monitor, config.journal.memory_dir, predecessor)?;
    Ok(Running { server, admin, pools, opener: config.opener, journal, dicts, deliveries, drain_timeout, stop_delay })
}

impl Running {
    async fn serve(&mut self, control: &mut Channel, signals: &mut Signals) -> anyhow::Result<Shutdown> {
        let mut order = std::pin::pin!(control.receive::<Handover>());
        loop {
            tokio::select! {
                // If the master has died, nobody would stop this server later.
                order = &mut order => return Ok(if order.is_ok() { Shutdown::Handover } else { Shutdown::Stop }),
                signal = signals.next() => match signal {
                    Signal::Stop => return Ok(Shutdown::Stop),
                    Signal::Reopen => sink::reopen_files(),
                    Signal::Reload => {}
                },
                () = tokio::time::sleep(WATCH_INTERVAL) => {
                    self.journal.new_cursors().try_for_each(|cursor| self.deliveries.deliver(cursor))?;
                    self.deliveries.check_health();
                    if self.journal.is_deleted() {
                        tracing::error!("journal.memory_dir has been deleted; moving its records to disk, to start anew");
                        return Ok(Shutdown::Stop);
                    }
                    // A new process mends this, where carrying on would fill the journal in silence.
                    let has_lost_a_thread =
                        self.server.has_lost_a_thread() || self.deliveries.any_has_stopped() || self.journal.has_stopped();
                    ensure!(!has_lost_a_thread, "a thread has died");
                    ensure!(!self.pools.iter().any(Owner::has_given_up), "a PHP pool cannot go on");
                    ensure!(!self.opener.is_some_and(Opener::has_given_up), "static files cannot be opened");
                }
            }
        }
    }

    async fn stop(self, mut shutdown: Shutdown, signals: &mut Signals) -> anyhow::Result<()> {
        let Self { server, admin, pools, journal, dicts, mut deliveries, drain_timeout, stop_delay, .. } = self;
        if matches!(shutdown, Shutdown::Stop) {
            dicts.remove();
            admin.announce_stop();
            tokio::time::sleep(stop_delay).await;
        }
        admin.close();
        let drained_by = Instant::now() + drain_timeout;
        server.drain().await;
        for pool in pools {
            pool.stop(drained_by).await;
        }

        journal.new_cursors().for_each(|cursor| drop(deliveries.deliver(cursor)));
        let stop_waiting = drained_by.max(Instant::now() + LEAST_FOR_SINKS);
        let stop_sending = match shutdown {
            Shutdown::Handover => Instant::now() + HANDOVER_SENDING,
            // What is sent but not confirmed by the end would be sent again by the next run.
            Shutdown::Stop => stop_waiting - Duration::from_secs(3),
        };
        deliveries.stop(Deadline { stop_sending, stop_waiting });
        loop {
            tokio::select! {
                biased;
                () = signals.stop() => shutdown = Shutdown::Stop,
                () = tokio::time::sleep(Duration::from_millis(10)) => {}
            }
            if deliveries.all_have_stopped() || Instant::now() >= stop_waiting {
                let closed = journal.close(shutdown);
                admin.finish().await;
                return closed;
            }
        }
    }
}
