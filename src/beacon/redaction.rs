//! `privacy.drop` and `privacy.hash`: members that are removed, or replaced by a keyed hash.

use hmac::{Hmac, KeyInit, Mac};
use serde_json::value::RawValue;
use sha2::Sha256;

use super::paths::{self, Edit, Paths};
use super::{Batch, identity};
use crate::request::{form, percent};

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
    pub fn apply(&self, batch: &mut Batch) -> bool {
        let mut has_changed = false;
        for (paths, is_dropped) in [(&self.dropped, true), (&self.hashed, false)] {
            let mut edit = |value: &[u8]| {
                has_changed = true;
                if is_dropped { Edit::Remove } else { self.hash(value) }
            };
            batch.edit(paths, &mut edit);
            batch.edit_params(paths, &mut edit);
        }
        has_changed
    }

    /// A list stays a list. What stands for no value stays too, or it would become one id for many strangers.
    pub fn hash(&self, value: &[u8]) -> Edit {
        if let Some(items) =
            value.starts_with(b"[").then(|| serde_json::from_slice::<Vec<&RawValue>>(value).ok()).flatten()
        {
            let hashed = items.iter().map(|item| match self.hash(item.get().as_bytes()) {
                Edit::Replace(hash) => hash,
                _ => item.get().into(),
            });
            return Edit::Replace([&b"["[..], &hashed.collect::<Vec<_>>().join(&b','), b"]"].concat());
        }
        let text = paths::text(value);
        let digest = self.digest(text.as_deref().map_or(value, str::as_bytes));
        digest.map_or(Edit::Keep, |digest| Edit::Replace(format!("\"{digest}\"").into()))
    }

    fn digest(&self, text: &[u8]) -> Option<String> {
        let mac = self.key.clone().filter(|_| !identity::is_placeholder(text))?.chain_update(text);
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
