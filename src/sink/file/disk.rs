//! Creates, locks and syncs a file sink's files.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// The permissions of new files, whatever the umask.
#[derive(Clone, Copy)]
pub struct Mode(u32);

impl Default for Mode {
    fn default() -> Self {
        Self(0o600)
    }
}

impl<'de> Deserialize<'de> for Mode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const EXPECTED: &str =
            r#"expected octal digits in quotes, such as "0640": the owner reads and writes, and nobody executes"#;
        let bits = String::deserialize(deserializer).ok().and_then(|text| u32::from_str_radix(&text, 8).ok());
        bits.filter(|bits| bits & !0o066 == 0o600).map(Self).ok_or_else(|| D::Error::custom(EXPECTED))
    }
}

impl Mode {
    /// Whoever may read the files may enter their folders.
    fn of_folders(self) -> u32 {
        self.0 | (self.0 & 0o444) >> 2
    }
}

fn folder_of(name: &str) -> &Path {
    Path::new(name).parent().unwrap_or(Path::new("/"))
}

pub fn open_existing(name: &str) -> io::Result<File> {
    OpenOptions::new().read(true).append(true).open(name)
}

/// What exists already keeps its permissions.
pub fn open(name: &str, mode: Mode) -> io::Result<File> {
    match open_existing(name) {
        Err(error) if error.kind() == ErrorKind::NotFound => create_folder(folder_of(name), mode)?,
        opened => return opened,
    }
    let file = OpenOptions::new().read(true).append(true).create(true).mode(mode.0).open(name)?;
    restore_masked(name.as_ref(), mode.0)?;
    Ok(file)
}

fn create_folder(folder: &Path, mode: Mode) -> io::Result<()> {
    if let Some(parent) = folder.parent().filter(|parent| !parent.as_os_str().is_empty() && !parent.exists()) {
        create_folder(parent, mode)?;
    }
    match DirBuilder::new().mode(mode.of_folders()).create(folder) {
        Ok(()) => restore_masked(folder, mode.of_folders()),
        Err(_) if folder.is_dir() => Ok(()),
        Err(error) => Err(error),
    }
}

/// Adds the bits that the umask took. A set-group-id bit that a folder has inherited stays.
fn restore_masked(path: &Path, bits: u32) -> io::Result<()> {
    let mode = path.metadata()?.mode();
    if mode & bits == bits { Ok(()) } else { fs::set_permissions(path, Permissions::from_mode(mode | bits)) }
}

/// Keeps other writers from a file: the other server in a reload, `replay`, and other sinks of this server.
pub struct Lock<'a> {
    file: &'a File,
    is_shared: bool,
    _stdout: Option<io::StdoutLock<'static>>,
}

impl<'a> Lock<'a> {
    /// The lock belongs to this opening of the file, so it keeps threads apart too.
    pub fn file(file: &'a File) -> io::Result<Self> {
        Self { file, is_shared: false, _stdout: None }.take()
    }

    /// Both servers have the same opening of stdout, so the lock must belong to the process.
    pub fn stdout(file: &'a File) -> io::Result<Self> {
        Self { file, is_shared: true, _stdout: Some(io::stdout().lock()) }.take()
    }

    fn take(self) -> io::Result<Self> {
        self.set(libc::F_WRLCK).map(|()| self)
    }

    fn set(&self, kind: libc::c_int) -> io::Result<()> {
        let whole = libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 };
        loop {
            let request = if self.is_shared { FcntlArg::F_SETLKW(&whole) } else { FcntlArg::F_OFD_SETLKW(&whole) };
            match fcntl(self.file, request) {
                Err(Errno::EINTR) => {}
                done => return done.map(drop).map_err(io::Error::from),
            }
        }
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        let _ = self.set(libc::F_UNLCK);
    }
}

/// A pipe or a terminal has nothing to sync.
pub fn sync_file(file: &File) -> io::Result<()> {
    file.sync_data().or_else(|error| if error.kind() == ErrorKind::InvalidInput { Ok(()) } else { Err(error) })
}

/// Synced lines are no use in a file whose name a power cut would lose.
pub fn sync_name(name: &str) {
    let _ = File::open(folder_of(name)).and_then(|folder| folder.sync_all());
}
