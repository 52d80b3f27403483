//! From a query and a body to a batch. The bytes say what they are; headers are too often wrong or missing.

use super::form::{self, Params};
use super::scan::Failure;
use super::{Batch, Event, document, inflate, percent};
use crate::record::{Fault, Rejection};
use crate::request::Refusal;

const BOM: &[u8] = b"\xEF\xBB\xBF";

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

/// Input that cannot be decoded becomes a rejected event. Only input past a limit is refused.
pub fn decode(input: Input, limits: Limits) -> Result<Batch, Refusal> {
    let mut batch = Batch::default();
    let mut params = Params::default();
    let inflated = inflate::inflate(input.body, input.deflate, limits.max_inflated);
    let is_pixel = inflated.as_ref().is_ok_and(|body| trim(body).is_empty());
    let payload = form::read(input.query, if is_pixel { &[b"d"] } else { &[] }, &mut params);

    if is_pixel {
        let outcome = payload.and_then(|payload| match payload {
            Some(encoded) => read_json(&percent::decode(encoded), None, limits, &mut batch),
            None => {
                batch.events.push(Event::default());
                Ok(())
            }
        });
        keep_failure(outcome, input.query, 0, &mut batch)?;
    } else {
        let outcome = inflated.and_then(|body| read_body(trim(&body), limits, &mut params, &mut batch));
        keep_failure(outcome, input.body, 0, &mut batch)?;
        // One bad parameter does not cost the body its events.
        keep_failure(payload.map(drop), input.query, batch.events.len(), &mut batch)?;
    }
    params.write(&mut batch);
    Ok(batch)
}

/// The one record of a request that is not a beacon.
pub fn params_only(query: &[u8]) -> Batch {
    let (mut batch, mut params) = (Batch::default(), Params::default());
    batch.events.push(match form::read(query, &[], &mut params) {
        Err(Failure::Undecodable(fault, detail)) => Rejection::new(fault, &detail, query).into(),
        _ => Event::default(),
    });
    params.write(&mut batch);
    batch
}

/// Replaces the events from `first` on with one that holds the input as it was received.
fn keep_failure(outcome: Result<(), Failure>, raw: &[u8], first: usize, batch: &mut Batch) -> Result<(), Refusal> {
    match outcome {
        Ok(()) => {}
        Err(Failure::Refused(refusal)) => return Err(refusal),
        Err(Failure::Undecodable(fault, detail)) => {
            batch.events.truncate(first);
            batch.events.push(Rejection::new(fault, &detail, raw).into());
        }
    }
    Ok(())
}

fn read_body(body: &[u8], limits: Limits, params: &mut Params, batch: &mut Batch) -> Result<(), Failure> {
    const PAYLOAD_FIELDS: &[&[u8]] = &[b"d", b"list"];
    // No JSON has a `%` right after its opening brackets, and some encoders leave the brackets alone.
    let is_encoded = matches!(body.iter().find(|byte| !b"[{".contains(byte)), Some(b'%' | b'+'));
    let is_form = !matches!(body[0], b'{' | b'[' | b'"') && form::has_field(body, PAYLOAD_FIELDS);
    let encoded = if is_form { form::read(body, PAYLOAD_FIELDS, params)? } else { is_encoded.then_some(body) };
    match encoded {
        Some(encoded) => read_json(&percent::decode(encoded), Some("list"), limits, batch),
        None => read_json(body, Some("list"), limits, batch),
    }
}

pub(super) fn read_json(text: &[u8], list_key: Option<&str>, limits: Limits, batch: &mut Batch) -> Result<(), Failure> {
    if simdutf8::basic::from_utf8(text).is_err() {
        let at = str::from_utf8(text).map_or_else(|error| error.valid_up_to(), str::len);
        return Err(Failure::Undecodable(Fault::InvalidUtf8, format!("not UTF-8 at byte {at}")));
    }
    document::read(trim(text), list_key, limits, batch)
}

/// Windows tools put a byte order mark in front, and editors a newline at the end.
pub(super) fn trim(text: &[u8]) -> &[u8] {
    text.strip_prefix(BOM).unwrap_or(text).trim_ascii()
}
