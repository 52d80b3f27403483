//! Appends JSON strings and fields to a buffer.

/// Appends `text` as a JSON string. Bytes that are not UTF-8 become U+FFFD.
pub fn string(out: &mut Vec<u8>, text: &[u8]) {
    // No early exit, so that the compiler vectorises it. Nearly all header text is plain.
    let plain = text.iter().fold(true, |plain, &b| plain & (b' '..=b'~').contains(&b) & (b != b'"') & (b != b'\\'));
    if plain {
        out.push(b'"');
        out.extend_from_slice(text);
        out.push(b'"');
    } else {
        serde_json::to_writer(out, &String::from_utf8_lossy(text)).expect("a Vec takes any write");
    }
}

/// Appends `,"name":`.
#[inline]
pub fn name(out: &mut Vec<u8>, name: &str) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
}

/// Appends a string field, unless it is empty.
#[inline]
pub fn text_field(out: &mut Vec<u8>, field: &str, text: &[u8]) {
    if !text.is_empty() {
        name(out, field);
        string(out, text);
    }
}

/// Appends a field whose value is JSON already, unless it is empty.
#[inline]
pub fn raw_field(out: &mut Vec<u8>, field: &str, json: &[u8]) {
    if !json.is_empty() {
        name(out, field);
        out.extend_from_slice(json);
    }
}
