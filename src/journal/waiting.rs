//! Streams for records that one destination of a sink cannot take for now.
//!
//! They are written straight to `spill_dir`, and are otherwise counted, compacted and adopted as any stream is.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::sync::{Arc, mpsc};

use super::folders::{self, Tier};
use super::format::{self, HEADER};
use super::stream::{Segment, Stream};
use super::{Cursor, Entries, spill};
use crate::units::MIB;

/// For each sink. Further destinations share them, and so wait for each other.
const MAX_STREAMS: usize = 256;
/// How far they may pass `spill_limit`. A full spill is emptied by reading it, which may take moving some of it first.
const HEADROOM: usize = 32 * MIB;

/// One sink's waiting streams.
pub struct Waiting {
    /// A worker's stream, whose lock also covers these.
    owner: Arc<Stream>,
    /// The sink's slot in a stream.
    slot: usize,
    maintenance: mpsc::Sender<Arc<Stream>>,
    /// Each with the base of its next segment.
    streams: Vec<(Arc<Stream>, u64)>,
    by_destination: HashMap<String, usize>,
}

impl Waiting {
    pub(super) fn new(owner: Arc<Stream>, slot: usize, maintenance: mpsc::Sender<Arc<Stream>>) -> Self {
        Self { owner, slot, maintenance, streams: Vec::new(), by_destination: HashMap::new() }
    }

    /// Appends to the destination's stream, and gives `started` the cursor if that stream is new.
    pub fn append(
        &mut self,
        destination: &str,
        entries: &Entries,
        started: impl FnOnce(Cursor),
    ) -> Result<(), spill::Error> {
        let index = self.choose(destination);
        if index == self.streams.len() {
            let stream = self.start_stream()?;
            started(Cursor::new(&stream, self.slot));
            self.streams.push((stream, 0));
        }
        let (stream, base) = &mut self.streams[index];
        let (size, seed) = (HEADER + entries.size(), format::seed(&stream.name, *base));
        let mut bytes = format::header(size);
        for entry in entries.iter() {
            format::push_entry(&mut bytes, seed, entry);
        }

        if !self.owner.space.reserve(Tier::Disk, size, self.owner.space.settings.spill_limit.saturating_add(HEADROOM)) {
            return Err(spill::Error::Limit);
        }
        let written = folders::create_whole(&stream.path(Tier::Disk, *base), |mut file| file.write_all(&bytes));
        written.inspect_err(|_| self.owner.space.release(Tier::Disk, size))?;
        let segment = Segment::sealed(*base, *base + size as u64, Tier::Disk, size);
        stream.segments().insert(*base, segment);
        *base += size as u64;
        Ok(())
    }

    /// Whether `size` more bytes would leave half of the headroom free. That half is for the records that a sink
    /// hands back while it drains a waiting stream.
    pub fn has_room(&self, size: usize) -> bool {
        let space = &self.owner.space;
        space.used(Tier::Disk) + size < space.settings.spill_limit.saturating_add(HEADROOM / 2)
    }

    /// Returns once all that was appended is on disk.
    pub fn sync(&self) -> io::Result<()> {
        self.owner.space.sync()
    }

    /// The destination's own stream, or else one that has been emptied, a new one, or the one that it shares.
    fn choose(&mut self, destination: &str) -> usize {
        if let Some(&index) = self.by_destination.get(destination) {
            return index;
        }
        let emptied = self.streams.iter().position(|(stream, _)| stream.segments().is_empty());
        let index = emptied.unwrap_or(self.streams.len());
        if index == MAX_STREAMS {
            return crc32fast::hash(destination.as_bytes()) as usize % MAX_STREAMS;
        }
        self.by_destination.retain(|_, taken| *taken != index);
        self.by_destination.insert(destination.into(), index);
        index
    }

    fn start_stream(&self) -> io::Result<Arc<Stream>> {
        let name = folders::waiting_name(&self.owner.name, self.slot * MAX_STREAMS + self.streams.len());
        let mut stream = Stream::new(&self.owner.space, name, BTreeMap::new());
        for tier in [Tier::Disk, Tier::Memory] {
            folders::create_folder(&stream.folder(tier))?;
        }
        // The other sinks' cursors are at the end. They let whoever adopts the stream tell which sinks are new.
        for (index, slot) in self.owner.slots.iter().enumerate() {
            stream.add_slot(slot.subscription.clone(), if index == self.slot { 0 } else { u64::MAX });
        }
        spill::save_cursors(&stream)?;
        let stream = Arc::new(stream);
        let _ = self.maintenance.send(stream.clone());
        Ok(stream)
    }
}
