//! Splits a payload that is too long for a sink into records that fit.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};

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
