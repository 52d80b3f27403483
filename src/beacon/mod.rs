//! What is particular to beacons: who sent one, and which events it carries. Nothing here does I/O.

mod batch;
pub mod clock;
pub mod cors;
mod declared;
mod decode;
pub mod dialect;
mod document;
mod fields;
pub mod identity;
mod inflate;
mod keys;
pub mod mask;
mod params;
mod paths;
mod payload;
pub mod privacy;
#[cfg(test)]
mod properties;
mod redaction;
mod scan;

pub use batch::{Batch, Event};
pub use declared::Declared;
pub use decode::{Decoded, Decoder, Input, Limits, StandIn, params_only};
pub use document::List;
pub use fields::{Field, Fields, Found, paths_of};
pub use inflate::{Gunzip, likely_size};
pub use keys::{HIDDEN, Keys};
pub use paths::{Edit, Paths};
pub use redaction::Redaction;
pub use scan::code_unit;
