//! The warden's private folder: the pool's socket, its ini file, and our own PHP scripts.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;
use tempfile::{NamedTempFile, TempDir, TempPath};

use super::Plan;
use super::ini::{ADDITIVE, line, section};
use crate::php::script::top_folders;

pub const PROBE: &str = "probe.php";
pub const FORK_SERVER: &str = "fork-server.php";
const FINISH: &str = "finish.php";
const PREFIX: &str = "beacongate-php-";
/// Written once the folder is locked, so that a new folder is not taken for an abandoned one.
const LOCKED: &str = "locked";
const INI: &str = "zz-beacongate.ini";

/// What the system's PHP can do, with the pool's settings.
#[derive(Deserialize)]
pub struct Abilities {
    pub can_fork: bool,
    /// The functions of that extension.
    pcntl: Vec<String>,
    has_opcache: bool,
    preload: String,
    prepend: String,
    open_basedir: String,
}

pub struct Workspace {
    folder: TempDir,
    /// Shows that the folder is in use.
    _lock: File,
}

impl Workspace {
    pub fn create(plan: &Plan) -> io::Result<Self> {
        // Not /tmp, which is cleaned by age.
        let parent = Some(PathBuf::from("/dev/shm")).filter(|path| path.is_dir()).unwrap_or_else(std::env::temp_dir);
        remove_abandoned(&parent);
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let lock = File::open(folder.path())?;
        lock.lock()?;
        let workspace = Self { folder, _lock: lock };
        fs::write(workspace.file(LOCKED), "")?;
        fs::write(workspace.file(PROBE), include_str!("probe.php"))?;
        fs::write(workspace.file(FORK_SERVER), include_str!("fork-server.php"))?;
        workspace.write_ini(plan, &[])?;
        Ok(workspace)
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// Another name for this folder, for one PHP to find the ini file by as it starts. Without a fork server,
    /// programs that scripts run inherit the name in `PHP_INI_SCAN_DIR`, but by then it has been removed.
    pub fn ini_link(&self) -> io::Result<TempPath> {
        let link = tempfile::Builder::new().prefix("ini-").make_in(self.path(), |path| symlink(".", path));
        link.map(NamedTempFile::into_temp_path)
    }

    /// Gives scripts what they have under php-fpm: no pcntl, and `fastcgi_finish_request()`.
    ///
    /// Preloaded, that function costs a request nothing and no `.user.ini` can displace it. Without OPcache it has
    /// to be prepended. Either way the user's own file is loaded after it.
    pub fn adapt(&self, plan: &Plan, abilities: &Abilities, signal: &str) -> io::Result<()> {
        let file = self.file(FINISH).to_string_lossy().into_owned();
        let (key, displaced) = if abilities.has_opcache {
            ("opcache.preload", &abilities.preload)
        } else {
            ("auto_prepend_file", &abilities.prepend)
        };
        let mut script = include_str!("finish.php").replace("@SIGNAL@", signal);
        if !displaced.is_empty() {
            script += &format!("require '{}';\n", displaced.replace('\\', "\\\\").replace('\'', "\\'"));
        }
        fs::write(&file, script)?;
        let pcntl = abilities.pcntl.join(",");
        let mut own = vec![(key, file.as_str()), ("disable_functions", &pcntl)];
        let allowed = format!("{}:{file}", abilities.open_basedir);
        if !abilities.has_opcache && !abilities.open_basedir.is_empty() {
            own.push(("open_basedir", &allowed));
        }
        self.write_ini(plan, &own)
    }

    fn write_ini(&self, plan: &Plan, own: &[(&str, &str)]) -> io::Result<()> {
        let lines = |values: &BTreeMap<String, String>| -> String {
            let ours = |name: &str| {
                own.iter().find(|(key, _)| *key == name && !ADDITIVE.contains(key)).map(|(_, value)| *value)
            };
            values.iter().map(|(name, value)| line(name, ours(name).unwrap_or(value))).collect()
        };
        // Without this, PHP refuses to preload as root.
        let for_root: &[_] = if plan.credentials.is_root() { &[("opcache.preload_user", "root")] } else { &[] };
        // With `fix_pathinfo` off, PHP would run PATH_TRANSLATED and not the script that was resolved.
        let fixed = [("cgi.fix_pathinfo", "1"), ("fastcgi.logging", "1"), ("doc_root", ""), ("user_dir", "")];
        let for_own_scripts = [
            ("opcache.enable", "0"),
            ("ffi.enable", "1"),
            ("open_basedir", ""),
            ("auto_prepend_file", ""),
            ("auto_append_file", ""),
            ("max_execution_time", "0"),
            ("max_input_time", "-1"),
            ("output_buffering", "0"),
            ("session.auto_start", "0"),
        ];
        let pairs = |pairs: &[(&str, &str)]| pairs.iter().map(|(name, value)| line(name, value)).collect::<String>();
        // Values in a `[PATH=…]` section are locked against `ini_set()` and `.user.ini`. They stand above it too,
        // for the settings that PHP reads only as it starts.
        let mut locked = plan.admin_ini.clone();
        locked.retain(|name, _| !matches!(name.as_str(), "extension" | "zend_extension"));
        locked.retain(|name, _| !ADDITIVE.contains(&name.as_str()));
        // A deploy may move the root's real path anywhere, and `[PATH=/]` does nothing.
        let locks = top_folders().iter().map(|folder| section(folder) + &lines(&locked)).collect();
        let text = [
            lines(&plan.ini),
            lines(&plan.admin_ini),
            pairs(&fixed),
            pairs(for_root),
            pairs(own),
            locks,
            section(self.path()),
            pairs(&for_own_scripts),
        ];
        fs::write(self.file(INI), text.concat())
    }
}

/// Removes this user's folders whose wardens were killed.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|folder| folder.is_dir() && folder.uid() == nix::unistd::geteuid().as_raw());
        let path = entry.path();
        if is_ours && path.join(LOCKED).exists() && File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(path);
        }
    }
}
