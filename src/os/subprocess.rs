//! Runs this binary again as a child, with a channel for messages on its stdin and one for descriptors on its stdout.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, anyhow};
use serde::Serialize;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

use super::Channel;

pub struct Subprocess {
    pub child: Child,
    pub messages: Channel,
    pub descriptors: Channel,
}

impl Subprocess {
    /// Starts this very binary, even if an upgrade has replaced the file. `configure` adds the subcommand.
    pub fn spawn(configure: impl FnOnce(&mut Command) -> &mut Command) -> io::Result<Self> {
        let (messages, stdin) = UnixStream::pair()?;
        let (descriptors, stdout) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("beacongate").process_group(0).stdin(OwnedFd::from(stdin)).stdout(OwnedFd::from(stdout));
        let child = configure(&mut command).spawn()?;
        Ok(Self { child, messages: Channel::new(messages)?, descriptors: Channel::new(descriptors)? })
    }

    /// Sends the child its settings, and waits until it says that it has started or why it cannot.
    pub async fn handshake(&mut self, name: &str, settings: &impl Serialize) -> anyhow::Result<()> {
        self.messages.send(settings).await?;
        let started: Result<(), String> = self.messages.receive().await.with_context(|| format!("{name} died"))?;
        started.map_err(|reason| anyhow!(reason))
    }
}

/// The child's first step. Returns its ends of the channels for messages and for descriptors.
pub fn connect_to_parent() -> io::Result<(Channel, Channel)> {
    let _ = nix::sys::prctl::set_name(c"beacongate");
    // A signal sent to every process must not end the child while the server drains. Tokio never removes a handler.
    for kind in
        [SignalKind::terminate(), SignalKind::hangup(), SignalKind::user_defined1(), SignalKind::user_defined2()]
    {
        let _ = signal(kind);
    }
    Ok((Channel::inherited(io::stdin())?, Channel::inherited(io::stdout())?))
}
