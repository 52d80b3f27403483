//! Looks up and removes fields of an object that the scanner has already validated and compacted.

use std::borrow::Cow;
use std::ops::Range;

use super::scan::plain_length;

/// An object's keys and values, as JSON.
fn members(object: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut rest = object.strip_prefix(b"{").unwrap_or_default();
    std::iter::from_fn(move || {
        let (key, after_key) = rest.split_at(rest.starts_with(b"\"").then(|| value_length(rest))?);
        let (value, after_value) = after_key[1..].split_at(value_length(&after_key[1..]));
        rest = &after_value[1..];
        Some((key, value))
    })
}

/// A top-level field's JSON.
pub fn field<'a>(object: &'a [u8], name: &str) -> Option<&'a [u8]> {
    members(object).find(|(key, _)| text(key).is_some_and(|key| key == name)).map(|(_, value)| value)
}

/// A top-level field as text: a string's characters, or a number or boolean as written.
pub fn field_text<'a>(object: &'a [u8], name: &str) -> Option<Cow<'a, str>> {
    text(field(object, name)?)
}

/// Shrinks the object at `place` by the fields that `take` returns true for, given their name and their JSON.
/// With `within`, they are fields of the object that has that name.
pub fn remove(
    json: &mut [u8],
    place: &mut Range<usize>,
    within: Option<&str>,
    mut take: impl FnMut(&str, &[u8]) -> bool,
) {
    let mut rest = Vec::with_capacity(place.len());
    copy_without(&json[place.clone()], within, &mut take, &mut rest);
    place.end = place.start + rest.len();
    json[place.clone()].copy_from_slice(&rest);
}

fn copy_without(object: &[u8], within: Option<&str>, take: &mut impl FnMut(&str, &[u8]) -> bool, out: &mut Vec<u8>) {
    if !object.starts_with(b"{") {
        return out.extend_from_slice(object);
    }
    out.push(b'{');
    for (key, value) in members(object) {
        let name = text(key).unwrap_or_default();
        if within.is_none() && take(&name, value) {
            continue;
        }
        out.extend_from_slice(key);
        out.push(b':');
        if within == Some(&name) {
            copy_without(value, None, take, out)
        } else {
            out.extend_from_slice(value)
        }
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}

/// A value as text, unless it is an object, an array or null.
pub fn text(value: &[u8]) -> Option<Cow<'_, str>> {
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
