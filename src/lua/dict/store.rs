//! A dictionary in a run of bytes: a hash table with expiry, which evicts what was used least recently.
//!
//! ```text
//! the hash's key (16 bytes), the ends of the order of use (8), a bucket (4) for every two cells, the cells
//! ```
//!
//! An item is a chain of cells: its words, its key and its text. So is each element of a list, with no key.

use std::hash::Hasher;
use std::iter;

use super::cells::{self, CELL, Cell, Cells, NONE, Word};
use super::now;

/// Of items and elements. Neighbours are in the order of use, newest on the right, or in the list.
const NEIGHBOUR: [Word; 2] = [Word(4), Word(8)];
const KIND: Word = Word(12);
/// A number, the length of a text, or the two ends of a list.
const CONTENT: Word = Word(16);
const LIST_END: [Word; 2] = [Word(16), Word(20)];
const ELEMENT_TEXT: usize = 24;
/// Of items alone.
const HASH: Word = Word(24);
const NEXT_IN_BUCKET: Word = Word(28);
const KEY_LENGTH: Word = Word(32);
/// The cells that it takes, with its elements.
const SIZE: Word = Word(36);
/// By `now`, or 0 for never.
const EXPIRES: Word = Word(40);
/// A list has a length, and any other item flags.
const FLAGS: Word = Word(48);
const LIST_LENGTH: Word = Word(48);
const KEY: usize = 52;

const BOOLEAN: u32 = 1;
const NUMBER: u32 = 2;
const TEXT: u32 = 3;
const LIST: u32 = 4;

/// How many of the least recently used items are searched for a stale one, before a fresh one is evicted.
const SEARCHED: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<T> {
    Boolean(bool),
    Number(f64),
    Text(T),
    /// With its length.
    List(u32),
}

impl Value<&[u8]> {
    fn text(&self) -> &[u8] {
        if let Self::Text(text) = self { text } else { b"" }
    }
}

#[derive(Clone, Copy)]
pub enum End {
    Left,
    Right,
}

impl End {
    fn other(self) -> Self {
        match self {
            Self::Left => Self::Right,
            Self::Right => Self::Left,
        }
    }
}

/// Valid until the item is removed or evicted.
#[derive(Clone, Copy, PartialEq)]
pub struct Item(Cell);

/// A doubly linked list.
#[derive(Clone, Copy)]
enum Row {
    OrderOfUse,
    Elements(Item),
}

pub struct Store<'a> {
    hash_key: &'a mut [u8; 16],
    order_ends: &'a mut [[u8; 4]],
    buckets: &'a mut [[u8; 4]],
    cells: Cells<'a>,
}

impl<'a> Store<'a> {
    /// Bytes that do not hold a store yet need a `clear`.
    pub fn new(bytes: &'a mut [u8]) -> Self {
        let (head, cells) = bytes.split_at_mut((bytes.len() / 32).next_multiple_of(CELL));
        let (hash_key, words) = head.split_first_chunk_mut().expect("a dictionary has some KiB");
        let (order_ends, buckets) = words.as_chunks_mut().0.split_at_mut(2);
        Self { hash_key, order_ends, buckets, cells: Cells::new(cells) }
    }

    pub fn clear(&mut self) {
        *self.hash_key = rand::random();
        self.order_ends.fill([0; 4]);
        self.buckets.fill([0; 4]);
        self.cells.clear();
    }

    pub fn free_bytes(&self) -> usize {
        self.cells.available() * CELL
    }

    /// Stale or not. It counts as a use.
    pub fn touch(&mut self, key: &[u8]) -> Option<Item> {
        let item = self.find(key)?;
        self.unlink(Row::OrderOfUse, item.0);
        self.link(Row::OrderOfUse, End::Right, item.0);
        Some(item)
    }

    pub fn fresh(&mut self, key: &[u8]) -> Option<Item> {
        self.touch(key).filter(|&item| !self.is_stale(item))
    }

    /// Least recently used first.
    pub fn items(&self) -> impl Iterator<Item = Item> {
        self.follow(self.end(Row::OrderOfUse, End::Left), NEIGHBOUR[End::Right as usize]).map(Item)
    }

    pub fn key(&self, item: Item) -> impl Iterator<Item = &[u8]> {
        self.cells.read(item.0, KEY, self.cells.get(item.0, KEY_LENGTH) as usize)
    }

    /// A text comes in pieces.
    pub fn value(&self, item: Item) -> Value<impl Iterator<Item = &[u8]>> {
        self.read(item.0, KEY + self.cells.get(item.0, KEY_LENGTH) as usize)
    }

    /// Of an item that is a number.
    pub fn set_number(&mut self, item: Item, number: f64) {
        self.cells.set_wide(item.0, CONTENT, number.to_bits());
    }

    pub fn flags(&self, item: Item) -> u32 {
        self.cells.get(item.0, FLAGS)
    }

    pub fn expiry(&self, item: Item) -> Option<u64> {
        Some(self.cells.get_wide(item.0, EXPIRES)).filter(|&time| time != 0)
    }

    pub fn set_expiry(&mut self, item: Item, time: Option<u64>) {
        self.cells.set_wide(item.0, EXPIRES, time.unwrap_or(0));
    }

    pub fn is_stale(&self, item: Item) -> bool {
        self.expiry(item).is_some_and(|time| time <= now())
    }

    pub fn expire_all(&mut self) {
        let (mut cell, now) = (self.end(Row::OrderOfUse, End::Left), now());
        while cell != NONE {
            self.set_expiry(Item(cell), Some(now));
            cell = self.cells.get(cell, NEIGHBOUR[End::Right as usize]);
        }
    }

    /// Returns the item, and whether fresh ones were evicted for it. If there is no room, `key` keeps what it holds.
    pub fn put(&mut self, key: &[u8], value: Value<&[u8]>, flags: u32, may_evict: bool) -> Option<(Item, bool)> {
        let old = self.find(key);
        let reused = old.map_or(0, |old| self.cells.get(old.0, SIZE) as usize);
        let size = cells::needed(KEY, key.len() + value.text().len());
        let has_evicted = self.make_room(size.saturating_sub(reused), old, may_evict && size <= self.cells.total())?;
        old.into_iter().for_each(|old| self.remove(old));

        let (cell, hash) = (self.write(KEY, key, value), self.hash(key));
        let next = self.bucket(hash);
        for (word, content) in
            [(HASH, hash), (NEXT_IN_BUCKET, next), (KEY_LENGTH, key.len() as u32), (SIZE, size as u32), (FLAGS, flags)]
        {
            self.cells.set(cell, word, content);
        }
        self.set_bucket(hash, cell);
        self.link(Row::OrderOfUse, End::Right, cell);
        Some((Item(cell), has_evicted))
    }

    pub fn remove(&mut self, item: Item) {
        if self.cells.get(item.0, KIND) == LIST {
            while self.cells.get(item.0, LIST_LENGTH) > 0 {
                self.remove_element(item, End::Left);
            }
        }
        let (hash, next) = (self.cells.get(item.0, HASH), self.cells.get(item.0, NEXT_IN_BUCKET));
        let before = self.follow(self.bucket(hash), NEXT_IN_BUCKET).take_while(|&cell| cell != item.0).last();
        match before {
            Some(before) => self.cells.set(before, NEXT_IN_BUCKET, next),
            None => self.set_bucket(hash, next),
        }
        self.unlink(Row::OrderOfUse, item.0);
        self.cells.free(item.0);
    }

    /// Adds to `list`, or else to a new list under `key`, and returns the length. It evicts nothing that is fresh.
    pub fn push(&mut self, key: &[u8], list: Option<Item>, end: End, value: Value<&[u8]>) -> Option<u32> {
        let list = list.or_else(|| Some(self.put(key, Value::List(0), 0, false)?.0))?;
        let (size, length) = (cells::needed(ELEMENT_TEXT, value.text().len()), self.cells.get(list.0, LIST_LENGTH));
        if self.make_room(size, Some(list), false).is_none() {
            if length == 0 {
                self.remove(list);
            }
            return None;
        }
        let element = self.write(ELEMENT_TEXT, b"", value);
        self.link(Row::Elements(list), end, element);
        self.cells.set(list.0, SIZE, self.cells.get(list.0, SIZE) + size as u32);
        self.cells.set(list.0, LIST_LENGTH, length + 1);
        Some(length + 1)
    }

    /// The element that `pop` would remove. No list is empty.
    pub fn peek(&self, list: Item, end: End) -> Value<impl Iterator<Item = &[u8]>> {
        self.read(self.end(Row::Elements(list), end), ELEMENT_TEXT)
    }

    pub fn pop(&mut self, list: Item, end: End) {
        self.remove_element(list, end);
        if self.cells.get(list.0, LIST_LENGTH) == 0 {
            self.remove(list);
        }
    }

    fn remove_element(&mut self, list: Item, end: End) {
        let (element, available) = (self.end(Row::Elements(list), end), self.cells.available());
        self.unlink(Row::Elements(list), element);
        self.cells.free(element);
        let freed = (self.cells.available() - available) as u32;
        self.cells.set(list.0, SIZE, self.cells.get(list.0, SIZE) - freed);
        self.cells.set(list.0, LIST_LENGTH, self.cells.get(list.0, LIST_LENGTH) - 1);
    }

    /// Stale items go first. Returns whether fresh ones had to go, or `None` if there is no room.
    fn make_room(&mut self, cells: usize, spared: Option<Item>, may_evict: bool) -> Option<bool> {
        let mut has_evicted = false;
        while self.cells.available() < cells {
            let others = || self.items().filter(|&item| Some(item) != spared);
            let stale = others().take(SEARCHED).find(|&item| self.is_stale(item));
            has_evicted |= stale.is_none();
            let victim = stale.or(others().next().filter(|_| may_evict))?;
            self.remove(victim);
        }
        Some(has_evicted)
    }

    fn write(&mut self, start: usize, key: &[u8], value: Value<&[u8]>) -> Cell {
        let (kind, content) = match value {
            Value::Boolean(flag) => (BOOLEAN, flag.into()),
            Value::Number(number) => (NUMBER, number.to_bits()),
            Value::Text(text) => (TEXT, text.len() as u64),
            Value::List(_) => (LIST, 0),
        };
        let cell = self.cells.allocate(start, [key, value.text()]);
        self.cells.set(cell, KIND, kind);
        self.cells.set_wide(cell, CONTENT, content);
        cell
    }

    fn read(&self, cell: Cell, text_start: usize) -> Value<impl Iterator<Item = &[u8]>> {
        let content = self.cells.get_wide(cell, CONTENT);
        match self.cells.get(cell, KIND) {
            BOOLEAN => Value::Boolean(content != 0),
            NUMBER => Value::Number(f64::from_bits(content)),
            TEXT => Value::Text(self.cells.read(cell, text_start, content as usize)),
            _ => Value::List(self.cells.get(cell, LIST_LENGTH)),
        }
    }

    fn find(&self, key: &[u8]) -> Option<Item> {
        let hash = self.hash(key);
        self.follow(self.bucket(hash), NEXT_IN_BUCKET).map(Item).find(|&item| {
            self.cells.get(item.0, HASH) == hash
                && self.key(item).try_fold(key, |rest, piece| rest.strip_prefix(piece)) == Some(b"")
        })
    }

    /// Keyed, because clients choose keys.
    #[expect(deprecated, reason = "its successor takes no key, and may differ between two builds that share the file")]
    fn hash(&self, key: &[u8]) -> u32 {
        let secret = u128::from_ne_bytes(*self.hash_key);
        let mut hasher = std::hash::SipHasher::new_with_keys(secret as u64, (secret >> 64) as u64);
        hasher.write(key);
        hasher.finish() as u32
    }

    fn bucket(&self, hash: u32) -> Cell {
        Cell::from_ne_bytes(self.buckets[hash as usize % self.buckets.len()])
    }

    fn set_bucket(&mut self, hash: u32, first: Cell) {
        self.buckets[hash as usize % self.buckets.len()] = first.to_ne_bytes();
    }

    fn follow(&self, first: Cell, next: Word) -> impl Iterator<Item = Cell> {
        let some = |cell| Some(cell).filter(|&cell| cell != NONE);
        iter::successors(some(first), move |&cell| some(self.cells.get(cell, next)))
    }

    fn end(&self, row: Row, end: End) -> Cell {
        match row {
            Row::OrderOfUse => Cell::from_ne_bytes(self.order_ends[end as usize]),
            Row::Elements(list) => self.cells.get(list.0, LIST_END[end as usize]),
        }
    }

    /// Makes `neighbour` the next after `cell` toward `side`. Beyond one end of a row lies its other end.
    fn join(&mut self, row: Row, cell: Cell, side: End, neighbour: Cell) {
        match (cell, row) {
            (NONE, Row::OrderOfUse) => self.order_ends[side.other() as usize] = neighbour.to_ne_bytes(),
            (NONE, Row::Elements(list)) => self.cells.set(list.0, LIST_END[side.other() as usize], neighbour),
            _ => self.cells.set(cell, NEIGHBOUR[side as usize], neighbour),
        }
    }

    fn link(&mut self, row: Row, end: End, cell: Cell) {
        let last = self.end(row, end);
        for (inner, outer) in [(last, cell), (cell, NONE)] {
            self.join(row, inner, end, outer);
            self.join(row, outer, end.other(), inner);
        }
    }

    fn unlink(&mut self, row: Row, cell: Cell) {
        let [left, right] = NEIGHBOUR.map(|word| self.cells.get(cell, word));
        self.join(row, left, End::Right, right);
        self.join(row, right, End::Left, left);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, VecDeque};

    use proptest::prelude::*;

    use super::*;

    fn text<'a>(value: Value<impl Iterator<Item = &'a [u8]>>) -> Vec<u8> {
        let Value::Text(pieces) = value else { panic!("not a text") };
        pieces.flatten().copied().collect()
    }

    proptest! {
        /// Keys that start with 0 hold texts, and those that start with 1 lists.
        #[test]
        fn it_holds_what_a_map_would_but_for_evictions_and_leaks_no_room(
            steps in prop::collection::vec((0..6_u8, 0..40_usize, 0..700_usize), 0..400),
        ) {
            let mut bytes = vec![0xff; 8000];
            let mut store = Store::new(&mut bytes);
            store.clear();
            let (empty, mut model) = (store.free_bytes(), BTreeMap::<Vec<u8>, VecDeque<Vec<u8>>>::new());
            for (action, name, length) in steps {
                let key = vec![u8::from(action > 1); 1 + name * 3];
                let value: Vec<_> = (0..length).map(|at| (at + length) as u8).collect();
                let (item, end) = (store.fresh(&key), if length % 2 == 0 { End::Left } else { End::Right });
                prop_assert_eq!(item.is_some(), model.contains_key(&key));
                match (action, item) {
                    (0, _) => {
                        let (_, has_evicted) = store.put(&key, Value::Text(&value), 0, true).unwrap();
                        model.insert(key, [value].into());
                        let before = model.len();
                        model.retain(|key, _| store.find(key).is_some());
                        prop_assert_eq!(has_evicted, model.len() < before);
                    }
                    (1, Some(item)) => {
                        prop_assert_eq!(&text(store.value(item)), &model.remove(&key).unwrap()[0]);
                        store.remove(item);
                    }
                    (2..=4, _) => if let Some(length) = store.push(&key, item, end, Value::Text(&value)) {
                        let list = model.entry(key).or_default();
                        list.insert(if matches!(end, End::Left) { 0 } else { list.len() }, value);
                        prop_assert_eq!(length as usize, list.len());
                    },
                    (5, Some(item)) => {
                        let list = model.get_mut(&key).unwrap();
                        let expected = if matches!(end, End::Left) { list.pop_front() } else { list.pop_back() };
                        prop_assert_eq!(Some(text(store.peek(item, end))), expected);
                        store.pop(item, end);
                        model.retain(|_, list| !list.is_empty());
                    }
                    _ => {}
                }
            }
            let items: Vec<_> = store.items().collect();
            prop_assert_eq!(items.len(), model.len());
            let sizes: u32 = items.iter().map(|item| store.cells.get(item.0, SIZE)).sum();
            prop_assert_eq!(sizes as usize * CELL, empty - store.free_bytes());
            items.into_iter().for_each(|item| store.remove(item));
            prop_assert_eq!(store.free_bytes(), empty);
        }
    }
}
