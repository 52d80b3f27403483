//! A worker's way into the journal, and what counts and shows the records that pass.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Instant;

use super::Source;
use crate::beacon::Batch;
use crate::journal::{Commit, Entries, Full, Writer};
use crate::logging::Throttle;
use crate::metrics::{Metric, Tally};
use crate::record::{Fault, Frame};
use crate::request::Refusal;
use crate::tail::{Kind, Tap};
use crate::units::KIB;

const OPTED_OUT: Metric = Metric::new("requests_opted_out_total", "Requests left unrecorded at their client's wish.");
const ACCEPTED: Metric = Metric::new("events_accepted_total", "Records committed, not counting rejected ones.");
const REJECTED: Metric = Metric::new("events_rejected_total", "Records committed to a rejected topic, by reason.");

/// Only a commit above this size may wait for room.
const MAY_WAIT_ABOVE: usize = 256 * KIB;

/// In seconds.
const RETRY_AFTER: RangeInclusive<u64> = 5..=600;

pub enum Unstored {
    /// Nothing has changed, and the commit may be tried again once the journal admits so many bytes.
    MustWait(usize),
    Refused(Refusal),
}

pub struct Store {
    pub writer: RefCell<Writer>,
    pub tap: RefCell<Tap>,
    pub(super) frame: RefCell<Frame>,
    pub(super) opted_out: Tally,
    /// Since when no commit has found room.
    full_since: Cell<Option<Instant>>,
    accepted: Tally,
    rejected: Vec<Tally>,
    by_source: RefCell<BTreeMap<*const Source, [Tally; 2]>>,
}

impl Store {
    pub fn new(writer: Writer) -> Self {
        Self {
            writer: RefCell::new(writer),
            tap: RefCell::default(),
            frame: RefCell::default(),
            opted_out: OPTED_OUT.tally(),
            full_since: Cell::default(),
            accepted: ACCEPTED.tally(),
            rejected: Fault::ALL.iter().map(|fault| REJECTED.labelled("reason", fault.code())).collect(),
            by_source: RefCell::default(),
        }
    }

    /// Commits what `fill` pushes, which takes `size` bytes, and the outbox: all or nothing. A rejected record in
    /// the outbox has its `Fault` as its tag.
    pub fn commit(
        &self,
        size: usize,
        fill: impl FnOnce(&mut Commit),
        outbox: &Entries,
        may_wait: bool,
    ) -> Result<(), Unstored> {
        let size = size + outbox.size();
        if size == 0 {
            return Ok(());
        }
        let committed = self.writer.borrow_mut().commit(size, |commit| {
            fill(commit);
            for (entry, fault) in outbox.iter().zip(outbox.tags()) {
                commit.push(entry.topic, entry.key, entry.time, &[entry.payload]);
                let kind = if fault.is_some() { Kind::Rejected } else { Kind::Accepted };
                self.tap.borrow_mut().offer(kind, entry.time, entry.topic, &[entry.payload]);
            }
        });
        if committed.is_ok() {
            for fault in outbox.tags() {
                fault.map_or(&self.accepted, |fault| &self.rejected[usize::from(fault)]).add(1);
            }
        }
        match committed {
            Ok(()) => {
                self.full_since.set(None);
                Ok(())
            }
            Err(Full::Limit) if may_wait && size > MAY_WAIT_ABOVE => Err(Unstored::MustWait(size)),
            Err(full) => {
                self.full_since.update(|since| since.or_else(|| Some(Instant::now())));
                static LOG: Throttle = Throttle::new();
                let refusal =
                    if matches!(full, Full::Never(_)) { Refusal::CommitTooLarge } else { Refusal::JournalFull };
                if LOG.allows() {
                    tracing::warn!("answering {}, with no room for {size} bytes: {full}", refusal.status().as_u16());
                }
                Err(Unstored::Refused(refusal))
            }
        }
    }

    /// It grows with the outage, because PostHog's mobile SDKs drop their whole queue at the fourth failure in a row.
    pub fn retry_after(&self) -> u64 {
        let outage = self.full_since.get().map_or(0, |since| since.elapsed().as_secs());
        (4 * outage).clamp(*RETRY_AFTER.start(), *RETRY_AFTER.end())
    }

    /// The outbox is in the totals already, but not in its source's.
    pub(super) fn count(&self, batch: &Batch, source: Option<&'static Source>, outbox: &Entries) {
        let rejections = batch.events.iter().filter_map(|event| event.rejection.as_ref());
        let rejected = rejections.inspect(|rejection| self.rejected[rejection.fault as usize].add(1)).count();
        let accepted = batch.events.iter().filter(|event| !event.is_dropped).count() - rejected;
        self.accepted.add(accepted);
        if let Some(source) = source.filter(|source| !source.name.is_empty()) {
            let (mut by_source, rejected_messages) = (self.by_source.borrow_mut(), outbox.tags().flatten().count());
            let [all_accepted, all_rejected] = by_source.entry(source).or_insert_with(|| source.new_tallies());
            all_accepted.add(accepted + outbox.len() - rejected_messages);
            all_rejected.add(rejected + rejected_messages);
        }
    }
}
