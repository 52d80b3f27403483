//! The protocols that clients speak, as data. `docs/beacons.md` describes the native one, `docs/clients.md` the rest.

mod amplitude;
mod mixpanel;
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

use super::clock::Unit;
use super::{Batch, List, fields};
use crate::request::{Refusal, Reply, Request};
use crate::units::MIB;

pub static NATIVE: &Dialect = &native::DIALECT;
pub static ALL: &[&Dialect] = &[
    NATIVE,
    &snowplow::DIALECT,
    &segment::DIALECT,
    &posthog::DIALECT,
    &sensors::DIALECT,
    &amplitude::DIALECT,
    &mixpanel::DIALECT,
];

pub struct Dialect {
    pub name: &'static str,
    /// The first also serves a route that is chosen by `path` or `regex`.
    pub endpoints: &'static [Endpoint],
    pub wrapping: Wrapping,
    pub keys: KeyPlaces,
    pub fields: fields::Table,
    /// If the table holds only for some batches: whether it does for one with this `common`.
    pub has_fields: Option<fn(&[u8]) -> bool>,
    /// Of the numbers that the table has as times.
    pub unit: Unit,
    /// The default `max_body`, which lies above what its SDKs send.
    pub max_body: usize,
    /// Its clients have no sessions of their own, and get the gateway's.
    pub needs_sessions: bool,
    /// Rewords the reply to a refusal, for SDKs that read one.
    pub explain: Option<fn(Refusal, &mut Reply)>,
}

pub struct Endpoint {
    /// Below the route's prefix, with no final slash. `*` is a segment that holds a write key. Empty means any path.
    paths: &'static [&'static str],
    pub purpose: Purpose,
    /// In place of the dialect's.
    pub wrapping: Option<Wrapping>,
    pub answer: fn(&Question, &mut Reply),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Events,
    /// It records a click, and sends the browser on to the URL in this parameter.
    Link(&'static str),
    /// What an SDK fetches before it sends.
    Settings,
}

impl Endpoint {
    const fn events(paths: &'static [&'static str], answer: fn(&Question, &mut Reply)) -> Self {
        Self { paths, purpose: Purpose::Events, wrapping: None, answer }
    }

    const fn settings(paths: &'static [&'static str], answer: fn(&Question, &mut Reply)) -> Self {
        Self { purpose: Purpose::Settings, ..Self::events(paths, answer) }
    }
}

/// Where a request has its events, if not in a body of JSON.
#[derive(Clone, Copy)]
pub struct Wrapping {
    /// The fields that hold the payload, in a request with no body and in a form.
    pub(super) query_fields: &'static [&'static str],
    pub form_fields: &'static [&'static str],
    /// A payload that is not JSON is base64, perhaps of compressed JSON.
    pub(super) is_base64: bool,
    pub list: Option<List>,
    pub(super) has_list_in_query: bool,
    pub(super) fieldless: Fieldless,
}

/// What a query or a form with no payload field is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fieldless {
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
        has_list_in_query: true,
        fieldless: Fieldless::Invalid,
    };

    const fn listed_in(self, name: &'static str) -> Self {
        Self { list: Some(List { name, may_be_own: false }), ..self }
    }

    const fn base64_in(fields: &'static [&'static str]) -> Self {
        Self { query_fields: fields, form_fields: fields, is_base64: true, ..Self::JSON }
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
    /// A parameter that holds a secret beside the key. `Authorization` then does too.
    pub secret: Option<&'static str>,
}

impl KeyPlaces {
    const NONE: Self = Self { names: &[], last_resort: None, header: None, secret: None };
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
    /// What most makers' dialects have.
    const SDK: Self = Self {
        name: "",
        endpoints: &[],
        wrapping: Wrapping::JSON,
        keys: KeyPlaces::NONE,
        fields: &[],
        has_fields: None,
        unit: Unit::Any,
        max_body: 8 * MIB,
        needs_sessions: false,
        explain: None,
    };

    /// A path that both would take below one prefix.
    pub fn shared_path(&self, other: &Self) -> Option<&'static str> {
        other
            .endpoints
            .iter()
            .flat_map(|endpoint| endpoint.paths)
            .copied()
            .find(|path| self.endpoint(path.as_bytes()).is_some())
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
