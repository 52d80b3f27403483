//! The dictionaries' files: when they are made, found again and removed.
//!
//! The folder is named after the master, and a file after its dictionary's name, size and layout. So whatever must
//! start empty has a new name, and the master, which may be an older release, need know nothing.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use nix::unistd::{getegid, geteuid};
use sha2::{Digest, Sha256};

use super::{Dict, LAYOUT, Mapping, Store};
use crate::journal;
use crate::lua::Program;

const PREFIX: &str = "dicts-";

pub struct Folder {
    path: PathBuf,
    files: Vec<PathBuf>,
    /// Those that this server has made. They go again if it fails to start.
    provisional: Vec<PathBuf>,
}

impl Folder {
    /// To be called before root is dropped, which may hide the master in `/proc`.
    pub fn new(memory_dir: &Path) -> Self {
        // A pid comes again, as in each run of a container, but not with the same start time in the same boot.
        let master = std::os::unix::process::parent_id();
        let stat = fs::read_to_string(format!("/proc/{master}/stat")).unwrap_or_default();
        let started = stat.rsplit(") ").next().and_then(|from_third| from_third.split(' ').nth(22 - 3));
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let name = format!("{PREFIX}{master}-{}", digest(&(boot + started.unwrap_or_default())));
        Self { path: memory_dir.join(name), files: Vec::new(), provisional: Vec::new() }
    }

    /// Maps the program's dictionaries, and makes those that no earlier server of this master has left.
    pub fn open(&mut self, program: &Program, journal: &journal::Settings) -> anyhow::Result<()> {
        let of_other_masters = list(&journal.memory_dir).filter(|path| {
            *path != self.path && path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
        });
        of_other_masters.for_each(|path| drop(fs::remove_dir_all(path)));
        if program.dicts.is_empty() {
            return Ok(());
        }
        let path = |(name, dict): &(String, Dict)| self.path.join(format!("{}-{}-v{LAYOUT}", digest(name), dict.size));
        self.files = program.dicts.iter().map(path).collect();
        self.check_room(program, journal)?;
        journal::prepare(&self.path, geteuid(), getegid())?;
        for ((name, dict), path) in program.dicts.iter().zip(&self.files) {
            let mapping = match File::options().read(true).write(true).open(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    self.provisional.push(path.clone());
                    journal::create_whole(path, |file| create(file, dict.size))
                }
                file => file.and_then(|file| Mapping::open(&file, dict.size)),
            };
            let context = || format!("lua.shared_dicts.{name}: cannot map {}", path.display());
            let _ = dict.mapping.set(mapping.with_context(context)?);
        }
        Ok(())
    }

    fn check_room(&self, program: &Program, journal: &journal::Settings) -> anyhow::Result<()> {
        let sizes = || program.dicts.iter().map(|(_, dict)| dict.size);
        let new: usize = sizes().zip(&self.files).filter(|(_, path)| !path.exists()).map(|(size, _)| size).sum();
        let Some(room) = journal.room_for_others().context("cannot measure journal.memory_dir")? else { return Ok(()) };
        for (needed, left) in [(sizes().sum(), room.in_all), (new, room.free)] {
            ensure!(
                needed <= left,
                "lua.shared_dicts need {} in {}, which has {} beside journal.memory_limit. Enlarge that file system, \
                 or lower either setting",
                ByteSize(needed as u64),
                journal.memory_dir.display(),
                ByteSize(left as u64),
            );
        }
        Ok(())
    }

    /// The server has started, so no later one needs the files that it does not use.
    pub fn settle(&mut self) {
        self.provisional.clear();
        list(&self.path).filter(|path| !self.files.contains(path)).for_each(|path| drop(fs::remove_file(path)));
    }

    /// For a stop. What is mapped stays usable until the process ends.
    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if !self.provisional.is_empty() {
            self.provisional.iter().for_each(|path| drop(fs::remove_file(path)));
            // Only if it is empty.
            let _ = fs::remove_dir(&self.path);
        }
    }
}

fn create(file: &File, size: usize) -> io::Result<Mapping> {
    let mapping = Mapping::create(file, size)?;
    mapping.with(|bytes, _| Store::new(bytes).clear())?;
    Ok(mapping)
}

fn list(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Any text, as part of a file's name.
fn digest(text: &str) -> String {
    Sha256::digest(text)[..12].iter().map(|byte| format!("{byte:02x}")).collect()
}
