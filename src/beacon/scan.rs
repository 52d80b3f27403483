//! Validates JSON while copying it onto one line. No value is parsed, so digits and key order are kept.
//!
//! Two faults that real clients commit are mended on the way: bare `NaN` and `Infinity` (Python) become
//! `null`, and half a surrogate pair (JavaScript's `slice` inside an emoji) becomes U+FFFD.

use std::ops::Range;

use crate::record::Fault;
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
        while matches!(self.byte(), b' ' | b'\t' | b'\r' | b'\n') {
            self.at += 1;
        }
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
        self.value(depth, out)?;
        self.replace(self.at, b"", out);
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

    /// Zero at the end, which is valid nowhere.
    #[inline]
    fn byte(&self) -> u8 {
        self.source.get(self.at).copied().unwrap_or(0)
    }

    #[inline]
    fn take(&mut self, byte: u8) -> bool {
        let found = self.byte() == byte;
        self.at += usize::from(found);
        found
    }

    /// Puts `replacement` in place of the source from `start` to here.
    fn replace(&mut self, start: usize, replacement: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(&self.source[self.uncopied..start]);
        out.extend_from_slice(replacement);
        self.uncopied = self.at;
    }

    #[inline]
    fn drop_space(&mut self, out: &mut Vec<u8>) {
        if self.byte() <= b' ' {
            let start = self.at;
            self.peek();
            self.replace(start, b"", out);
        }
    }

    fn check_depth(&self, depth: usize) -> Result<(), Stop> {
        if depth < self.max_depth { Ok(()) } else { Err(Stop::Refused(Refusal::NestedTooDeep)) }
    }

    #[inline(always)]
    fn value(&mut self, depth: usize, out: &mut Vec<u8>) -> Result<(), Stop> {
        match self.byte() {
            b'"' => self.string(out),
            b'{' => self.container::<b'}'>(depth, out),
            b'[' => self.container::<b']'>(depth, out),
            b'0'..=b'9' => self.number(),
            b'-' if self.source.get(self.at + 1) != Some(&b'I') => self.number(),
            _ => self.word(out),
        }
    }

    #[inline(never)]
    fn container<const CLOSE: u8>(&mut self, depth: usize, out: &mut Vec<u8>) -> Result<(), Stop> {
        self.check_depth(depth)?;
        self.at += 1;
        self.drop_space(out);
        if self.take(CLOSE) {
            return Ok(());
        }
        loop {
            if CLOSE == b'}' {
                self.string(out)?;
                self.drop_space(out);
                if !self.take(b':') {
                    return Err(Stop::Unexpected);
                }
                self.drop_space(out);
            }
            self.value(depth + 1, out)?;
            self.drop_space(out);
            if !self.take(b',') {
                return if self.take(CLOSE) { Ok(()) } else { Err(Stop::Unexpected) };
            }
            self.drop_space(out);
        }
    }

    fn word(&mut self, out: &mut Vec<u8>) -> Result<(), Stop> {
        let start = self.at;
        let words = ["true", "false", "null", "NaN", "Infinity", "-Infinity"];
        let found = words.iter().position(|word| self.source[start..].starts_with(word.as_bytes()));
        let index = found.ok_or(Stop::Unexpected)?;
        self.at += words[index].len();
        if index > 2 {
            self.replace(start, b"null", out);
        }
        Ok(())
    }

    fn number(&mut self) -> Result<(), Stop> {
        self.take(b'-');
        if !self.take(b'0') {
            self.digits()?;
        }
        if self.take(b'.') {
            self.digits()?;
        }
        if self.take(b'e') || self.take(b'E') {
            let _ = self.take(b'+') || self.take(b'-');
            self.digits()?;
        }
        // Top-level values need no separator, so `01` and `1-2` would otherwise pass as two of them.
        if matches!(self.byte(), b'0'..=b'9' | b'-') { Err(Stop::Unexpected) } else { Ok(()) }
    }

    fn digits(&mut self) -> Result<(), Stop> {
        let count = self.source[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(Stop::Unexpected) } else { Ok(()) }
    }

    #[inline(always)]
    fn string(&mut self, out: &mut Vec<u8>) -> Result<(), Stop> {
        if !self.take(b'"') {
            return Err(Stop::Unexpected);
        }
        loop {
            self.at += plain_length(&self.source[self.at..]);
            match self.byte() {
                b'"' => break,
                b'\\' => self.escape(out)?,
                _ => return Err(Stop::Unexpected),
            }
        }
        self.at += 1;
        Ok(())
    }

    #[inline(never)]
    fn escape(&mut self, out: &mut Vec<u8>) -> Result<(), Stop> {
        let start = self.at;
        if self.source.get(start + 1).is_some_and(|byte| b"\"\\/bfnrt".contains(byte)) {
            self.at += 2;
            return Ok(());
        }
        let unit = code_unit(&self.source[self.at..]).ok_or(Stop::Unexpected)?;
        self.at += 6;
        match (unit, code_unit(&self.source[self.at..])) {
            (0xD800..=0xDBFF, Some(0xDC00..=0xDFFF)) => self.at += 6,
            (0xD800..=0xDFFF, _) => self.replace(start, "\u{FFFD}".as_bytes(), out),
            _ => {}
        }
        Ok(())
    }
}

/// The value of the `\uXXXX` that `text` starts with.
pub fn code_unit(text: &[u8]) -> Option<u32> {
    let digits = text.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))
}

/// How many bytes come before the first quote, backslash or control character.
#[inline(always)]
pub fn plain_length(text: &[u8]) -> usize {
    let mut length = 0;
    while let Some(block) = text[length..].first_chunk() {
        let special = special_bytes(block);
        if special != 0 {
            return length + special.trailing_zeros() as usize;
        }
        length += block.len();
    }
    length + text[length..].iter().take_while(|&&byte| !is_special(byte)).count()
}

fn is_special(byte: u8) -> bool {
    byte < b' ' || byte == b'"' || byte == b'\\'
}

/// A bit for each byte that is special.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[inline(always)]
fn special_bytes(block: &[u8; 16]) -> u32 {
    use std::arch::x86_64::*;
    // SAFETY: every x86-64 has SSE2, and the load is of the block's sixteen bytes.
    unsafe {
        let bytes = _mm_loadu_si128(block.as_ptr().cast());
        let equal = |byte: u8| _mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte as i8));
        let control = _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(0x1f)), bytes);
        _mm_movemask_epi8(_mm_or_si128(control, _mm_or_si128(equal(b'"'), equal(b'\\')))) as u32
    }
}

/// A bit for the first byte that is special.
#[cfg(not(target_arch = "x86_64"))]
fn special_bytes(block: &[u8; 16]) -> u32 {
    let is_any = block.iter().fold(false, |any, &byte| any | is_special(byte));
    if is_any { 1 << block.iter().take_while(|&&byte| !is_special(byte)).count() } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_byte_at_any_place_ends_plain_text_only_if_it_is_special() {
        for (place, byte) in (0..40).flat_map(|place| (0..=255).map(move |byte| (place, byte))) {
            let mut text = [b'a'; 40];
            text[place] = byte;
            assert_eq!(plain_length(&text), if is_special(byte) { place } else { 40 });
        }
    }
}
