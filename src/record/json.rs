//! Appends JSON strings and fields to a buffer.

use super::escapes::is_plain_ascii;

/// Appends `text` as a JSON string. Bytes that are not UTF-8 become U+FFFD.
pub fn string(out: &mut Vec<u8>, text: &[u8]) {
    if is_plain_ascii(text) {
        out.reserve(text.len() + 2);
        out.push(b'"');
        out.extend_from_slice(text);
        out.push(b'"');
    } else {
        serde_json::to_writer(out, &String::from_utf8_lossy(text)).expect("a Vec takes any write");
    }
}

/// Appends `,"name":`.
#[inline(always)]
pub fn name(out: &mut Vec<u8>, name: &str) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
}

/// Appends a string field, unless it is empty.
#[inline(always)]
pub fn text_field(out: &mut Vec<u8>, field: &str, text: &[u8]) {
    if !text.is_empty() {
        name(out, field);
        string(out, text);
    }
}

/// Appends a field whose value is JSON already, unless it is empty.
#[inline(always)]
pub fn raw_field(out: &mut Vec<u8>, field: &str, json: &[u8]) {
    if !json.is_empty() {
        name(out, field);
        out.extend_from_slice(json);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_byte_at_any_place_is_written_as_serde_writes_it() {
        for (length, place) in (1..50).flat_map(|length| (0..length).map(move |place| (length, place))) {
            for byte in [0, 0x1f, b' ', b'"', b'\\', b'~', 0x7f, 0x80, 0xff] {
                let (mut text, mut written) = (vec![b'a'; length], Vec::new());
                text[place] = byte;
                super::string(&mut written, &text);
                assert_eq!(written, serde_json::to_vec(&String::from_utf8_lossy(&text)).unwrap());
            }
        }
    }
}
