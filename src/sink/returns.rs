//! The records that a sink hands back undelivered, while it goes on with others.

use std::collections::BTreeMap;

use super::Sink;
use crate::journal::{Entries, Entry};

/// Why one destination of a sink, such as a partition or a file, takes no records for now.
pub struct Failure {
    pub destination: String,
    pub cause: String,
}

/// Records that share a cause.
pub struct Returned {
    pub cause: String,
    pub entries: Entries,
}

#[derive(Default)]
pub struct Returns {
    /// To be sent again later, by destination.
    pub deferred: BTreeMap<String, Returned>,
    /// Refused for good, by topic.
    pub refused: BTreeMap<String, Returned>,
}

impl Returns {
    pub fn defer(&mut self, failure: &Failure, entry: Entry) {
        add(&mut self.deferred, &failure.destination, &failure.cause, entry);
    }

    pub fn refuse(&mut self, cause: &str, entry: Entry) {
        add(&mut self.refused, entry.topic, cause, entry);
    }

    pub fn append(&mut self, other: Self) {
        for (own, others) in [(&mut self.deferred, other.deferred), (&mut self.refused, other.refused)] {
            for (name, Returned { cause, entries }) in others {
                entries.iter().for_each(|entry| add(own, &name, &cause, entry));
            }
        }
    }

    /// Gives the sink the deferred records again, as if their destinations had never failed.
    pub(super) fn resend_deferred(&mut self, sink: &mut dyn Sink) {
        if !self.deferred.is_empty() {
            sink.forget_failures();
        }
        for returned in std::mem::take(&mut self.deferred).values() {
            returned.entries.iter().for_each(|entry| sink.send(entry));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.deferred.is_empty() && self.refused.is_empty()
    }

    pub fn size(&self) -> usize {
        self.deferred.values().chain(self.refused.values()).map(|returned| returned.entries.size()).sum()
    }
}

fn add(groups: &mut BTreeMap<String, Returned>, name: &str, cause: &str, entry: Entry) {
    let group = match groups.get_mut(name) {
        Some(group) => group,
        None => groups.entry(name.into()).or_insert(Returned { cause: cause.into(), entries: Entries::default() }),
    };
    group.entries.push(entry);
}
