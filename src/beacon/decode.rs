//! From a query and a body to a batch, in any dialect.

use std::borrow::Cow;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use super::declared::Declared;
use super::dialect::{Dialect, Fieldless, KeyPlaces, Wrapping};
use super::keys::Keys;
use super::params::Params;
use super::payload::{Payload, is_json, trim};
use super::{Batch, Event, document, mask};
use crate::record::{Fault, Rejection};
use crate::request::{Refusal, form, percent};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_inflated: usize,
    pub max_events: usize,
    pub max_depth: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Input<'a> {
    pub query: &'a [u8],
    pub body: &'a [u8],
    pub declared: Declared<'a>,
}

#[derive(Clone, Copy)]
pub struct Decoder {
    pub wrapping: Wrapping,
    pub key_places: &'static KeyPlaces,
    /// The keys that the route accepts, unless it accepts any.
    pub listed: Option<&'static Keys>,
    pub limits: Limits,
    /// Addresses will be masked, and so must be brought out from under compression and base64.
    pub exposes_addresses: bool,
    /// A payload may hold a key, or what is to be redacted, so one that is not read must not pass as a parameter.
    pub guards_payloads: bool,
}

/// What decoding finds besides the batch.
pub struct Decoded {
    /// Of the query and the body, with the payload unwrapped.
    pub size: usize,
    /// The body is a form as it stands.
    pub is_plain_form: bool,
    /// What stands in for the part of the request that held a key: its payload unwrapped, with the key overwritten.
    pub stand_in: Option<StandIn>,
    /// The payload unwrapped, if that shows an address that will be masked.
    pub exposed: Option<Vec<u8>>,
}

pub enum StandIn {
    Query(Vec<u8>),
    Body(Vec<u8>),
}

impl Decoder {
    /// For a route that says nothing more.
    pub fn new(dialect: &'static Dialect, limits: Limits) -> Self {
        Self {
            wrapping: dialect.wrapping,
            key_places: &dialect.keys,
            listed: None,
            limits,
            exposes_addresses: false,
            guards_payloads: false,
        }
    }

    /// Input that cannot be decoded becomes a rejected event. Only input past a limit is refused.
    /// It fills `batch`, which is empty, and the keys that it holds join `keys`.
    #[inline(always)]
    pub fn decode(&self, input: Input, batch: &mut Batch, keys: &mut Keys) -> Result<Decoded, Refusal> {
        if let Some(size) = self.decode_pixel(input, batch) {
            return Ok(Decoded { size, is_plain_form: false, stand_in: None, exposed: None });
        }
        self.decode_any(input, batch, keys)
    }

    /// A short cut for a query whose payload is JSON, with nothing to guard. Returns `Decoded::size`, or else
    /// leaves `batch` empty.
    #[inline(always)]
    fn decode_pixel(&self, Input { query, body, declared }: Input, batch: &mut Batch) -> Option<usize> {
        if !body.is_empty() || !declared.media_type.is_empty() || self.guards_payloads || self.key_places.exist() {
            return None;
        }
        let mut params = Params::default();
        let fields = params.read(query, self.wrapping.query_fields, None, |_, _| false).ok()?;
        let text = percent::decode(fields.payload.filter(|_| fields.fault.is_none())?);
        let list = self.wrapping.list.filter(|_| self.wrapping.has_list_in_query);
        if !text.starts_with(b"{") || document::read(text.trim_ascii_end(), list, self.limits, batch).is_err() {
            *batch = Batch::default();
            return None;
        }
        params.write(batch);
        Some(query.len() + text.len())
    }

    #[inline(never)]
    pub(super) fn decode_any(&self, input: Input, batch: &mut Batch, keys: &mut Keys) -> Result<Decoded, Refusal> {
        let (wrapping, limit) = (&self.wrapping, self.limits.max_inflated);
        let mut body = Payload::of_body(input, limit, self.key_places.exist() || self.exposes_addresses)?;
        let (charset, body_fault) = (input.declared.charset(), body.fault.take());
        let content = trim(&body.text);
        let is_in_query = body_fault.is_none() && content.is_empty();
        let is_form = wrapping.is_form(content);

        let (mut params, mut held_key) =
            (Params::guarding(if self.guards_payloads { wrapping.form_fields } else { &[] }), false);
        let query_fields = if is_in_query { wrapping.query_fields } else { &[] };
        let query = params.read(input.query, query_fields, None, |_, _| false)?;
        let form = params.read(if is_form { content } else { b"" }, wrapping.form_fields, charset, |name, value| {
            let is_key = self.key_places.take_field(name, value, keys);
            held_key |= is_key;
            is_key
        })?;
        let field = if is_in_query { query.payload } else { form.payload };
        let fieldless = (field.is_none() && (is_in_query || is_form)).then_some(wrapping.fieldless);

        let text = field.map_or(Cow::Borrowed(&*body.text), |field| percent::decode(field).into());
        let mut payload = Payload { text, fault: body_fault, was_wrapped: body.was_wrapped };
        match fieldless {
            Some(Fieldless::Visit) if payload.fault.is_none() => batch.events.push(Event::default()),
            Some(Fieldless::Event) => {}
            _ => {
                payload.unwrap(field.is_some(), wrapping.is_base64, limit)?;
                payload.transcode(charset);
                if payload.fault.is_none() {
                    let list = wrapping.list.filter(|_| !is_in_query || wrapping.has_list_in_query);
                    payload.note(document::read(trim(&payload.text), list, self.limits, batch))?;
                }
            }
        }
        if let (Some((Fault::InvalidUtf8, _)), Some(coding)) = (&payload.fault, input.declared.unknown_coding()) {
            payload.fault = Some((Fault::UnsupportedEncoding, format!("Content-Encoding is {coding}")));
        }

        let left_out = params.left_out.take();
        params.write(batch);
        let is_all_bad = batch.params.is_empty() && (query.fault.is_some() || form.fault.is_some());
        if fieldless == Some(Fieldless::Event) && payload.fault.is_none() && !is_all_bad {
            batch.make_event_of_params();
        }
        if self.key_places.exist() {
            held_key |=
                self.key_places.take_all(payload.text.to_mut(), batch, keys, self.listed.unwrap_or(&Keys::default()));
        }
        let is_exposed =
            self.exposes_addresses && payload.was_wrapped && mask::addresses(&payload.text).next().is_some();
        let mut reject = |fault, detail: &str, mut raw: Vec<u8>| {
            keys.hide(&mut raw);
            batch.events.push(Rejection::new(fault, detail, &raw).into());
        };
        if let Some((fault, detail)) = &payload.fault {
            let received = if is_in_query { input.query } else { input.body };
            reject(*fault, detail, if held_key || is_exposed { &payload.text } else { received }.to_vec());
        }
        // A bad parameter does not cost a request its events: its form follows them.
        for (raw, detail) in [query.fault, form.fault].into_iter().flatten() {
            reject(Fault::InvalidUtf8, &detail, raw);
        }
        if let Some(name) = left_out {
            reject(
                Fault::SparePayload,
                &format!("the parameter {name} is not read here, and may hold secrets"),
                Vec::new(),
            );
        }

        let size = input.query.len() + body.text.len().max(payload.text.len());
        let stand_in = held_key.then(|| match query_fields {
            [name, ..] => {
                let encoded = percent_encode(&payload.text, NON_ALPHANUMERIC).to_string();
                let rest = wrapping.without_payload(input.query);
                let separator: &[u8] = if rest.is_empty() { b"" } else { b"&" };
                StandIn::Query([name.as_bytes(), b"=", encoded.as_bytes(), separator, &rest].concat())
            }
            [] => StandIn::Body(payload.text.to_vec()),
        });
        let is_plain_form = is_form && matches!(body.text, Cow::Borrowed(_));
        Ok(Decoded { size, is_plain_form, stand_in, exposed: is_exposed.then(|| payload.text.into_owned()) })
    }
}

impl Wrapping {
    /// Whether a body has a payload field or, where fields alone make a record, starts as a form does.
    fn is_form(&self, body: &[u8]) -> bool {
        let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-.%[]".contains(byte);
        let starts_as_form = || {
            body.first().is_some_and(|&first| first.is_ascii_alphanumeric() || first == b'_') && {
                let after_name = &body[body.iter().take_while(is_in_name).count()..];
                // Base64 ends in `=` too.
                after_name.starts_with(b"=") && after_name.iter().any(|&byte| byte != b'=')
            }
        };
        let has_payload = || form::fields(body).any(|(name, _)| form::is_any(name, self.form_fields));
        !is_json(body)
            && !body.starts_with(b"\"")
            && (has_payload() || self.fieldless != Fieldless::Invalid && starts_as_form())
    }

    pub fn without_payload(&self, query: &[u8]) -> Vec<u8> {
        form::without(query, |name, _| form::is_any(name, self.query_fields))
    }
}

/// The record of a request that is not a beacon.
pub fn params_only(query: &[u8]) -> Batch {
    let (mut batch, mut params) = (Batch { events: vec![Event::default()], ..Batch::default() }, Params::default());
    let fault = params.read(query, &[], None, |_, _| false).ok().and_then(|form| form.fault);
    batch.events.extend(fault.map(|(raw, detail)| Rejection::new(Fault::InvalidUtf8, &detail, &raw).into()));
    params.write(&mut batch);
    batch
}
