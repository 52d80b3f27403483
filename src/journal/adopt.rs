//! Takes over streams that no process holds: after a crash, a reload or a stop with a backlog.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use super::Subscription;
use super::damage::is_lasting;
use super::folders::{self, STREAM_PREFIX, Tier};
use super::format::{self, HEADER};
use super::space::{self, Space};
use super::stream::{Segment, Stream};

/// The names of all streams in either folder, oldest first.
pub fn stream_names(space: &Space) -> io::Result<BTreeSet<String>> {
    let entries = [folders::list(space.folder(Tier::Memory))?, folders::list(space.folder(Tier::Disk))?];
    Ok(entries.into_iter().flatten().map(|(name, _)| name).filter(|name| name.starts_with(STREAM_PREFIX)).collect())
}

/// `None` if another process holds the stream.
pub fn adopt(space: &Arc<Space>, name: &str, configured: &[Subscription]) -> io::Result<Option<Stream>> {
    // After a reboot only the folder on disk is left.
    let memory_folder = space.folder(Tier::Memory).join(name);
    folders::create_folder(&memory_folder)?;
    let Some(lock) = folders::try_lock(&memory_folder)? else { return Ok(None) };

    let mut segments = BTreeMap::<u64, Segment>::new();
    let mut cursors = BTreeMap::<String, Option<(u64, Vec<String>)>>::new();
    let mut leftovers = Vec::new();
    for tier in [Tier::Memory, Tier::Disk] {
        for (file_name, path) in folders::list(&space.folder(tier).join(name))? {
            if let Some(sink) = folders::cursor_sink(&file_name) {
                let saved = cursors.entry(sink.to_owned()).or_default();
                let bytes =
                    fs::read(&path).or_else(|error| if is_lasting(&error) { Ok(Vec::new()) } else { Err(error) })?;
                let read = format::read_cursor(&bytes);
                if read.is_none() {
                    tracing::warn!("journal: {} is damaged; sink {sink} may get records again", path.display());
                }
                *saved = saved.take().max(read);
                continue;
            }
            let size = fs::metadata(&path)?.len() as usize;
            // A segment in both tiers was being spilled, so the copy on disk may be incomplete.
            match folders::segment_base(&file_name).filter(|base| !segments.contains_key(base)) {
                Some(base) if !is_unused(&path, tier)? => {
                    segments.insert(base, Segment { base, limit: u64::MAX, tier, size, mapped: None, sealed: true });
                }
                _ if space::is_counted(&file_name) => leftovers.push((tier, path, size)),
                _ => {}
            }
        }
    }
    leftovers.iter().for_each(|(tier, path, size)| space.remove(*tier, path, *size));
    segments.values_mut().rev().fold(u64::MAX, |next, segment| {
        segment.limit = next;
        segment.base
    });

    // A sink is owed the topics that it had when the records were accepted. A new one starts at the oldest record.
    let mut stream = Stream::new(space, name.to_owned(), lock, segments);
    stream.is_adopted = true;
    for subscription in configured {
        let (position, topics) =
            cursors.remove(&subscription.sink).flatten().unwrap_or((0, subscription.topics.clone()));
        stream.add_slot(Subscription { sink: subscription.sink.clone(), topics }, position);
    }
    for (sink, saved) in cursors {
        let (position, topics) = saved.unwrap_or_default();
        stream.add_slot(Subscription { sink, topics }, position);
    }
    Ok(Some(stream))
}

/// Whether a crash caught the file before its first commit. Fails on a format that this release cannot read.
fn is_unused(path: &Path, tier: Tier) -> io::Result<bool> {
    let mut start = Vec::new();
    match File::open(path).and_then(|file| file.take(HEADER as u64 + 1).read_to_end(&mut start)) {
        // The cursor that reaches it deals with it.
        Err(error) if is_lasting(&error) => return Ok(false),
        read => read?,
    };
    if let Some(version) = format::later_version(&start) {
        return Err(io::Error::other(format!("a later release wrote it, in format version {version}")));
    }
    Ok(match format::committed_end(&start) {
        Some(end) => end == HEADER,
        None => tier == Tier::Memory && start.len() > HEADER && fs::read(path)?[HEADER..].iter().all(|&byte| byte == 0),
    })
}
