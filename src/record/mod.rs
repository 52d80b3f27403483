//! The record: one line of JSON per event. `docs/record.md` describes its fields.

mod envelope;
mod escapes;
pub mod json;
mod message;
pub mod parts;
pub mod saved;
mod topic;

pub use envelope::{Access, Content, Envelope, Frame, Record, Rejection, Sender, write_address, write_time};
pub use escapes::{plain_length, plain_length_before};
pub use message::Message;
pub use topic::{Topic, TopicPattern};

macro_rules! faults {
    ($($variant:ident = $code:literal,)*) => {
        /// Why an input went to the rejected topic.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Fault { $($variant),* }

        impl Fault {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn code(self) -> &'static str {
                match self { $(Self::$variant => $code),* }
            }
        }
    };
}

faults! {
    AmbiguousList = "ambiguous_list",
    InvalidBase64 = "invalid_base64",
    InvalidGzip = "invalid_gzip",
    InvalidJson = "invalid_json",
    InvalidMultipart = "invalid_multipart",
    InvalidTopic = "invalid_topic",
    InvalidUtf8 = "invalid_utf8",
    InvalidZstd = "invalid_zstd",
    NotAnObject = "not_an_object",
    ScriptError = "script_error",
    SparePayload = "spare_payload",
    TooManyTopics = "too_many_topics",
    UnlistedTopic = "unlisted_topic",
    UnsupportedEncoding = "unsupported_encoding",
}
