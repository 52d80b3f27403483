//! Tells from the files alone, and without changing them, whether a journal still holds undelivered records.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::folders;
use super::format::{self, HEADER};

/// Those of one journal's folders that hold a segment which some sink has not passed.
pub fn folders_with_backlog(journal: &[PathBuf]) -> Vec<&Path> {
    let has_backlog = |folder: &&Path| {
        let mut streams = list(folder).filter(|(name, _)| folders::is_stream(name));
        streams.any(|(name, stream)| {
            let passed = passed(journal, &name);
            list(&stream)
                .any(|(name, path)| folders::segment_base(&name).is_some_and(|base| is_owed(&path, base, passed)))
        })
    };
    journal.iter().map(PathBuf::as_path).filter(has_backlog).collect()
}

/// The position that every sink has confirmed. A cursor may be in both folders, and the further one counts.
fn passed(journal: &[PathBuf], stream: &str) -> u64 {
    let mut positions = BTreeMap::<String, u64>::new();
    for (name, path) in journal.iter().flat_map(|folder| list(&folder.join(stream))) {
        if folders::cursor_sink(&name).is_some() {
            let saved = fs::read(path).ok().and_then(|bytes| format::read_cursor(&bytes));
            let position = positions.entry(name).or_default();
            *position = saved.map_or(0, |(saved, _)| saved).max(*position);
        }
    }
    positions.into_values().min().unwrap_or(0)
}

/// A segment that cannot be read may hold anything, and a compacted one was owed when it was written.
fn is_owed(segment: &Path, base: u64, passed: u64) -> bool {
    let mut header = [0; HEADER];
    let read = File::open(segment).and_then(|mut file| file.read_exact(&mut header));
    let end = read.ok().and_then(|()| format::committed_end(&header)).filter(|_| format::is_plain(&header));
    end.is_none_or(|end| end > HEADER && base.saturating_add(end as u64) > passed)
}

fn list(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    folders::list(folder).unwrap_or_default().into_iter()
}
