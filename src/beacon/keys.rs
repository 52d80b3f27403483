//! Write keys: takes them out where their SDK puts them, and overwrites them anywhere in input that is rejected.

use std::collections::BTreeSet;

use memchr::memmem;

use super::Batch;
use super::dialect::KeyPlaces;
use super::paths::{self, Edit, Paths};
use crate::request::{form, percent};

/// Overwrites each byte of a key, so that nothing around it moves.
pub const HIDDEN: u8 = b'*';
/// A shorter key would be found in ordinary words, so it is hidden only where its name precedes it.
const MIN_SOUGHT: usize = 8;
/// An SDK has one key. The bound keeps a batch with a new key in each event from making quadratic work.
const MAX_SOUGHT: usize = 8;

#[derive(Clone, Default)]
pub struct Keys {
    all: BTreeSet<Vec<u8>>,
    /// Those that `hide` looks for. Only ASCII, so that no character is overwritten in part.
    sought: Vec<Vec<u8>>,
    /// It is hidden as a key is, but names the source only if no key does.
    secret: Option<Vec<u8>>,
}

impl Keys {
    /// A request that gives more is not accepted by any list, so the rest need not be remembered.
    pub const MAX_LISTED: usize = 10_000;

    pub fn add(&mut self, key: &[u8]) {
        if key.is_empty() || self.has(key) || self.all.len() > Self::MAX_LISTED {
            return;
        }
        self.all.insert(key.to_vec());
        self.seek(key);
    }

    pub fn add_secret(&mut self, secret: &[u8]) {
        if !secret.is_empty() {
            self.secret = Some(secret.into());
            self.seek(secret);
        }
    }

    fn seek(&mut self, key: &[u8]) {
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

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.all.iter().chain(self.secret.iter().filter(|_| self.is_empty())).map(Vec::as_slice)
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
}

impl KeyPlaces {
    pub fn exist(&self) -> bool {
        !self.names.is_empty()
    }

    /// Whether a field of a query or a form is a key, which then joins `keys`.
    pub fn take_field(&self, name: &[u8], value: &[u8], keys: &mut Keys) -> bool {
        if !self.exist() {
            return false;
        }
        match percent::decode(name) {
            name if form::is_any(&name, self.names) => keys.add(&percent::decode(value)),
            name if form::is_any(&name, self.secret.as_slice()) => keys.add_secret(&percent::decode(value)),
            _ => return false,
        }
        true
    }

    /// Takes the keys out of a batch and the payload that it was read from. Returns whether the payload held one.
    pub(super) fn take_all(&self, payload: &mut [u8], batch: &mut Batch, keys: &mut Keys, listed: &Keys) -> bool {
        self.take_members(batch, keys);
        let is_broken = batch.events.iter().all(|event| event.rejection.is_some());
        batch.rejections().for_each(|rejection| rejection.edit_raw(|raw| _ = self.hide(raw, true, keys, listed)));
        self.hide(payload, is_broken, keys, listed)
    }

    fn take_members(&self, batch: &mut Batch, keys: &mut Keys) {
        let take = |key: Option<&str>, keys: &mut Keys| {
            key.inspect(|key| keys.add(key.as_bytes())).map_or(Edit::Keep, |_| Edit::Remove)
        };
        let mut named = Paths::default();
        self.names.iter().for_each(|name| _ = named.add([*name]));
        batch.edit(&named, |value| take(paths::text(value).as_deref(), keys));
        // Next to a key that came another way, a property of this name may be the application's own.
        let (mut last_resort, is_only_place) = (Paths::default(), keys.is_empty());
        self.last_resort.map(|path| last_resort.add(path.split('.')));
        batch.edit(&last_resort, |value| {
            take(paths::text(value).as_deref().filter(|value| is_only_place || keys.has(value.as_bytes())), keys)
        });
    }

    /// Returns whether `text` held a key. In broken text, all that looks like one is taken for one.
    fn hide(&self, text: &mut [u8], is_broken: bool, keys: &mut Keys, listed: &Keys) -> bool {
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
        if is_broken {
            held_key |= keys.occur_in(text);
            keys.hide(text);
        }
        held_key
    }

    /// Visits what follows `"name":`, `name=` or a multipart's `name` for each name of a key, in text that may be broken anywhere.
    fn each_named_value(&self, text: &mut [u8], mut visit: impl FnMut(&mut [u8])) {
        for name in self.names.iter().chain(&self.secret) {
            let mut at = 0;
            while let Some(found) = memmem::find(&text[at..], name.as_bytes()) {
                let is_word = text[..at + found].last().is_none_or(|&b| !b.is_ascii_alphanumeric() && b != b'_');
                at += found + name.len();
                let gap = text[at..].iter().take_while(|byte| b"\\\"' \t\r\n:=".contains(byte)).count();
                if is_word && text[at..at + gap].iter().any(|byte| b":=\r".contains(byte)) {
                    let length = text[at + gap..].iter().take_while(|byte| !b"\\\"'&,{}[]\r".contains(byte)).count();
                    at += gap + length;
                    visit(&mut text[at - length..at]);
                }
            }
        }
    }
}
