//! The record: one line of JSON per event. `docs/record.md` describes its fields.

mod envelope;
pub mod json;
pub mod parts;
pub mod saved;
mod topic;

pub use envelope::{Access, Content, Envelope, Frame, Record, Rejection};
pub use topic::Topic;

/// Why an input went to the rejected topic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    InvalidBase64,
    InvalidGzip,
    InvalidJson,
    InvalidUtf8,
    NotAnObject,
    ScriptError,
}

impl Fault {
    pub const ALL: [Self; 6] = [
        Self::InvalidBase64,
        Self::InvalidGzip,
        Self::InvalidJson,
        Self::InvalidUtf8,
        Self::NotAnObject,
        Self::ScriptError,
    ];

    pub fn code(self) -> &'static str {
        match self {
            Self::InvalidBase64 => "invalid_base64",
            Self::InvalidGzip => "invalid_gzip",
            Self::InvalidJson => "invalid_json",
            Self::InvalidUtf8 => "invalid_utf8",
            Self::NotAnObject => "not_an_object",
            Self::ScriptError => "script_error",
        }
    }
}
