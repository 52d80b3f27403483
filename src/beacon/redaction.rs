//! `privacy.drop` and `privacy.hash`: members that are removed, or replaced by a keyed hash.

use hmac::{Hmac, KeyInit, Mac};
use serde_json::value::RawValue;
use sha2::Sha256;

use super::paths::{self, Edit, Paths};
use super::{Batch, Limits, document, identity};
use crate::request::{Refusal, form, percent};

/// With its quotes and a comma.
const HASH_SIZE: usize = 67;
/// The most that a route can allow.
const MAX_DEPTH: usize = 1000;

#[derive(Default)]
pub struct Redaction {
    dropped: Paths,
    hashed: Paths,
    /// The paths as written, for parameters.
    names: [Vec<String>; 2],
    key: Option<Hmac<Sha256>>,
}

impl Redaction {
    pub fn new(drop: &[String], hash: &[String], secret: Option<&str>) -> Self {
        let [dropped, hashed] = [drop, hash].map(|list| Paths::dotted(list.iter().map(String::as_str)));
        let key = secret.map(|secret| Hmac::new_from_slice(secret.as_bytes()).expect("any length will do"));
        Self { dropped, hashed, names: [drop.into(), hash.into()], key }
    }

    pub fn is_on(&self) -> bool {
        self.dropped.len() + self.hashed.len() > 0
    }

    pub fn can_hash(&self) -> bool {
        self.key.is_some()
    }

    /// Edits the events, their `common` and the request's `params`. Returns whether that changed anything.
    /// The hashes may take `room` bytes.
    pub fn apply(&self, batch: &mut Batch, mut room: usize) -> Result<bool, Refusal> {
        let (mut has_changed, mut outcome) = (false, Ok(()));
        for (paths, is_dropped) in [(&self.dropped, true), (&self.hashed, false)] {
            let mut edit = |value: &[u8]| {
                has_changed = true;
                let edit = if is_dropped { Ok(Edit::Remove) } else { self.hash(value, &mut room) };
                edit.inspect_err(|&refusal| outcome = Err(refusal)).unwrap_or(Edit::Remove)
            };
            batch.edit(paths, &mut edit);
            batch.edit_params(paths, &mut edit);
        }
        outcome.map(|()| has_changed)
    }

    /// The same for one object that is valid JSON.
    pub fn object(&self, json: &[u8], room: usize) -> Vec<u8> {
        let (mut batch, limits) = (Batch::default(), Limits { max_inflated: 0, max_events: 1, max_depth: MAX_DEPTH });
        let is_redacted =
            document::read(json, None, limits, &mut batch).is_ok() && self.apply(&mut batch, room).is_ok();
        if is_redacted { batch.to_json() } else { Vec::new() }
    }

    /// A list stays a list, which a hash for each item can make far longer, so they are taken from `room`.
    pub fn hash(&self, value: &[u8], room: &mut usize) -> Result<Edit, Refusal> {
        let is_list = value.starts_with(b"[");
        let most = 1 + if is_list { value.iter().filter(|&&byte| byte == b',').count() } else { 0 };
        *room = room.checked_sub(most * HASH_SIZE).ok_or(Refusal::RecordsTooLarge)?;
        let hashed = |value: &[u8]| {
            let digest = self.digest(paths::text(value).as_deref().map_or(value, str::as_bytes));
            digest.map_or(value.into(), |digest| format!("\"{digest}\"").into_bytes())
        };
        let items = is_list.then(|| serde_json::from_slice::<Vec<&RawValue>>(value).ok()).flatten();
        Ok(Edit::Replace(match items {
            Some(items) => {
                let hashes: Vec<_> = items.iter().map(|item| hashed(item.get().as_bytes())).collect();
                [&b"["[..], &hashes.join(&b','), b"]"].concat()
            }
            None => hashed(value),
        }))
    }

    /// What stands for no value gets none, or it would become one id for many strangers. A few zeros may be a PIN.
    fn digest(&self, text: &[u8]) -> Option<String> {
        let is_pin = (2..=12).contains(&text.len()) && text.iter().all(|&byte| byte == b'0');
        let mac = self.key.clone().filter(|_| is_pin || !identity::is_placeholder(text))?.chain_update(text);
        Some(mac.finalize().into_bytes().iter().map(|byte| format!("{byte:02x}")).collect())
    }

    /// One field of a query or a form, as it may be written. `None` if it is dropped.
    pub fn field(&self, field: &[u8]) -> Option<Vec<u8>> {
        let (name, value) = form::read(field);
        let [is_dropped, is_hashed] =
            self.names.each_ref().map(|names| names.iter().any(|listed| listed.as_bytes() == percent::decode(name)));
        let digest = is_hashed.then(|| self.digest(&percent::decode(value))).flatten();
        (!is_dropped).then(|| digest.map_or(field.into(), |digest| [name, b"=", digest.as_bytes()].concat()))
    }
}
