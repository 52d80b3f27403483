//! Looks up one field of an object that the scanner has already validated and compacted.

use std::borrow::Cow;

use super::scan::plain_length;

/// A top-level field as text: a string's characters, or a number or boolean as written.
pub fn field_text<'a>(object: &'a [u8], name: &str) -> Option<Cow<'a, str>> {
    let mut rest = object.strip_prefix(b"{")?;
    while rest.starts_with(b"\"") {
        let (key, after_key) = rest.split_at(value_length(rest));
        let (value, after_value) = after_key[1..].split_at(value_length(&after_key[1..]));
        if text(key)? == name {
            return text(value);
        }
        rest = &after_value[1..];
    }
    None
}

fn text(value: &[u8]) -> Option<Cow<'_, str>> {
    match value {
        [b'{' | b'[' | b'n', ..] => None,
        [b'"', ..] if value.contains(&b'\\') => serde_json::from_slice(value).ok().map(Cow::Owned),
        [b'"', plain @ .., b'"'] | plain => str::from_utf8(plain).ok().map(Cow::Borrowed),
    }
}

/// The length of the value or key that `json` starts with.
fn value_length(json: &[u8]) -> usize {
    let (mut at, mut depth) = (0, 0);
    loop {
        match json[at] {
            b',' | b':' | b'}' | b']' if depth == 0 => return at,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b'"' => loop {
                at += 1 + plain_length(&json[at + 1..]);
                if json[at] == b'"' {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
        at += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_top_level_fields_are_found() {
        let object = br#"{"a":{"id":"inner","b":["}\"",{}]},"n":1.10,"\u0069d":"caf\u00e9","t":true,"z":null}"#;
        let found = |name| field_text(object, name).map(Cow::into_owned);
        assert_eq!(found("id").as_deref(), Some("café"));
        assert_eq!(found("n").as_deref(), Some("1.10"));
        assert_eq!(found("t").as_deref(), Some("true"));
        assert_eq!([found("a"), found("b"), found("z")], [None, None, None]);
        assert_eq!([field_text(b"{}", "a"), field_text(b"", "a")], [None, None]);
    }
}
