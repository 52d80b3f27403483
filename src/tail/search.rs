//! Finds a viewer's text in a record. The live page's `filter.js` does the same for the rows that it holds.

use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::read::GzDecoder;
use memchr::memmem;
use percent_encoding::percent_decode;
use regex::bytes::Regex;

use super::Kind;
use crate::units::KIB;

const MAX_LENGTH: usize = 4 * KIB;
/// As much as the live page shows.
const MAX_INFLATED: usize = 64 * KIB;
const PUNCTUATION: [char; 6] = ['{', '}', '[', ']', ',', ':'];

/// White space beside JSON's punctuation is ignored, so text that was copied from an indented record is found.
pub struct Search(Regex);

impl Search {
    pub fn new(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("text: must be at most {MAX_LENGTH} bytes"));
        }
        let tokens = text.split_inclusive(PUNCTUATION).flat_map(|part| {
            let word = part.trim_end_matches(PUNCTUATION);
            [word.trim_ascii(), &part[word.len()..]]
        });
        let tokens: Vec<_> = tokens.filter(|token| !token.is_empty()).map(regex::escape).collect();
        Regex::new(&tokens.join(r"(?-u:\s)*")).map(Self).map_err(|error| format!("text: {error}"))
    }

    pub fn finds(&self, kind: Kind, record: &[u8]) -> bool {
        self.0.is_match(record) || kind == Kind::Rejected && input(record).is_some_and(|input| self.finds_in(input))
    }

    /// Looks in each layer that the live page shows of a rejected record's input.
    fn finds_in(&self, mut input: Vec<u8>) -> bool {
        if self.0.is_match(&input) {
            return true;
        }
        if input.starts_with(&[0x1f, 0x8b]) {
            let mut inflated = Vec::new();
            // What comes before any damage is still searched.
            let _ = GzDecoder::new(&input[..]).take(MAX_INFLATED as u64).read_to_end(&mut inflated);
            if self.0.is_match(&inflated) {
                return true;
            }
            input = inflated;
        }
        input.iter_mut().filter(|byte| **byte == b'+').for_each(|byte| *byte = b' ');
        self.0.is_match(&percent_decode(&input).collect::<Vec<_>>())
    }
}

fn input(record: &[u8]) -> Option<Vec<u8>> {
    let raw = &record[memmem::find(record, br#","raw":""#)? + 8..];
    BASE64_STANDARD.decode(&raw[..memchr::memchr(b'"', raw).unwrap_or(raw.len() / 4 * 4)]).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_white_space_beside_punctuation_is_ignored() {
        let record = br#"{"a":{"b" : [1,2]},"c":"x y.*"}"#;
        for (text, is_found) in [
            ("", true),
            ("\"a\": {\n  \"b\": [ 1,   2 ]", true),
            (r#""c": "x y.*""#, true),
            ("xy", false),
            ("x  y", false),
            ("x.*", false),
            ("[1 2]", false),
        ] {
            assert_eq!(Search::new(text).unwrap().finds(Kind::Accepted, record), is_found, "{text}");
        }
        assert!(Search::new(&",".repeat(MAX_LENGTH)).is_ok() && Search::new(&",".repeat(MAX_LENGTH + 1)).is_err());
    }
}
