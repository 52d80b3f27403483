//! Counts bytes that fail their checksum, and keeps them for inspection.

use std::io::{self, Write};
use std::sync::LazyLock;

use super::folders::{self, Tier};
use super::stream::Stream;
use crate::metrics::{Metric, Tally};

pub static DAMAGED: LazyLock<Tally> = LazyLock::new(|| {
    Metric::new("journal_damaged_total", "Damaged stretches of the journal that were skipped.").tally()
});

/// `bytes` is empty where the file was cut short.
pub fn report(stream: &Stream, position: u64, bytes: &[u8]) {
    let folder = stream.space.folder(Tier::Disk).join("damaged");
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
