//! What `memory_dir`'s file system has left for others, once the journal has all that its limit allows.

use std::{fs, io};

use super::{Settings, folders};

/// In bytes.
pub struct Room {
    pub in_all: usize,
    pub free: usize,
}

impl Settings {
    /// `None` if the file system has no bound.
    pub fn room_for_others(&self) -> io::Result<Option<Room>> {
        let system = rustix::fs::statvfs(&self.memory_dir)?;
        // A running server may remove any of these meanwhile.
        let streams = folders::list(&self.memory_dir)?.into_iter().filter(|(name, _)| folders::is_stream(name));
        let files = streams.flat_map(|(_, stream)| folders::list(&stream).unwrap_or_default());
        let used: u64 = files.filter_map(|(_, path)| fs::metadata(path).ok()).map(|file| file.len()).sum();
        let bytes = |blocks: u64| (blocks * system.f_frsize) as usize;
        Ok((system.f_blocks > 0).then(|| Room {
            in_all: bytes(system.f_blocks).saturating_sub(self.memory_limit),
            free: bytes(system.f_bavail).saturating_sub(self.memory_limit.saturating_sub(used as usize)),
        }))
    }
}
