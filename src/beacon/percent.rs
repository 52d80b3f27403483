//! Percent-decoding as forms use it. It is the largest cost of a batch, hence written by hand.

const NOT_HEX: u8 = 0xff;
const HEX: [u8; 256] = {
    let mut table = [NOT_HEX; 256];
    let mut digit = 0;
    while digit < 16 {
        table[b"0123456789abcdef"[digit] as usize] = digit as u8;
        table[b"0123456789ABCDEF"[digit] as usize] = digit as u8;
        digit += 1;
    }
    table
};

pub fn decode(encoded: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::new();
    decode_into(encoded, &mut decoded);
    decoded
}

/// Appends the decoded bytes. `+` is a space, and a `%` without two hex digits stays as it is.
pub fn decode_into(encoded: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + encoded.len(), 0);
    let (read, written) = blocks::decode(encoded, &mut out[start..]);
    let length = written + decode_plainly(&encoded[read..], &mut out[start + written..]);
    out.truncate(start + length);
}

/// Returns how many bytes it wrote.
fn decode_plainly(mut rest: &[u8], out: &mut [u8]) -> usize {
    let mut written = 0;
    for slot in out {
        (*slot, rest) = match rest {
            [] => break,
            [b'%', high, low, rest @ ..] if HEX[*high as usize] | HEX[*low as usize] != NOT_HEX => {
                (HEX[*high as usize] << 4 | HEX[*low as usize], rest)
            }
            [b'+', rest @ ..] => (b' ', rest),
            [byte, rest @ ..] => (*byte, rest),
        };
        written += 1;
    }
    written
}

/// Sixteen bytes at a time, with no branch on what they are. In encoded JSON a branch would be a coin toss.
#[cfg(target_arch = "x86_64")]
mod blocks {
    use std::arch::x86_64::*;

    /// For each set of eight bytes to keep, their places in order.
    const PLACES: [u64; 256] = {
        let (mut table, mut kept) = ([0; 256], 1_usize);
        while kept < 256 {
            table[kept] = table[kept & (kept - 1)] << 8 | kept.trailing_zeros() as u64;
            kept += 1;
        }
        table
    };

    /// Decodes all but the last few bytes into `out`, which is as long. Returns how many it read and wrote.
    #[allow(unsafe_code)]
    pub fn decode(encoded: &[u8], out: &mut [u8]) -> (usize, usize) {
        let can = encoded.len() >= 18 && is_x86_feature_detected!("sse4.1") && is_x86_feature_detected!("popcnt");
        // SAFETY: the processor has the instructions.
        if can { unsafe { decode_blocks(encoded, out) } } else { (0, 0) }
    }

    #[target_feature(enable = "sse4.1,popcnt")]
    fn decode_blocks(encoded: &[u8], out: &mut [u8]) -> (usize, usize) {
        let all = |byte: u8| _mm_set1_epi8(byte as i8);
        let at_most = |bytes, bound| _mm_cmpeq_epi8(_mm_min_epu8(bytes, all(bound)), bytes);
        // Each byte's value as a hex digit, and whether it is one.
        let hex = |bytes| {
            let (digit, letter) =
                (_mm_sub_epi8(bytes, all(b'0')), _mm_sub_epi8(_mm_or_si128(bytes, all(0x20)), all(b'a')));
            let value = _mm_and_si128(_mm_min_epu8(digit, _mm_add_epi8(letter, all(10))), all(0x0f));
            (value, _mm_or_si128(at_most(digit, 9), at_most(letter, 5)))
        };
        let (mut read, mut written, mut digits) = (0, 0, 0_u32);
        while let Some(window) = encoded[read..].first_chunk::<18>() {
            let load = |from: usize| {
                let bits = u128::from_le_bytes(*window[from..].first_chunk().expect("16 of 18 bytes"));
                _mm_set_epi64x((bits >> 64) as i64, bits as i64)
            };
            let (bytes, (high, is_high), (low, is_low)) = (load(0), hex(load(1)), hex(load(2)));
            let is_escape = _mm_and_si128(_mm_cmpeq_epi8(bytes, all(b'%')), _mm_and_si128(is_high, is_low));
            let plain = _mm_blendv_epi8(bytes, all(b' '), _mm_cmpeq_epi8(bytes, all(b'+')));
            let decoded = _mm_blendv_epi8(plain, _mm_or_si128(_mm_slli_epi16(high, 4), low), is_escape);
            // The two digits of each escape are dropped. The last one's may lie in the next block.
            let escapes = _mm_movemask_epi8(is_escape) as u32;
            digits |= escapes << 1 | escapes << 2;
            for (half, kept) in [(decoded, !digits as u8), (_mm_srli_si128(decoded, 8), !(digits >> 8) as u8)] {
                let packed = _mm_shuffle_epi8(half, _mm_cvtsi64_si128(PLACES[usize::from(kept)] as i64));
                out[written..written + 8].copy_from_slice(&_mm_cvtsi128_si64(packed).to_le_bytes());
                written += kept.count_ones() as usize;
            }
            (read, digits) = (read + 16, digits >> 16);
        }
        (read + digits.count_ones() as usize, written)
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod blocks {
    pub fn decode(_encoded: &[u8], _out: &mut [u8]) -> (usize, usize) {
        (0, 0)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn blocks_decode_as_single_bytes_do() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let length = random.random_range(0..80);
            let mut byte =
                || [b'%', b"09afAF+/:@G`g"[random.random_range(0..13)], random.random()][random.random_range(0..5) / 2];
            let encoded: Vec<u8> = (0..length).map(|_| byte()).collect();
            let mut plain = vec![0; length];
            let written = decode_plainly(&encoded, &mut plain);
            assert_eq!(decode(&encoded), plain[..written], "{}", encoded.escape_ascii());
        }
    }
}
