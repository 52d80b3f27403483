//! Finds the bytes that a JSON string cannot hold as they are, sixteen at a time.

const BLOCK: usize = 16;

/// How many bytes come before the first quote, backslash or control character.
#[inline(always)]
pub fn plain_length(text: &[u8]) -> usize {
    plain_length_before(text, [])
}

/// The same, but the bytes of `also` end it too.
#[inline(always)]
pub fn plain_length_before<const N: usize>(text: &[u8], also: [u8; N]) -> usize {
    Special { also, is_beyond_ascii: false }.position(text)
}

/// Whether it is all ASCII that needs no escape, as nearly all header text is.
#[inline(always)]
pub fn is_plain_ascii(text: &[u8]) -> bool {
    Special { also: [], is_beyond_ascii: true }.position(text) == text.len()
}

/// Quotes, backslashes, control characters, and these.
#[derive(Clone, Copy)]
struct Special<const N: usize> {
    also: [u8; N],
    is_beyond_ascii: bool,
}

impl<const N: usize> Special<N> {
    /// The place of the first, or else the length.
    #[inline(always)]
    fn position(self, text: &[u8]) -> usize {
        let mut length = 0;
        while let Some(block) = text[length..].first_chunk() {
            let found = self.bits(block);
            if found != 0 {
                return length + found.trailing_zeros() as usize;
            }
            length += BLOCK;
        }
        match text.last_chunk() {
            // It overlaps bytes that are known to be plain.
            Some(last) => text.len() - BLOCK + (self.bits(last) | 1 << BLOCK).trailing_zeros() as usize,
            None if self.bits(&repeated(text)) == 0 => text.len(),
            None => self.position_bytewise(text),
        }
    }

    #[inline(never)]
    fn position_bytewise(self, text: &[u8]) -> usize {
        text.iter().take_while(|&&byte| !self.holds(byte)).count()
    }

    #[inline(always)]
    fn holds(self, byte: u8) -> bool {
        let is_escaped = (byte < b' ') | (byte == b'"') | (byte == b'\\') | (self.is_beyond_ascii & !byte.is_ascii());
        self.also.iter().fold(is_escaped, |any, &other| any | (byte == other))
    }

    /// A bit for each byte that is special.
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    #[inline(always)]
    fn bits(self, block: &[u8; BLOCK]) -> u32 {
        use std::arch::x86_64::*;
        // SAFETY: every x86-64 has SSE2, and the load is of the block's sixteen bytes.
        unsafe {
            let bytes = _mm_loadu_si128(block.as_ptr().cast());
            let or_equal = |found, byte: u8| _mm_or_si128(found, _mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte as i8)));
            let control = _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(0x1f)), bytes);
            let found = self.also.into_iter().fold(or_equal(or_equal(control, b'"'), b'\\'), or_equal);
            // The mask is made of each byte's top bit.
            _mm_movemask_epi8(if self.is_beyond_ascii { _mm_or_si128(found, bytes) } else { found }) as u32
        }
    }

    /// A bit for the first byte that is special.
    #[cfg(not(target_arch = "x86_64"))]
    fn bits(self, block: &[u8; BLOCK]) -> u32 {
        let is_any = block.iter().fold(false, |any, &byte| any | self.holds(byte));
        if is_any { 1 << self.position_bytewise(block) } else { 0 }
    }
}

/// A block that has every byte of a shorter text, some of them twice or more. Zeros if there are none.
#[inline(always)]
fn repeated(text: &[u8]) -> [u8; BLOCK] {
    let halves = if let (Some(first), Some(last)) = (text.first_chunk(), text.last_chunk()) {
        [u64::from_le_bytes(*first), u64::from_le_bytes(*last)]
    } else if let (Some(first), Some(last)) = (text.first_chunk(), text.last_chunk()) {
        [u64::from(u32::from_le_bytes(*first)) | u64::from(u32::from_le_bytes(*last)) << 32; 2]
    } else if let (Some(&first), Some(&last)) = (text.first(), text.last()) {
        [u64::from(u32::from_le_bytes([first, text[text.len() / 2], last, last])) * 0x1_0000_0001; 2]
    } else {
        [0; 2]
    };
    (u128::from(halves[0]) | u128::from(halves[1]) << 64).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_byte_at_any_place_ends_plain_text_only_if_it_is_special() {
        assert!(plain_length(b"") == 0 && is_plain_ascii(b""));
        for (length, place) in (1..50).flat_map(|length| (0..length).map(move |place| (length, place))) {
            for byte in 0..=255 {
                let mut text = vec![b'a'; length];
                text[place] = byte;
                let is_escaped = byte < 0x20 || b"\"\\".contains(&byte);
                assert_eq!(plain_length(&text), if is_escaped { place } else { length });
                assert_eq!(plain_length_before(&text, [b'/']), if is_escaped || byte == b'/' { place } else { length });
                assert_eq!(is_plain_ascii(&text), !is_escaped && byte < 0x80);
            }
        }
    }
}
