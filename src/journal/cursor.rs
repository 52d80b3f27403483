//! One sink's read position in one stream.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::folders::Tier;
use super::format::Entry;
use super::reader::{Found, Progress, Reader};
use super::stream::Stream;
use super::{Subscription, damage};

pub struct Cursor {
    stream: Arc<Stream>,
    slot: usize,
    /// How far the sink has been given entries. The stream knows how far it has confirmed.
    reader: Reader,
}

impl Cursor {
    pub(super) fn new(stream: &Arc<Stream>, slot: usize) -> Self {
        Self { stream: stream.clone(), slot, reader: Reader::at(stream.slots[slot].position.load(Relaxed)) }
    }

    pub(super) fn all(stream: &Arc<Stream>) -> impl Iterator<Item = Self> {
        (0..stream.slots.len()).map(move |slot| Self::new(stream, slot))
    }

    pub fn subscription(&self) -> &Subscription {
        &self.stream.slots[self.slot].subscription
    }

    pub fn position(&self) -> u64 {
        self.reader.position
    }

    fn confirmed(&self) -> u64 {
        self.stream.slots[self.slot].position.load(Relaxed)
    }

    pub fn is_adopted(&self) -> bool {
        self.stream.is_adopted
    }

    /// Whether the stream holds records that were moved out of the way of others.
    pub fn is_waiting(&self) -> bool {
        self.stream.is_waiting
    }

    /// Whether the sink has confirmed all that this stream will ever hold.
    pub fn is_finished(&self) -> bool {
        self.is_adopted() && self.stream.segment_at(self.confirmed()).is_none()
    }

    /// `records` is how many the sink was given since the position that it last confirmed.
    pub fn confirm(&self, position: u64, records: usize) {
        self.stream.confirm(self.slot, position, records);
    }

    /// For the next moment, all streams move their records to disk as they come.
    pub fn ask_for_disk(&self) {
        self.stream.space.disk_asked.note();
    }

    /// Whether beacons will soon get 503, unless sinks confirm what they hold.
    pub fn is_journal_filling(&self) -> bool {
        let space = &self.stream.space;
        space.used(Tier::Memory) > space.memory_limit / 10 * 6
    }

    /// Goes back to the confirmed position.
    pub fn rewind(&mut self) {
        self.reader = Reader::at(self.confirmed());
    }

    /// Passes the next part of the stream, giving `take` the entries that the sink is owed until it returns false.
    /// After a failure it stays where it is.
    pub fn read(&mut self, mut take: impl FnMut(Entry) -> bool) -> io::Result<Progress> {
        let (stream, slot) = (&*self.stream, &self.stream.slots[self.slot]);
        let Some(segment) = stream.segment_at(self.reader.position) else { return Ok(Progress::CaughtUp) };
        let read = self.reader.read(stream, &segment, |position, found| match found {
            Found::Entry(entry) => !stream.is_for(slot, entry.topic) || take(entry),
            Found::Damage(bytes) => {
                // Another sink may have found the segment unreadable, and moved it.
                if !bytes.is_empty() || !damage::kept_path(stream, &segment).exists() {
                    damage::report(stream, position, bytes);
                }
                true
            }
        });
        match read {
            Err(error) if damage::is_lasting(&error) && damage::keep_unread(stream, &segment, &error).is_ok() => {
                self.reader = Reader::at(segment.limit);
                Ok(Progress::More)
            }
            read => read.map_err(|error| {
                let path = stream.path(segment.tier, segment.base);
                io::Error::other(format!("cannot read {}: {error}", path.display()))
            }),
        }
    }
}
