//! Decides what a path names: a script to run, a file to send, or nothing.
//!
//! php-cgi runs whatever file it is given, a `.jpg` included, so this is the only guard.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use jiff::Timestamp;

use crate::webroot::{self, Found, Links, Root, Way};

pub struct Layout {
    /// As it is configured, with its links.
    pub root: PathBuf,
    pub index: Vec<String>,
    /// This and `no_exec` are normalised paths from the root. The latter end in `/`.
    pub front_controller: Option<Vec<u8>>,
    pub front_controller_only: bool,
    pub extensions: Vec<String>,
    pub no_exec: Vec<Vec<u8>>,
    pub links: Links,
    /// The `top_folders` at the start, below which `admin_ini` is locked.
    pub locked_folders: Vec<PathBuf>,
    /// The last Unix second in which `root` was seen to have no link.
    pub linkless_at: AtomicI64,
}

#[derive(Debug, PartialEq)]
pub struct Script {
    /// The root's real path as the script was found. PHP caches what a link led to, and would run an old release.
    pub root: PathBuf,
    /// Its path from the root.
    pub name: Vec<u8>,
    pub path_info: Vec<u8>,
}

#[derive(Debug, PartialEq)]
pub enum Target {
    Script(Script),
    File(PathBuf),
    /// A folder with an index, named without its final slash.
    Folder,
    Nothing,
}

/// The folders in `/`.
pub fn top_folders() -> Vec<PathBuf> {
    let entries = fs::read_dir("/").into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
}

impl Layout {
    pub fn file(&self, name: &[u8]) -> PathBuf {
        webroot::below(&self.root, name)
    }

    /// What is not looked up below the root: a page that php-fpm answers itself, or a resident worker's script.
    pub fn page(&self, name: &[u8]) -> Script {
        Script { root: self.root.clone(), name: name.into(), path_info: Vec::new() }
    }

    /// A `no_exec` folder that is a link to another folder of the root has a second name.
    pub fn bar_link_targets(&mut self) {
        let real_name = |folder: &Vec<u8>| {
            let real = self.file(folder).canonicalize().ok()?;
            let inside = real.strip_prefix(self.root.canonicalize().ok()?).ok()?;
            Some([b"/", inside.as_os_str().as_bytes(), b"/"].concat()).filter(|name| name != folder)
        };
        let real_names: Vec<_> = self.no_exec.iter().filter_map(real_name).collect();
        self.no_exec.extend(real_names);
    }

    /// A root with a link is resolved for each request, and any other once a second.
    fn root(&self, now: Timestamp) -> Option<Root> {
        if self.linkless_at.load(Relaxed) == now.as_second() {
            return Some(Root::assumed(&self.root, self.links));
        }
        let root = Root::now(&self.root, self.links)?;
        if root.path.as_os_str() == self.root.as_os_str() {
            self.linkless_at.store(now.as_second(), Relaxed);
        }
        Some(root)
    }

    /// `path` is normalised, so it cannot climb.
    pub fn resolve(&self, path: &[u8], now: Timestamp) -> Target {
        let Some(root) = self.root(now) else { return Target::Nothing };
        let splits = webroot::step_ends(path).map(|end| path.split_at(end));
        for (name, path_info) in splits.filter(|(name, _)| self.has_extension(name)) {
            match root.find(name) {
                Found::Folder => {}
                Found::File(way) => return self.script(&root, name, &way, path_info).into(),
                Found::Absent if self.front_controller_only => break,
                Found::Absent | Found::Barred => return Target::Nothing,
            }
        }
        let found = match root.find(path) {
            Found::File(way) => Some(self.plain_file(&root, path, &way)),
            Found::Folder => self.index_of(&root, path),
            Found::Barred => Some(Target::Nothing),
            Found::Absent => None,
        };
        found.unwrap_or_else(|| self.front_script_in(&root).into())
    }

    pub fn front_script(&self) -> Option<Script> {
        self.front_script_in(&Root::now(&self.root, self.links)?)
    }

    fn front_script_in(&self, root: &Root) -> Option<Script> {
        let name = self.front_controller.as_ref().filter(|name| self.has_extension(name))?;
        let Found::File(way) = root.find(name) else { return None };
        self.script(root, name, &way, b"")
    }

    #[inline(never)]
    fn index_of(&self, root: &Root, folder: &[u8]) -> Option<Target> {
        let mut files = root.index_files(folder, &self.index);
        let (name, way) = files.find(|(name, _)| !self.has_extension(name) || self.is_entry(name))?;
        Some(match () {
            () if !folder.ends_with(b"/") => Target::Folder,
            () if self.has_extension(&name) => self.script(root, &name, &way, b"").into(),
            () => self.plain_file(root, &name, &way),
        })
    }

    fn script(&self, root: &Root, name: &[u8], way: &Way, path_info: &[u8]) -> Option<Script> {
        let is_fit =
            |name: &[u8]| self.has_extension(name) && !self.no_exec.iter().any(|folder| name.starts_with(folder));
        if !(self.is_entry(name) && is_fit(name) && way.real_name().is_none_or(is_fit) && root.may_run(name, way)) {
            return None;
        }
        // Under a top folder that is newer than the pool, only the configured name keeps `admin_ini` locked.
        let real = root.path.as_os_str().as_bytes();
        let top_folder = OsStr::from_bytes(&real[..webroot::step_ends(real).next().unwrap_or_default()]);
        let is_locked = self.locked_folders.iter().any(|folder| folder.as_os_str() == top_folder);
        let root = if is_locked { &root.path } else { &self.root };
        Some(Script { root: root.clone(), name: name.into(), path_info: path_info.into() })
    }

    #[inline(never)]
    fn plain_file(&self, root: &Root, name: &[u8], way: &Way) -> Target {
        root.sendable(name, way, &self.extensions).map_or(Target::Nothing, Target::File)
    }

    /// Whether `front_controller_only` lets a request start at this script.
    fn is_entry(&self, name: &[u8]) -> bool {
        !self.front_controller_only || self.front_controller.as_deref() == Some(name)
    }

    fn has_extension(&self, name: &[u8]) -> bool {
        let has = |extension: &String| name.strip_suffix(extension.as_bytes()).is_some_and(|stem| stem.ends_with(b"."));
        self.extensions.iter().any(has)
    }
}

impl From<Option<Script>> for Target {
    fn from(script: Option<Script>) -> Self {
        script.map_or(Self::Nothing, Self::Script)
    }
}
