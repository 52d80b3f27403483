//! Write keys: finds them, takes them out of what is recorded, and overwrites them wherever else they occur.

use std::collections::BTreeSet;

use memchr::memmem;

use super::dialect::Dialect;
use super::paths::{self, Paths};
use super::{Batch, plain_length};
use crate::request::{Refusal, percent};

/// Overwrites each byte of a key, so that nothing around it moves.
pub const HIDDEN: u8 = b'*';
/// A shorter key would be found in ordinary words, so it is hidden only where its name precedes it.
const MIN_SOUGHT: usize = 8;
/// An SDK has one key. The bound keeps a batch with a new key in each event from making quadratic work.
const MAX_SOUGHT: usize = 8;

#[derive(Clone, Default)]
pub struct Keys {
    all: BTreeSet<Vec<u8>>,
    /// Those that are hidden wherever they occur. Only ASCII, so that no character is overwritten in part.
    sought: Vec<Vec<u8>>,
}

impl Keys {
    /// A request that gives more is not accepted by any list, so the rest need not be remembered.
    pub const MAX_LISTED: usize = 10_000;

    pub fn add(&mut self, key: &[u8]) {
        if key.is_empty() || self.has(key) || self.all.len() > Self::MAX_LISTED {
            return;
        }
        self.all.insert(key.to_vec());
        if key.len() >= MIN_SOUGHT && key.is_ascii() && self.sought.len() < MAX_SOUGHT {
            self.sought.push(key.to_vec());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// An overwritten key counts as known, and adds nothing: a request that a script edits is decoded again.
    fn has(&self, key: &[u8]) -> bool {
        self.all.contains(key) || !key.is_empty() && key.iter().all(|&byte| byte == HIDDEN)
    }

    /// Whether there is a key, and none that is not listed. Without a list, anything passes.
    fn pass(&self, listed: &Self) -> bool {
        listed.is_empty() || !self.is_empty() && self.all.is_subset(&listed.all)
    }

    pub fn occur_in(&self, text: &[u8]) -> bool {
        self.sought.iter().any(|key| memmem::find(text, key).is_some())
    }

    pub fn hide(&self, text: &mut [u8]) {
        for key in &self.sought {
            let mut from = 0;
            while let Some(at) = memmem::find(&text[from..], key) {
                from += at + key.len();
                text[from - key.len()..from].fill(HIDDEN);
            }
        }
    }

    /// Keeps valid JSON valid, whatever a client calls its key: only a string's plain characters change.
    fn hide_in_json(&self, json: &mut [u8]) {
        let (mut at, mut is_in_string) = (0, false);
        if !self.occur_in(json) {
            return;
        }
        while at < json.len() {
            let end = at + plain_length(&json[at..]);
            if is_in_string {
                self.hide(&mut json[at..end]);
            }
            is_in_string ^= json.get(end) == Some(&b'"');
            at = match json[end..] {
                [b'\\', b'u', ..] => end + 6,
                [b'\\', ..] => end + 2,
                _ => end + 1,
            };
        }
    }
}

impl Dialect {
    /// Whether a field of a query or a form is a key, which then joins `keys`.
    pub fn take_key_field(&self, name: &[u8], value: &[u8], keys: &mut Keys) -> bool {
        let is_key = self.keys.names.iter().any(|known| known.as_bytes() == percent::decode(name));
        if is_key {
            keys.add(&percent::decode(value));
        }
        is_key
    }

    /// Takes the keys out of a batch and the payload that it was read from, and checks them. Returns whether the
    /// payload held one.
    pub(super) fn take_keys(
        &self,
        payload: &mut [u8],
        batch: &mut Batch,
        keys: &mut Keys,
        listed: &Keys,
    ) -> Result<bool, Refusal> {
        self.take_key_members(batch, keys);
        let is_broken = batch.events.iter().all(|event| event.rejection.is_some());
        let held_key = self.hide_keys(payload, is_broken, keys, listed);
        if !keys.pass(listed) {
            return Err(Refusal::WrongKey);
        }
        for rejection in batch.events.iter_mut().filter_map(|event| event.rejection.as_mut()) {
            rejection.edit_raw(|raw| _ = self.hide_keys(raw, true, keys, listed));
        }
        let ranges = batch.events.chunk_by(|a, b| a.common == b.common).map(|group| &group[0].common);
        for range in ranges.chain(batch.events.iter().map(|event| &event.json)) {
            keys.hide_in_json(&mut batch.text[range.clone()]);
        }
        Ok(held_key)
    }

    /// Takes the members that hold keys out of the events and of what they have in common.
    fn take_key_members(&self, Batch { text, events, .. }: &mut Batch, keys: &mut Keys) {
        let mut named = Paths::default();
        self.keys.names.iter().for_each(|name| _ = named.add([*name]));
        let mut take = |value: &[u8]| paths::text(value).inspect(|key| keys.add(key.as_bytes())).is_some();
        for group in events.chunk_by_mut(|a, b| a.common == b.common) {
            let mut common = group[0].common.clone();
            named.remove(text, &mut common, &mut take);
            for event in group {
                event.common = if common.len() > "{}".len() { common.clone() } else { 0..0 };
                named.remove(text, &mut event.json, &mut take);
            }
        }
        // Next to a key that came another way, a property of this name may be the application's own.
        let (mut last_resort, is_only_place) = (Paths::default(), keys.is_empty());
        self.keys.last_resort.map(|path| last_resort.add(path.split('.')));
        for event in events {
            last_resort.remove(text, &mut event.json, |value| {
                let key = paths::text(value).filter(|value| is_only_place || keys.has(value.as_bytes()));
                key.inspect(|key| keys.add(key.as_bytes())).is_some()
            });
        }
    }

    /// Returns whether `text` held a key. In broken text, all that looks like one is taken for one.
    fn hide_keys(&self, text: &mut [u8], is_broken: bool, keys: &mut Keys, listed: &Keys) -> bool {
        let mut held_key = false;
        self.each_named_value(text, |value| {
            // A key that was cut short is not a wrong one.
            if is_broken && (listed.is_empty() || listed.has(value)) {
                keys.add(value);
            }
            if !value.is_empty() && (is_broken || keys.has(value)) {
                value.fill(HIDDEN);
                held_key = true;
            }
        });
        held_key |= keys.occur_in(text);
        if is_broken {
            keys.hide(text)
        } else {
            keys.hide_in_json(text)
        };
        held_key
    }

    /// Visits what follows `"name":` or `name=` for each name of a key, in text that may be broken anywhere.
    fn each_named_value(&self, text: &mut [u8], mut visit: impl FnMut(&mut [u8])) {
        for name in self.keys.names {
            let mut at = 0;
            while let Some(found) = memmem::find(&text[at..], name.as_bytes()) {
                let is_word = text[..at + found].last().is_none_or(|&b| !b.is_ascii_alphanumeric() && b != b'_');
                at += found + name.len();
                let gap = text[at..].iter().take_while(|byte| b"\\\"' \t\r\n:=".contains(byte)).count();
                if is_word && text[at..at + gap].iter().any(|byte| b":=".contains(byte)) {
                    let length = text[at + gap..].iter().take_while(|byte| !b"\\\"'&,{}[]".contains(byte)).count();
                    at += gap + length;
                    visit(&mut text[at - length..at]);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_choice_of_key_breaks_the_json_around_it() {
        let json = r#"{"n":1234567890123,"s":"\n1234567890123\u00e9abcdefgh\\","t":[true,false,null]}"#;
        for start in 0..json.len() - MIN_SOUGHT {
            let (mut keys, mut text) = (Keys::default(), json.as_bytes().to_vec());
            keys.add(&text[start..start + MIN_SOUGHT]);
            keys.hide_in_json(&mut text);
            let value: serde_json::Value = serde_json::from_slice(&text).unwrap();
            assert_eq!(value["n"], 1_234_567_890_123_u64);
            assert!(!keys.occur_in(value["s"].as_str().unwrap().replace('\\', "").as_bytes()), "{value}");
        }
    }
}
