//! Decides what a path names: a script to run, a file to send, or nothing.
//!
//! php-cgi runs whatever file it is given, a `.jpg` included, so this is the only guard.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::logging::Throttle;

/// Never served, in any case or position (`a.PHP5`, `a.php.bak`, `a.php~`), whatever the pool runs.
const SOURCE_EXTENSIONS: &[&str] = &["php", "phps", "pht", "phtml", "phar", "inc"];

pub struct Layout {
    pub root: PathBuf,
    pub index: Vec<String>,
    /// This and `no_exec` are normalised paths from the root. The latter end in `/`.
    pub front_controller: Option<Vec<u8>>,
    pub extensions: Vec<String>,
    pub no_exec: Vec<Vec<u8>>,
    pub follow_symlinks: bool,
}

#[derive(Debug, PartialEq)]
pub struct Script {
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

enum Found {
    Absent,
    Barred,
    Folder,
    /// With the path that it really has, if there is a link on the way.
    File(Option<Vec<u8>>),
}

impl Layout {
    pub fn file(&self, name: &[u8]) -> PathBuf {
        PathBuf::from(OsStr::from_bytes(&[self.root.as_os_str().as_bytes(), name].concat()))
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

    /// `path` is normalised, so it cannot climb.
    pub fn resolve(&self, path: &[u8]) -> Target {
        if is_hidden(path) {
            return Target::Nothing;
        }
        let ends = memchr::memchr_iter(b'/', path).skip(1).chain([path.len()]);
        for (name, path_info) in ends.map(|end| path.split_at(end)).filter(|(name, _)| self.has_extension(name)) {
            match self.find(name) {
                Found::Folder => {}
                Found::File(real) => return self.script(name, real, path_info),
                Found::Absent | Found::Barred => return Target::Nothing,
            }
        }
        let found = match self.find(path) {
            Found::File(real) => Some(self.plain_file(path, real)),
            Found::Folder => self.index_of(path),
            Found::Barred => Some(Target::Nothing),
            Found::Absent => None,
        };
        found.or_else(|| self.front_script().map(Target::Script)).unwrap_or(Target::Nothing)
    }

    pub fn front_script(&self) -> Option<Script> {
        let name = self.front_controller.as_ref().filter(|name| self.has_extension(name))?;
        let Found::File(real) = self.find(name) else { return None };
        if let Target::Script(script) = self.script(name, real, b"") { Some(script) } else { None }
    }

    fn index_of(&self, folder: &[u8]) -> Option<Target> {
        self.index.iter().find_map(|index| {
            let name = [folder.strip_suffix(b"/").unwrap_or(folder), b"/", index.as_bytes()].concat();
            let Found::File(real) = self.find(&name) else { return None };
            Some(match () {
                () if !folder.ends_with(b"/") => Target::Folder,
                () if self.has_extension(&name) => self.script(&name, real, b""),
                () => self.plain_file(&name, real),
            })
        })
    }

    fn script(&self, name: &[u8], real: Option<Vec<u8>>, path_info: &[u8]) -> Target {
        let is_barred = |name: &[u8]| self.no_exec.iter().any(|folder| name.starts_with(folder));
        if is_barred(name) || real.is_some_and(|real| is_barred(&real) || !self.has_extension(&real)) {
            return Target::Nothing;
        }
        Target::Script(Script { name: name.into(), path_info: path_info.into() })
    }

    fn plain_file(&self, name: &[u8], real: Option<Vec<u8>>) -> Target {
        let is_secret = self.is_source(name) || real.is_some_and(|real| self.is_source(&real) || is_hidden(&real));
        if is_secret { Target::Nothing } else { Target::File(self.file(name)) }
    }

    fn has_extension(&self, name: &[u8]) -> bool {
        let has = |extension: &String| name.strip_suffix(extension.as_bytes()).is_some_and(|stem| stem.ends_with(b"."));
        self.extensions.iter().any(has)
    }

    fn is_source(&self, name: &[u8]) -> bool {
        let file_name = name.rsplit(|&byte| byte == b'/').next().unwrap_or(name);
        file_name.split(|&byte| byte == b'.').skip(1).any(|extension| {
            let letters = extension.split(|byte| !byte.is_ascii_alphabetic()).next().unwrap_or(extension);
            let mut known = SOURCE_EXTENSIONS.iter().copied().chain(self.extensions.iter().map(String::as_str));
            known.any(|known| {
                letters.eq_ignore_ascii_case(known.as_bytes()) || extension.eq_ignore_ascii_case(known.as_bytes())
            })
        })
    }

    /// Looks at each step from the root, which costs one call per step unless there is a link on the way.
    fn find(&self, name: &[u8]) -> Found {
        let mut found = Found::Folder;
        for end in memchr::memchr_iter(b'/', name).skip(1).chain([name.len()]) {
            found = match fs::symlink_metadata(self.file(&name[..end])).map(|step| step.file_type()) {
                Ok(kind) if kind.is_symlink() => return self.follow(name),
                Ok(kind) if kind.is_dir() => Found::Folder,
                Ok(kind) if kind.is_file() => Found::File(None),
                _ => return Found::Absent,
            };
        }
        found
    }

    fn follow(&self, name: &[u8]) -> Found {
        let (Ok(real), Ok(root)) = (self.file(name).canonicalize(), self.root.canonicalize()) else {
            return Found::Absent;
        };
        let inside = real.strip_prefix(root).ok();
        if inside.is_none() && !self.follow_symlinks {
            static LOG: Throttle = Throttle::new();
            if LOG.allows() {
                tracing::warn!("{:?} links out of the root, which takes `follow_symlinks = true`", self.file(name));
            }
            return Found::Barred;
        }
        // Outside the root, only the file's own name can be judged.
        let judged =
            inside.or(real.file_name().map(Path::new)).map(|path| [b"/", path.as_os_str().as_bytes()].concat());
        match real.metadata() {
            Ok(target) if target.is_dir() => Found::Folder,
            Ok(target) if target.is_file() => Found::File(judged),
            _ => Found::Absent,
        }
    }
}

fn is_hidden(path: &[u8]) -> bool {
    let rest = path.strip_prefix(b"/.well-known").filter(|rest| rest.starts_with(b"/")).unwrap_or(path);
    rest.windows(2).any(|pair| pair == b"/.")
}
