//! The store behind `ngx.shared`: bounded in bytes, with expiry, and evicting what was used least recently.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

/// About what an item takes besides its key and value.
const OVERHEAD: usize = 128;

#[derive(Clone)]
pub enum Value {
    Boolean(bool),
    Number(f64),
    Text(Vec<u8>),
    /// With the size of its elements.
    List(VecDeque<Value>, usize),
}

impl Value {
    pub fn size(&self) -> usize {
        match self {
            Self::Boolean(_) | Self::Number(_) => 48,
            Self::Text(text) => 48 + text.len(),
            Self::List(_, size) => *size,
        }
    }
}

pub struct Item {
    pub value: Value,
    pub flags: u32,
    pub expires: Option<Instant>,
}

impl Item {
    pub fn is_stale(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= Instant::now())
    }
}

pub struct Dict {
    /// Each with the turn at which it was last used.
    items: HashMap<Arc<[u8]>, (Item, u64)>,
    by_use: BTreeMap<u64, Arc<[u8]>>,
    turn: u64,
    pub capacity: usize,
    pub used: usize,
}

fn size(key: &[u8], value: &Value) -> usize {
    OVERHEAD + key.len() + value.size()
}

impl Dict {
    pub fn new(capacity: usize) -> Self {
        Self { items: HashMap::new(), by_use: BTreeMap::new(), turn: 0, capacity, used: 0 }
    }

    /// Stale or not. The caller must not change the value's size.
    pub fn touch(&mut self, key: &[u8]) -> Option<&mut Item> {
        let (item, turn) = self.items.get_mut(key)?;
        if *turn != self.turn {
            self.turn += 1;
            let key = self.by_use.remove(&std::mem::replace(turn, self.turn)).expect("every item has a turn");
            self.by_use.insert(self.turn, key);
        }
        Some(item)
    }

    pub fn fresh(&mut self, key: &[u8]) -> Option<&mut Item> {
        self.touch(key).filter(|item| !item.is_stale())
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<Item> {
        let (item, turn) = self.items.remove(key)?;
        self.by_use.remove(&turn);
        self.used -= size(key, &item.value);
        Some(item)
    }

    /// Makes room for `value` in place of what `key` holds, and `more` bytes. Stale items go first. Returns
    /// whether items that were still fresh had to go, or `None` if there is no room.
    pub fn make_room(&mut self, key: &[u8], value: &Value, more: usize, may_evict: bool) -> Option<bool> {
        let needed = size(key, value) + more;
        let lacks_room = |dict: &Self| {
            dict.used - dict.items.get(key).map_or(0, |(item, _)| size(key, &item.value)) + needed > dict.capacity
        };
        let mut has_evicted = false;
        while lacks_room(self) {
            let others = || self.by_use.values().filter(|other| ***other != *key);
            let stale = others().take(30).find(|other| self.items[*other].0.is_stale());
            has_evicted |= stale.is_none();
            let victim = stale.or(others().next().filter(|_| may_evict && needed <= self.capacity))?.clone();
            self.remove(&victim);
        }
        Some(has_evicted)
    }

    /// There must be room.
    pub fn insert(&mut self, key: &[u8], item: Item) {
        self.remove(key);
        let key = Arc::<[u8]>::from(key);
        self.used += size(&key, &item.value);
        self.turn += 1;
        self.by_use.insert(self.turn, key.clone());
        self.items.insert(key, (item, self.turn));
    }

    /// Least recently used first.
    pub fn keys(&self, stale: bool) -> impl Iterator<Item = &Arc<[u8]>> {
        self.by_use.values().filter(move |key| self.items[*key].0.is_stale() == stale)
    }

    pub fn expire_all(&mut self) {
        let now = Instant::now();
        self.items.values_mut().for_each(|(item, _)| item.expires = Some(now));
    }
}
