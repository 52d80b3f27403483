//! What the gateway needs of the operating system: memory, users, descriptors, scheduling, and talk between its processes.

mod allocator;
mod backoff;
mod channel;
mod credentials;
mod defer;
mod lines;
pub mod opener;
mod scheduling;
mod subprocess;
pub mod tls;
mod unread;

pub use allocator::Allocator;
pub use backoff::Backoff;
pub use channel::Channel;
pub use credentials::Credentials;
pub use defer::defer_accept;
pub use lines::line_chunks;
pub use scheduling::never_preempt;
pub use subprocess::{Subprocess, connect_to_parent};
pub use unread::unread_bytes;
