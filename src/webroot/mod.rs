//! Looks a path up below a site's root, and keeps back what no client may have.

mod names;

use std::ffi::OsStr;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, lstat, openat2};
use rustix::io::Errno;

pub use names::is_source;

use crate::logging::Throttle;
use crate::units::Invalid;

/// What a link may lead to outside the root.
#[derive(Clone, Copy, PartialEq)]
pub enum Links {
    Nothing,
    /// Files to send, as Laravel's `public/storage` does, but no scripts.
    Files,
    /// Those of them that any user could read. Whoever may write in the root could otherwise link to the gateway's own.
    PublicFiles,
    Anything,
}

impl Links {
    pub fn new(follow_symlinks: Option<bool>, default: Self) -> Self {
        follow_symlinks.map_or(default, |follows| if follows { Self::Anything } else { Self::Nothing })
    }
}

pub enum Found {
    Absent,
    /// It is hidden, or behind a link that is not followed.
    Barred,
    Folder,
    File(Way),
}

/// How a file was reached. Behind a link it has a second name, which the guards judge too.
pub enum Way {
    Direct,
    /// With its real path from the root.
    Inside(Vec<u8>),
    /// With its real file name, after a `/`.
    Outside(Vec<u8>),
}

impl Way {
    pub fn real_name(&self) -> Option<&[u8]> {
        match self {
            Self::Direct => None,
            Self::Inside(name) | Self::Outside(name) => Some(name),
        }
    }
}

/// A root as one request sees it. A deploy may switch a link on the way to it at any time, so links are resolved once.
pub struct Root {
    pub path: PathBuf,
    links: Links,
    /// `path` is as it was configured, and had no link a moment ago.
    is_assumed: bool,
}

impl Root {
    pub fn now(configured: &Path, links: Links) -> Option<Self> {
        let path = if is_canonical(configured) { configured.into() } else { configured.canonicalize().ok()? };
        Some(Self { path, links, is_assumed: false })
    }

    /// For a root that had no link on the way to it a moment ago. The guards hold even if it has one now.
    pub fn assumed(configured: &Path, links: Links) -> Self {
        Self { path: configured.into(), links, is_assumed: true }
    }

    pub fn file(&self, name: &[u8]) -> PathBuf {
        below(&self.path, name)
    }

    /// `name` is a normalised path. Each step costs one system call, unless there is a link on the way.
    pub fn find(&self, name: &[u8]) -> Found {
        if has_empty_step(name) {
            return Found::Absent;
        }
        if let Some(hidden) = names::hidden_part(name) {
            return if fs::symlink_metadata(self.file(hidden)).is_ok() { Found::Barred } else { Found::Absent };
        }
        let mut found = Found::Folder;
        for end in step_ends(name) {
            found = match lstat(self.file(&name[..end])).map(|step| FileType::from_raw_mode(step.st_mode)) {
                Ok(kind) if kind.is_symlink() => return self.follow(name),
                Ok(kind) if kind.is_dir() => Found::Folder,
                Ok(kind) if kind.is_file() => Found::File(Way::Direct),
                _ => return Found::Absent,
            };
        }
        found
    }

    /// The files of `index` that `folder` holds, each with its path from the root.
    pub fn index_files(&self, folder: &[u8], index: &[String]) -> impl Iterator<Item = (Vec<u8>, Way)> {
        index.iter().filter_map(move |index| {
            let name = [folder.strip_suffix(b"/").unwrap_or(folder), b"/", index.as_bytes()].concat();
            if let Found::File(way) = self.find(&name) { Some((name, way)) } else { None }
        })
    }

    /// Where a file that was found is, unless it is source code by either of its names.
    pub fn sendable(&self, name: &[u8], way: &Way, script_extensions: &[String]) -> Option<PathBuf> {
        let is_secret = [name].into_iter().chain(way.real_name()).any(|name| is_source(name, script_extensions));
        (!is_secret).then(|| self.file(name))
    }

    /// Whether links let a script that was reached in this way run.
    pub fn may_run(&self, name: &[u8], way: &Way) -> bool {
        let may_run = self.links == Links::Anything || !matches!(way, Way::Outside(_));
        if !may_run {
            self.report_link(name);
        }
        may_run
    }

    #[inline(never)]
    fn follow(&self, name: &[u8]) -> Found {
        // What lies inside the root is judged by its real path.
        if self.is_assumed {
            return Self::now(&self.path, self.links).map_or(Found::Absent, |root| root.follow(name));
        }
        let Ok(real) = self.file(name).canonicalize() else { return Found::Absent };
        let from_root = |path: &Path| [b"/", path.as_os_str().as_bytes()].concat();
        let file_name = from_root(real.file_name().unwrap_or_default().as_ref());
        // The steps that the target does not share with the root: the root itself may lie in a dot folder.
        let own_steps = self.path.ancestors().find_map(|shared| real.strip_prefix(shared).ok()).map(from_root);
        let own_steps = own_steps.unwrap_or_default();
        let (judged, way) = match self.links {
            _ if real.starts_with(&self.path) => (own_steps.clone(), Way::Inside(own_steps)),
            Links::Files => (own_steps, Way::Outside(file_name)),
            Links::PublicFiles if self.is_public(&real) => (own_steps, Way::Outside(file_name)),
            Links::Anything => (file_name.clone(), Way::Outside(file_name)),
            Links::Nothing | Links::PublicFiles => {
                self.report_link(name);
                return Found::Barred;
            }
        };
        match real.metadata() {
            Ok(target) if target.is_dir() => Found::Folder,
            _ if names::hidden_part(&judged).is_some() => Found::Barred,
            Ok(target) if target.is_file() => Found::File(way),
            _ => Found::Absent,
        }
    }

    /// Whether others may enter the folders that `real` does not share with the root, and read it.
    fn is_public(&self, real: &Path) -> bool {
        let is_open = |step: fs::Metadata| step.mode() & if step.is_dir() { 0o001 } else { 0o004 } != 0;
        real.ancestors().take_while(|step| !self.path.starts_with(step)).all(|step| step.metadata().is_ok_and(is_open))
    }

    fn report_link(&self, name: &[u8]) {
        static LOG: Throttle = Throttle::new();
        if LOG.allows() {
            tracing::warn!("{:?} links out of the root, which takes `follow_symlinks = true`", self.file(name));
        }
    }
}

/// Opens what `find` and `sendable` would give for a name with no link below the root. `None` decides nothing.
pub fn open_plain(root: &Path, name: &[u8]) -> Option<fs::File> {
    if has_empty_step(name) || names::hidden_part(name).is_some() || is_source(name, &[]) {
        return None;
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let open = |from: BorrowedFd, path: &Path| openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    let opened = match open(CWD, &below(root, name)) {
        // The link may be the root itself, as a deploy's `current` is.
        Err(Errno::LOOP) => {
            let root = rustix::fs::open(root, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
            open(root.as_fd(), OsStr::from_bytes(name.get(1..)?).as_ref())
        }
        opened => opened,
    };
    opened.ok().map(Into::into)
}

/// `path` is a folder's, with no `.` in it. This takes one system call, and `canonicalize` one for each step.
fn is_canonical(path: &Path) -> bool {
    // A folder cannot be opened for writing, so there is nothing to close. A link on the way is another error.
    let opened = || openat2(CWD, path, OFlags::WRONLY | OFlags::DIRECTORY, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    let may_climb = path.as_os_str().as_bytes().windows(2).any(|pair| pair == b"..");
    path.is_absolute() && !may_climb && matches!(opened(), Err(Errno::ISDIR))
}

/// Only a site with `merge_slashes = false` has such paths. They must not get past a route for their folder.
fn has_empty_step(name: &[u8]) -> bool {
    name.windows(2).any(|pair| pair == b"//")
}

/// `name` starts with `/`.
pub fn below(root: &Path, name: &[u8]) -> PathBuf {
    PathBuf::from(OsStr::from_bytes(&[root.as_os_str().as_bytes(), name].concat()))
}

/// Where each step of a path ends.
pub fn step_ends(path: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memchr_iter(b'/', path).skip(1).chain([path.len()])
}

/// Reads the setting `key`, which names a folder. Its links are left for each request to resolve.
pub fn folder(key: &str, config_folder: &Path, written: &Path) -> Result<PathBuf, Invalid> {
    let path: PathBuf = config_folder.join(written).components().collect();
    Invalid::unless(path.is_dir(), key, format!("{} is not a folder", path.display())).map(|()| path)
}

pub fn check_index(index: &[String]) -> Result<(), Invalid> {
    Invalid::unless(index.iter().all(|name| !name.contains('/')), "index", "lists file names, with no `/`")
}
