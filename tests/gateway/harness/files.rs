//! Folders and all that they hold.

use std::fs;
use std::path::{Path, PathBuf};

/// Every file and folder under `top`, sorted. A folder that is absent, or that vanishes meanwhile, is empty.
pub fn tree(top: &Path) -> Vec<PathBuf> {
    let children = fs::read_dir(top).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = children.flat_map(|path| [tree(&path), vec![path]].concat()).collect();
    paths.sort();
    paths
}

pub fn copy_tree(from: &Path, to: &Path) {
    for path in tree(from).iter().filter(|path| path.is_file()) {
        let copy = to.join(path.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(path, copy).unwrap();
    }
}
