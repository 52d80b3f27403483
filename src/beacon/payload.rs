//! Takes the layers off a payload: compression, a charset, multipart, percent-encoding, base64, and compression again.

use std::borrow::Cow;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::Input;
use super::declared::Charset;
use super::inflate::Compression;
use super::scan::Failure;
use crate::record::Fault;
use crate::request::{Refusal, percent};

const BOM: &[u8] = b"\xEF\xBB\xBF";
/// A proxy or an HTTP library may compress what an SDK has compressed already.
const MAX_COMPRESSIONS: usize = 3;
/// It reads base64 that was cut short, too.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A broken layer still gives what can be read of it, because a write key may be in there.
pub struct Payload<'a> {
    pub text: Cow<'a, [u8]>,
    /// What was wrong with the first layer that was broken.
    pub fault: Option<(Fault, String)>,
    /// Compression or base64 has been taken off.
    pub was_wrapped: bool,
}

impl<'a> Payload<'a> {
    /// The body as text or as a form. `salvages` asks for what can be read of corrupt compressed data.
    #[inline(always)]
    pub fn of_body(Input { body, declared, .. }: Input<'a>, limit: usize, salvages: bool) -> Result<Self, Refusal> {
        let mut payload = Self { text: body.into(), fault: None, was_wrapped: false };
        if body.is_empty() {
            return Ok(payload);
        }
        payload.inflate(declared.says_deflate(), limit, salvages)?;
        payload.transcode(declared.charset());
        match declared.as_form(&payload.text) {
            Some(Ok(form)) => payload.text = form.into(),
            Some(Err(error)) => _ = payload.fault.get_or_insert((Fault::InvalidMultipart, error.to_string())),
            None => {}
        }
        Ok(payload)
    }

    pub fn transcode(&mut self, charset: Option<Charset>) {
        if let Some(text) = charset.and_then(|charset| charset.decode(&self.text)) {
            self.text = text.into();
        }
    }

    /// Keeps a fault for the record, and passes a refusal on.
    pub fn note(&mut self, outcome: Result<(), Failure>) -> Result<(), Refusal> {
        match outcome {
            Ok(()) => {}
            Err(Failure::Undecodable(fault, detail)) => drop(self.fault.get_or_insert((fault, detail))),
            Err(Failure::Refused(refusal)) => return Err(refusal),
        }
        Ok(())
    }

    fn inflate(&mut self, says_deflate: bool, limit: usize, salvages: bool) -> Result<(), Refusal> {
        for _ in 0..MAX_COMPRESSIONS {
            let Some(compression) = Compression::of(&self.text, says_deflate) else { break };
            match compression.inflate(&self.text, limit) {
                Ok(text) => self.text = text.into(),
                // Only the header spoke for it, and this may be text that is not UTF-8.
                Err(Failure::Undecodable(..)) if compression == Compression::BareDeflate => break,
                Err(failure) => {
                    self.note(Err(failure))?;
                    self.text = if salvages { compression.salvage(&self.text, limit) } else { Vec::new() }.into();
                    self.was_wrapped = true;
                    break;
                }
            }
            self.was_wrapped = true;
        }
        Ok(())
    }

    /// `is_field` says that the text is from a form, and so has been percent-decoded.
    pub fn unwrap(&mut self, is_field: bool, may_be_base64: bool, limit: usize) -> Result<(), Refusal> {
        // No JSON has a `%` right after its opening brackets, and some encoders leave the brackets alone.
        let text = trim(&self.text);
        let is_encoded_json = matches!(text.iter().find(|byte| !b"[{".contains(byte)), Some(b'%' | b'+'));
        if !is_field && (is_encoded_json || may_be_base64 && !is_json(text) && text.contains(&b'%')) {
            self.text = percent::decode(text).into();
        }
        // With no field, it is the bare base64 that PostHog's browser SDK hands to `sendBeacon`.
        if may_be_base64 && !is_json(&self.text) && (is_field || is_base64(trim(&self.text))) {
            self.decode_base64();
            self.inflate(false, limit, true)?;
        }
        Ok(())
    }

    fn decode_base64(&mut self) {
        let mut digits = base64_digits(&self.text);
        let has_odd_digit = digits.len() % 4 == 1;
        if has_odd_digit || !is_base64(&self.text) {
            self.fault.get_or_insert((Fault::InvalidBase64, "the payload is neither JSON nor whole base64".into()));
        }
        digits.truncate(digits.len() - usize::from(has_odd_digit));
        self.text = BASE64.decode(digits).expect("only digits, and none left over").into();
        self.was_wrapped = true;
    }
}

/// Windows tools put a byte order mark in front, and editors a newline at the end.
pub fn trim(text: &[u8]) -> &[u8] {
    text.strip_prefix(BOM).unwrap_or(text).trim_ascii()
}

pub fn is_json(text: &[u8]) -> bool {
    matches!(trim(text).first(), Some(b'{' | b'['))
}

fn is_digit(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'-' | b'_')
}

/// The digits in either alphabet, brought to the standard one.
fn base64_digits(text: &[u8]) -> Vec<u8> {
    let standard = |&byte: &u8| match byte {
        b' ' | b'-' => b'+',
        b'_' => b'/',
        _ => byte,
    };
    text.iter().map(standard).filter(|&byte| is_digit(byte)).collect()
}

pub fn from_base64(text: &[u8]) -> Option<Vec<u8>> {
    BASE64.decode(base64_digits(text)).ok()
}

/// A `+` that was not percent-encoded has become a space, and some encoders break their lines.
fn is_base64(text: &[u8]) -> bool {
    text.iter().all(|&byte| is_digit(byte) || matches!(byte, b' ' | b'=' | b'\r' | b'\n'))
}
