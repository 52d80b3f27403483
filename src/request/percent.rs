//! Percent-decoding as forms use it. It is the largest cost of a batch, hence written by hand.

const BLOCK: usize = 32;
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
    out.resize(start + encoded.len() + BLOCK, 0);
    let room = &mut out[start..];
    let length = blocks::decode(encoded, room).unwrap_or_else(|| decode_plainly(encoded, room));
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

/// A block at a time, with no branch on what they are. In encoded JSON a branch would be a coin toss.
#[cfg(target_arch = "x86_64")]
mod blocks {
    use std::arch::x86_64::*;

    use super::BLOCK;

    /// A block, and the digits of an escape that starts at its end.
    const WINDOW: usize = BLOCK + 2;
    /// Less is quicker a byte at a time.
    const LEAST: usize = 8;

    /// For each set of eight bytes to keep, their places in order.
    const PLACES: [u64; 256] = {
        let (mut table, mut kept) = ([0; 256], 1_usize);
        while kept < 256 {
            table[kept] = table[kept & (kept - 1)] << 8 | kept.trailing_zeros() as u64;
            kept += 1;
        }
        table
    };

    /// `out` is a block longer than `encoded`. Returns how many bytes it wrote, unless it leaves the work to others.
    #[allow(unsafe_code)]
    pub fn decode(encoded: &[u8], out: &mut [u8]) -> Option<usize> {
        let can = encoded.len() >= LEAST && is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt");
        // SAFETY: the processor has the instructions.
        can.then(|| unsafe { decode_blocks(encoded, out) })
    }

    #[target_feature(enable = "avx2,popcnt")]
    fn decode_blocks(encoded: &[u8], out: &mut [u8]) -> usize {
        let all = |byte: u8| _mm256_set1_epi8(byte as i8);
        let at_most = |bytes, bound| _mm256_cmpeq_epi8(_mm256_min_epu8(bytes, all(bound)), bytes);
        // Each byte's value as a hex digit, and whether it is one.
        let hex = |bytes| {
            let digit = _mm256_sub_epi8(bytes, all(b'0'));
            let letter = _mm256_sub_epi8(_mm256_or_si256(bytes, all(0x20)), all(b'a'));
            let value = _mm256_and_si256(_mm256_min_epu8(digit, _mm256_add_epi8(letter, all(10))), all(0x0f));
            (value, _mm256_or_si256(at_most(digit, 9), at_most(letter, 5)))
        };
        let (mut read, mut written, mut digits) = (0, 0, 0_u64);
        let mut padded;
        while read < encoded.len() {
            let window = match encoded[read..].first_chunk::<WINDOW>() {
                Some(window) => window,
                // Zeros are no digits, and pass as they are.
                None => {
                    padded = [0; WINDOW];
                    padded[..encoded.len() - read].copy_from_slice(&encoded[read..]);
                    &padded
                }
            };
            let load = |from: usize| {
                let word = |index: usize| i64::from_le_bytes(window[from..].as_chunks().0[index]);
                _mm256_set_epi64x(word(3), word(2), word(1), word(0))
            };
            let (bytes, (high, is_high), (low, is_low)) = (load(0), hex(load(1)), hex(load(2)));
            let is_escape = _mm256_and_si256(_mm256_cmpeq_epi8(bytes, all(b'%')), _mm256_and_si256(is_high, is_low));
            let plain = _mm256_blendv_epi8(bytes, all(b' '), _mm256_cmpeq_epi8(bytes, all(b'+')));
            let decoded = _mm256_blendv_epi8(plain, _mm256_or_si256(_mm256_slli_epi16(high, 4), low), is_escape);
            // The two digits of each escape are dropped. The last one's may lie in the next block.
            let escapes = u64::from(_mm256_movemask_epi8(is_escape) as u32);
            digits |= escapes << 1 | escapes << 2;
            let (front, back) = (_mm256_castsi256_si128(decoded), _mm256_extracti128_si256(decoded, 1));
            let quarters = [front, _mm_srli_si128(front, 8), back, _mm_srli_si128(back, 8)];
            let (room, mut used) = (&mut out[written..written + BLOCK], 0);
            for (quarter, kept) in quarters.into_iter().zip((!digits).to_le_bytes()) {
                let packed = _mm_shuffle_epi8(quarter, _mm_cvtsi64_si128(PLACES[usize::from(kept)] as i64));
                room[used..used + 8].copy_from_slice(&_mm_cvtsi128_si64(packed).to_le_bytes());
                used += kept.count_ones() as usize;
            }
            (read, written, digits) = (read + BLOCK, written + used, digits >> BLOCK);
        }
        let padding = read - encoded.len();
        written - padding
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod blocks {
    pub fn decode(_encoded: &[u8], _out: &mut [u8]) -> Option<usize> {
        None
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
            let length = random.random_range(0..140);
            let mut byte =
                || [b'%', b"09afAF+/:@G`g"[random.random_range(0..13)], random.random()][random.random_range(0..5) / 2];
            let encoded: Vec<u8> = (0..length).map(|_| byte()).collect();
            let mut plain = vec![0; length];
            let written = decode_plainly(&encoded, &mut plain);
            assert_eq!(decode(&encoded), plain[..written], "{}", encoded.escape_ascii());
        }
    }
}
