//! Reads a query or a form into the record's `params`, setting its payload field apart.

use std::ops::Range;

use super::Batch;
use super::declared::Charset;
use crate::record::json;
use crate::request::{Refusal, form, percent};

/// More than fit in a request's head. It bounds the list that a compressed `a&a&a…` would make.
const MAX_FIELDS: usize = 1 << 16;

#[derive(Default)]
pub struct Params {
    text: Vec<u8>,
    /// Names and values in `text`, in the order sent.
    pairs: Vec<(Range<usize>, Range<usize>)>,
    /// Fields of these names are left out, and the first such name is noted.
    guarded: &'static [&'static str],
    pub left_out: Option<String>,
}

/// What a query or a form holds besides `params`.
pub struct Remainder<'a> {
    /// Still encoded.
    pub payload: Option<&'a [u8]>,
    /// If a parameter is not UTF-8: the form without its payload and its keys, and which parameter that is.
    pub fault: Option<(Vec<u8>, String)>,
}

impl Params {
    pub fn guarding(guarded: &'static [&'static str]) -> Self {
        Self { guarded, ..Self::default() }
    }

    /// Takes all fields but the first that has one of `payload_names`, and those that `take_key` returns true for.
    pub fn read<'a>(
        &mut self,
        form: &'a [u8],
        payload_names: &[&str],
        charset: Option<Charset>,
        mut take_key: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<Remainder<'a>, Refusal> {
        if form.is_empty() {
            return Ok(Remainder { payload: None, fault: None });
        }
        let is_payload = |name: &[u8]| form::is_any(name, payload_names);
        let (mut payload, mut bad_name) = (None, None);
        for (name, value) in form::fields(form) {
            if payload.is_none() && is_payload(name) {
                payload = Some(value);
            } else if form::is_any(name, self.guarded) {
                self.left_out.get_or_insert_with(|| String::from_utf8_lossy(name).into());
            } else if self.pairs.len() == MAX_FIELDS {
                return Err(Refusal::TooManyFields);
            } else if !take_key(name, value) {
                match (self.add(name, charset), self.add(value, charset)) {
                    (Some(name), Some(value)) => self.pairs.push((name, value)),
                    _ => bad_name = bad_name.or(Some(&name[..name.len().min(64)])),
                }
            }
        }
        let fault = bad_name.map(|name| {
            let rest = form::without(form, |name, value| {
                is_payload(name) || form::is_any(name, self.guarded) || take_key(name, value)
            });
            (rest, format!("the parameter {} is not UTF-8", String::from_utf8_lossy(name)))
        });
        Ok(Remainder { payload, fault })
    }

    fn add(&mut self, encoded: &[u8], charset: Option<Charset>) -> Option<Range<usize>> {
        let start = self.text.len();
        self.text.reserve(if start == 0 { 256 } else { 0 });
        percent::decode_into(encoded, &mut self.text);
        if let Some(text) = charset.and_then(|charset| charset.decode(&self.text[start..])) {
            self.text.splice(start.., text);
        }
        let added = &self.text[start..];
        (added.is_ascii() || str::from_utf8(added).is_ok()).then_some(start..self.text.len())
    }

    /// Writes `params`, with each name's first value, and `params_repeated`.
    pub fn write(mut self, batch: &mut Batch) {
        let text = |range: &Range<usize>| &self.text[range.clone()];
        let is_first =
            |index: usize| self.pairs[..index].iter().all(|(name, _)| text(name) != text(&self.pairs[index].0));
        // The usual case needs no sorting.
        if self.pairs.len() <= 8 && (1..self.pairs.len()).all(is_first) {
            batch.params = list(&mut batch.text, *b"{}", &self.pairs, |out, (name, value)| {
                json::string(out, text(name));
                out.push(b':');
                json::string(out, text(value));
            });
            return;
        }
        self.pairs.sort_by(|a, b| text(&a.0).cmp(text(&b.0)));
        let mut groups: Vec<_> = self.pairs.chunk_by(|a, b| text(&a.0) == text(&b.0)).collect();
        groups.sort_unstable_by_key(|group| group[0].0.start);

        let out = &mut batch.text;
        batch.params = list(out, *b"{}", &groups, |out, group| {
            json::string(out, text(&group[0].0));
            out.push(b':');
            json::string(out, text(&group[0].1));
        });
        groups.retain(|group| group.len() > 1);
        batch.params_repeated = list(out, *b"{}", &groups, |out, group| {
            json::string(out, text(&group[0].0));
            out.push(b':');
            list(out, *b"[]", group, |out, (_, value)| json::string(out, text(value)));
        });
    }
}

/// Writes the items between brackets, or nothing if there are none.
fn list<T>(out: &mut Vec<u8>, brackets: [u8; 2], items: &[T], write: impl Fn(&mut Vec<u8>, &T)) -> Range<usize> {
    let start = out.len();
    for (index, item) in items.iter().enumerate() {
        out.push(if index == 0 { brackets[0] } else { b',' });
        write(out, item);
    }
    out.extend(items.first().map(|_| brackets[1]));
    start..out.len()
}
