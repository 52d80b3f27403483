//! Entries that have been copied out of the journal, or are yet to go in.

use super::format::{self, Entry};

/// They share one buffer, so that an entry costs no allocation of its own.
#[derive(Default)]
pub struct Entries {
    bytes: Vec<u8>,
    heads: Vec<Head>,
}

/// An entry's time, and the lengths of its topic, key and payload.
struct Head {
    time: i64,
    lengths: [u32; 3],
    tag: Option<u8>,
}

impl Entries {
    pub fn push(&mut self, entry: Entry) {
        self.push_tagged(entry, None);
    }

    /// The tag is the caller's own note, and does not go into the journal.
    pub fn push_tagged(&mut self, Entry { topic, key, time, payload }: Entry, tag: Option<u8>) {
        let fields = [topic.as_bytes(), key, payload];
        fields.iter().for_each(|field| self.bytes.extend_from_slice(field));
        self.heads.push(Head { time, lengths: fields.map(|field| field.len() as u32), tag });
    }

    pub fn tags(&self) -> impl Iterator<Item = Option<u8>> {
        self.heads.iter().map(|head| head.tag)
    }

    pub fn len(&self) -> usize {
        self.heads.len()
    }

    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// The room that they take in the journal.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.len() * format::entry_size("", b"", 0)
    }

    /// The memory that they take.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity() + self.heads.capacity() * size_of::<Head>()
    }

    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> {
        let mut rest = &self.bytes[..];
        self.heads.iter().map(move |head| {
            let [topic, key, payload] =
                head.lengths.map(|length| rest.split_off(..length as usize).expect("it was pushed"));
            Entry { topic: str::from_utf8(topic).expect("it was text"), key, time: head.time, payload }
        })
    }
}
