//! `ngx.shared`: dictionaries in files under `journal.memory_dir`, which every server of one master maps. So they
//! outlive a reload or a crash of the server, and a server that drains shares them with its successor.

mod cells;
mod folder;
mod mapping;
mod store;

use std::sync::OnceLock;

pub use folder::Folder;
pub use mapping::now;
pub use store::{End, Item, Store, Value};

use mapping::Mapping;

/// Part of each file's name. Raise it with any change to what `mapping`, `cells` or `store` keep in the file, and
/// dictionaries start afresh at that upgrade.
const LAYOUT: u32 = 1;

pub struct Dict {
    pub size: usize,
    /// Only a server has one. Reading a config creates nothing.
    mapping: OnceLock<Mapping>,
}

impl Dict {
    pub fn new(size: usize) -> Self {
        Self { size, mapping: OnceLock::new() }
    }

    /// Runs `work` under the dictionary's lock. `name` is for the log.
    pub fn with<T>(&self, name: &str, work: impl FnOnce(&mut Store) -> Result<T, String>) -> Result<T, String> {
        let mapping = self.mapping.get().ok_or("shared dictionaries exist only in a server")?;
        let locked = mapping.with(|bytes, may_be_torn| {
            let mut store = Store::new(bytes);
            if may_be_torn {
                store.clear();
                tracing::error!("the shared dictionary {name:?} has been emptied: a server failed while changing it");
            }
            work(&mut store)
        });
        locked.map_err(|error| format!("cannot lock the dictionary: {error}"))?
    }
}
