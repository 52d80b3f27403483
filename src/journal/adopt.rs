//! Takes over streams that no process writes: after a crash, a reload or a stop with a backlog.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use super::Subscription;
use super::claims::claims;
use super::damage::is_lasting;
use super::folders::{self, Tier};
use super::format::{self, HEADER};
use super::mapping::Mapped;
use super::space::{self, Space};
use super::stream::{Segment, Stream};

/// The right to adopt, which one server has at a time. So an adopted stream needs no lock, or open file, of its own.
pub struct Adopter {
    space: Arc<Space>,
    _lock: File,
}

impl Adopter {
    /// `None` while another server has the right. It keeps it until its journal closes.
    pub fn new(space: &Arc<Space>) -> Option<Self> {
        let lock = folders::open_private(&space.folder(Tier::Memory).join(folders::ADOPTION)).ok()?;
        lock.try_lock().ok().map(|()| Self { space: space.clone(), _lock: lock })
    }

    /// The names of all streams in either folder, oldest first.
    pub fn stream_names(&self) -> io::Result<BTreeSet<String>> {
        let [memory, disk] = [Tier::Memory, Tier::Disk].map(|tier| folders::list(self.space.folder(tier)));
        Ok(memory?.into_iter().chain(disk?).map(|(name, _)| name).filter(|name| folders::is_stream(name)).collect())
    }

    /// `None` if the server that writes the stream is alive.
    pub fn adopt(&self, name: &str, configured: &[Subscription]) -> io::Result<Option<Stream>> {
        let space = &self.space;
        match folders::try_lock(&space.folder(Tier::Memory).join(folders::locked_stream(name))) {
            Ok(None) => return Ok(None),
            // After a reboot only the folder on disk is left.
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => folders::create_folder(&space.folder(Tier::Memory).join(name))?,
        }

        let mut segments = BTreeMap::<u64, Segment>::new();
        let mut cursors = BTreeMap::<String, Option<(u64, Vec<String>)>>::new();
        let mut leftovers = Vec::new();
        for tier in [Tier::Memory, Tier::Disk] {
            for (file_name, path) in folders::list(&space.folder(tier).join(name))? {
                if let Some(sink) = folders::cursor_sink(&file_name) {
                    let saved = cursors.entry(sink.to_owned()).or_default();
                    *saved = saved.take().max(read_cursor(&path, sink)?);
                    continue;
                }
                let size = fs::metadata(&path)?.len() as usize;
                // A segment in both tiers was being spilled, so the copy on disk may be incomplete.
                match folders::segment_base(&file_name).filter(|base| !segments.contains_key(base)) {
                    Some(base) if !is_unused(&path, tier)? => {
                        // A mapping keeps the records even if memory_dir is deleted.
                        let mapped = (tier == Tier::Memory).then(|| Mapped::open(&path)).flatten().map(Arc::new);
                        segments.insert(base, Segment { mapped, ..Segment::sealed(base, u64::MAX, tier, size) });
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

        let mut stream = Stream::new(space, name.to_owned(), segments);
        stream.is_adopted = true;
        add_slots(&mut stream, cursors, configured);
        Ok(Some(stream))
    }
}

/// `None` if it is damaged.
fn read_cursor(path: &Path, sink: &str) -> io::Result<Option<(u64, Vec<String>)>> {
    let bytes = fs::read(path).or_else(|error| if is_lasting(&error) { Ok(Vec::new()) } else { Err(error) })?;
    let cursor = format::read_cursor(&bytes);
    if cursor.is_none() {
        tracing::warn!("journal: {} is damaged; sink {sink} may get records again", path.display());
    }
    Ok(cursor)
}

fn add_slots(stream: &mut Stream, cursors: BTreeMap<String, Option<(u64, Vec<String>)>>, configured: &[Subscription]) {
    let present_topics = |name: &str| configured.iter().find(|sink| sink.sink == name).map(|sink| sink.topics.clone());
    let saved = cursors.iter().map(|(sink, saved)| {
        let (position, topics) = saved.clone().unwrap_or_else(|| (0, present_topics(sink).unwrap_or_default()));
        (Subscription { sink: sink.clone(), topics }, position)
    });
    // Waiting records are one sink's alone. If no cursor says whose, all sinks get them.
    let newcomers_start = if stream.is_waiting && !cursors.is_empty() { u64::MAX } else { 0 };
    for (subscription, position) in claims(configured, saved.collect(), newcomers_start) {
        stream.add_slot(subscription, position);
    }
    for renamed in cursors.keys().filter(|sink| stream.slots.iter().all(|slot| slot.subscription.sink != **sink)) {
        // The successor's cursor reaches the disk first, or a reboot would leave the records to nobody.
        if !stream.folder(Tier::Disk).exists() || super::spill::save_cursors(stream).is_ok() {
            for tier in [Tier::Memory, Tier::Disk] {
                let _ = fs::remove_file(stream.folder(tier).join(folders::cursor_name(renamed)));
            }
        }
    }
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
