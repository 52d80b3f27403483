//! Where the journal's files live, what they are called, and who may read them.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use nix::unistd::{Gid, Uid};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tier {
    Memory,
    Disk,
}

pub const STREAM_PREFIX: &str = "stream-";
const WAITING_PREFIX: &str = "waiting-";
pub const USAGE: &str = "usage";
pub const ADOPTION: &str = "adoption";

pub fn is_stream(name: &str) -> bool {
    name.starts_with(STREAM_PREFIX) || is_waiting(name)
}

pub fn is_waiting(name: &str) -> bool {
    name.starts_with(WAITING_PREFIX)
}

/// A waiting stream is named after a worker's stream of the same server.
pub fn waiting_name(owner: &str, number: usize) -> String {
    format!("{}.{number}", owner.replacen(STREAM_PREFIX, WAITING_PREFIX, 1))
}

/// The stream whose folder is locked for as long as a server may write to the one of this name.
pub fn locked_stream(name: &str) -> String {
    name.split('.').next().unwrap_or(name).replacen(WAITING_PREFIX, STREAM_PREFIX, 1)
}

pub fn segment_name(base: u64) -> String {
    format!("{base:020}.segment")
}

pub fn segment_base(name: &str) -> Option<u64> {
    name.strip_suffix(".segment")?.parse().ok()
}

pub fn cursor_name(sink: &str) -> String {
    format!("{sink}.cursor")
}

pub fn cursor_sink(name: &str) -> Option<&str> {
    name.strip_suffix(".cursor")
}

pub fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens a file that only the gateway's user can read, creating it if need be.
pub fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// As `open_private`, but fails if the file exists.
pub fn create_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
}

/// Gives a file its name only once `fill` is done, so that what a crash leaves of it is not taken for damage.
pub fn create_whole<T>(path: &Path, fill: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
    let draft = path.with_extension("draft");
    let filled = open_private(&draft).and_then(|file| fill(&file));
    filled.and_then(|filled| fs::rename(&draft, path).map(|()| filled)).inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// Locks a folder until the result is dropped or the process dies. `None` if it is locked already.
pub fn try_lock(folder: &Path) -> io::Result<Option<File>> {
    let handle = File::open(folder)?;
    match handle.try_lock() {
        Ok(()) => Ok(Some(handle)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// The names and paths in a folder, which need not exist.
pub fn list(folder: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| entry.map(|e| (e.file_name().to_string_lossy().into(), e.path()))).collect(),
    }
}

/// Makes sure that a top folder exists and is private to the given user.
pub fn prepare(folder: &Path, user: Uid, group: Gid) -> anyhow::Result<()> {
    let context = || format!("cannot create the journal folder {}", folder.display());
    if !folder.exists() {
        folder.parent().map_or(Ok(()), fs::create_dir_all).with_context(context)?;
        create_folder(folder).with_context(context)?;
        chown(folder, Some(user.as_raw()), Some(group.as_raw())).with_context(context)?;
    }
    // The default folders lie in shared places, where another user could have planted a folder or a link.
    let (link, target) = (fs::symlink_metadata(folder)?, fs::metadata(folder)?);
    ensure!(target.is_dir(), "the journal folder {} is not a folder", folder.display());
    ensure!(
        target.uid() == user.as_raw() && [0, user.as_raw()].contains(&link.uid()),
        "the journal folder {} belongs to another user; the gateway runs as uid {user}",
        folder.display()
    );
    // A sticky folder such as /tmp is shared on purpose. What the journal puts inside is private anyway.
    if target.mode() & 0o1000 == 0 && target.mode() & 0o077 != 0 {
        fs::set_permissions(folder, Permissions::from_mode(0o700)).with_context(context)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_has_no_name_until_it_is_whole_and_a_failure_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(segment_name(0));
        create_whole(&path, |_| Err::<(), _>(io::ErrorKind::StorageFull.into())).unwrap_err();
        assert_eq!(list(folder.path()).unwrap(), []);
        let names = create_whole(&path, |_| list(folder.path())).unwrap();
        assert!(names.iter().all(|(name, _)| segment_base(name).is_none()) && path.exists());
    }
}
