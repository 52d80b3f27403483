//! The protocols that clients speak, as data. `docs/beacons.md` describes the native one, `docs/clients.md` the rest.

mod native;
mod posthog;
#[cfg(test)]
mod properties;
mod segment;
mod sensors;
mod snowplow;

use std::ops::Range;

use bytes::Bytes;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE};
use hyper::{HeaderMap, Method};

use super::{Batch, fields};
use crate::request::{Refusal, Reply, Request};

pub static NATIVE: &Dialect = &native::DIALECT;
pub static ALL: &[&Dialect] = &[NATIVE, &snowplow::DIALECT, &segment::DIALECT, &posthog::DIALECT, &sensors::DIALECT];

pub struct Dialect {
    pub name: &'static str,
    /// The first also serves a route that is chosen by `path` or `regex`.
    pub endpoints: &'static [Endpoint],
    pub(super) wrapping: Wrapping,
    pub keys: KeyPlaces,
    pub fields: fields::Table,
    /// The SDK does not count on the collector's cookie. One that comes anyway is from a server's HTTP library,
    /// which sends the same for all its users.
    pub is_cookieless: bool,
    /// A refusal as JSON, for SDKs that read one.
    explain: Option<fn(Refusal) -> serde_json::Value>,
}

pub struct Endpoint {
    /// Below the route's prefix, with no final slash. `*` is a segment that holds a write key. Empty means any path.
    paths: &'static [&'static str],
    /// False for what an SDK fetches before it sends, such as its settings.
    pub has_events: bool,
    pub answer: fn(&Question, &mut Reply),
}

/// Where a request has its events, if not in a body of JSON.
pub(super) struct Wrapping {
    /// The fields that hold the payload, in a request with no body and in a form.
    pub query_fields: &'static [&'static str],
    pub form_fields: &'static [&'static str],
    /// A payload that is not JSON is base64, perhaps of compressed JSON.
    pub is_base64: bool,
    /// The member that makes an object a batch, in a body and in a query.
    pub list: Option<&'static str>,
    pub list_in_query: Option<&'static str>,
    pub bare_query: BareQuery,
    /// A parameter that is not UTF-8 has the payload beside it rejected too.
    pub is_all_or_nothing: bool,
}

/// What a request with no body and no payload field is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum BareQuery {
    /// One record with `params`, and no event.
    Visit,
    /// One event, whose members are the parameters.
    Event,
    Invalid,
}

impl Wrapping {
    const JSON: Self = Self {
        query_fields: &[],
        form_fields: &[],
        is_base64: false,
        list: None,
        list_in_query: None,
        bare_query: BareQuery::Invalid,
        is_all_or_nothing: false,
    };

    const fn base64_in(fields: &'static [&'static str], list: Option<&'static str>) -> Self {
        Self { query_fields: fields, form_fields: fields, is_base64: true, list, list_in_query: list, ..Self::JSON }
    }
}

type KeyReader = fn(&HeaderMap) -> Option<Vec<u8>>;

/// Where an SDK puts its write key.
pub struct KeyPlaces {
    /// Parameters, and members of a batch or an event.
    pub(super) names: &'static [&'static str],
    /// A path in an event that holds the key when nothing else does.
    pub(super) last_resort: Option<&'static str>,
    /// Reads it from `Authorization`.
    pub header: Option<KeyReader>,
}

impl KeyPlaces {
    const NONE: Self = Self { names: &[], last_resort: None, header: None };
}

/// All that a reply may depend on.
pub struct Question<'a> {
    pub request: &'a Request,
    pub batch: &'a Batch,
    pub key_in_path: &'a str,
    /// The route's, with no final slash.
    pub prefix: &'a [u8],
}

impl Dialect {
    pub fn has_keys(&self) -> bool {
        !self.keys.names.is_empty()
    }

    /// The endpoint at a path below the route's prefix, and the place of the key in that path if it has one.
    pub fn endpoint(&self, path: &[u8]) -> Option<(&'static Endpoint, Option<Range<usize>>)> {
        let path = path.strip_suffix(b"/").unwrap_or(path);
        let key_if_matched = |pattern: &&str| {
            let Some((before, after)) = pattern.split_once('*') else {
                return (pattern.as_bytes() == path).then_some(None);
            };
            let key = path.strip_prefix(before.as_bytes())?.strip_suffix(after.as_bytes())?;
            (!key.is_empty() && !key.contains(&b'/')).then(|| Some(before.len()..before.len() + key.len()))
        };
        self.endpoints.iter().find_map(|endpoint| match endpoint.paths {
            [] => Some((endpoint, None)),
            paths => Some((endpoint, paths.iter().find_map(key_if_matched)?)),
        })
    }

    /// Rewords the usual reply to a refusal.
    pub fn refuse(&self, refusal: Refusal, reply: &mut Reply) {
        if let Some(explain) = self.explain {
            set_json(reply, explain(refusal).to_string());
        }
    }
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

/// Answers a POST with `text`, and a pixel with the GIF.
fn set_text_or_gif(question: &Question, reply: &mut Reply, text: &'static str) {
    if question.request.head.method == Method::POST {
        set_body(reply, "text/plain; charset=utf-8", text)
    } else {
        reply.set_gif()
    }
}
