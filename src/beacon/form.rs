//! Reads a query or a form into the record's `params`, setting its payload field apart.

use std::ops::Range;

use super::scan::Failure;
use super::{Batch, percent};
use crate::record::{Fault, json};
use crate::request::Refusal;

/// More than fit in a request's head. It bounds the list that a compressed `a&a&a…` would make.
const MAX_FIELDS: usize = 1 << 16;

#[derive(Default)]
pub struct Params {
    text: Vec<u8>,
    /// Names and values in `text`, in the order sent.
    pairs: Vec<(Range<usize>, Range<usize>)>,
}

/// The names and values, still encoded.
pub fn fields(form: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut start = 0;
    let fields = memchr::memchr_iter(b'&', form).chain([form.len()]);
    let fields = fields.map(move |end| &form[std::mem::replace(&mut start, end + 1)..end]);
    fields.filter(|field| !field.is_empty()).map(name_and_value)
}

#[inline]
fn name_and_value(field: &[u8]) -> (&[u8], &[u8]) {
    match memchr::memchr(b'=', field) {
        Some(equals) => (&field[..equals], &field[equals + 1..]),
        None => (field, &[][..]),
    }
}

/// The form as it is, less the fields that `take` returns true for.
pub fn without(form: &[u8], mut take: impl FnMut(&[u8], &[u8]) -> bool) -> Vec<u8> {
    let mut rest = Vec::new();
    for field in form.split(|&byte| byte == b'&') {
        let (name, value) = name_and_value(field);
        if !take(name, value) {
            rest.extend_from_slice(field);
            rest.push(b'&');
        }
    }
    rest.pop();
    rest
}

pub fn has_field(form: &[u8], names: &[&[u8]]) -> bool {
    fields(form).any(|(name, _)| names.contains(&name))
}

/// Returns the first field that has one of `payload_names`, still encoded. All others join `params`.
pub fn read<'a>(form: &'a [u8], payload_names: &[&[u8]], params: &mut Params) -> Result<Option<&'a [u8]>, Failure> {
    let (mut payload, mut failure) = (None, None);
    for (name, value) in fields(form) {
        if payload.is_none() && payload_names.contains(&name) {
            payload = Some(value);
        } else if params.pairs.len() == MAX_FIELDS {
            return Err(Refusal::TooManyFields.into());
        } else if let (Some(name), Some(value)) = (params.add(name), params.add(value)) {
            params.pairs.push((name, value));
        } else {
            failure.get_or_insert_with(|| {
                let name = String::from_utf8_lossy(&name[..name.len().min(64)]);
                Failure::Undecodable(Fault::InvalidUtf8, format!("the parameter {name} is not UTF-8"))
            });
        }
    }
    failure.map_or(Ok(payload), Err)
}

impl Params {
    fn add(&mut self, encoded: &[u8]) -> Option<Range<usize>> {
        let start = self.text.len();
        self.text.reserve(encoded.len().max(if start == 0 { 128 } else { 0 }));
        percent::decode_into(encoded, &mut self.text);
        str::from_utf8(&self.text[start..]).ok().map(|_| start..self.text.len())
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
