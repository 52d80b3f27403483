//! Says where undelivered records wait when no server is there to deliver them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::control::JournalDirs;
use crate::config::default_folders;
use crate::journal::folders_with_backlog;

/// For the end of a stop. It reads the files, because a server that failed or was killed has reported nothing.
pub fn report_left(home: &JournalDirs) {
    let folders = folders_with_backlog(&home.folders);
    if !folders.is_empty() {
        tracing::warn!("undelivered records wait in {} for the next start with these folders", joined(&folders));
    }
}

/// Says of each other journal of this user's that has a backlog and no gateway where it is, and what to do.
///
/// Default folders follow the config's path, so moving the file leaves them behind. They are not taken over: they
/// may as well be those of another config, with other sinks.
pub fn stranded_journals(home: &JournalDirs) -> Vec<String> {
    if !home.folders.iter().any(|folder| default_folders::is_one(folder, home.user)) {
        return Vec::new();
    }
    let describe = |settings: Vec<(&str, PathBuf)>| {
        let journal: Vec<_> = settings.iter().map(|(_, folder)| folder.clone()).collect();
        if journal.iter().any(|folder| home.folders.contains(folder) || is_held(folder)) {
            return None;
        }
        let folders = Some(folders_with_backlog(&journal)).filter(|folders| !folders.is_empty())?;
        let keys: Vec<_> = settings.iter().map(|(key, folder)| format!("{key} = {folder:?}")).collect();
        Some(format!(
            "no running gateway delivers the backlog in {}, which a config at another path left. Move that config \
             back, or give it [journal] {}; then start it",
            joined(&folders),
            keys.join(" and ")
        ))
    };
    default_journals(home.user).into_values().filter_map(describe).collect()
}

/// A default folder that the same config got when another user ran it, with that user.
pub fn journal_of_another_user(home: &JournalDirs) -> Option<(PathBuf, u32)> {
    let hash = |folder: &Path| Some(folder.to_str()?.rsplit_once('-')?.1.to_owned());
    let mut defaults = home.folders.iter().filter(|folder| default_folders::is_one(folder, home.user));
    defaults.find_map(|own| {
        let entries = fs::read_dir(own.parent()?).ok()?.flatten();
        let mut owned = entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?.uid())));
        owned.find(|(folder, user)| {
            *user != home.user && default_folders::is_one(folder, *user) && hash(folder) == hash(own)
        })
    })
}

/// The user's default folders with the keys that would name them, by the name that a pair shares.
fn default_journals(user: u32) -> BTreeMap<PathBuf, Vec<(&'static str, PathBuf)>> {
    let mut journals = BTreeMap::<_, Vec<_>>::new();
    for (key, parent) in ["memory_dir", "spill_dir"].into_iter().zip(default_folders::PARENTS) {
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            // Anyone can make a folder or a link of such a name.
            let is_own = || entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == user);
            if default_folders::is_one(&entry.path(), user) && is_own() {
                journals.entry(entry.file_name().into()).or_default().push((key, entry.path()));
            }
        }
    }
    journals
}

/// A shared lock, so that two starts that look at once do not take each other for the holder.
fn is_held(folder: &Path) -> bool {
    File::open(folder).is_ok_and(|handle| handle.try_lock_shared().is_err())
}

fn joined(folders: &[&Path]) -> String {
    folders.iter().map(|folder| folder.to_string_lossy()).collect::<Vec<_>>().join(" and ")
}
