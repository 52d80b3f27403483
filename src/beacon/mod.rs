//! What is particular to beacons: who sent one, and which events it carries. Nothing here does I/O.

mod batch;
pub mod cors;
mod decode;
pub mod dialect;
mod document;
mod fields;
pub mod identity;
mod inflate;
mod keys;
mod params;
mod paths;
mod payload;
pub mod privacy;
#[cfg(test)]
mod properties;
mod scan;

pub use batch::{Batch, Event};
pub use decode::{Decoded, Input, Limits, StandIn, params_only};
pub use fields::{Field, Fields};
pub use inflate::likely_size;
pub use keys::{HIDDEN, Keys};
pub use scan::{code_unit, plain_length};
