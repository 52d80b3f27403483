//! An analytics beacon gateway. `docs/architecture.md` is the map.
//!
//! The modules are listed from the top down: each imports only from the groups below its own.

mod cli;

mod master;

mod config;

mod admin;
mod server;

mod pipeline;

mod lua;

mod beacon;
mod php;
mod sink;

mod journal;
mod record;
mod request;

mod account;
mod channel;
mod logging;
mod metrics;
mod tail;
mod units;
mod unread;

pub use cli::main;
