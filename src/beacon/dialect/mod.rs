//! What sets the requests of one maker's SDKs apart. `docs/clients.md` describes each dialect.

mod decode;
mod keys;
mod posthog;
#[cfg(test)]
mod properties;
mod segment;
mod sensors;
mod snowplow;
mod unwrap;

use std::borrow::Cow;

use bytes::Bytes;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE};

pub use decode::Decoded;
pub use keys::{HIDDEN, Keys};

use super::{Batch, Event};
use crate::request::{Refusal, Reply};

pub static ALL: [&Dialect; 4] = [&snowplow::DIALECT, &segment::DIALECT, &posthog::DIALECT, &sensors::DIALECT];

pub struct Dialect {
    pub name: &'static str,
    /// What a path is for, given without the route's prefix or a final slash. `None` leaves it to other routes.
    claim: fn(&[u8]) -> Option<Endpoint>,
    payload: Payload,
    /// The member that makes an object a batch.
    list_key: Option<&'static str>,
    /// The parameters, and the members of a batch or an event, that hold a write key.
    key_names: &'static [&'static str],
    /// The member of an event's `properties` that holds the key, when nothing else does.
    key_property: Option<&'static str>,
    pub key_scheme: Option<Scheme>,
    /// The visitor that an event names, given its batch's text.
    pub visitor: for<'a> fn(&Event, &'a [u8]) -> Option<Cow<'a, str>>,
    /// The SDK does not count on the collector's cookie. One that comes anyway is from a server's HTTP library,
    /// which sends the same for all its users.
    pub is_cookieless: bool,
    pub answer: fn(&Question, &mut Reply),
    /// A refusal as JSON, for SDKs that read one.
    explain: Option<fn(code: &str, message: &str) -> serde_json::Value>,
}

/// Where the events are, if not in a body of JSON.
enum Payload {
    Nowhere,
    /// The query's parameters are the members of one event.
    Query,
    /// One of these fields of the form or the query, as JSON or base64.
    Field(&'static [&'static str]),
}

/// How the `Authorization` header carries a key.
#[derive(Clone, Copy)]
pub enum Scheme {
    BasicUser,
    Bearer,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Endpoint {
    Events,
    /// Events, with a verdict on each in the reply.
    Verdicts,
    Flags,
    /// What a browser SDK fetches before it sends. The key is the last segment of the path but one.
    Settings,
    SettingsScript,
}

/// All that a reply may depend on.
pub struct Question<'a> {
    pub endpoint: Endpoint,
    pub is_post: bool,
    pub batch: &'a Batch,
    /// The key in the path.
    pub key: &'a str,
    pub scheme: &'a str,
    /// The host, the port and the route's prefix, as the client reached them.
    pub base: &'a str,
}

impl Endpoint {
    pub fn has_events(self) -> bool {
        matches!(self, Self::Events | Self::Verdicts)
    }

    pub fn has_key_in_path(self) -> bool {
        matches!(self, Self::Settings | Self::SettingsScript)
    }
}

impl Dialect {
    pub fn has_keys(&self) -> bool {
        !self.key_names.is_empty()
    }

    pub fn endpoint(&self, prefix: &[u8], path: &[u8]) -> Option<Endpoint> {
        let below = path.strip_prefix(prefix.strip_suffix(b"/").unwrap_or(prefix))?;
        (self.claim)(below.strip_suffix(b"/").unwrap_or(below))
    }

    /// Rewords the usual reply to a refusal.
    pub fn refuse(&self, refusal: Refusal, reply: &mut Reply) {
        if let Some(explain) = self.explain {
            set_json(reply, explain(refusal.label(), refusal.message().trim_end()).to_string());
        }
    }
}

/// Whether `path` is `before`, one segment, and `after`.
fn surrounds_key(path: &[u8], before: &str, after: &str) -> bool {
    let key = path.strip_prefix(before.as_bytes()).and_then(|rest| rest.strip_suffix(after.as_bytes()));
    key.is_some_and(|key| !key.is_empty() && !key.contains(&b'/'))
}

/// The first of these fields that is not empty.
fn first_field<'a>(event: &Event, text: &'a [u8], names: &[&str]) -> Option<Cow<'a, str>> {
    names.iter().find_map(|name| event.field(text, name).filter(|value| !value.is_empty()))
}

fn set_body(reply: &mut Reply, content_type: &'static str, body: impl Into<Bytes>) {
    reply.set(CONTENT_TYPE, content_type);
    // Not `no-store`: Chromium leaves such a reply pending until the page reads it, which Segment's SDK never does,
    // and refuses `keepalive` requests once 64 KiB of them are pending.
    reply.set(CACHE_CONTROL, "no-cache");
    reply.body = body.into();
}

fn set_json(reply: &mut Reply, body: impl Into<Bytes>) {
    set_body(reply, "application/json", body);
}
