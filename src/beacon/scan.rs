//! Validates JSON while copying it onto one line. No value is parsed, so digits and key order are kept.
//!
//! Two faults that real clients commit are mended on the way: bare `NaN` and `Infinity` (Python) become
//! `null`, and half a surrogate pair (JavaScript's `slice` inside an emoji) becomes U+FFFD.

use std::ops::Range;

use crate::record::{Fault, plain_length};
use crate::request::Refusal;

#[derive(Debug)]
pub enum Failure {
    Undecodable(Fault, String),
    Refused(Refusal),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Failure {
    /// What is wrong with input that cannot be decoded. A refusal is passed on.
    pub fn detail(self) -> Result<String, Refusal> {
        match self {
            Self::Undecodable(_, detail) => Ok(detail),
            Self::Refused(refusal) => Err(refusal),
        }
    }
}

/// Why a scan stopped. Small, because every step returns one.
#[derive(Clone, Copy)]
pub enum Stop {
    Unexpected,
    Refused(Refusal),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// It does not check that strings are UTF-8.
#[derive(Clone, Copy)]
pub struct Scanner<'a> {
    source: &'a [u8],
    pub at: usize,
    /// The start of the stretch that has been scanned but not yet copied.
    uncopied: usize,
    max_depth: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(source: &'a [u8], max_depth: usize) -> Self {
        Self { source, at: 0, uncopied: 0, max_depth }
    }

    pub fn failure(&self, stop: Stop) -> Failure {
        let detail = match stop {
            Stop::Refused(refusal) => return refusal.into(),
            Stop::Unexpected if self.at >= self.source.len() => "the JSON ends too soon".into(),
            Stop::Unexpected => format!("unexpected character at byte {}", self.at),
        };
        Failure::Undecodable(Fault::InvalidJson, detail)
    }

    /// The next byte that is not white space.
    pub fn peek(&mut self) -> Option<u8> {
        self.at = self.past_space(self.at);
        self.source.get(self.at).copied()
    }

    pub fn expect(&mut self, byte: u8) -> Result<(), Stop> {
        if self.peek() != Some(byte) {
            return Err(Stop::Unexpected);
        }
        self.at += 1;
        Ok(())
    }

    /// Walks the array or object that starts here, inside `depth` others. `item` must consume one item.
    pub fn each_item(
        &mut self,
        [open, close]: [u8; 2],
        depth: usize,
        mut item: impl FnMut(&mut Self) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        self.expect(open)?;
        self.check_depth(depth)?;
        if self.peek() != Some(close) {
            item(self)?;
            while self.expect(b',').is_ok() {
                item(self)?;
            }
        }
        self.expect(close)
    }

    /// Appends the next value, which lies inside `depth` others. Returns its place in `out`, and its source.
    pub fn copy_value(&mut self, depth: usize, out: &mut Vec<u8>) -> Result<(Range<usize>, &'a [u8]), Stop> {
        self.peek();
        let (start, source_start) = (out.len(), self.at);
        self.uncopied = self.at;
        self.at = self.value(self.at, depth, out)?;
        self.replace(self.at..self.at, b"", out);
        Ok((start..out.len(), &self.source[source_start..self.at]))
    }

    /// The source from `start` to here.
    pub fn since(&self, start: usize) -> &'a [u8] {
        &self.source[start..self.at]
    }

    /// Passes over an object that is not valid, if its braces and quotes are paired. Returns its source.
    pub fn skip_object(&mut self) -> Option<&'a [u8]> {
        self.peek().filter(|&first| first == b'{')?;
        let (start, mut depth, mut is_in_string) = (self.at, 0_usize, false);
        while depth > 0 || self.at == start {
            match (self.source.get(self.at)?, is_in_string) {
                (b'\\', true) => self.at += 1,
                (b'"', _) => is_in_string = !is_in_string,
                (b'{', false) => depth += 1,
                (b'}', false) => depth -= 1,
                _ => {}
            }
            self.at += 1;
        }
        Some(self.since(start))
    }

    fn check_depth(&self, depth: usize) -> Result<(), Stop> {
        if depth < self.max_depth { Ok(()) } else { Err(Stop::Refused(Refusal::NestedTooDeep)) }
    }
}

/// The place after what a step has read.
type Step = Result<usize, Stop>;

/// The steps within a value. They pass their place along, so that it stays in a register, and set `at` only on failure.
impl Scanner<'_> {
    /// Zero at the end, which is valid nowhere.
    #[inline(always)]
    fn byte(&self, at: usize) -> u8 {
        self.source.get(at).copied().unwrap_or(0)
    }

    #[cold]
    fn unexpected(&mut self, at: usize) -> Step {
        self.at = at;
        Err(Stop::Unexpected)
    }

    fn past_space(&self, mut at: usize) -> usize {
        while matches!(self.byte(at), b' ' | b'\t' | b'\r' | b'\n') {
            at += 1;
        }
        at
    }

    /// Puts `replacement` in place of that part of the source.
    fn replace(&mut self, part: Range<usize>, replacement: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(&self.source[self.uncopied..part.start]);
        out.extend_from_slice(replacement);
        self.uncopied = part.end;
    }

    /// Leaves white space out of the copy. Returns the next byte and its place.
    #[inline(always)]
    fn next(&mut self, at: usize, out: &mut Vec<u8>) -> (u8, usize) {
        match self.byte(at) {
            ..=b' ' => self.drop_space(at, out),
            byte => (byte, at),
        }
    }

    #[inline(never)]
    fn drop_space(&mut self, start: usize, out: &mut Vec<u8>) -> (u8, usize) {
        let end = self.past_space(start);
        self.replace(start..end, b"", out);
        (self.byte(end), end)
    }

    #[inline(always)]
    fn value(&mut self, at: usize, depth: usize, out: &mut Vec<u8>) -> Step {
        match self.next(at, out) {
            (b'"', at) => self.rest_of_string(at + 1, out),
            (b'{', at) => self.rest_of_container::<b'}'>(at + 1, depth, out),
            (b'[', at) => self.rest_of_container::<b']'>(at + 1, depth, out),
            (b'0'..=b'9', at) => self.unsigned_number(at),
            (b'-', at) if self.byte(at + 1) != b'I' => self.unsigned_number(at + 1),
            (_, at) => self.word(at, out),
        }
    }

    #[inline(never)]
    fn rest_of_container<const CLOSE: u8>(&mut self, at: usize, depth: usize, out: &mut Vec<u8>) -> Step {
        self.check_depth(depth)?;
        let (first, mut at) = self.next(at, out);
        if first == CLOSE {
            return Ok(at + 1);
        }
        loop {
            if CLOSE == b'}' {
                at = self.past(b'"', at, out)?;
                at = self.rest_of_string(at, out)?;
                at = self.past(b':', at, out)?;
            }
            at = self.value(at, depth + 1, out)?;
            match self.next(at, out) {
                (b',', comma) => at = comma + 1,
                (byte, at) if byte == CLOSE => return Ok(at + 1),
                (_, at) => return self.unexpected(at),
            }
        }
    }

    #[inline(always)]
    fn past(&mut self, wanted: u8, at: usize, out: &mut Vec<u8>) -> Step {
        let (byte, at) = if self.byte(at) == wanted { (wanted, at) } else { self.drop_space(at, out) };
        if byte == wanted { Ok(at + 1) } else { self.unexpected(at) }
    }

    fn word(&mut self, at: usize, out: &mut Vec<u8>) -> Step {
        let words = ["true", "false", "null", "NaN", "Infinity", "-Infinity"];
        let found = words.iter().position(|word| self.source[at..].starts_with(word.as_bytes()));
        let Some(index) = found else { return self.unexpected(at) };
        let end = at + words[index].len();
        if index > 2 {
            self.replace(at..end, b"null", out);
        }
        Ok(end)
    }

    #[inline(always)]
    fn unsigned_number(&mut self, mut at: usize) -> Step {
        at = if self.byte(at) == b'0' { at + 1 } else { self.digits(at)? };
        if self.byte(at) == b'.' {
            at = self.digits(at + 1)?;
        }
        if matches!(self.byte(at), b'e' | b'E') {
            at = self.digits(at + 1 + usize::from(matches!(self.byte(at + 1), b'+' | b'-')))?;
        }
        // Top-level values need no separator, so `01` and `1-2` would otherwise pass as two of them.
        if matches!(self.byte(at), b'0'..=b'9' | b'-') { self.unexpected(at) } else { Ok(at) }
    }

    #[inline(always)]
    fn digits(&mut self, start: usize) -> Step {
        let mut at = start;
        while self.byte(at).is_ascii_digit() {
            at += 1;
        }
        if at == start { self.unexpected(at) } else { Ok(at) }
    }

    #[inline(always)]
    fn rest_of_string(&mut self, mut at: usize, out: &mut Vec<u8>) -> Step {
        loop {
            at += plain_length(&self.source[at..]);
            match self.byte(at) {
                b'"' => return Ok(at + 1),
                b'\\' => at = self.escape(at, out)?,
                _ => return self.unexpected(at),
            }
        }
    }

    #[inline(never)]
    fn escape(&mut self, at: usize, out: &mut Vec<u8>) -> Step {
        if b"\"\\/bfnrt".contains(&self.byte(at + 1)) {
            return Ok(at + 2);
        }
        let Some(unit) = code_unit(&self.source[at..]) else { return self.unexpected(at) };
        match (unit, code_unit(&self.source[at + 6..])) {
            (0xD800..=0xDBFF, Some(0xDC00..=0xDFFF)) => return Ok(at + 12),
            (0xD800..=0xDFFF, _) => self.replace(at..at + 6, "\u{FFFD}".as_bytes(), out),
            _ => {}
        }
        Ok(at + 6)
    }
}

/// The value of the `\uXXXX` that `text` starts with.
pub fn code_unit(text: &[u8]) -> Option<u32> {
    let digits = text.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))
}
