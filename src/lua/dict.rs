//! The store behind `ngx.shared`: bounded in bytes, with expiry, and evicting what was used least recently.

use std::collections::VecDeque;
use std::time::Instant;

use lru::LruCache;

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
    items: LruCache<Box<[u8]>, Item>,
    pub capacity: usize,
    pub used: usize,
}

fn size(key: &[u8], value: &Value) -> usize {
    OVERHEAD + key.len() + value.size()
}

impl Dict {
    pub fn new(capacity: usize) -> Self {
        Self { items: LruCache::unbounded(), capacity, used: 0 }
    }

    /// Stale or not. The caller must not change the value's size.
    pub fn touch(&mut self, key: &[u8]) -> Option<&mut Item> {
        self.items.get_mut(key)
    }

    pub fn fresh(&mut self, key: &[u8]) -> Option<&mut Item> {
        self.touch(key).filter(|item| !item.is_stale())
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<Item> {
        let item = self.items.pop(key)?;
        self.used -= size(key, &item.value);
        Some(item)
    }

    /// Makes room for `value` in place of what `key` holds, and `more` bytes. Stale items go first. Returns
    /// whether items that were still fresh had to go, or `None` if there is no room.
    pub fn make_room(&mut self, key: &[u8], value: &Value, more: usize, may_evict: bool) -> Option<bool> {
        let needed = size(key, value) + more;
        let lacks_room = |dict: &Self| {
            dict.used - dict.items.peek(key).map_or(0, |item| size(key, &item.value)) + needed > dict.capacity
        };
        let mut has_evicted = false;
        while lacks_room(self) {
            let others = || self.items.iter().rev().filter(|(other, _)| ***other != *key);
            let stale = others().take(30).find(|(_, item)| item.is_stale());
            has_evicted |= stale.is_none();
            let victim = stale.or(others().next().filter(|_| may_evict && needed <= self.capacity))?.0.clone();
            self.remove(&victim);
        }
        Some(has_evicted)
    }

    /// There must be room.
    pub fn insert(&mut self, key: &[u8], item: Item) {
        self.remove(key);
        self.used += size(key, &item.value);
        self.items.put(key.into(), item);
    }

    /// Least recently used first.
    pub fn keys(&self, stale: bool) -> impl Iterator<Item = &[u8]> {
        self.items.iter().rev().filter(move |(_, item)| item.is_stale() == stale).map(|(key, _)| &**key)
    }

    pub fn expire_all(&mut self) {
        let now = Instant::now();
        self.items.iter_mut().for_each(|(_, item)| item.expires = Some(now));
    }
}
