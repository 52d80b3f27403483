//! Reads a segment a part at a time, so that catching up holds neither whole segments nor open files.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use super::format::{self, Entry, HEADER, Item};
use super::stream::{Segment, Stream};
use crate::units::KIB;

/// How much of a file is read at once, unless a single entry is longer.
pub const PART: usize = 256 * KIB;

pub enum Found<'a> {
    Entry(Entry<'a>),
    /// Bytes that fail their checksum. Empty where the file has been cut short.
    Damage(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    /// More may be ready now.
    More,
    /// The segment is still being written, and all that it holds so far has been read.
    CaughtUp,
    /// The visitor declined an entry. It is the next one to be read.
    Declined,
}

/// An offset in a file, and the position of what lies there. They differ once a segment has been compacted.
#[derive(Clone, Copy)]
struct Place {
    offset: usize,
    position: u64,
    is_compacted: bool,
    /// Damage since the last gap may have hidden a gap, and then `position` is too low.
    is_in_doubt: bool,
}

impl Place {
    fn new(segment: &Segment, offset: usize) -> Self {
        Self { offset, position: segment.base + offset as u64, is_compacted: false, is_in_doubt: false }
    }
}

pub struct Reader {
    /// All before this has been read.
    pub position: u64,
    /// Where the last read of a compacted file stopped, with that file's base, inode and length.
    bookmark: Option<([u64; 3], Place)>,
}

impl Reader {
    pub fn at(position: u64) -> Self {
        Self { position, bookmark: None }
    }

    /// Shows `visit` the next part of the segment, with the position of each find, until it returns false.
    /// At the end of a sealed segment the position moves to the segment's limit.
    pub fn read(
        &mut self,
        stream: &Stream,
        segment: &Segment,
        mut visit: impl FnMut(u64, Found) -> bool,
    ) -> io::Result<Progress> {
        let seed = format::seed(&stream.name, segment.base);
        let offset = (self.position.saturating_sub(segment.base) as usize).max(HEADER);
        let mut place = Place::new(segment, offset);
        if let Some(mapped) = &segment.mapped {
            let rest = mapped.entries().get(offset - HEADER..).unwrap_or_default();
            let stopped = self.walk(rest, true, seed, segment, &mut place, &mut visit);
            return Ok(stopped.unwrap_or_else(|| self.reach_end(segment)));
        }

        let opened = File::open(stream.path(segment.tier, segment.base));
        if !stream.still_lists(segment) {
            return Ok(Progress::More);
        }
        let file = match opened {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                visit(segment.base, Found::Damage(&[]));
                return Ok(self.reach_end(segment));
            }
            opened => opened?,
        };
        let metadata = file.metadata()?;
        let (length, identity) = (metadata.len() as usize, [segment.base, metadata.ino(), metadata.len()]);
        let header = read_at(&file, 0, HEADER.min(length))?;
        // Without a sound header, the checksums alone say what is an entry.
        let end = format::committed_end(&header).unwrap_or(length.max(HEADER));
        if !format::is_plain(&header) {
            let start = Place { is_compacted: true, ..Place::new(segment, HEADER) };
            place = self.bookmark.filter(|(marked, _)| *marked == identity).map_or(start, |(_, place)| place);
        }

        let (rest, start) = (end.min(length).saturating_sub(place.offset), place.offset);
        let mut size = PART.min(rest);
        let stopped = loop {
            let bytes = read_at(&file, start, size)?;
            let stopped = self.walk(&bytes, size == rest, seed, segment, &mut place, &mut visit);
            if stopped != Some(Progress::More) || place.offset > start {
                break stopped;
            }
            size = (2 * size).min(rest);
        };
        self.bookmark = Some((identity, place));
        if stopped.is_none() && length < end {
            visit(segment.base + length as u64, Found::Damage(&[]));
        }
        Ok(stopped.unwrap_or_else(|| self.reach_end(segment)))
    }

    /// Reads all that is left of a segment.
    pub fn read_all(
        &mut self,
        stream: &Stream,
        segment: &Segment,
        mut visit: impl FnMut(u64, Found),
    ) -> io::Result<()> {
        let mut take = |position, found: Found| {
            visit(position, found);
            true
        };
        while self.position < segment.limit && self.read(stream, segment, &mut take)? == Progress::More {
            if segment.mapped.is_none() && !stream.still_lists(segment) {
                return Err(io::ErrorKind::Interrupted.into());
            }
        }
        Ok(())
    }

    /// Goes through `bytes`, which lie at `place`. `None` if that has taken it to the segment's end.
    fn walk(
        &mut self,
        bytes: &[u8],
        is_last_part: bool,
        seed: u32,
        segment: &Segment,
        place: &mut Place,
        visit: &mut impl FnMut(u64, Found) -> bool,
    ) -> Option<Progress> {
        let mut at = 0;
        // A crash during a merge may leave entries that the next segment has too. They lie past the limit.
        while place.position < segment.limit {
            if at == bytes.len() && is_last_part {
                break;
            }
            if at >= PART {
                return Some(Progress::More);
            }
            let (found, size) = match format::read_item(&bytes[at..], seed) {
                Some((Item::Entry(entry), size)) => (Found::Entry(entry), size),
                Some((Item::Gap { until }, size)) => {
                    *place = Place { offset: place.offset + size, position: until, is_in_doubt: false, ..*place };
                    at += size;
                    continue;
                }
                // The entry may only be cut off by the end of the part.
                None if !is_last_part => return Some(Progress::More),
                None => {
                    place.is_in_doubt = place.is_compacted;
                    let length = format::damage_length(&bytes[at..], seed);
                    (Found::Damage(&bytes[at..at + length]), length)
                }
            };
            if (place.is_in_doubt || place.position >= self.position) && !visit(place.position, found) {
                return Some(Progress::Declined);
            }
            *place = Place { offset: place.offset + size, position: place.position + size as u64, ..*place };
            self.position = self.position.max(place.position);
            at += size;
        }
        None
    }

    fn reach_end(&mut self, segment: &Segment) -> Progress {
        if !segment.sealed {
            return Progress::CaughtUp;
        }
        self.position = segment.limit;
        Progress::More
    }
}

fn read_at(file: &File, offset: usize, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset as u64).map(|()| bytes)
}
