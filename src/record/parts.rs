//! Splits a payload that is too long for a sink into records that fit, and joins them again.

use std::collections::{BTreeMap, HashMap, HashSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::Topic;
use crate::units::MIB;

const MAX_PENDING: usize = 512 * MIB;
const MAX_REMEMBERED: usize = 1_000_000;

fn id(payload: &[u8]) -> String {
    Sha256::digest(payload)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn part(topic: &str, id: &str, part: usize, parts: usize, raw: &[u8]) -> String {
    let raw = BASE64_STANDARD.encode(raw);
    format!(r#"{{"v":1,"topic":"{topic}","error":"oversize","id":"{id}","part":{part},"parts":{parts},"raw":"{raw}"}}"#)
}

/// The parts of `payload`, each at most `room` bytes long. With the longest topic, `room` must be 400 or more.
pub fn split<'a>(topic: &'a str, payload: &'a [u8], room: usize) -> impl Iterator<Item = String> + 'a {
    let id = id(payload);
    let overhead = part(topic, &id, payload.len(), payload.len(), b"").len();
    let slices = payload.chunks((room - overhead) / 4 * 3);
    let parts = slices.len();
    slices.enumerate().map(move |(index, slice)| part(topic, &id, index + 1, parts, slice))
}

#[derive(Deserialize)]
pub struct Part {
    topic: Topic,
    id: String,
    part: usize,
    parts: usize,
    raw: String,
}

pub fn is_part(payload: &[u8]) -> bool {
    serde_json::from_slice::<Part>(payload).is_ok()
}

/// Joins parts that come in any order, and any number of times.
#[derive(Default)]
pub struct Joiner {
    pending: HashMap<(Topic, String, usize), BTreeMap<usize, Vec<u8>>>,
    pending_bytes: usize,
    joined: HashSet<String>,
}

impl Joiner {
    /// Returns the topic and the payload when this part is its last.
    pub fn add(
        &mut self,
        Part { topic, id: claimed_id, part, parts, raw }: Part,
    ) -> Result<Option<(Topic, Vec<u8>)>, String> {
        let slice = BASE64_STANDARD.decode(raw).map_err(|error| format!("a part that is not base64: {error}"))?;
        if !(1..=parts).contains(&part) {
            return Err(format!("part {part} of {parts}"));
        }
        if self.pending_bytes > MAX_PENDING {
            return Err("too many parts are waiting for the rest of their records".into());
        }
        let key = (topic, claimed_id, parts);
        let slices = self.pending.entry(key.clone()).or_default();
        self.pending_bytes += slice.len();
        self.pending_bytes -= slices.insert(part, slice).map_or(0, |repeated| repeated.len());
        if slices.len() < parts {
            return Ok(None);
        }
        let payload: Vec<u8> =
            self.pending.remove(&key).into_iter().flat_map(BTreeMap::into_values).flatten().collect();
        self.pending_bytes -= payload.len();
        let (topic, claimed_id, _) = key;
        if id(&payload) != claimed_id {
            return Err(format!("the parts of {claimed_id} do not add up to it"));
        }
        if self.joined.len() < MAX_REMEMBERED {
            self.joined.insert(claimed_id);
        }
        Ok(Some((topic, payload)))
    }

    /// The ids that still lack a part. Stray repeats of a payload that was joined do not count.
    pub fn incomplete(&self) -> impl Iterator<Item = &str> {
        self.pending.keys().map(|(_, id, _)| id.as_str()).filter(|id| !self.joined.contains(*id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_fit_and_join_in_any_order_despite_repeats() {
        let payload: Vec<u8> = (0..5000_u32).map(|n| (n % 251) as u8).collect();
        for room in 400..420 {
            let parts: Vec<_> = split("t", &payload, room).collect();
            assert!(parts.iter().all(|part| part.len() <= room));
            let mut joiner = Joiner::default();
            let mut add = |part: &String| joiner.add(serde_json::from_str(part).unwrap()).unwrap();
            let joined: Vec<_> =
                parts[2..4].iter().chain(parts.iter().rev()).chain(&parts[..2]).filter_map(&mut add).collect();
            assert_eq!(joined, [(Topic::try_from("t".to_owned()).unwrap(), payload.clone())]);
            assert_eq!(joiner.incomplete().count(), 0);
        }
    }
}
