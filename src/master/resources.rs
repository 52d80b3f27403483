//! What the master keeps across servers: the listening sockets, and the lock on the journal's folders.

use std::fs::File;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use socket2::{Domain, SockRef, Socket, Type};

use super::binary::is_at;
use super::control::{JournalDirs, Listen, Needs};
use crate::journal;

/// The server of a master that was killed needs a moment to let go of its ports.
const BIND_TRIES: u32 = 20;
const BIND_PAUSE: Duration = Duration::from_millis(50);
/// Another gateway that starts takes a folder's lock for a moment, to see whether it is in use.
const LOCK_PAUSE: Duration = Duration::from_millis(200);

pub type Listeners = Vec<(Listen, TcpListener)>;

#[derive(Default)]
pub struct Resources {
    listeners: Listeners,
    home: Option<(JournalDirs, Vec<File>)>,
}

impl Resources {
    /// The sockets for a new server: those held already, and new ones that are kept only if it starts.
    pub async fn provide(&mut self, needs: &Needs) -> anyhow::Result<Listeners> {
        match &self.home {
            Some((home, _)) => {
                ensure!(*home == needs.home, "changing the journal's folders or server.user takes a restart");
            }
            None => self.home = Some((needs.home.clone(), lock_journal(&needs.home)?)),
        }
        let mut unused: Vec<_> = self.listeners.iter().collect();
        let mut listeners = Vec::new();
        for &listen in &needs.listeners {
            // Port 0 says nothing of which socket is meant, so its role must match too.
            let is_same = |held: &Listen| *held == listen || held.address == listen.address && held.address.port() != 0;
            let listener = match unused.iter().position(|(held, _)| is_same(held)) {
                Some(index) => unused.remove(index).1.try_clone()?,
                None => bind(listen.address, &needs.listeners)
                    .await
                    .with_context(|| format!("cannot listen on {}", listen.address))?,
            };
            SockRef::from(&listener).listen(needs.backlog.into())?;
            listeners.push((listen, listener));
        }
        Ok(listeners)
    }

    pub fn home(&self) -> Option<&JournalDirs> {
        self.home.as_ref().map(|(home, _)| home)
    }

    /// Makes and locks anew any folder that has been deleted.
    pub fn renew_locks(&mut self, has_servers: bool) -> anyhow::Result<()> {
        let Some((home, locks)) = &mut self.home else { return Ok(()) };
        for (index, (folder, held)) in home.folders.iter().zip(locks).enumerate() {
            if !is_at(held, folder) {
                // The streams' locks were in the first folder, so a new server would adopt what an old one still uses.
                ensure!(
                    index > 0 || !has_servers,
                    "{} was deleted under a server that has yet to exit",
                    folder.display()
                );
                *held = lock(folder, home)?;
            }
        }
        Ok(())
    }

    pub fn keep(&mut self, listeners: Listeners) {
        for (listen, listener) in &listeners {
            let address = listener.local_addr().unwrap_or(listen.address);
            if !self.listeners.iter().any(|(_, held)| held.local_addr().is_ok_and(|held| held == address)) {
                tracing::info!(
                    "{}listening on {address}",
                    if listen.is_admin {
                        "admin "
                    } else if listen.is_tls {
                        "TLS "
                    } else {
                        ""
                    }
                );
            }
        }
        self.listeners = listeners;
    }
}

/// Makes the folders if need be, and keeps other gateways and drains out of them until the result is dropped.
pub fn lock_journal(home: &JournalDirs) -> anyhow::Result<Vec<File>> {
    home.folders.iter().map(|folder| lock(folder, home)).collect()
}

fn lock(folder: &Path, home: &JournalDirs) -> anyhow::Result<File> {
    journal::prepare(folder, home.user.into(), home.group.into())?;
    let try_lock = || journal::try_lock(folder).with_context(|| format!("cannot lock {}", folder.display()));
    if let Some(lock) = try_lock()? {
        return Ok(lock);
    }
    std::thread::sleep(LOCK_PAUSE);
    try_lock()?
        .with_context(|| format!("the journal folder {} is in use by another gateway, or by a drain", folder.display()))
}

async fn bind(address: SocketAddr, all: &[Listen]) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    // `[::]` takes IPv4 too, unless that has a listener of its own.
    if address.is_ipv6() {
        let is_twin =
            |other: &Listen| other.address.is_ipv4() && other.address.port() == address.port() && address.port() != 0;
        socket.set_only_v6(all.iter().any(is_twin))?;
    }
    // Accepted sockets inherit this, which saves a call on each.
    socket.set_tcp_nodelay(true)?;
    socket.set_nonblocking(true)?;
    for _ in 1..BIND_TRIES {
        match socket.bind(&address.into()) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => tokio::time::sleep(BIND_PAUSE).await,
            bound => return bound.map(|()| socket.into()),
        }
    }
    socket.bind(&address.into()).map(|()| socket.into())
}
