//! Looks up what an event says of itself, such as its visitor, by a table of where each field is.

use std::borrow::Cow;
use std::ops::Range;

use super::paths::{self, Paths};
use super::{Batch, Event};

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Visitor,
    /// The value by which a route's `topic_map` chooses.
    Topic,
}

/// For each field, the paths that may hold it, the best first. Each is tried in the event, and then in `common`.
pub type Table = &'static [(Field, &'static [&'static str])];

/// A table, ready for use.
#[derive(Default)]
pub struct Fields {
    paths: Paths,
    places: Vec<(Field, usize)>,
}

const EVENT: usize = 0;
const COMMON: usize = 1;

/// The values of one event and of its `common`, by the number of their path.
pub struct Found<'a> {
    fields: &'a Fields,
    json: &'a [u8],
    values: [Vec<Range<usize>>; 2],
}

impl Fields {
    /// `own` has a route's member names, which take the place of the table's paths for their fields.
    pub fn new(table: Table, own: &[(Field, &str)]) -> Self {
        let mut fields = Self::default();
        for &(field, paths) in table.iter().filter(|(field, _)| own.iter().all(|(other, _)| other != field)) {
            fields.places.extend(paths.iter().map(|path| (field, fields.paths.add(path.split('.')))));
        }
        fields.places.extend(own.iter().map(|&(field, name)| (field, fields.paths.add([name]))));
        fields
    }

    /// Visits each event with its fields, which are all found in one pass over it.
    pub fn each(&self, Batch { text, events, .. }: &mut Batch, mut visit: impl FnMut(&mut Event, &Found)) {
        if self.places.is_empty() {
            return;
        }
        let mut found = Found { fields: self, json: text, values: Default::default() };
        for group in events.chunk_by_mut(|a, b| a.common == b.common) {
            found.search(COMMON, &group[0].common);
            for event in group {
                found.search(EVENT, &event.json);
                visit(event, &found);
            }
        }
    }
}

impl Found<'_> {
    fn search(&mut self, side: usize, object: &Range<usize>) {
        let values = &mut self.values[side];
        values.clear();
        values.resize(self.fields.paths.len(), 0..0);
        self.fields.paths.find(self.json, object, |number, member| {
            if values[number].is_empty() {
                values[number] = member.value;
            }
        });
    }

    /// Each string, number or boolean that may be the field, the best first.
    pub fn texts(&self, field: Field) -> impl Iterator<Item = Cow<'_, str>> {
        let numbers = self.fields.places.iter().filter(move |(each, _)| *each == field).map(|(_, number)| *number);
        let values = numbers.flat_map(|number| self.values.iter().map(move |side| side[number].clone()));
        values.filter_map(|value| paths::text(&self.json[value]))
    }
}
