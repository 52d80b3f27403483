//! Takes the layers off a payload: compression, a form, base64, and compression again.

use std::borrow::Cow;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::{Dialect, Payload};
use crate::beacon::decode::trim;
use crate::beacon::scan::Failure;
use crate::beacon::{Input, form, inflate, percent};
use crate::record::Fault;
use crate::request::Refusal;

/// It reads base64 that was cut short, too.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A broken layer still gives what can be read of it, because a key may be in there.
#[derive(Default)]
pub struct Unwrapped<'a> {
    pub text: Cow<'a, [u8]>,
    /// What was wrong with the first layer that was broken.
    pub fault: Option<(Fault, String)>,
    pub is_in_query: bool,
    /// The other fields of the query and of the form, still encoded.
    pub query: Vec<u8>,
    pub form: Vec<u8>,
}

pub fn unwrap<'a>(dialect: &Dialect, input: Input<'a>, max_inflated: usize) -> Result<Unwrapped<'a>, Refusal> {
    let mut it = Unwrapped { text: input.body.into(), query: input.query.to_vec(), ..Unwrapped::default() };
    it.inflate(input.deflate, max_inflated)?;
    it.is_in_query = it.fault.is_none() && trim(&it.text).is_empty();
    let Payload::Field(names) = dialect.payload else { return Ok(it) };
    if it.is_in_query {
        it.text = take_field(&mut it.query, names).unwrap_or_default().into();
    } else if !is_json(&it.text) {
        let mut form = trim(&it.text).to_vec();
        // Without the field, it is the bare base64 that PostHog's browser SDK hands to `sendBeacon`.
        if let Some(field) = take_field(&mut form, names) {
            (it.text, it.form) = (field.into(), form);
        } else if !is_base64(&form) {
            return Ok(it);
        }
    }
    if !is_json(&it.text) {
        it.decode_base64();
        it.inflate(false, max_inflated)?;
    }
    Ok(it)
}

fn take_field(form: &mut Vec<u8>, names: &[&str]) -> Option<Vec<u8>> {
    let mut payload = None;
    *form = form::without(form, |name, value| {
        let is_payload = payload.is_none() && names.iter().any(|known| known.as_bytes() == name);
        payload = payload.take().or_else(|| is_payload.then(|| percent::decode(value)));
        is_payload
    });
    payload
}

fn is_json(text: &[u8]) -> bool {
    matches!(trim(text).first(), Some(b'{' | b'['))
}

fn is_digit(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/')
}

/// A `+` that was not percent-encoded has become a space, and some encoders break their lines.
fn is_base64(text: &[u8]) -> bool {
    text.iter().all(|&byte| is_digit(byte) || matches!(byte, b' ' | b'=' | b'\r' | b'\n'))
}

impl Unwrapped<'_> {
    fn inflate(&mut self, says_deflate: bool, limit: usize) -> Result<(), Refusal> {
        let text = match inflate::inflate(&self.text, says_deflate, limit) {
            Ok(Cow::Borrowed(_)) => return Ok(()),
            Ok(Cow::Owned(text)) => text,
            Err(Failure::Refused(refusal)) => return Err(refusal),
            Err(Failure::Undecodable(fault, detail)) => {
                self.fault.get_or_insert((fault, detail));
                inflate::salvage(&self.text, limit)
            }
        };
        self.text = text.into();
        Ok(())
    }

    fn decode_base64(&mut self) {
        let mended = self.text.iter().map(|&byte| if byte == b' ' { b'+' } else { byte });
        let mut digits: Vec<u8> = mended.filter(|&byte| is_digit(byte)).collect();
        let has_odd_digit = digits.len() % 4 == 1;
        if has_odd_digit || !is_base64(&self.text) {
            self.fault.get_or_insert((Fault::InvalidBase64, "the payload is neither JSON nor whole base64".into()));
        }
        digits.truncate(digits.len() - usize::from(has_odd_digit));
        self.text = BASE64.decode(digits).expect("only digits, and none left over").into();
    }
}
