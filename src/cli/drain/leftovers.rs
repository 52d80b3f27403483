//! The verdict of a drain: what would be lost with the machine. It goes by the files, not by what the sinks reported.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::progress;
use crate::journal::{self, Owed};
use crate::master::control::JournalDirs;
use crate::master::{journal_of_another_user, stranded_journals};

/// The error has a line for each thing that is left, with what to do about it.
pub fn ensure_none(home: &JournalDirs, sinks: &[String]) -> anyhow::Result<()> {
    let (spill_dir, mut left) = (&home.folders[1], Vec::new());
    let backlog = Owed::measure(&home.folders, sinks)?;
    if backlog.bytes > 0 {
        left.push(format!("{}: mend what the log names, and run drain again", progress::describe(&backlog)));
    }
    for stream in &backlog.later_streams {
        left.push(format!("{stream} was written by a later release: run that release's drain"));
    }
    for (_, folder) in list(&spill_dir.join("aside"))? {
        if !list(&folder)?.is_empty() {
            left.push(format!("records are set aside in {}: replay the files, and delete them", folder.display()));
        }
    }
    let damaged = spill_dir.join("damaged");
    if !list(&damaged)?.is_empty() {
        left.push(format!("damaged records are kept in {}: recover or copy them, and delete it", damaged.display()));
    }
    left.extend(stranded_journals(home));
    if let Some((folder, user)) = journal_of_another_user(home) {
        let folder = folder.display();
        left.push(format!("uid {user} has a journal of this config in {folder}: drain as that user, and delete it"));
    }
    ensure!(left.is_empty(), "not drained:\n  {}", left.join("\n  "));
    Ok(())
}

fn list(folder: &Path) -> anyhow::Result<Vec<(String, PathBuf)>> {
    journal::list_folder(folder).with_context(|| format!("cannot list {}", folder.display()))
}
