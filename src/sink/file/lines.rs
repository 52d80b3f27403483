//! Appends lines to a file or a pipe, so that one torn by a crash never swallows the next.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::Path;

use crate::os::line_chunks;

/// An output that cannot be read back has a flag file in `flags` for as long as a write to it is unfinished.
/// The caller holds the lock.
pub fn append(mut file: &File, lines: &[u8], flags: Option<&Path>) -> io::Result<()> {
    let (metadata, mut last) = (file.metadata()?, *b"\n");
    let is_readable = metadata.is_file() && file.read_at(&mut last, metadata.len().saturating_sub(1)).is_ok();
    let flag = flags.filter(|_| !is_readable);
    let flag = flag.map(|folder| folder.join(format!("writing-{}-{}", metadata.dev(), metadata.ino())));
    let was_flagged =
        |flag| crate::journal::create_private(flag).is_err_and(|e| e.kind() == io::ErrorKind::AlreadyExists);
    if last != *b"\n" || flag.as_deref().is_some_and(was_flagged) {
        file.write_all(b"\n")?;
    }
    // A pipe takes up to PIPE_BUF bytes whole or not at all, and lets no other writer in between.
    let most = if metadata.file_type().is_fifo() { libc::PIPE_BUF } else { usize::MAX };
    if let Err(error) = line_chunks(lines, most).try_for_each(|piece| file.write_all(piece)) {
        // A full disk takes some of the lines, and all of them will come again.
        if is_readable {
            let _ = file.set_len(metadata.len());
        }
        return Err(error);
    }
    if let Some(flag) = flag {
        let _ = fs::remove_file(flag);
    }
    Ok(())
}
