//! Moves segments from memory to disk: as they are, or compacted if only some of their entries are still owed.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use super::compaction;
use super::folders::{self, Tier};
use super::format::{self, HEADER};
use super::stream::{Segment, Stream};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("journal.spill_limit is reached")]
    Limit,
    #[error("journal.spill_dir takes no more: {0}")]
    Folder(#[from] io::Error),
}

/// The oldest segment that can spill. Segments spill in order, so those in memory are the last ones.
pub fn candidate(stream: &Stream) -> Option<Segment> {
    let segments = stream.segments();
    let in_memory = segments.values().rev().take_while(|segment| segment.tier == Tier::Memory);
    in_memory.filter(|segment| segment.sealed).last().cloned()
}

/// Moves one segment, unless the disk would then hold more than `limit`.
pub fn spill(stream: &Stream, segment: Segment, limit: usize) -> Result<(), Error> {
    let (base, compacted_for) = (segment.base, compaction::readers(stream, &segment));
    let compacted = compaction::may_shrink(stream, &segment)
        .then(|| compaction::compact(stream, std::slice::from_ref(&segment)).ok().flatten());
    let (header, entries) = match (compacted.flatten(), &segment.mapped) {
        (Some(owed), _) if owed.is_empty() => {
            drop(segment);
            let unlisted = stream.segments().remove(&base);
            unlisted.into_iter().for_each(|segment| stream.discard(segment));
            return Ok(());
        }
        (Some(owed), _) => (owed, &[][..]),
        (None, Some(mapped)) => (format::header(HEADER + mapped.entries().len()), mapped.entries()),
        (None, None) => match fs::read(stream.path(Tier::Memory, base)) {
            Ok(mut bytes) => {
                bytes.truncate(format::committed_end(&bytes).unwrap_or(usize::MAX));
                (bytes, &[][..])
            }
            // Delivered meanwhile, or else lost, which the cursors will report.
            Err(error) if error.kind() == io::ErrorKind::NotFound => (Vec::new(), &[][..]),
            Err(error) => return Err(error.into()),
        },
    };
    let (path, size) = (stream.path(Tier::Disk, base), header.len() + entries.len());
    if !stream.space.reserve(Tier::Disk, size, limit) {
        return Err(Error::Limit);
    }
    let written = folders::create_folder(&stream.folder(Tier::Disk)).and_then(|()| {
        folders::create_whole(&path, |mut file| file.write_all(&header).and_then(|()| file.write_all(entries)))
    });
    let on_disk = Segment { tier: Tier::Disk, size, mapped: None, compacted_for, ..segment };
    drop(segment.mapped);

    let replace = |listed: &mut Segment| std::mem::replace(listed, on_disk.clone());
    let in_memory = written.as_ref().ok().and_then(|()| stream.segments().get_mut(&base).map(replace));
    stream.discard(in_memory.unwrap_or(on_disk));
    stream.space.needs_sync.store(true, Relaxed);
    Ok(written?)
}

/// Moves a whole stream. A segment that fails stays in memory, and the others still go.
pub fn spill_all(stream: &Stream, limit: usize) -> Result<(), Error> {
    let in_memory: Vec<_> = stream.segments().values().filter(|s| s.tier == Tier::Memory).cloned().collect();
    let mut moved = Ok(());
    for segment in in_memory {
        moved = moved.and(spill(stream, segment, limit));
    }
    if stream.segments().is_empty() {
        stream.remove();
        return Ok(());
    }
    moved.and(save_cursors(stream).map_err(Into::into))?;
    // What a failure leaves is cursors, which agree with those on disk.
    let _ = fs::remove_dir_all(stream.folder(Tier::Memory));
    Ok(())
}

/// Copies the cursors to disk, so that a reboot does not send the whole backlog again to sinks that have it.
pub fn save_cursors(stream: &Stream) -> io::Result<()> {
    for slot in &stream.slots {
        let bytes = format::cursor(slot.position.load(Relaxed), &slot.subscription.topics);
        let path = stream.folder(Tier::Disk).join(folders::cursor_name(&slot.subscription.sink));
        if fs::read(&path).ok().as_ref() != Some(&bytes) {
            let file = folders::open_private(&path)?;
            file.write_all_at(&bytes, 0)?;
            file.set_len(bytes.len() as u64)?;
        }
    }
    Ok(())
}
