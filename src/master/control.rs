//! What the master and a server say to each other, over a socket that is the server's stdin.
//!
//! ```text
//! master: ConfigText        server: Needs, or Failed
//! master: the sockets       server: Ready, or Failed
//! master: Handover, if the server is replaced
//! ```
//!
//! Each message is a line of JSON. A master outlives upgrades of the binary, so messages only ever gain optional
//! fields. The server reads the config, not the master, which may be too old to understand it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What a server needs from its master.
#[derive(Serialize, Deserialize)]
pub struct Needs {
    pub listeners: Vec<Listen>,
    pub backlog: u16,
    pub home: JournalDirs,
    pub drain_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Listen {
    pub address: SocketAddr,
    pub is_admin: bool,
    pub is_tls: bool,
}

/// The journal's folders, `memory_dir` first, and their owner.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct JournalDirs {
    pub folders: Vec<PathBuf>,
    pub user: u32,
    pub group: u32,
}

#[derive(Serialize, Deserialize)]
pub enum FromServer {
    Needs(Needs),
    Ready,
    Failed(String),
}

/// Tells a server to drain, and to leave its backlog where its successor finds it.
#[derive(Serialize, Deserialize)]
pub struct Handover;
