//! What an import has to say besides the config: what it refuses, what it drops, and what is left to the operator.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;

use super::syntax::{Directive, Place};

/// Sets, because an inherited directive is met once for each location.
#[derive(Default)]
pub struct Report {
    refusals: RefCell<BTreeSet<(Place, String)>>,
    notes: RefCell<BTreeSet<(Place, String)>>,
    dropped: RefCell<BTreeSet<String>>,
}

impl Report {
    pub fn refuse(&self, directive: &Directive, why: impl Display) {
        self.refuse_at(&directive.place, format!("{}: {why}", directive.name));
    }

    pub fn refuse_at(&self, place: &Place, message: String) {
        self.refusals.borrow_mut().insert((place.clone(), message));
    }

    pub fn note(&self, directive: &Directive, what: impl Display) {
        self.notes.borrow_mut().insert((directive.place.clone(), format!("{}: {what}", directive.name)));
    }

    pub fn drop(&self, name: &str) {
        self.dropped.borrow_mut().insert(name.into());
    }

    pub fn refusals(&self) -> Vec<String> {
        lines(&self.refusals.borrow())
    }

    /// The notes, and last the dropped directives.
    pub fn remarks(&self) -> Vec<String> {
        let dropped = Vec::from_iter(self.dropped.borrow().iter().cloned()).join(", ");
        let dropped = (!dropped.is_empty()).then(|| format!("Dropped, as tuning or as not needed here: {dropped}"));
        lines(&self.notes.borrow()).into_iter().chain(dropped).collect()
    }
}

fn lines(messages: &BTreeSet<(Place, String)>) -> Vec<String> {
    messages.iter().map(|(place, message)| format!("{place}: {message}")).collect()
}
