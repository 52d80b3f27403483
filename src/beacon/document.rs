//! Finds the events in JSON text: one, a list, an object that holds a list, or several of those in a row.
//!
//! A bad line, or a bad event in a sound list, is rejected by itself.

use super::batch::Shape;
use super::scan::{Failure, Scanner, Stop};
use super::{Batch, Event, Limits};
use crate::record::{Fault, Rejection};
use crate::request::Refusal;

/// The member whose array makes an object a batch. The object's other members are then `common`.
#[derive(Clone, Copy)]
pub struct List {
    pub name: &'static str,
    /// An event may have a member of this name too. No SDK's has.
    pub may_be_own: bool,
}

/// Fails, with no events, if the text is broken and holds no sound one.
pub fn read(text: &[u8], list: Option<List>, limits: Limits, batch: &mut Batch) -> Result<(), Failure> {
    batch.text.reserve(text.len() + 128);
    let is_utf8 = simdutf8::basic::from_utf8(text).is_ok();
    let mut reader = Reader { batch, list, limits, is_utf8, first_fault: None };
    if let Err((line, failure)) = reader.values(text) {
        reader.lines(&text[line..], failure)?;
    }
    match reader.first_fault.filter(|_| batch.events.iter().all(|event| event.rejection.is_some())) {
        Some((fault, detail)) => {
            batch.events.clear();
            Err(Failure::Undecodable(fault, detail))
        }
        None => Ok(()),
    }
}

struct Reader<'a> {
    batch: &'a mut Batch,
    list: Option<List>,
    limits: Limits,
    is_utf8: bool,
    first_fault: Option<(Fault, String)>,
}

impl Reader<'_> {
    /// On a failure it takes back the events of the line where the broken value starts, and says where that is.
    fn values(&mut self, text: &[u8]) -> Result<(), (usize, Failure)> {
        let mut scanner = Scanner::new(text, self.limits.max_depth);
        let (mut line, mut events_before) = (0, self.batch.events.len());
        loop {
            let read = match (scanner.peek(), self.list) {
                (Some(b'['), _) => {
                    self.batch.shape = Shape::List;
                    self.list(&mut scanner, 0)
                }
                (Some(b'{'), Some(list)) => self.object(&mut scanner, list),
                _ => self.event(&mut scanner, 0),
            };
            if let Err(stop) = read {
                self.batch.events.truncate(events_before);
                return Err((line, scanner.failure(stop)));
            }
            let end = scanner.at;
            if scanner.peek().is_none() {
                return Ok(());
            }
            if text[end..scanner.at].contains(&b'\n') {
                (line, events_before) = (scanner.at, self.batch.events.len());
            }
        }
    }

    /// Reads on from a line that is broken. Broken lines that follow each other make one rejected event.
    fn lines(&mut self, text: &[u8], failure: Failure) -> Result<(), Refusal> {
        let (mut broken, mut start) = (Some((0, failure.detail()?)), 0);
        let mut lines = text.split_inclusive(|&byte| byte == b'\n');
        let mut previous = lines.next().unwrap_or_default();
        start += previous.len();
        for line in lines {
            let first_event = self.batch.events.len();
            let read = match line {
                _ if line.trim_ascii().is_empty() => None,
                [b'{' | b'[', ..] if !is_continued(previous) => Some(self.values(line).map_err(|(_, failure)| failure)),
                _ => Some(Err(Failure::Undecodable(Fault::InvalidJson, "the line starts no event".into()))),
            };
            previous = if read.is_some() { line } else { previous };
            match read {
                Some(Err(failure)) => _ = broken.get_or_insert((start, failure.detail()?)),
                Some(Ok(())) if let Some((from, detail)) = broken.take() => {
                    self.reject(detail, &text[from..start])?;
                    self.batch.events[first_event..].rotate_right(1);
                }
                _ => {}
            }
            start += line.len();
        }
        broken.map_or(Ok(()), |(from, detail)| self.reject(detail, &text[from..]))
    }

    #[inline(always)]
    fn push(&mut self, event: Event) -> Result<(), Refusal> {
        if self.batch.events.len() == self.limits.max_events {
            return Err(Refusal::TooManyEvents);
        }
        self.batch.events.push(event);
        Ok(())
    }

    fn reject(&mut self, detail: String, source: &[u8]) -> Result<(), Refusal> {
        let (fault, detail) = match str::from_utf8(source) {
            Ok(_) => (Fault::InvalidJson, detail),
            Err(error) => (Fault::InvalidUtf8, format!("not UTF-8 at byte {}", error.valid_up_to())),
        };
        self.push(Rejection::new(fault, &detail, source.trim_ascii_end()).into())?;
        self.first_fault.get_or_insert((fault, detail));
        Ok(())
    }

    fn is_text(&self, source: &[u8]) -> bool {
        self.is_utf8 || str::from_utf8(source).is_ok()
    }

    fn event(&mut self, scanner: &mut Scanner, depth: usize) -> Result<(), Stop> {
        let start = *scanner;
        Ok(match scanner.copy_value(depth, &mut self.batch.text) {
            Ok((_, source)) if !self.is_text(source) => self.reject(String::new(), source),
            Ok((json, [b'{', ..])) => self.push(Event { json, ..Event::default() }),
            Ok((_, source)) => {
                self.push(Rejection::new(Fault::NotAnObject, "an event must be a JSON object", source).into())
            }
            Err(Stop::Unexpected) if depth > 0 => {
                let (detail, mut skipping) = (scanner.failure(Stop::Unexpected).detail()?, start);
                let source = skipping.skip_object().ok_or(Stop::Unexpected)?;
                *scanner = skipping;
                self.reject(detail, source)
            }
            Err(stop) => return Err(stop),
        }?)
    }

    fn list(&mut self, scanner: &mut Scanner, depth: usize) -> Result<(), Stop> {
        scanner.each_item(*b"[]", depth, |scanner| self.event(scanner, depth + 1))
    }

    fn object(&mut self, scanner: &mut Scanner, list: List) -> Result<(), Stop> {
        let (start, first_event) = (scanner.at, self.batch.events.len());
        let (mut members, mut has_list) = (Vec::new(), false);
        scanner.each_item(*b"{}", 0, |scanner| {
            if scanner.peek() != Some(b'"') {
                return Err(Stop::Unexpected);
            }
            let start = members.len();
            members.push(if start == 0 { b'{' } else { b',' });
            let (key, _) = scanner.copy_value(1, &mut members)?;
            scanner.expect(b':')?;
            let is_list = &members[key.start + 1..key.end - 1] == list.name.as_bytes() && scanner.peek() == Some(b'[');
            if is_list && !(list.may_be_own && holds_only_values(*scanner)) {
                members.truncate(start);
                (has_list, self.batch.shape) = (true, Shape::Member(list.name));
                return self.list(scanner, 1);
            }
            members.push(b':');
            scanner.copy_value(1, &mut members).map(drop)
        })?;
        if has_list && members.is_empty() {
            return Ok(());
        }
        if !self.is_text(&members) {
            self.batch.events.truncate(first_event);
            return Ok(self.reject(String::new(), scanner.since(start))?);
        }
        if has_list && list.may_be_own && self.batch.events.len() == first_event {
            let detail = format!("it is an event with an empty `{}`, or a batch with no events", list.name);
            return Ok(self.push(Rejection::new(Fault::AmbiguousList, &detail, scanner.since(start)).into())?);
        }

        let text = &mut self.batch.text;
        let start = text.len();
        text.extend_from_slice(if members.is_empty() { b"{" } else { &members });
        text.push(b'}');
        let object = start..text.len();
        if has_list {
            self.batch.events[first_event..].iter_mut().for_each(|event| event.common = object.clone());
            Ok(())
        } else {
            Ok(self.push(Event { json: object, ..Event::default() })?)
        }
    }
}

/// Whether the next line goes on with this one's list or member. By itself it would pass for an event.
fn is_continued(line: &[u8]) -> bool {
    match line.trim_ascii_end() {
        [.., b'['] | [.., b'}' | b']', b','] => true,
        [first, .., b':'] => *first != b'{',
        _ => false,
    }
}

/// Whether the array that starts here has items, and no object among them.
fn holds_only_values(mut scanner: Scanner) -> bool {
    let mut items = Vec::new();
    let walked = scanner.each_item(*b"[]", 1, |scanner| match scanner.peek() {
        Some(b'{') => Err(Stop::Unexpected),
        _ => scanner.copy_value(2, &mut items).map(drop),
    });
    walked.is_ok() && !items.is_empty()
}
