//! RoadRunner's frames, as bytes. Numbers are little-endian.
//!
//! | Byte | Holds |
//! | --- | --- |
//! | 0 | 0x10, plus the header's length in 32-bit words |
//! | 1 | Flags |
//! | 2–5, 6–9 | The payload's length; the CRC-32 of bytes 0–5 |
//! | 10, 11 | Stream flags; zero |
//!
//! Options of 32 bits follow, then the payload. A request or reply has one option: the length of the context with
//! which its payload starts. The rest of the payload is its body.

use bytes::{Buf, Bytes, BytesMut};

use crate::units::KIB;

const VERSION: u8 = 0x10;
const HEADER: usize = 12;
const MAX_CONTEXT: usize = 256 * KIB;
/// Of an error's text, only this much is kept.
const MAX_TEXT: usize = 16 * KIB;

const CONTROL: u8 = 0x01;
const JSON: u8 = 0x08;
const ERROR: u8 = 0x40;

const MORE: u8 = 1;
const STOP: u8 = 2;
const PING: u8 = 4;
const PONG: u8 = 8;

const STOP_TEXT: &[u8] = br#"{"stop":true}"#;

fn header(flags: u8, stream: u8, options: &[u32], payload: u32) -> Vec<u8> {
    let mut bytes = vec![VERSION | (3 + options.len() as u8), flags];
    bytes.extend(payload.to_le_bytes());
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes.extend([stream, 0]);
    bytes.extend(options.iter().flat_map(|option| option.to_le_bytes()));
    bytes
}

fn control(text: &[u8]) -> Vec<u8> {
    [&header(CONTROL | JSON, 0, &[], text.len() as u32), text].concat()
}

/// A request up to its body. `None` if it is too long for a frame.
pub fn request(context: &[u8], body_length: u64) -> Option<Vec<u8>> {
    let payload = u32::try_from(context.len() as u64 + body_length).ok()?;
    Some([&header(JSON, 0, &[context.len() as u32], payload), context].concat())
}

/// A worker answers this only while it waits for a request.
pub fn ask_pid() -> Vec<u8> {
    control(format!(r#"{{"pid":{}}}"#, std::process::id()).as_bytes())
}

pub fn stop_worker() -> Vec<u8> {
    control(STOP_TEXT)
}

pub fn stop_stream() -> Vec<u8> {
    header(JSON, STOP, &[], 0)
}

pub fn pong() -> Vec<u8> {
    header(JSON, PONG, &[], 0)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Reply,
    /// The worker has failed a request, and can take another.
    Error,
    /// The answer to `ask_pid`.
    Pid,
    /// The worker wants to be replaced.
    Stop,
}

/// A frame up to its body.
#[derive(Debug, PartialEq)]
pub struct Frame {
    pub kind: Kind,
    /// For an error, its text.
    pub context: Bytes,
    pub body_length: usize,
    pub has_sequel: bool,
    pub wants_pong: bool,
}

/// The bytes are not a frame, or its context is too long.
#[derive(Debug, PartialEq)]
pub struct Invalid;

/// Takes the next frame's header and context, if they are complete. Its body is left in `received`.
pub fn take(received: &mut BytesMut) -> Result<Option<Frame>, Invalid> {
    // Checked early, because stray output may be shorter than a header.
    if received.first().is_some_and(|first| !(VERSION + 3..=VERSION + 15).contains(first)) {
        return Err(Invalid);
    }
    let Some(fixed) = received.get(..HEADER) else { return Ok(None) };
    let number = |start: usize| (&received[start..]).get_u32_le();
    if number(6) != crc32fast::hash(&fixed[..6]) {
        return Err(Invalid);
    }
    let (start, flags, stream) = (usize::from(fixed[0] - VERSION) * 4, fixed[1], fixed[10]);
    if received.len() < start {
        return Ok(None);
    }
    let payload = number(2) as usize;
    let context_length = match () {
        () if flags & (CONTROL | ERROR) != 0 => payload.min(MAX_TEXT),
        () if start > HEADER => number(HEADER) as usize,
        () => 0,
    };
    if context_length > payload.min(MAX_CONTEXT) {
        return Err(Invalid);
    }
    let Some(context) = received.get(start..start + context_length).map(Bytes::copy_from_slice) else {
        return Ok(None);
    };
    received.advance(start + context_length);
    let kind = match () {
        () if flags & ERROR != 0 => Kind::Error,
        () if context == STOP_TEXT => Kind::Stop,
        () if flags & CONTROL != 0 => Kind::Pid,
        () => Kind::Reply,
    };
    let has_sequel = kind == Kind::Reply && stream & MORE != 0;
    Ok(Some(Frame { kind, context, body_length: payload - context_length, has_sequel, wants_pong: stream & PING != 0 }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_taken_only_once_its_context_is_complete() {
        let bytes = request(b"{}", 5).unwrap();
        for length in 0..bytes.len() {
            assert_eq!(take(&mut bytes[..length].into()), Ok(None));
        }
        let frame = take(&mut bytes[..].into()).unwrap().unwrap();
        assert_eq!((frame.kind, &frame.context[..], frame.body_length), (Kind::Reply, &b"{}"[..], 5));
    }

    #[test]
    fn a_context_may_reach_its_limit_but_not_pass_it_or_its_payload() {
        let most = MAX_CONTEXT as u32;
        let outcomes = [(most, most), (most + 1, most + 1), (3, 2)]
            .map(|(context, payload)| take(&mut header(0, 0, &[context], payload)[..].into()));
        assert_eq!(outcomes, [Ok(None), Err(Invalid), Err(Invalid)]);
    }
}
