//! A release of the program, held open so that it can be run again after another has taken its path.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use tokio::process::Command;

pub struct Binary {
    /// As the master was invoked, links and all, so that a reload finds the release now installed.
    pub path: PathBuf,
    file: File,
}

impl Binary {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let file = File::options().read(true).custom_flags(libc::O_PATH).open(path);
        Ok(Self { path: path.into(), file: file.with_context(|| format!("cannot run {}", path.display()))? })
    }

    pub fn command(&self) -> Command {
        // By its path where that will do, since a process is named after the last part of it.
        if is_at(&self.file, &self.path) {
            return Command::new(&self.path);
        }
        let mut command = Command::new(format!("/proc/self/fd/{}", self.file.as_raw_fd()));
        command.arg0(&self.path);
        command
    }
}

/// Whether `path` still leads to this open file or folder.
pub fn is_at(file: &File, path: &Path) -> bool {
    let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
    fs::metadata(path).is_ok_and(|named| file.metadata().is_ok_and(|held| identity(held) == identity(named)))
}
