//! From a query and a body to a batch, in any dialect. The bytes say what they are; headers are too often wrong.

use std::borrow::Cow;

use super::dialect::{BareQuery, Dialect};
use super::keys::Keys;
use super::params::Params;
use super::payload::{Payload, is_json, trim};
use super::scan::Failure;
use super::{Batch, Event, document};
use crate::record::{Fault, Rejection};
use crate::request::{Refusal, form, percent};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_inflated: usize,
    pub max_events: usize,
    pub max_depth: usize,
}

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub query: &'a [u8],
    pub body: &'a [u8],
    /// `Content-Encoding` says `deflate`.
    pub deflate: bool,
}

pub struct Decoded {
    pub batch: Batch,
    /// What stands in for the part of the request that held a key: its payload unwrapped, with the key overwritten.
    pub stand_in: Option<StandIn>,
}

pub enum StandIn {
    Query(Vec<u8>),
    Body(Vec<u8>),
}

impl Dialect {
    /// Input that cannot be decoded becomes a rejected event. Only input past a limit or with a wrong key is refused.
    /// The keys that it holds join `keys`, and `listed` are those that the route accepts.
    pub fn decode(&self, input: Input, limits: Limits, keys: &mut Keys, listed: &Keys) -> Result<Decoded, Refusal> {
        let (wrapping, mut batch, mut params) = (&self.wrapping, Batch::default(), Params::default());
        let mut body = Payload::from(input.body);
        body.inflate(input.deflate, limits.max_inflated, self.has_keys())?;
        let content = trim(&body.text);
        let is_in_query = body.fault.is_none() && content.is_empty();
        let is_form = !is_json(content) && !content.starts_with(b"\"") && has_field(content, wrapping.form_fields);

        let mut held_key = false;
        let query_fields = if is_in_query { wrapping.query_fields } else { &[] };
        let mut query = params.read(input.query, query_fields, |_, _| false)?;
        let mut form = params.read(if is_form { content } else { b"" }, wrapping.form_fields, |name, value| {
            let is_key = self.take_key_field(name, value, keys);
            held_key |= is_key;
            is_key
        })?;
        let carrier = if is_in_query { &mut query } else { &mut form };
        let (field, mut fault) = (carrier.payload, body.fault.take());
        if wrapping.is_all_or_nothing {
            fault = fault.or(carrier.fault.take().map(|(_, detail)| (Fault::InvalidUtf8, detail)));
        }
        let text = field.map_or(Cow::Borrowed(&*body.text), |field| percent::decode(field).into());
        let mut payload = Payload { text, fault };
        payload.unwrap(field.is_some(), wrapping.is_base64, limits.max_inflated)?;

        let bare_query = (is_in_query && field.is_none()).then_some(wrapping.bare_query);
        match bare_query {
            _ if payload.fault.is_some() => {}
            Some(BareQuery::Visit) => batch.events.push(Event::default()),
            Some(BareQuery::Event) => {}
            Some(BareQuery::Invalid) | None => {
                let list = if is_in_query { wrapping.list_in_query } else { wrapping.list };
                payload.note(read_json(&payload.text, list, limits, &mut batch))?;
            }
        }
        if payload.fault.is_some() {
            batch.events.clear();
        }
        if self.has_keys() {
            held_key |= self.take_keys(payload.text.to_mut(), &mut batch, keys, listed)?;
        }

        let mut reject = |fault, detail: &str, mut raw: Vec<u8>| {
            keys.hide(&mut raw);
            batch.events.push(Rejection::new(fault, detail, &raw).into());
        };
        if let Some((fault, detail)) = &payload.fault {
            let received = if is_in_query { input.query } else { input.body };
            reject(*fault, detail, if held_key { &payload.text } else { received }.to_vec());
        }
        // A bad parameter does not cost a request its events: its form follows them.
        let has_bad_param = query.fault.is_some();
        for (raw, detail) in [query.fault, form.fault].into_iter().flatten() {
            reject(Fault::InvalidUtf8, &detail, raw);
        }
        params.hide(keys);
        params.write(&mut batch);
        if bare_query == Some(BareQuery::Event) && !has_bad_param {
            batch.events.push(Event { json: batch.params.clone(), ..Event::default() });
            // `params_repeated` never comes without `params`.
            if batch.params_repeated.is_empty() {
                batch.params = 0..0;
            }
        }
        let stand_in = held_key.then(|| match query_fields {
            [_, ..] => StandIn::Query(with_payload(input.query, query_fields, &payload.text)),
            [] => StandIn::Body(payload.text.into_owned()),
        });
        Ok(Decoded { batch, stand_in })
    }
}

/// The one record of a request that is not a beacon.
pub fn params_only(query: &[u8]) -> Batch {
    let (mut batch, mut params) = (Batch::default(), Params::default());
    let fault = params.read(query, &[], |_, _| false).ok().and_then(|form| form.fault);
    batch.events.push(
        fault.map_or_else(Event::default, |(raw, detail)| Rejection::new(Fault::InvalidUtf8, &detail, &raw).into()),
    );
    params.write(&mut batch);
    batch
}

fn has_field(form: &[u8], names: &[&str]) -> bool {
    form::fields(form).any(|(name, _)| names.iter().any(|known| known.as_bytes() == name))
}

/// The query with `text` as its payload.
fn with_payload(query: &[u8], names: &[&str], text: &[u8]) -> Vec<u8> {
    let field = format!("{}={}", names[0], percent_encoding::percent_encode(text, percent_encoding::NON_ALPHANUMERIC));
    let rest = form::without(query, |name, _| names.iter().any(|known| known.as_bytes() == name));
    [field.as_bytes(), if rest.is_empty() { b"" } else { b"&" }, &rest].concat()
}

fn read_json(text: &[u8], list_key: Option<&str>, limits: Limits, batch: &mut Batch) -> Result<(), Failure> {
    if simdutf8::basic::from_utf8(text).is_err() {
        let at = str::from_utf8(text).map_or_else(|error| error.valid_up_to(), str::len);
        return Err(Failure::Undecodable(Fault::InvalidUtf8, format!("not UTF-8 at byte {at}")));
    }
    document::read(trim(text), list_key, limits, batch)
}
