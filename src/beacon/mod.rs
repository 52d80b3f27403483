//! What is particular to beacons: who sent one, and which events it carries. Nothing here does I/O.

mod batch;
pub mod cors;
mod decode;
pub mod dialect;
mod document;
mod fields;
mod form;
pub mod identity;
mod inflate;
pub mod percent;
pub mod privacy;
#[cfg(test)]
mod properties;
mod redirect;
mod scan;
pub mod tracker;

pub use batch::{Batch, Event};
pub use decode::{Input, Limits, decode, params_only};
pub use inflate::likely_size;
pub use redirect::Redirect;
pub use scan::{code_unit, plain_length};
