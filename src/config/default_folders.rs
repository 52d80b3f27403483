//! Where the journal is when the config does not say: in folders named after the user and the config's path.

use std::path::{Component, Path, PathBuf};

use super::ConfigText;

/// Of `memory_dir` and `spill_dir`.
pub const PARENTS: [&str; 2] = ["/dev/shm", "/var/tmp"];

/// The same on each run of this user and file. Links are not followed, so that it stays the same when `current`
/// points at a new release.
pub fn name(source: &ConfigText, user: u32) -> String {
    let mut plain = PathBuf::new();
    for component in source.path.iter().flat_map(|path| path.components()) {
        if component != Component::ParentDir || !plain.pop() {
            plain.push(component);
        }
    }
    format!("beacongate-{user}-{:08x}", crc32fast::hash(plain.as_os_str().as_encoded_bytes()))
}

/// Whether some config of this user's would get `folder`.
pub fn is_one(folder: &Path, user: u32) -> bool {
    let hash = folder.file_name().and_then(|name| name.to_str()?.strip_prefix(&format!("beacongate-{user}-")));
    let is_hash = |hash: &str| hash.len() == 8 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    hash.is_some_and(is_hash) && PARENTS.iter().any(|parent| folder.parent() == Some(Path::new(parent)))
}
