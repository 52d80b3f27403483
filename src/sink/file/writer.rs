//! Appends to the file of one name. If that is finished, or is in another format, it goes on to `NAME~1`, and so on.

use std::borrow::Cow;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::disk::{self, Lock};
use super::members::{self, Format};
use super::{Settings, lines};
use crate::logging::Throttle;

/// An empty file with this ending says that the file beside it will never change again.
pub const DONE: &str = ".done";
const MAX_TRIES: usize = 10_000;

/// A file's inode and length, when it was last seen to end well. Only another writer makes it worth a new look.
type Extent = (u64, u64);

enum Outcome {
    Written,
    /// It has been deleted, or a loader has taken it.
    Gone,
    Finished,
    OtherFormat,
}

pub struct Writer {
    /// As the template gives it.
    pub name: String,
    number: u32,
    pub file: Option<File>,
    checked: Option<Extent>,
    /// A file that it has left for the next, and that may have lines to sync.
    left: Option<File>,
}

impl Writer {
    pub fn new(name: String) -> Self {
        Self { name, number: 0, file: None, checked: None, left: None }
    }

    pub fn file_name(&self, settings: &Settings) -> String {
        settings.path.numbered(&self.name, self.number)
    }

    /// Closes the file. The next write starts from the first name again.
    pub fn reset(&mut self) {
        (self.number, self.file, self.checked) = (0, None, None);
    }

    /// `bytes` are lines, or one member. Returns whether it has opened a file for them, which stays open.
    pub fn append(&mut self, settings: &Settings, bytes: &[u8], flags: Option<&Path>) -> io::Result<bool> {
        if settings.path.is_stdout() {
            let file =
                self.file.take().map_or_else(|| io::stdout().as_fd().try_clone_to_owned().map(File::from), Ok)?;
            let file = &*self.file.insert(file);
            let _lock = Lock::stdout(file)?;
            return lines::append(file, bytes, flags).map(|()| false);
        }
        let mut was_open = self.file.is_some();
        for _ in 0..MAX_TRIES {
            let name = self.file_name(settings);
            let file = match self.file.take() {
                Some(file) => file,
                // Opening it would bring back a file that a loader has taken.
                None if is_finished(settings, &name) => {
                    self.number += 1;
                    continue;
                }
                None => disk::open(&name, settings.mode)?,
            };
            match self.append_to(&file, &name, settings, bytes, flags) {
                Ok(Outcome::Written) => {
                    self.file = Some(file);
                    return Ok(!was_open);
                }
                Ok(Outcome::Gone) => self.number = 0,
                Ok(Outcome::Finished) => self.number += 1,
                Ok(Outcome::OtherFormat) => {
                    self.number += 1;
                    static LOG: Throttle = Throttle::new();
                    if LOG.allows() {
                        let next = self.file_name(settings);
                        tracing::warn!("{name} does not match its sink's compression, and is left for {next}");
                    }
                }
                Err(error) => {
                    self.file = Some(file);
                    return Err(error);
                }
            }
            self.checked = None;
            if std::mem::take(&mut was_open) {
                self.left.replace(file).as_ref().map_or(Ok(()), disk::sync_file)?;
            }
        }
        Err(io::Error::other(format!("none of {MAX_TRIES} numbered names is free")))
    }

    fn append_to(
        &mut self,
        file: &File,
        name: &str,
        settings: &Settings,
        bytes: &[u8],
        flags: Option<&Path>,
    ) -> io::Result<Outcome> {
        let _lock = Lock::file(file)?;
        // In this order, since a loader takes the file and then its marker.
        if is_finished(settings, name) {
            return Ok(Outcome::Finished);
        }
        let metadata = file.metadata()?;
        let is_this = |named: Metadata| named.ino() == metadata.ino();
        // Lines written to a file that has been deleted would be confirmed and lost.
        if metadata.nlink() == 0 || settings.finish_after.is_some() && !fs::metadata(name).is_ok_and(is_this) {
            return Ok(Outcome::Gone);
        }
        append_locked(file, &metadata, settings, bytes, flags, &mut self.checked)
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.left.take().iter().chain(&self.file).try_for_each(disk::sync_file)
    }
}

fn append_locked(
    file: &File,
    metadata: &Metadata,
    settings: &Settings,
    bytes: &[u8],
    flags: Option<&Path>,
    checked: &mut Option<Extent>,
) -> io::Result<Outcome> {
    let (inode, length) = (metadata.ino(), metadata.len());
    let is_checked = *checked == Some((inode, length));
    let Some(format) = Format::of(settings.compression) else {
        if !is_checked && metadata.is_file() && members::is_compressed(file) {
            return Ok(Outcome::OtherFormat);
        }
        lines::append(file, bytes, flags)?;
        *checked = Some((inode, length + bytes.len() as u64));
        return Ok(Outcome::Written);
    };
    if !metadata.is_file() {
        return Err(io::Error::other(r#"only a regular file can be compressed; set compression = "none""#));
    }
    let whole = if is_checked { Some(length) } else { format.whole_length(file, length)? };
    let Some(whole) = whole else { return Ok(Outcome::OtherFormat) };
    // Our files start with an empty member, so a long first one that is torn is another program's, and its only copy.
    let empty = if whole == 0 { settings.compression.compress(&[]) } else { Vec::new() };
    if whole == 0 && length > empty.len() as u64 && members::is_compressed(file) {
        return Ok(Outcome::OtherFormat);
    }
    if whole < length {
        file.set_len(whole)?;
    }
    let member = &if whole == 0 { Cow::from([&empty, bytes].concat()) } else { Cow::from(bytes) };
    members::append(file, whole, member)?;
    *checked = Some((inode, whole + member.len() as u64));
    Ok(Outcome::Written)
}

pub fn is_finished(settings: &Settings, name: &str) -> bool {
    settings.finish_after.is_some() && Path::new(&format!("{name}{DONE}")).exists()
}

/// Mends what a crash has left at the end of a file, and marks it as finished once all of it is on disk.
pub fn finish(settings: &Settings, name: &str) -> io::Result<()> {
    let file = disk::open_existing(name)?;
    let _lock = Lock::file(&file)?;
    let metadata = file.metadata()?;
    // The other server of a reload may have been first, and a loader may even have taken both files.
    if !is_finished(settings, name) && fs::metadata(name)?.ino() == metadata.ino() {
        append_locked(&file, &metadata, settings, &[], None, &mut None)?;
        disk::sync_file(&file)?;
        disk::open(&format!("{name}{DONE}"), settings.mode)?;
        disk::sync_name(name);
    }
    Ok(())
}
