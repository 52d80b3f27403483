//! One sink's way through one stream.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Subscription;
use super::damage;
use super::format::{self, Entry, HEADER};
use super::stream::{Loaded, Segment, Stream};

const RETRY: Duration = Duration::from_secs(1);

pub struct Cursor {
    stream: Arc<Stream>,
    slot: usize,
    /// How far the sink has been given entries. The stream knows how far it has confirmed.
    position: u64,
    /// The entries of the unmapped segment being read, by its base.
    loaded: Option<(u64, Vec<u8>)>,
    /// When a segment last failed to load.
    failed_at: Option<Instant>,
}

impl Cursor {
    pub(super) fn all(stream: &Arc<Stream>) -> impl Iterator<Item = Self> {
        stream.slots.iter().enumerate().map(move |(slot, saved)| Self {
            stream: stream.clone(),
            slot,
            position: saved.position.load(Relaxed),
            loaded: None,
            failed_at: None,
        })
    }

    pub fn subscription(&self) -> &Subscription {
        &self.stream.slots[self.slot].subscription
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    fn confirmed(&self) -> u64 {
        self.stream.slots[self.slot].position.load(Relaxed)
    }

    pub fn is_adopted(&self) -> bool {
        self.stream.is_adopted
    }

    /// Whether it has a copy of a segment on the heap.
    pub fn holds_segment(&self) -> bool {
        self.loaded.is_some()
    }

    /// Whether the sink has confirmed all that this stream will ever hold.
    pub fn is_finished(&self) -> bool {
        self.is_adopted() && self.stream.segment_at(self.confirmed()).is_none()
    }

    /// `records` is how many the sink was given since the position that it last confirmed.
    pub fn confirm(&self, position: u64, records: usize) {
        self.stream.confirm(self.slot, position, records);
    }

    /// Goes back to the confirmed position.
    pub fn rewind(&mut self) {
        (self.position, self.loaded) = (self.confirmed(), None);
    }

    /// Passes about `budget` bytes of the stream, giving `take` the entries that the sink subscribes to.
    /// Returns whether more may be waiting. After a failure it stays where it is, and rests a while.
    pub fn read(&mut self, budget: usize, mut take: impl FnMut(Entry)) -> io::Result<bool> {
        let Some(segment) = self.stream.segment_at(self.position) else { return Ok(false) };
        if segment.mapped.is_none() && self.loaded.as_ref().is_none_or(|(base, _)| *base != segment.base) {
            if self.failed_at.is_some_and(|at| at.elapsed() < RETRY) {
                return Ok(false);
            }
            let loaded = self.load(&segment).inspect_err(|_| self.failed_at = Some(Instant::now()))?;
            let Some(entries) = loaded else { return Ok(true) };
            self.loaded = Some((segment.base, entries));
        }
        let entries = match (&segment.mapped, &self.loaded) {
            (Some(mapped), _) => mapped.entries(),
            (None, loaded) => &loaded.as_ref().expect("loaded above").1,
        };

        let first = segment.base + HEADER as u64;
        let start = self.position.saturating_sub(first) as usize;
        let seed = format::seed(&self.stream.name, segment.base);
        let subscription = self.subscription();
        let mut at = start;
        while at < entries.len() && at - start < budget {
            at += if let Some((entry, size)) = format::read_entry(&entries[at..], seed) {
                if subscription.takes(entry.topic) {
                    take(entry);
                }
                size
            } else {
                let length = format::damage_length(&entries[at..], seed);
                damage::report(&self.stream, first + at as u64, &entries[at..at + length]);
                length
            };
        }

        let has_more = segment.sealed || at - start >= budget;
        if segment.sealed && at >= entries.len() {
            self.position = segment.limit;
            self.loaded = None;
        } else {
            self.position = first + at as u64;
        }
        Ok(has_more)
    }

    /// `None` if the segment has just spilled.
    fn load(&self, segment: &Segment) -> io::Result<Option<Vec<u8>>> {
        match self.stream.load(segment) {
            Ok(Some(Loaded { entries, cut_at: Some(position) })) => {
                // Another sink may have met it first, and moved it.
                if !damage::kept_path(&self.stream, segment).exists() {
                    damage::report(&self.stream, position, &[]);
                }
                Ok(Some(entries))
            }
            Ok(loaded) => Ok(loaded.map(|loaded| loaded.entries)),
            Err(error) if damage::is_lasting(&error) && damage::keep_unread(&self.stream, segment, &error).is_ok() => {
                Ok(Some(Vec::new()))
            }
            Err(error) => {
                let path = self.stream.path(segment.tier, segment.base);
                Err(io::Error::other(format!("cannot read {}: {error}", path.display())))
            }
        }
    }
}
