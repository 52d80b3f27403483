//! Takes the layers off a payload: compression, percent-encoding, base64, and compression again.

use std::borrow::Cow;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::inflate;
use super::scan::Failure;
use crate::record::Fault;
use crate::request::{Refusal, percent};

const BOM: &[u8] = b"\xEF\xBB\xBF";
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
}

impl<'a> From<&'a [u8]> for Payload<'a> {
    fn from(text: &'a [u8]) -> Self {
        Self { text: text.into(), fault: None }
    }
}

impl Payload<'_> {
    /// Keeps a fault for the record, and passes a refusal on.
    pub fn note(&mut self, outcome: Result<(), Failure>) -> Result<(), Refusal> {
        match outcome {
            Ok(()) => {}
            Err(Failure::Undecodable(fault, detail)) => drop(self.fault.get_or_insert((fault, detail))),
            Err(Failure::Refused(refusal)) => return Err(refusal),
        }
        Ok(())
    }

    pub fn inflate(&mut self, says_deflate: bool, limit: usize, salvages: bool) -> Result<(), Refusal> {
        match inflate::inflate(&self.text, says_deflate, limit) {
            Ok(Cow::Borrowed(_)) => {}
            Ok(Cow::Owned(text)) => self.text = text.into(),
            Err(failure) => {
                self.note(Err(failure))?;
                self.text = if salvages { inflate::salvage(&self.text, limit) } else { Vec::new() }.into();
            }
        }
        Ok(())
    }

    /// `is_field` says that the text is from a form, and so has been percent-decoded.
    pub fn unwrap(&mut self, is_field: bool, may_be_base64: bool, limit: usize) -> Result<(), Refusal> {
        // No JSON has a `%` right after its opening brackets, and some encoders leave the brackets alone.
        let text = trim(&self.text);
        if !is_field && matches!(text.iter().find(|byte| !b"[{".contains(byte)), Some(b'%' | b'+')) {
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

/// Windows tools put a byte order mark in front, and editors a newline at the end.
pub fn trim(text: &[u8]) -> &[u8] {
    text.strip_prefix(BOM).unwrap_or(text).trim_ascii()
}

pub fn is_json(text: &[u8]) -> bool {
    matches!(trim(text).first(), Some(b'{' | b'['))
}

fn is_digit(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/')
}

/// A `+` that was not percent-encoded has become a space, and some encoders break their lines.
fn is_base64(text: &[u8]) -> bool {
    text.iter().all(|&byte| is_digit(byte) || matches!(byte, b' ' | b'=' | b'\r' | b'\n'))
}
