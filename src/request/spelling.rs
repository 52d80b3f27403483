//! A request's head as its client spelled it, and the target that is in force.
//!
//! hyper's `Uri` is not the target: it has no fragment, its odd bytes are percent-encoded, and on HTTP/1 it usually
//! has no query.

#[derive(Clone, Default)]
pub struct Spelling {
    /// The head, which is empty on HTTP/2, and then any target that has replaced its own.
    text: Vec<u8>,
    head_length: usize,
    /// Absent if the head names no path of its own, and nothing has replaced that.
    target: Option<Cuts>,
}

/// Where in the text a target starts, and where its path, its query and its fragment end.
#[derive(Clone, Copy)]
struct Cuts {
    start: usize,
    path_end: usize,
    query_end: usize,
    end: usize,
}

impl Cuts {
    fn new(text: &[u8], start: usize) -> Self {
        let before =
            |from: usize, [a, b]: [u8; 2]| memchr::memchr2(a, b, &text[from..]).map_or(text.len(), |at| from + at);
        let path_end = start + text[start..].iter().take_while(|byte| !matches!(byte, b'?' | b'#' | b' ')).count();
        let query_end = before(path_end, *b"# ");
        let end = if text.get(query_end) == Some(&b'#') { before(query_end, *b"  ") } else { query_end };
        Self { start, path_end, query_end, end }
    }
}

impl Spelling {
    /// Of a whole HTTP/1 head.
    pub fn new(head: Vec<u8>) -> Self {
        let start = head.iter().position(|&byte| byte == b' ').map(|space| space + 1);
        let target = start.filter(|&start| head.get(start) == Some(&b'/')).map(|start| Cuts::new(&head, start));
        Self { head_length: head.len(), text: head, target }
    }

    /// For the names of its headers. The target in it may hold a write key.
    pub fn head(&self) -> &[u8] {
        &self.text[..self.head_length]
    }

    pub(super) fn replace_target(&mut self, path: &[u8], query: &[u8]) {
        let start = self.head_length;
        self.text.truncate(start);
        self.text.extend([path, if query.is_empty() { b"" } else { b"?" }, query].concat());
        let end = self.text.len();
        self.target = Some(Cuts { start, path_end: start + path.len(), query_end: end, end });
    }

    pub(super) fn path_and_query(&self) -> Option<&[u8]> {
        self.target.map(|cuts| &self.text[cuts.start..cuts.query_end])
    }

    pub(super) fn whole_target(&self) -> Option<&[u8]> {
        self.target.map(|cuts| &self.text[cuts.start..cuts.end])
    }

    pub(super) fn query(&self) -> Option<&[u8]> {
        self.target.map(|cuts| &self.text[cuts.query_end.min(cuts.path_end + 1)..cuts.query_end])
    }

    pub(super) fn size(&self) -> usize {
        self.text.capacity()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_cut_at_its_first_question_mark_and_its_first_hash() {
        for (length, number) in (0..7).flat_map(|length| (0..3_usize.pow(length)).map(move |number| (length, number))) {
            let rest = (0..length).map(|place| ['a', '?', '#'][number / 3_usize.pow(place) % 3]);
            let target: String = ['/'].into_iter().chain(rest).collect();
            let spelling = Spelling::new(format!("GET {target} HTTP/1.1\r\nA: ?b #c\r\n\r\n").into());
            let path_and_query = target.split('#').next().unwrap();
            assert_eq!(spelling.whole_target(), Some(target.as_bytes()));
            assert_eq!(spelling.path_and_query(), Some(path_and_query.as_bytes()));
            assert_eq!(spelling.query(), Some(path_and_query.split_once('?').unwrap_or_default().1.as_bytes()));
        }
    }
}
