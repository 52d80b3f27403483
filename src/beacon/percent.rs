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
    let (mut rest, mut written) = (encoded, 0);
    for slot in &mut out[start..] {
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
    out.truncate(start + written);
}
