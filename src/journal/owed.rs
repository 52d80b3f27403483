//! Tells from the files alone, and without changing them, what a journal still holds that is undelivered.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::folders;
use super::format::{self, HEADER};

/// Each sink's confirmed position in one stream.
type Cursors = BTreeMap<String, u64>;

/// What a segment holds past a position.
#[derive(PartialEq)]
enum Rest {
    Nothing,
    Bytes(u64),
    /// A later release wrote it.
    Unknown,
}

/// All that is undelivered in one journal.
#[derive(Default)]
pub struct Owed {
    /// The size of the entries that some sink has not passed.
    pub bytes: u64,
    /// The sinks that are behind.
    pub sinks: BTreeSet<String>,
    /// The streams that a later release wrote. They are not counted above.
    pub later_streams: Vec<String>,
}

impl Owed {
    /// `journal` is its folders. Each of `sinks` is owed the whole of a stream in which it has no cursor yet.
    pub fn measure(journal: &[PathBuf], sinks: &[String]) -> anyhow::Result<Self> {
        let streams = list_all(journal.iter().cloned())?.into_iter().map(|(name, _)| name);
        let mut backlog = Self::default();
        for stream in streams.filter(|name| folders::is_stream(name)).collect::<BTreeSet<_>>() {
            let files = list_all(journal.iter().map(|folder| folder.join(&stream)))?;
            backlog.add(stream, &files, sinks);
        }
        Ok(backlog)
    }

    fn add(&mut self, stream: String, files: &[(String, PathBuf)], sinks: &[String]) {
        let mut cursors = read_cursors(files);
        for sink in sinks {
            cursors.entry(sink.clone()).or_default();
        }
        let segments: Vec<_> = segments(files).collect();
        let mut bytes = 0;
        for &(base, path) in &segments {
            match rest(path, base, passed(&cursors)) {
                Rest::Nothing => {}
                Rest::Bytes(size) => bytes += size,
                Rest::Unknown => return self.later_streams.push(stream),
            }
        }
        self.bytes += bytes;
        if let Some(&(base, last)) = segments.iter().max().filter(|_| bytes > 0) {
            cursors.retain(|_, position| *position != u64::MAX && rest(last, base, *position) != Rest::Nothing);
            self.sinks.extend(cursors.into_keys());
        }
    }
}

/// Those of one journal's folders that hold a segment which some sink has not passed.
pub fn folders_with_backlog(journal: &[PathBuf]) -> Vec<&Path> {
    let has_backlog = |folder: &&Path| {
        let mut streams = list(folder).into_iter().filter(|(name, _)| folders::is_stream(name));
        streams.any(|(name, stream)| {
            let files: Vec<_> = journal.iter().flat_map(|folder| list(&folder.join(&name))).collect();
            let passed = passed(&read_cursors(&files));
            segments(&list(&stream)).any(|(base, path)| rest(path, base, passed) != Rest::Nothing)
        })
    };
    journal.iter().map(PathBuf::as_path).filter(has_backlog).collect()
}

/// Whether a server has the journal open. It may have outlived its master, and the master's lock.
pub fn has_server(memory_dir: &Path) -> io::Result<bool> {
    match File::open(memory_dir.join(folders::USAGE)).map(|usage| usage.try_lock()) {
        Ok(Ok(())) => Ok(false),
        Ok(Err(TryLockError::WouldBlock)) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) | Ok(Err(TryLockError::Error(error))) => Err(error),
    }
}

/// A cursor may be in both folders, and the further one counts.
fn read_cursors(files: &[(String, PathBuf)]) -> Cursors {
    let mut cursors = Cursors::new();
    for (sink, path) in files.iter().filter_map(|(name, path)| Some((folders::cursor_sink(name)?, path))) {
        let saved = fs::read(path).ok().and_then(|bytes| format::read_cursor(&bytes));
        let position = cursors.entry(sink.into()).or_default();
        *position = saved.map_or(0, |(saved, _)| saved).max(*position);
    }
    cursors
}

/// The position that every sink has confirmed.
fn passed(cursors: &Cursors) -> u64 {
    cursors.values().copied().min().unwrap_or(0)
}

fn segments(files: &[(String, PathBuf)]) -> impl Iterator<Item = (u64, &PathBuf)> {
    files.iter().filter_map(|(name, path)| Some((folders::segment_base(name)?, path)))
}

fn rest(segment: &Path, base: u64, position: u64) -> Rest {
    let mut header = [0; HEADER];
    let read = File::open(segment).and_then(|mut file| file.read_exact(&mut header));
    if format::later_version(&header).is_some() {
        return Rest::Unknown;
    }
    let Some(end) = format::committed_end(&header).filter(|_| read.is_ok() && format::is_plain(&header)) else {
        // A segment that cannot be read may hold anything, and a compacted one was owed when it was written.
        return Rest::Bytes(fs::metadata(segment).map_or(0, |file| file.len()).max(1));
    };
    match base.saturating_add(end as u64).saturating_sub(position).min((end - HEADER) as u64) {
        0 => Rest::Nothing,
        size => Rest::Bytes(size),
    }
}

fn list(folder: &Path) -> Vec<(String, PathBuf)> {
    folders::list(folder).unwrap_or_default()
}

fn list_all(folders: impl Iterator<Item = PathBuf>) -> anyhow::Result<Vec<(String, PathBuf)>> {
    let lists =
        folders.map(|folder| folders::list(&folder).with_context(|| format!("cannot list {}", folder.display())));
    Ok(lists.collect::<anyhow::Result<Vec<_>>>()?.concat())
}
