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
mod scheduling;
mod tail;
mod units;
mod unread;

pub use cli::main;

/// What `benches/micro` times. It is not an API.
#[doc(hidden)]
pub mod benchmarks {
    pub use crate::beacon::{Batch, Input, Limits, decode};
    pub use crate::journal::{Cursor, Journal, Parting, Progress, Settings, Subscription, Writer, entry_size};
    pub use crate::record::{Envelope, Frame};
}
