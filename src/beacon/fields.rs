//! Looks up what an event says of itself, such as its visitor, by a table of where each field is.

use std::borrow::Cow;
use std::ops::Range;

use super::clock::Unit;
use super::paths::{self, Paths};
use super::{Batch, Event};
use crate::record::plain_length;

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Visitor,
    Session,
    User,
    /// `true` if the SDK has been told to store nothing in the browser.
    Cookieless,
    /// The end user's, as a server's SDK passes them on.
    Address,
    Agent,
    Id,
    Name,
    Page,
    /// See `clock::Times`.
    Time,
    SentAt,
    TrustedTime,
    Age,
    /// The value by which a route's `topic_map` chooses.
    Topic,
}

const FIELDS: usize = Field::Topic as usize + 1;

pub type Text<'a> = Option<Cow<'a, str>>;
/// Works a value out from those at some paths, which it asks for by their place in the list.
type Derive = for<'a> fn(&dyn Fn(usize) -> Text<'a>) -> Text<'a>;

pub enum Place {
    /// Member names, joined by dots. It is tried in the event, and then in `common`.
    At(&'static str),
    InCommon(&'static str),
    InParams(&'static str),
    /// From paths in the event.
    By(&'static [&'static str], Derive),
}

/// For each field, the places that may hold it, the best first.
pub type Table = &'static [(Field, &'static [Place])];

/// The objects that are searched.
const EVENT: usize = 0;
const COMMON: usize = 1;
const PARAMS: usize = 2;

/// A `Place`, by the numbers of its paths.
enum Lookup {
    Path { object: usize, number: usize },
    Derived(Vec<usize>, Derive),
}

/// A table, ready for use.
pub struct Fields {
    pub unit: Unit,
    paths: Paths,
    lookups: [Vec<Lookup>; FIELDS],
}

/// The values of one event, of its `common` and of its request's `params`, by the number of their path.
pub struct Found<'a> {
    pub fields: &'a Fields,
    json: &'a [u8],
    /// `json`, checked once. Absent if an event that is not UTF-8 has left bytes in it.
    whole: Option<&'a str>,
    values: [Vec<Range<usize>>; 3],
}

impl Fields {
    /// `own` has a route's paths, which come instead of the table's places for their fields.
    pub fn new(table: Table, unit: Unit, own: &[(Field, &str)]) -> Self {
        let unit = if own.iter().any(|(field, _)| *field == Field::Time) { Unit::Any } else { unit };
        let mut fields = Self { unit, paths: Paths::default(), lookups: Default::default() };
        for &(field, places) in table.iter().filter(|(field, _)| own.iter().all(|(other, _)| other != field)) {
            for place in places {
                match place {
                    Place::At(path) => fields.add(field, path, &[EVENT, COMMON]),
                    Place::InCommon(path) => fields.add(field, path, &[COMMON]),
                    Place::InParams(name) => fields.add(field, name, &[PARAMS]),
                    Place::By(paths, derive) => {
                        let numbers = paths.iter().map(|path| fields.paths.add(path.split('.'))).collect();
                        fields.lookups[field as usize].push(Lookup::Derived(numbers, *derive));
                    }
                }
            }
        }
        own.iter().for_each(|&(field, path)| fields.add(field, path, &[EVENT, COMMON]));
        fields
    }

    fn add(&mut self, field: Field, path: &str, objects: &[usize]) {
        let numbers: Vec<_> = self.paths.add_dotted(path).collect();
        // An id in `common` is the batch's, and would make its events pass for repeats of each other.
        for &object in objects.iter().filter(|&&object| field != Field::Id || object == EVENT) {
            self.lookups[field as usize].extend(numbers.iter().map(|&number| Lookup::Path { object, number }));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.paths.len() == 0
    }

    /// Visits each event with its fields, which are all found in one pass over it.
    pub fn each(&self, Batch { text, events, params, .. }: &mut Batch, mut visit: impl FnMut(&mut Event, &Found)) {
        let mut found = Found {
            fields: self,
            json: text,
            whole: simdutf8::basic::from_utf8(text).ok(),
            values: Default::default(),
        };
        found.search(PARAMS, params);
        for group in events.chunk_by_mut(|a, b| a.common == b.common) {
            found.search(COMMON, &group[0].common);
            for event in group {
                found.search(EVENT, &event.json);
                visit(event, &found);
            }
        }
    }
}

/// The paths that a table has for a field, to edit it by.
pub fn paths_of(table: Table, field: Field) -> Paths {
    let places = table.iter().filter(|(each, _)| *each == field).flat_map(|(_, places)| *places);
    Paths::dotted(places.filter_map(|place| if let Place::At(path) = place { Some(*path) } else { None }))
}

impl<'a> Found<'a> {
    fn search(&mut self, object: usize, place: &Range<usize>) {
        let values = &mut self.values[object];
        values.clear();
        values.resize(self.fields.paths.len(), 0..0);
        self.fields.paths.find(self.json, place, |number, member| {
            if values[number].is_empty() {
                values[number] = member.value;
            }
        });
    }

    fn value(&self, object: usize, number: usize) -> &'a [u8] {
        &self.json[self.values[object][number].clone()]
    }

    #[inline]
    fn text_at(&self, object: usize, number: usize) -> Text<'a> {
        let Range { start, end } = self.values[object][number];
        // Most places are empty, and most others hold a string with no escape.
        let is_plain = || self.json[start] == b'"' && start + plain_length(&self.json[start + 1..]) + 2 == end;
        match self.whole {
            _ if start == end => None,
            Some(whole) if is_plain() => Some(whole[start + 1..end - 1].into()),
            _ => paths::text(&self.json[start..end]),
        }
    }

    #[inline]
    fn text(&self, lookup: &Lookup) -> Text<'a> {
        match lookup {
            Lookup::Path { object, number } => self.text_at(*object, *number),
            Lookup::Derived(numbers, derive) => derive(&|index| self.text_at(EVENT, numbers[index])),
        }
    }

    /// What `read` makes of the best string, number or boolean that it takes for the field.
    pub fn first<T>(&self, field: Field, mut read: impl FnMut(Cow<'a, str>) -> Option<T>) -> Option<T> {
        self.fields.lookups[field as usize].iter().find_map(|lookup| read(self.text(lookup)?))
    }

    pub fn find(&self, field: Field, is_usable: impl Fn(&str) -> bool) -> Text<'a> {
        self.first(field, |text| is_usable(&text).then_some(text))
    }

    /// The best string that is not empty, as JSON. Empty if there is none.
    pub fn string(&self, field: Field) -> Cow<'a, [u8]> {
        let as_json = |lookup: &Lookup| match lookup {
            Lookup::Path { object, number } => self.value(*object, *number).into(),
            Lookup::Derived(..) => {
                self.text(lookup).and_then(|text| serde_json::to_vec(&text).ok()).unwrap_or_default().into()
            }
        };
        let mut values = self.fields.lookups[field as usize].iter().map(as_json);
        values.find(|json: &Cow<[u8]>| matches!(json[..], [b'"', _, .., b'"'])).unwrap_or_default()
    }
}
