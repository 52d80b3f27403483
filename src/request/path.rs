//! Turns a request's target into the path that routes match on.

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, PercentEncode, percent_encode};

/// A decoded path as it is written in a URL.
pub fn encode_path(path: &[u8]) -> PercentEncode<'_> {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'*');
    percent_encode(path, ESCAPED)
}

/// A query with the bytes encoded that cannot stand in a URL. Its own escapes stay.
pub fn encode_query(query: &[u8]) -> PercentEncode<'_> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>');
    percent_encode(query, ESCAPED)
}

/// Decodes `target`, merges its slashes and resolves `.` and `..`.
/// `None` if it is not a path, holds a NUL, or climbs above the root.
pub fn normalise_path(target: &[u8]) -> Option<Vec<u8>> {
    normalise(target, true)
}

/// The same, but `//` stays.
pub fn normalise_unmerged(target: &[u8]) -> Option<Vec<u8>> {
    normalise(target, false)
}

fn normalise(target: &[u8], merges: bool) -> Option<Vec<u8>> {
    let is_odd = |pair: &[u8]| matches!(pair, [_, b'%' | 0] | [b'/', b'/' | b'.']);
    if target.starts_with(b"/") && !target.windows(2).any(is_odd) {
        Some(target.into())
    } else {
        rebuild(target, merges)
    }
}

fn rebuild(target: &[u8], merges: bool) -> Option<Vec<u8>> {
    let decoded: std::borrow::Cow<[u8]> = percent_encoding::percent_decode(target).into();
    let rest = decoded.strip_prefix(b"/").filter(|rest| !rest.contains(&0))?;
    let mut path = Vec::with_capacity(decoded.len());
    let mut is_folder = true;
    for segment in rest.split(|&byte| byte == b'/') {
        is_folder = matches!(segment, b"." | b"..") || merges && segment.is_empty();
        if segment == b".." {
            path.truncate(path.iter().rposition(|&byte| byte == b'/')?);
        } else if !is_folder {
            path.push(b'/');
            path.extend_from_slice(segment);
        }
    }
    if is_folder {
        path.push(b'/');
    }
    Some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_has_one_spelling() {
        for (target, path) in [
            ("/", "/"),
            ("//t.gif", "/t.gif"),
            ("/a/./b/../%74.gif", "/a/t.gif"),
            ("/a/b/..", "/a/"),
            ("/a%2Fb/", "/a/b/"),
            ("/a+b%25%zz", "/a+b%%zz"),
        ] {
            assert_eq!(normalise_path(target.as_bytes()).unwrap(), path.as_bytes(), "{target}");
        }
    }

    #[test]
    fn a_path_is_taken_as_it_is_only_if_rebuilding_would_not_change_it() {
        for (length, number) in (0..6).flat_map(|length| (0..5_usize.pow(length)).map(move |number| (length, number))) {
            let target: Vec<u8> = (0..length).map(|place| b"/.%4\0"[number / 5_usize.pow(place) % 5]).collect();
            for merges in [true, false] {
                assert_eq!(normalise(&target, merges), rebuild(&target, merges), "{}", target.escape_ascii());
            }
        }
    }

    #[test]
    fn a_path_cannot_leave_the_root_or_hold_a_nul() {
        for target in ["/..", "/a/../../b", "/%2e%2e/b", "/a%00", "*", ""] {
            assert_eq!(normalise_path(target.as_bytes()), None, "{target}");
        }
    }
}
