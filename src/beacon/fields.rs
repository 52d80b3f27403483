//! Looks up what an event says of itself, such as its visitor, by a table of where each field is.

use std::borrow::Cow;
use std::ops::Range;

use super::paths::{self, Paths};
use super::{Batch, Event};

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Visitor,
    Session,
    User,
    /// `true` if the SDK has been told to store nothing in the browser.
    Cookieless,
    /// The end user's, as a server's SDK passes it on.
    Address,
    /// The value by which a route's `topic_map` chooses.
    Topic,
}

pub type Text<'a> = Option<Cow<'a, str>>;
/// Works a value out from those at some paths, which it asks for by their place in the list.
type Derive = for<'a> fn(&dyn Fn(usize) -> Text<'a>) -> Text<'a>;

pub enum Place {
    /// Member names, joined by dots. It is tried in the event, and then in `common`.
    At(&'static str),
    By(&'static [&'static str], Derive),
}

/// For each field, the places that may hold it, the best first.
pub type Table = &'static [(Field, &'static [Place])];

/// A `Place`, by the numbers of its paths.
enum Source {
    Path(usize),
    Derived(Vec<usize>, Derive),
}

/// A table, ready for use.
#[derive(Default)]
pub struct Fields {
    paths: Paths,
    sources: Vec<(Field, Source)>,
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
    /// `own` has a route's paths, which come instead of the table's places for their fields.
    pub fn new(table: Table, own: &[(Field, &str)]) -> Self {
        let mut fields = Self::default();
        for &(field, places) in table.iter().filter(|(field, _)| own.iter().all(|(other, _)| other != field)) {
            for place in places {
                match place {
                    Place::At(path) => fields.add(field, path),
                    Place::By(paths, derive) => {
                        let numbers = paths.iter().map(|path| fields.paths.add(path.split('.'))).collect();
                        fields.sources.push((field, Source::Derived(numbers, *derive)));
                    }
                }
            }
        }
        own.iter().for_each(|&(field, path)| fields.add(field, path));
        fields
    }

    fn add(&mut self, field: Field, path: &str) {
        self.sources.extend(self.paths.add_dotted(path).map(|number| (field, Source::Path(number))));
    }

    /// Visits each event with its fields, which are all found in one pass over it.
    pub fn each(&self, Batch { text, events, .. }: &mut Batch, mut visit: impl FnMut(&mut Event, &Found)) {
        if self.sources.is_empty() {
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

/// The paths that a table has for a field, to edit it by.
pub fn paths_of(table: Table, field: Field) -> Paths {
    let mut paths = Paths::default();
    for place in table.iter().filter(|(each, _)| *each == field).flat_map(|(_, places)| *places) {
        if let Place::At(path) = place {
            paths.add_dotted(path).for_each(drop);
        }
    }
    paths
}

impl<'a> Found<'a> {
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

    fn text(&self, side: usize, number: usize) -> Text<'a> {
        paths::text(&self.json[self.values[side][number].clone()])
    }

    /// The best string, number or boolean that may be the field, of those that `is_usable`.
    pub fn find(&self, field: Field, is_usable: impl Fn(&str) -> bool) -> Text<'a> {
        let usable = |text: Text<'a>| text.filter(|text| is_usable(text));
        let mut sources = self.fields.sources.iter().filter(|(each, _)| *each == field);
        sources.find_map(|(_, source)| match source {
            Source::Path(number) => usable(self.text(EVENT, *number)).or_else(|| usable(self.text(COMMON, *number))),
            Source::Derived(numbers, derive) => usable(derive(&|index| self.text(EVENT, numbers[index]))),
        })
    }
}
