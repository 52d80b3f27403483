//! PHP's arrays, as it builds them from names such as `user[tags][]`.

use indexmap::IndexMap;
use serde::{Serialize, Serializer};
use serde_json::Value;

/// PHP's default `max_input_nesting_level`.
const MAX_DEPTH: usize = 64;

/// It is written as a JSON object, whose numeric keys PHP turns back into numbers.
#[derive(Default)]
pub struct Array {
    items: IndexMap<String, Item>,
    /// The greatest key that is a number.
    last_index: Option<i64>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Item {
    Value(Value),
    Array(Array),
}

impl Serialize for Array {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(&self.items)
    }
}

impl Array {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn has_nested_key(&self, key: &str) -> bool {
        let has_it = |item: &Item| matches!(item, Item::Array(inner) if inner.items.contains_key(key) || inner.has_nested_key(key));
        self.items.values().any(has_it)
    }

    pub fn set(&mut self, name: &[u8], value: Value) {
        let name = String::from_utf8_lossy(name);
        let keys = keys(name.split('\0').next().unwrap_or_default());
        match keys.first() {
            Some(Some(first)) if keys.len() > MAX_DEPTH + 1 => drop(self.items.shift_remove(first)),
            _ => self.insert(&keys, value),
        }
    }

    fn insert(&mut self, keys: &[Option<String>], value: Value) {
        let Some((key, rest)) = keys.split_first() else { return };
        let next = || Some(self.last_index.map_or(Some(0), |last| last.checked_add(1))?.to_string());
        let Some(key) = key.clone().or_else(next) else { return };
        // `07` and `+7` stay strings.
        self.last_index = self.last_index.max(key.parse().ok().filter(|index: &i64| index.to_string() == key));
        let item = self.items.entry(key).or_insert(Item::Value(Value::Null));
        match item {
            _ if rest.is_empty() => *item = Item::Value(value),
            Item::Array(inner) => inner.insert(rest, value),
            Item::Value(_) => {
                let mut inner = Self::default();
                inner.insert(rest, value);
                *item = Item::Array(inner);
            }
        }
    }
}

/// `None` stands for `[]`. What follows the last whole pair of brackets is left out.
fn keys(name: &str) -> Vec<Option<String>> {
    let name = name.trim_start_matches(' ');
    let (first, mut rest) = name.split_at(name.find('[').unwrap_or(name.len()));
    if first.is_empty() {
        return Vec::new();
    }
    let first = if rest.contains(']') { first } else { name };
    let mut keys = vec![Some(first.replace([' ', '.', '['], "_"))];
    while let Some((key, after)) = rest.strip_prefix('[').and_then(|open| open.split_once(']'))
        && keys.len() <= MAX_DEPTH + 1
    {
        let is_blank = key.len() <= 1 && key.bytes().all(|byte| byte.is_ascii_whitespace() || byte == 0x0b);
        keys.push((!is_blank).then(|| key.into()));
        rest = after;
    }
    keys
}
