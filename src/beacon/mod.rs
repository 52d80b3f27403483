//! What is particular to beacons: who sent one, and which events it carries. Nothing here does I/O.

mod batch;
pub mod cors;
mod decode;
mod document;
mod fields;
mod form;
pub mod identity;
mod inflate;
pub mod percent;
#[cfg(test)]
mod properties;
mod scan;

pub use batch::{Batch, Event};
pub use decode::{Input, Limits, decode, params_only};
pub use scan::{code_unit, plain_length};
