//! What the tests share: a gateway in a folder of its own, clients for it, and the far ends of its sinks.

mod broker;
mod browser;
mod client;
mod config;
mod encode;
mod files;
mod fpm;
mod gateway;
mod geoip;
mod kafka;
mod load;
mod minio;
mod nginx;
mod outlet;
mod php;
mod process;
mod records;
mod rsyslog;
mod syslog;
mod watch;
mod webhook;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread;
use std::time::{Duration, Instant};

pub use broker::{Broker, PASSWORD, USER};
pub use browser::{Browser, Fetch};
pub use client::{Connection, Reply, Request};
pub use config::Config;
pub use encode::{gzip, percent, zlib};
pub use files::{copy_tree, tree};
pub use fpm::Fpm;
pub use gateway::{BINARY, CONFIG_FILE, Gateway, beacongate};
pub use geoip::write_geoip;
pub use kafka::{Topic, java_partition, kafka_sink};
pub use load::{Ledger, Load, Traffic, event_id};
pub use minio::{CREDENTIALS, Minio};
pub use nginx::Nginx;
pub use outlet::Outlet;
pub use php::{Form, Site, own_user};
pub use process::{Process, has_ended, status};
pub use records::{Record, Tail, events};
pub use rsyslog::Rsyslog;
pub use rustix::process::Signal;
pub use syslog::Peer;
pub use watch::refusals;

pub use webhook::Webhook;

/// How long anything may take. It only turns a hang into a failure, so it allows for a very busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A port on a loopback address that no other test has, so that it stays free until it is used, and between uses.
pub fn own_address() -> SocketAddr {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let address = Ipv4Addr::new(127, 0, 16, NEXT.fetch_add(1, Ordering::Relaxed));
    TcpListener::bind((address, 0)).unwrap().local_addr().unwrap()
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
