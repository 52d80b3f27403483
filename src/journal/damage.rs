//! Counts what fails its checksum or cannot be read, and keeps it for inspection.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::LazyLock;

use rustix::io::Errno;

use super::folders::{self, Tier};
use super::stream::{Segment, Stream};
use crate::metrics::{Metric, Tally};

pub static DAMAGED: LazyLock<Tally> = LazyLock::new(|| {
    Metric::new("journal_damaged_total", "Damaged stretches of the journal that were skipped.").tally()
});

fn folder(stream: &Stream) -> PathBuf {
    stream.space.folder(Tier::Disk).join("damaged")
}

/// Whether a failure to read lies with the file, and not with a process that is short of something.
pub fn is_lasting(error: &io::Error) -> bool {
    Errno::from_io_error(error).is_some_and(|errno| ![Errno::MFILE, Errno::NFILE, Errno::NOMEM].contains(&errno))
}

/// Where an unreadable segment is kept. Its checksums hold only under its own name and its stream's.
pub fn kept_path(stream: &Stream, segment: &Segment) -> PathBuf {
    folder(stream).join(&stream.name).join(folders::segment_name(segment.base))
}

/// Moves an unreadable segment out of its stream. If that fails too, it must not be skipped.
pub fn keep_unread(stream: &Stream, segment: &Segment, cause: &io::Error) -> io::Result<()> {
    let path = kept_path(stream, segment);
    folders::create_folder(&folder(stream).join(&stream.name))?;
    fs::rename(stream.path(segment.tier, segment.base), &path)?;
    tracing::error!("journal: a segment cannot be read: {cause}; skipped, and kept in {}", path.display());
    DAMAGED.add(1);
    Ok(())
}

/// `bytes` is empty where the file was cut short.
pub fn report(stream: &Stream, position: u64, bytes: &[u8]) {
    let folder = folder(stream);
    let path = folder.join(format!("{}-{position}", stream.name));
    // Every sink meets the same damage, and again after each rewind. The file marks it as known.
    let kept = folders::create_folder(&folder).and_then(|()| folders::create_private(&path)?.write_all(bytes));
    let what =
        if bytes.is_empty() { "a segment is cut short".into() } else { format!("{} bytes are damaged", bytes.len()) };
    match kept {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return,
        Err(error) => tracing::error!("journal: {what}; skipped, but cannot be kept in {}: {error}", path.display()),
        Ok(()) => tracing::error!("journal: {what}; skipped, and kept in {}", path.display()),
    }
    DAMAGED.add(1);
}
