//! An analytics beacon gateway. `docs/architecture.md` is the map.
//!
//! The modules are listed from the top down: each imports only from the groups below its own.

mod cli;

mod master;

mod config;

mod admin;
mod server;

mod pipeline;

mod beacon;
mod sink;

mod journal;
mod record;
mod request;

mod account;
mod metrics;
mod units;

pub use cli::main;
