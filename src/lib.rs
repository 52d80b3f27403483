//! An analytics beacon gateway. `docs/architecture.md` is the map.
//!
//! The modules are listed from the top down: each imports only from the groups below its own.

mod cli;

mod import;

mod master;

mod config;

mod admin;
mod server;

mod pipeline;

mod content;
mod lua;

mod intake;

mod variables;

mod beacon;
mod enrich;
mod php;
mod proxy;
mod sink;

mod journal;
mod record;
mod request;
mod webroot;

mod logging;
mod tail;

mod metrics;
mod os;

mod units;

pub use cli::main;
pub use os::Allocator;

/// What `benches/micro` times. It is not an API.
#[doc(hidden)]
pub mod benchmarks {
    pub use crate::beacon::{Batch, Decoder, Input, Keys, Limits, dialect::NATIVE};
    pub use crate::journal::{Cursor, Journal, Progress, Settings, Shutdown, Subscription, Writer, entry_size};
    pub use crate::record::{Envelope, Frame};
}
