//! One sink's way through one stream.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, io};

use super::Subscription;
use super::damage;
use super::format::{self, Entry, HEADER};
use super::stream::{Segment, Stream};

pub struct Cursor {
    stream: Arc<Stream>,
    slot: usize,
    /// How far the sink has been given entries. The stream knows how far it has confirmed.
    position: u64,
    /// The entries of the unmapped segment being read, by its base.
    loaded: Option<(u64, Vec<u8>)>,
    /// Nothing more will be written to an adopted stream.
    adopted: bool,
}

impl Cursor {
    pub(super) fn all(stream: &Arc<Stream>, adopted: bool) -> impl Iterator<Item = Self> {
        stream.slots.iter().enumerate().map(move |(slot, saved)| Self {
            stream: stream.clone(),
            slot,
            position: saved.position.load(Relaxed),
            loaded: None,
            adopted,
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

    /// Whether the sink has confirmed all that this stream will ever hold.
    pub fn is_finished(&self) -> bool {
        self.adopted && self.stream.segment_at(self.confirmed()).is_none()
    }

    pub fn confirm(&self, position: u64) {
        self.stream.confirm(self.slot, position);
    }

    /// Goes back to the confirmed position.
    pub fn rewind(&mut self) {
        self.position = self.confirmed();
    }

    /// Passes about `budget` bytes of the stream, giving `take` the entries that the sink subscribes to.
    /// Returns whether more may be waiting.
    pub fn read(&mut self, budget: usize, mut take: impl FnMut(Entry)) -> io::Result<bool> {
        let Some(segment) = self.stream.segment_at(self.position) else { return Ok(false) };
        if segment.mapped.is_none() && self.loaded.as_ref().is_none_or(|(base, _)| *base != segment.base) {
            let Some(entries) = self.load(&segment)? else { return Ok(true) };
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

    /// Reads a segment's entries from its file, which may be cut short or gone. `None` if it has just spilled.
    fn load(&self, segment: &Segment) -> io::Result<Option<Vec<u8>>> {
        let read = fs::read(self.stream.path(segment.tier, segment.base));
        if self.stream.segment_at(segment.base).is_none_or(|now| now.tier != segment.tier) {
            return Ok(None);
        }
        let mut bytes = match read {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        // Without a sound header, the checksums alone say what is an entry.
        let end = format::committed_end(&bytes).unwrap_or(bytes.len().max(HEADER));
        if bytes.len() < end {
            damage::report(&self.stream, segment.base + bytes.len() as u64, &[]);
        }
        bytes.truncate(end);
        bytes.drain(..HEADER.min(bytes.len()));
        Ok(Some(bytes))
    }
}
