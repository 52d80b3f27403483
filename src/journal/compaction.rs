//! Rewrites segments without the entries that no sink is owed, so that one sink's backlog keeps no other's records.
//!
//! Gaps stand in for what is left out, so every entry keeps its position, and no cursor has to be told.

use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;

use super::folders::{self, Tier};
use super::format::{self, HEADER};
use super::reader::{Found, Reader};
use super::stream::{Segment, Stream};

/// So many small segments in a row are merged into one, or a rare topic would cost a file for each record.
const MERGED: usize = 16;

/// How many sinks have yet to pass a segment.
pub fn readers(stream: &Stream, segment: &Segment) -> usize {
    stream.slots.iter().filter(|slot| slot.position.load(Relaxed) < segment.limit).count()
}

/// Whether a sink has passed the segment since it was last compacted, and those behind take only some topics.
pub fn may_shrink(stream: &Stream, segment: &Segment) -> bool {
    let mut behind = stream.slots.iter().filter(|slot| slot.position.load(Relaxed) < segment.limit);
    !stream.is_waiting
        && readers(stream, segment) < segment.compacted_for.min(stream.slots.len())
        && behind.all(|slot| !slot.subscription.topics.is_empty())
}

/// The file of one segment that holds what is owed of `run`: empty if nothing is, and `None` if `run` is damaged.
pub fn compact(stream: &Stream, run: &[Segment]) -> io::Result<Option<Vec<u8>>> {
    let confirmed: Vec<_> = stream.slots.iter().map(|slot| (slot, slot.position.load(Relaxed))).collect();
    let (seed, mut next) = (format::seed(&stream.name, run[0].base), run[0].base + HEADER as u64);
    let (mut bytes, mut is_damaged) = (vec![0; HEADER], false);
    for segment in run {
        Reader::at(segment.base).read_all(stream, segment, |position, found| {
            let Found::Entry(entry) = found else { return is_damaged = true };
            if confirmed.iter().any(|(slot, from)| *from <= position && stream.is_for(slot, entry.topic)) {
                if position != next {
                    format::push_gap(&mut bytes, seed, position);
                }
                next = position + format::push_entry(&mut bytes, seed, entry) as u64;
            }
        })?;
    }
    let header = format::compacted_header(bytes.len());
    bytes[..HEADER].copy_from_slice(&header);
    Ok((!is_damaged).then(|| if bytes.len() == HEADER { Vec::new() } else { bytes }))
}

/// The runs of a stream's spilled segments that are worth rewriting, each as one.
pub fn candidates(stream: &Stream) -> Vec<Vec<Segment>> {
    let on_disk: Vec<_> = stream.segments().values().take_while(|each| each.tier == Tier::Disk).cloned().collect();
    let is_small = |each: &Segment| each.compacted_for > 0 && each.size < stream.space.segment_size / MERGED;
    let mut runs = Vec::new();
    for alike in on_disk.chunk_by(|a, b| is_small(a) && is_small(b)) {
        let (merged, single) = alike.as_chunks::<MERGED>();
        runs.extend(merged.iter().map(|run| run.to_vec()));
        runs.extend(single.iter().filter(|each| may_shrink(stream, each)).map(|each| vec![each.clone()]));
    }
    runs
}

/// Replaces a run of spilled segments with one, or with none.
pub fn rewrite(stream: &Stream, run: &[Segment]) -> io::Result<()> {
    let (first, last) = (&run[0], &run[run.len() - 1]);
    let compacted_for = readers(stream, last);
    let leave_as_it_is = |compacted_for| {
        stream.segments().range_mut(first.base..=last.base).for_each(|(_, each)| each.compacted_for = compacted_for);
        Ok(())
    };
    let bytes = match compact(stream, run) {
        Ok(Some(bytes)) if run.len() > 1 || bytes.len() < first.size => bytes,
        Ok(Some(_)) => return leave_as_it_is(compacted_for),
        Err(error) if !super::damage::is_lasting(&error) => return Err(error),
        // The sink that reaches the damage reports it.
        _ => return leave_as_it_is(0),
    };
    if bytes.is_empty() {
        for segment in run {
            let unlisted = stream.segments().remove(&segment.base);
            unlisted.into_iter().for_each(|segment| stream.discard(segment));
        }
        return Ok(());
    }

    // Synced before and after it is named: it takes the place of records that a power cut could no longer lose.
    let path = stream.path(Tier::Disk, first.base);
    folders::create_whole(&path, |mut file| file.write_all(&bytes).and_then(|()| file.sync_data()))?;
    File::open(stream.folder(Tier::Disk))?.sync_all()?;
    stream.space.reserve(Tier::Disk, bytes.len(), usize::MAX);
    let merged = Segment { limit: last.limit, size: bytes.len(), compacted_for, ..first.clone() };
    let mut segments = stream.segments();
    let Some(listed) = segments.get_mut(&first.base) else {
        drop(segments);
        stream.discard(merged);
        return Ok(());
    };
    *listed = merged;
    let replaced: Vec<_> = run[1..].iter().filter_map(|segment| segments.remove(&segment.base)).collect();
    drop(segments);
    stream.space.release(Tier::Disk, first.size);
    // In order: after a crash, a segment's limit is the base of the next file that is left.
    replaced.into_iter().for_each(|segment| stream.discard(segment));
    Ok(())
}
