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
    let mut length = 0;
    while let Some(block) = text[length..].first_chunk() {
        let special = special_bytes(block, also);
        if special != 0 {
            return length + special.trailing_zeros() as usize;
        }
        length += BLOCK;
    }
    match text.last_chunk() {
        // It overlaps bytes that are known to be plain.
        Some(last) => text.len() - BLOCK + (special_bytes(last, also) | 1 << BLOCK).trailing_zeros() as usize,
        None => one_at_a_time(text, also),
    }
}

#[inline(always)]
fn one_at_a_time<const N: usize>(text: &[u8], also: [u8; N]) -> usize {
    text.iter().take_while(|&&byte| !is_special(byte, also)).count()
}

#[inline(always)]
fn is_special<const N: usize>(byte: u8, also: [u8; N]) -> bool {
    also.iter().fold((byte < b' ') | (byte == b'"') | (byte == b'\\'), |any, &other| any | (byte == other))
}

/// A bit for each byte that is special.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[inline(always)]
fn special_bytes<const N: usize>(block: &[u8; BLOCK], also: [u8; N]) -> u32 {
    use std::arch::x86_64::*;
    // SAFETY: every x86-64 has SSE2, and the load is of the block's sixteen bytes.
    unsafe {
        let bytes = _mm_loadu_si128(block.as_ptr().cast());
        let mut special = _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(0x1f)), bytes);
        for byte in [b'"', b'\\'] {
            special = _mm_or_si128(special, _mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte as i8)));
        }
        for byte in also {
            special = _mm_or_si128(special, _mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte as i8)));
        }
        _mm_movemask_epi8(special) as u32
    }
}

/// A bit for the first byte that is special.
#[cfg(not(target_arch = "x86_64"))]
fn special_bytes<const N: usize>(block: &[u8; BLOCK], also: [u8; N]) -> u32 {
    let is_any = block.iter().fold(false, |any, &byte| any | is_special(byte, also));
    if is_any { 1 << one_at_a_time(block, also) } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_byte_at_any_place_ends_plain_text_only_if_it_is_special() {
        for (length, place) in (1..50).flat_map(|length| (0..length).map(move |place| (length, place))) {
            for byte in 0..=255 {
                let mut text = vec![b'a'; length];
                text[place] = byte;
                let is_escaped = byte < 0x20 || b"\"\\".contains(&byte);
                assert_eq!(plain_length(&text), if is_escaped { place } else { length });
                assert_eq!(plain_length_before(&text, [b'/']), if is_escaped || byte == b'/' { place } else { length });
            }
        }
    }
}
