//! Finds and edits members of an object that the scanner has already validated and compacted.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memmem;

use crate::record::plain_length;

/// Paths into an object, as a tree, so that one pass finds them all. Each has a number, from 0.
#[derive(Default)]
pub struct Paths {
    root: Node,
    count: usize,
}

#[derive(Default)]
struct Node {
    name: String,
    /// Set if a path ends here.
    number: Option<usize>,
    children: Vec<Node>,
}

/// Where a member is: from the start of its name to the end of its value.
pub struct Member {
    start: usize,
    pub value: Range<usize>,
}

/// What becomes of a member.
pub enum Edit {
    Keep,
    Remove,
    /// Its new value, as JSON.
    Replace(Vec<u8>),
}

impl Paths {
    pub fn len(&self) -> usize {
        self.count
    }

    /// Returns the path's number.
    pub fn add<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) -> usize {
        let end = names.into_iter().fold(&mut self.root, |node, name| {
            let index = node.children.iter().position(|child| child.name == name).unwrap_or_else(|| {
                node.children.push(Node { name: name.into(), ..Node::default() });
                node.children.len() - 1
            });
            &mut node.children[index]
        });
        self.count += usize::from(end.number.is_none());
        *end.number.get_or_insert(self.count - 1)
    }

    pub fn dotted<'a>(list: impl IntoIterator<Item = &'a str>) -> Self {
        let mut paths = Self::default();
        list.into_iter().for_each(|path| paths.add_readings(&[], path));
        paths
    }

    /// Each dot may part two names, or lie within one. That is tried for the first few.
    fn add_readings(&mut self, before: &[&str], rest: &str) {
        self.add(before.iter().copied().chain([rest]));
        for (dot, _) in rest.match_indices('.').take(if before.len() < 4 { 4 } else { 1 }) {
            self.add_readings(&[before, &[&rest[..dot]]].concat(), &rest[dot + 1..]);
        }
    }

    /// Adds a member that has this very name, and then the path that its dots make of it.
    pub fn add_dotted(&mut self, path: &str) -> impl Iterator<Item = usize> + use<> {
        [Some(self.add([path])), path.contains('.').then(|| self.add(path.split('.')))].into_iter().flatten()
    }

    /// A test that is far quicker than `find`.
    pub fn may_be_in(&self, json: &[u8]) -> bool {
        // A word can be hidden only by an escape of ASCII, which encoders hardly write.
        let has_escaped_ascii = || memmem::find_iter(json, b"\\u00").any(|at| json[at + 4..].first() < Some(&b'8'));
        let is_word = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"$_-.".contains(&byte));
        let may_be_in = |Node { name, .. }: &Node| !is_word(name) || memmem::find(json, name.as_bytes()).is_some();
        self.count > 0 && (self.root.children.iter().any(may_be_in) || has_escaped_ascii())
    }

    /// Visits each member of the object at `place` that a path leads to, with that path's number. A path goes on into
    /// each object of a list. One that leads into the member of another is not followed.
    pub fn find(&self, json: &[u8], place: &Range<usize>, mut visit: impl FnMut(usize, Member)) {
        if !place.is_empty() && self.count > 0 {
            self.root.walk(json, place.start, &mut visit);
        }
    }

    /// Edits the members of the object at `place`, given their values, and leaves all its other bytes alone.
    /// An object that grows moves to the end of `json`.
    pub fn edit(&self, json: &mut Vec<u8>, place: &mut Range<usize>, mut edit: impl FnMut(&[u8]) -> Edit) {
        let (mut edited, mut copied) = (Vec::new(), place.start);
        self.find(json, place, |_, Member { start, value }| match edit(&json[value.clone()]) {
            Edit::Keep => {}
            Edit::Remove => {
                edited.extend_from_slice(&json[copied..start]);
                // One of the commas beside it goes with it.
                let is_last = json[value.end] != b',';
                edited.pop_if(|before| is_last && *before == b',');
                copied = value.end + usize::from(!is_last);
            }
            Edit::Replace(new) => {
                edited.extend_from_slice(&json[copied..value.start]);
                edited.extend_from_slice(&new);
                copied = value.end;
            }
        });
        if copied > place.start {
            edited.extend_from_slice(&json[copied..place.end]);
            let start = if edited.len() > place.len() { json.len() } else { place.start };
            *place = start..start + edited.len();
            json.resize(json.len().max(place.end), 0);
            json[place.clone()].copy_from_slice(&edited);
        }
    }
}

impl Node {
    /// Goes through the object that starts at `at`, and returns its end.
    fn walk(&self, json: &[u8], mut at: usize, visit: &mut impl FnMut(usize, Member)) -> usize {
        at += 1;
        while json[at] == b'"' {
            let plain_end = at + 1 + plain_length(&json[at + 1..]);
            let is_plain = json[plain_end] == b'"';
            let value = if is_plain { plain_end + 2 } else { string_end(json, at) + 1 };
            let child = self.child(&json[at..value - 1], is_plain);
            let end = match child {
                Some(child) if child.number.is_none() => child.enter(json, value, visit),
                _ => value_end(json, value),
            };
            if let Some(number) = child.and_then(|child| child.number) {
                visit(number, Member { start: at, value: value..end });
            }
            at = end + usize::from(json[end] == b',');
        }
        at + 1
    }

    /// Goes through a value of any kind, and returns its end.
    fn enter(&self, json: &[u8], mut at: usize, visit: &mut impl FnMut(usize, Member)) -> usize {
        match json[at] {
            b'{' => self.walk(json, at, visit),
            b'[' => {
                while json[at] != b']' {
                    at = self.enter(json, at + 1, visit);
                }
                at + 1
            }
            _ => value_end(json, at),
        }
    }

    #[inline]
    fn child(&self, quoted: &[u8], is_plain: bool) -> Option<&Self> {
        let named = |name: &[u8]| self.children.iter().find(|child| child.name.as_bytes() == name);
        let name = &quoted[1..quoted.len() - 1];
        if is_plain { named(name) } else { named(text(quoted)?.as_bytes()) }
    }
}

/// A value as text: a string's characters, or a number or boolean as written.
pub fn text(value: &[u8]) -> Option<Cow<'_, str>> {
    match value {
        [] | [b'{' | b'[' | b'n', ..] => None,
        [b'"', ..] if plain_length(&value[1..]) + 2 < value.len() => serde_json::from_slice(value).ok().map(Cow::Owned),
        [b'"', plain @ .., b'"'] | plain => str::from_utf8(plain).ok().map(Cow::Borrowed),
    }
}

#[inline(always)]
fn string_end(json: &[u8], mut at: usize) -> usize {
    loop {
        at += 1 + plain_length(&json[at + 1..]);
        if json[at] == b'"' {
            return at + 1;
        }
        at += 1;
    }
}

fn value_end(json: &[u8], mut at: usize) -> usize {
    if json[at] == b'"' {
        return string_end(json, at);
    }
    let mut depth = 0;
    loop {
        match json[at] {
            b',' | b'}' | b']' if depth == 0 => return at,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b'"' => at = string_end(json, at) - 1,
            _ => {}
        }
        at += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_path_finds_its_own_member_and_no_namesake() {
        let json = br#"{"a":{"id":"inner","b":["}\"",{"n":2}]},"n":1.10,"\u0069d":"caf\u00e9","z":null}"#;
        let (mut paths, mut found) = (Paths::default(), Vec::new());
        let numbers = ["id", "a.id", "n", "b", "z", "z.y", "n"].map(|path| paths.add(path.split('.')));
        assert_eq!(numbers, [0, 1, 2, 3, 4, 5, 2]);
        paths.find(json, &(0..json.len()), |number, member| found.push((number, text(&json[member.value]))));
        assert_eq!(found, [(1, Some("inner".into())), (2, Some("1.10".into())), (0, Some("café".into())), (4, None)]);
    }

    #[test]
    fn an_edit_changes_no_other_byte() {
        let paths = Paths::dotted(["a.b", "a.b.c", "x.y.z"]);
        let removed: fn() -> Edit = || Edit::Remove;
        for (before, edit, after) in [
            (r#"{"a":{"b":1,"c":1.10},"b":2}"#, removed, r#"{"a":{"c":1.10},"b":2}"#),
            (r#"{"a":{"c":"\u00e9","b":[1]},"a.b":2}"#, removed, r#"{"a":{"c":"\u00e9"}}"#),
            (r#"{"a":[{"b":1},"b",[],[{"c":2,"b":3}]],"c":[]}"#, removed, r#"{"a":[{},"b",[],[{"c":2}]],"c":[]}"#),
            (r#"{"x":{"y.z":1},"x.y":{"z":2}}"#, removed, r#"{"x":{},"x.y":{}}"#),
            (r#"{"a":{"b":1,"b":2}}"#, removed, r#"{"a":{}}"#),
            (r#"{"a":{"b":1},"n":1e2}"#, || Edit::Replace(b"\"longer\"".into()), r#"{"a":{"b":"longer"},"n":1e2}"#),
        ] {
            let (mut json, mut place) = (format!("{before}{{}}").into_bytes(), 0..before.len());
            paths.edit(&mut json, &mut place, |_| edit());
            assert_eq!((&json[place], &json[before.len()..][..2]), (after.as_bytes(), &b"{}"[..]));
        }
    }
}
