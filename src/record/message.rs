//! The rejected record of a message that a script sent to a topic which it may not use.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;

use super::{Fault, Topic, json, write_time};

/// As the script gave it.
pub struct Message<'a> {
    pub topic: &'a [u8],
    pub key: &'a [u8],
    pub payload: &'a [u8],
}

impl Message<'_> {
    /// It has an id of its own: a timer has no request, and a request's indexes are its events'.
    pub fn rejected(&self, topic: &Topic, time: Timestamp, fault: Fault, detail: &str) -> Vec<u8> {
        let id = uuid::Builder::from_unix_timestamp_millis(time.as_millisecond() as u64, &rand::random()).into_uuid();
        let mut out = format!(r#"{{"v":1,"topic":"{topic}","request_id":"{id}","index":0,"time":"#).into_bytes();
        write_time(&mut out, time);
        json::text_field(&mut out, "sent_topic", self.topic);
        json::text_field(&mut out, "sent_key", BASE64_STANDARD.encode(self.key).as_bytes());
        json::text_field(&mut out, "error", fault.code().as_bytes());
        json::text_field(&mut out, "detail", detail.as_bytes());
        json::name(&mut out, "raw");
        json::string(&mut out, BASE64_STANDARD.encode(self.payload).as_bytes());
        out.push(b'}');
        out
    }
}
