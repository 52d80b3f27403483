//! Finds the events in JSON text: one, a list, an object that holds a list, or several of those in a row.

use super::scan::{Failure, Scanner, Stop};
use super::{Batch, Event, Limits};
use crate::record::{Fault, Rejection};
use crate::request::Refusal;

/// An object is a batch if it has an array under `list_key`. Its other members are then `common`.
pub fn read(text: &[u8], list_key: Option<&str>, limits: Limits, batch: &mut Batch) -> Result<(), Failure> {
    batch.text.reserve(text.len() + 128);
    let mut scanner = Scanner::new(text, limits.max_depth);
    let mut reader = Reader { batch, max_events: limits.max_events };
    loop {
        match (scanner.peek(), list_key) {
            (Some(b'['), _) => reader.list(&mut scanner, 0),
            (Some(b'{'), Some(list_key)) => reader.object(&mut scanner, list_key),
            _ => reader.event(&mut scanner, 0),
        }
        .map_err(|stop| scanner.failure(stop))?;
        if scanner.peek().is_none() {
            return Ok(());
        }
    }
}

struct Reader<'a> {
    batch: &'a mut Batch,
    max_events: usize,
}

impl Reader<'_> {
    fn push(&mut self, event: Event) -> Result<(), Stop> {
        if self.batch.events.len() == self.max_events {
            return Err(Stop::Refused(Refusal::TooManyEvents));
        }
        self.batch.events.push(event);
        Ok(())
    }

    fn event(&mut self, scanner: &mut Scanner, depth: usize) -> Result<(), Stop> {
        let (json, source) = scanner.copy_value(depth, &mut self.batch.text)?;
        self.push(match source[0] {
            b'{' => Event { json, ..Event::default() },
            _ => Rejection::new(Fault::NotAnObject, "an event must be a JSON object", source).into(),
        })
    }

    fn list(&mut self, scanner: &mut Scanner, depth: usize) -> Result<(), Stop> {
        scanner.each_item(*b"[]", depth, |scanner| self.event(scanner, depth + 1))
    }

    fn object(&mut self, scanner: &mut Scanner, list_key: &str) -> Result<(), Stop> {
        let first_event = self.batch.events.len();
        let (mut members, mut has_list) = (Vec::new(), false);
        scanner.each_item(*b"{}", 0, |scanner| {
            if scanner.peek() != Some(b'"') {
                return Err(Stop::Unexpected);
            }
            let start = members.len();
            members.push(if start == 0 { b'{' } else { b',' });
            let (key, _) = scanner.copy_value(1, &mut members)?;
            scanner.expect(b':')?;
            if &members[key.start + 1..key.end - 1] == list_key.as_bytes() && scanner.peek() == Some(b'[') {
                members.truncate(start);
                has_list = true;
                return self.list(scanner, 1);
            }
            members.push(b':');
            scanner.copy_value(1, &mut members).map(drop)
        })?;
        if has_list && members.is_empty() {
            return Ok(());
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
            self.push(Event { json: object, ..Event::default() })
        }
    }
}
