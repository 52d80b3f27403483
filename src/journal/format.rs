//! The bytes of segments and cursors. All integers are little-endian.
//!
//! ```text
//! segment  "BGJOURNL" | version: guarded | end: guarded | entry or gap…
//! guarded  value: u32 | its complement: u32
//! entry    0xFE | crc: u32 | topic length: u8 | key length: u16 | payload length: u32 | time: i64 (Unix ms)
//!          | topic | key | payload
//! gap      0xFD | crc: u32 | the position of the next entry: u64
//! cursor   position: u64 | its complement: u64 | topics, unless the sink takes all
//! topics   "#" | the CRC-32 of the names, in hex | newline | names, each ending in a newline
//! ```
//!
//! `end` is the offset past the last committed entry. It moves in one store, after all of a request's entries
//! are in place, so a crash commits all of them or none. The CRC-32 covers the rest of its entry, and starts
//! from the stream's name and the segment's base: a recycled file still holds old entries, which must not pass.
//!
//! In version 1 there are no gaps, and an entry's position is its segment's base plus its offset. Version 2 is a
//! compacted segment, in which gaps stand for the entries that were left out.

use crc32fast::Hasher;

const MAGIC: &[u8; 8] = b"BGJOURNL";
const PLAIN: u32 = 1;
const COMPACTED: u32 = 2;
pub const END_OFFSET: usize = 16;
pub const HEADER: usize = 24;

/// Never bytes of UTF-8, so the search for the next entry after damage meets few false starts.
const MARKER: u8 = 0xFE;
const GAP_MARKER: u8 = 0xFD;
const GAP: usize = 13;
const CHECKED_FROM: usize = 5;
const ENTRY_HEADER: usize = 20;

/// One record as the journal and the sinks know it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry<'a> {
    pub topic: &'a str,
    /// Empty when there is none.
    pub key: &'a [u8],
    /// Unix milliseconds.
    pub time: i64,
    pub payload: &'a [u8],
}

#[derive(Debug, PartialEq)]
pub enum Item<'a> {
    Entry(Entry<'a>),
    Gap { until: u64 },
}

pub fn entry_size(topic: &str, key: &[u8], payload: usize) -> usize {
    ENTRY_HEADER + topic.len() + key.len() + payload
}

pub fn seed(stream: &str, base: u64) -> u32 {
    crc32fast::hash(&[stream.as_bytes(), &base.to_le_bytes()].concat())
}

fn checksum(seed: u32, bytes: &[u8]) -> u32 {
    let mut hasher = Hasher::new_with_initial(seed);
    hasher.update(bytes);
    hasher.finalize()
}

pub fn guard(value: u32) -> [u8; 8] {
    (u64::from(value) | u64::from(!value) << 32).to_le_bytes()
}

fn unguard(bytes: &[u8], at: usize) -> Option<u32> {
    let word = u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?);
    (word as u32 == !(word >> 32) as u32).then_some(word as u32)
}

pub fn header(end: usize) -> Vec<u8> {
    [*MAGIC, guard(PLAIN), guard(end as u32)].concat()
}

pub fn compacted_header(end: usize) -> Vec<u8> {
    [*MAGIC, guard(COMPACTED), guard(end as u32)].concat()
}

/// Whether the header is sound, and says that the segment has no gaps.
pub fn is_plain(segment: &[u8]) -> bool {
    segment.starts_with(MAGIC) && unguard(segment, MAGIC.len()) == Some(PLAIN)
}

/// The version of a segment that a later release wrote. A damaged header is not mistaken for one.
pub fn later_version(segment: &[u8]) -> Option<u32> {
    unguard(segment, MAGIC.len()).filter(|&version| segment.starts_with(MAGIC) && version > COMPACTED)
}

/// Where the committed entries end, unless that part of the header is damaged.
pub fn committed_end(segment: &[u8]) -> Option<usize> {
    unguard(segment, END_OFFSET).map(|end| end as usize).filter(|&end| end >= HEADER)
}

/// Writes an entry, whose payload is `pieces` joined, at the start of `space`. Returns its size.
pub fn write_entry(space: &mut [u8], seed: u32, topic: &str, key: &[u8], time: i64, pieces: &[&[u8]]) -> usize {
    let (head, rest) = space.split_first_chunk_mut::<ENTRY_HEADER>().expect("space was reserved");
    let mut length = 0;
    let mut append = |piece: &[u8]| {
        rest[length..][..piece.len()].copy_from_slice(piece);
        length += piece.len();
    };
    append(topic.as_bytes());
    append(key);
    pieces.iter().filter(|piece| !piece.is_empty()).for_each(|piece| append(piece));
    head[0] = MARKER;
    head[5] = u8::try_from(topic.len()).expect("topics are validated");
    head[6..8].copy_from_slice(&u16::try_from(key.len()).expect("keys are validated").to_le_bytes());
    head[8..12].copy_from_slice(&((length - topic.len() - key.len()) as u32).to_le_bytes());
    head[12..20].copy_from_slice(&time.to_le_bytes());
    let size = ENTRY_HEADER + length;
    let crc = checksum(seed, &space[CHECKED_FROM..size]);
    space[1..CHECKED_FROM].copy_from_slice(&crc.to_le_bytes());
    size
}

/// Appends an entry, and returns its size.
pub fn push_entry(bytes: &mut Vec<u8>, seed: u32, Entry { topic, key, time, payload }: Entry) -> usize {
    let start = bytes.len();
    bytes.resize(start + entry_size(topic, key, payload.len()), 0);
    write_entry(&mut bytes[start..], seed, topic, key, time, &[payload])
}

pub fn push_gap(bytes: &mut Vec<u8>, seed: u32, until: u64) {
    bytes.push(GAP_MARKER);
    bytes.extend(checksum(seed, &until.to_le_bytes()).to_le_bytes());
    bytes.extend(until.to_le_bytes());
}

/// What is at the start of `bytes` and its size, if it is whole and unharmed.
#[inline]
pub fn read_item(bytes: &[u8], seed: u32) -> Option<(Item<'_>, usize)> {
    if bytes.first() != Some(&GAP_MARKER) {
        return read_entry(bytes, seed).map(|(entry, size)| (Item::Entry(entry), size));
    }
    let gap = bytes.first_chunk::<GAP>()?;
    let until = u64::from_le_bytes(*gap.last_chunk()?);
    (checksum(seed, &gap[CHECKED_FROM..]).to_le_bytes() == gap[1..CHECKED_FROM]).then_some((Item::Gap { until }, GAP))
}

fn read_entry(bytes: &[u8], seed: u32) -> Option<(Entry<'_>, usize)> {
    let (head, rest) = bytes.split_first_chunk::<ENTRY_HEADER>()?;
    let (topic, rest) = rest.split_at_checked(head[5].into())?;
    let (key, rest) = rest.split_at_checked(u16::from_le_bytes([head[6], head[7]]).into())?;
    let payload = rest.get(..u32::from_le_bytes(*head[8..].first_chunk()?) as usize)?;
    let size = ENTRY_HEADER + topic.len() + key.len() + payload.len();
    if head[0] != MARKER || checksum(seed, &bytes[CHECKED_FROM..size]).to_le_bytes() != head[1..CHECKED_FROM] {
        return None;
    }
    let time = i64::from_le_bytes(*head[12..].first_chunk()?);
    Some((Entry { topic: str::from_utf8(topic).ok()?, key, time, payload }, size))
}

/// How many bytes of damage lie before the next good entry or gap.
pub fn damage_length(bytes: &[u8], seed: u32) -> usize {
    let mut starts = memchr::memchr2_iter(MARKER, GAP_MARKER, bytes);
    starts.find(|&at| read_item(&bytes[at..], seed).is_some()).unwrap_or(bytes.len())
}

pub fn cursor_position(position: u64) -> [u8; 16] {
    (u128::from(position) | u128::from(!position) << 64).to_le_bytes()
}

pub fn cursor(position: u64, topics: &[String]) -> Vec<u8> {
    let names: String = topics.iter().flat_map(|topic| [topic, "\n"]).collect();
    let check = if topics.is_empty() { String::new() } else { check_line(&names) };
    [&cursor_position(position), check.as_bytes(), names.as_bytes()].concat()
}

fn check_line(names: &str) -> String {
    format!("#{:08x}\n", crc32fast::hash(names.as_bytes()))
}

pub fn read_cursor(bytes: &[u8]) -> Option<(u64, Vec<String>)> {
    let (head, rest) = bytes.split_first_chunk::<16>()?;
    let position = u128::from_le_bytes(*head) as u64;
    let mut names = str::from_utf8(rest).ok()?;
    if !names.is_empty() {
        names = names.strip_prefix(&check_line(names.split_once('\n')?.1))?;
    }
    (*head == cursor_position(position)).then(|| (position, names.lines().map(str::to_owned).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(seed: u32) -> Vec<u8> {
        let mut bytes = vec![0; entry_size("beacon", b"visitor", 7)];
        assert_eq!(write_entry(&mut bytes, seed, "beacon", b"visitor", -5, &[b"{\"a\"", b":1}"]), bytes.len());
        bytes
    }

    #[test]
    fn an_entry_reads_back_as_written() {
        let bytes = written(1);
        let entry = Entry { topic: "beacon", key: b"visitor", time: -5, payload: b"{\"a\":1}" };
        assert_eq!(read_entry(&bytes, 1), Some((entry, bytes.len())));
    }

    #[test]
    fn any_flipped_bit_or_cut_is_noticed_and_the_next_entry_is_found() {
        let good = written(1);
        for bit in 0..good.len() * 8 {
            let mut bytes = good.repeat(2);
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(read_entry(&bytes, 1), None);
            assert_eq!(damage_length(&bytes, 1), good.len());
            assert_eq!(read_entry(&good[..bit / 8], 1), None);
        }
    }

    #[test]
    fn an_entry_left_in_a_recycled_file_does_not_pass() {
        assert_eq!(read_entry(&written(seed("a", 0)), seed("a", 4096)), None);
        assert_eq!(read_entry(&written(seed("a", 0)), seed("b", 0)), None);
    }

    #[test]
    fn no_flipped_bit_or_cut_takes_a_topic_from_a_cursor() {
        let topics = vec!["app".to_owned(), "beacon".to_owned()];
        let good = cursor(7, &topics);
        assert_eq!(read_cursor(&good), Some((7, topics.clone())));
        for bit in 0..good.len() * 8 {
            let mut flipped = good.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            for (position, read) in [&flipped, &good[..bit / 8]].into_iter().filter_map(read_cursor) {
                assert!(position == 7 && (read.is_empty() || read.ends_with(&topics)), "bit {bit}: {read:?}");
            }
        }
    }

    #[test]
    fn a_damaged_version_is_not_taken_for_a_later_one() {
        let mut bytes = header(HEADER);
        bytes[8] = 3;
        assert_eq!(later_version(&bytes), None);
        bytes[8..16].copy_from_slice(&guard(3));
        assert_eq!(later_version(&bytes), Some(3));
    }
}
