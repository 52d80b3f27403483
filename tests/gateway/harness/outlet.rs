//! The far end of a file sink, which the test can make unreachable. It is the quickest sink to fail and recover.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use tempfile::TempDir;

use super::Tail;

/// The sink's path leads through a link, which points to a folder or, to take the sink down, to a plain file.
pub struct Outlet {
    pub tail: Tail,
    folder: TempDir,
}

impl Outlet {
    pub fn up() -> Self {
        let folder = TempDir::new().unwrap();
        fs::create_dir(folder.path().join("folder")).unwrap();
        fs::write(folder.path().join("file"), "").unwrap();
        let outlet = Self { tail: Tail::new(folder.path().join("folder/events.jsonl")), folder };
        outlet.set_up(true);
        outlet
    }

    pub fn down() -> Self {
        let outlet = Self::up();
        outlet.set_up(false);
        outlet
    }

    /// A server that has the file open already goes on writing to it.
    pub fn set_up(&self, is_up: bool) {
        let new = self.folder.path().join("new-link");
        symlink(if is_up { "folder" } else { "file" }, &new).unwrap();
        fs::rename(new, self.folder.path().join("link")).unwrap();
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("link/events.jsonl")
    }

    pub fn sink(&self) -> String {
        format!("type = 'file'\npath = '{}'\n", self.path().display())
    }

    pub fn lines(&mut self) -> Vec<String> {
        self.tail.lines()
    }

    /// As `lines`, less those that a `kill -9` cut short. Their records come again, whole.
    pub fn whole_lines(&mut self) -> Vec<String> {
        let is_torn = |line: &String| serde_json::from_str::<serde::de::IgnoredAny>(line).is_err_and(|e| e.is_eof());
        self.lines().into_iter().filter(|line| !is_torn(line)).collect()
    }
}
