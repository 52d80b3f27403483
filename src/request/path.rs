//! Turns a request's target into the path that routes match on.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, percent_encode};

/// A decoded path as it is written in a URL.
pub fn encode_path(path: &[u8]) -> PercentEncode<'_> {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'*');
    percent_encode(path, ESCAPED)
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
    fn a_path_cannot_leave_the_root_or_hold_a_nul() {
        for target in ["/..", "/a/../../b", "/%2e%2e/b", "/a%00", "*", ""] {
            assert_eq!(normalise_path(target.as_bytes()), None, "{target}");
        }
    }
}
