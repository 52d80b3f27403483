//! FastCGI's records, for the responder role. A connection carries one request at a time.

use std::num::NonZeroU16;

use bytes::{Buf, Bytes, BytesMut};

const VERSION: u8 = 1;
const HEADER: usize = 8;
pub const MAX_CONTENT: usize = u16::MAX as usize;

const BEGIN_REQUEST: u8 = 1;
const END_REQUEST: u8 = 3;
const PARAMS: u8 = 4;
const STDIN: u8 = 5;
const STDOUT: u8 = 6;
const STDERR: u8 = 7;
const RESPONDER: u8 = 1;

/// Every record of a request and of its reply carries this.
#[derive(Clone, Copy)]
pub struct RequestId(NonZeroU16);

impl RequestId {
    pub fn random() -> Self {
        Self(rand::random())
    }

    fn bytes(self) -> [u8; 2] {
        self.0.get().to_be_bytes()
    }
}

fn header(id: RequestId, kind: u8, length: usize) -> [u8; HEADER] {
    let [id_high, id_low] = id.bytes();
    [VERSION, kind, id_high, id_low, (length >> 8) as u8, length as u8, 0, 0]
}

/// The start of a request, up to its body.
pub struct Opening {
    id: RequestId,
    bytes: Vec<u8>,
    /// Where the record being filled begins.
    record: usize,
    is_too_large: bool,
}

impl Opening {
    pub fn new(id: RequestId, keep_connection: bool) -> Self {
        let mut bytes = Vec::with_capacity(2048);
        bytes.extend(header(id, BEGIN_REQUEST, 8));
        bytes.extend([0, RESPONDER, keep_connection.into(), 0, 0, 0, 0, 0]);
        bytes.extend(header(id, PARAMS, 0));
        Self { id, bytes, record: 2 * HEADER, is_too_large: false }
    }

    /// Of two pairs with one name, PHP takes the later.
    pub fn param(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.add(name.as_ref(), value.as_ref());
    }

    #[inline(never)]
    fn add(&mut self, name: &[u8], value: &[u8]) {
        let size = 8 + name.len() + value.len();
        if size > MAX_CONTENT {
            self.is_too_large = true;
            return;
        }
        // PHP cannot read a pair that spans two records.
        if self.bytes.len() - self.record - HEADER + size > MAX_CONTENT {
            self.next_record();
        }
        for length in [name.len(), value.len()] {
            match length {
                0..128 => self.bytes.push(length as u8),
                _ => self.bytes.extend((length as u32 | 1 << 31).to_be_bytes()),
            }
        }
        self.bytes.extend_from_slice(name);
        self.bytes.extend_from_slice(value);
    }

    #[inline(never)]
    fn next_record(&mut self) {
        let filled = header(self.id, PARAMS, self.bytes.len() - self.record - HEADER);
        self.bytes[self.record..][..HEADER].copy_from_slice(&filled);
        self.record = self.bytes.len();
        self.bytes.extend(header(self.id, PARAMS, 0));
    }

    /// `None` if a parameter was too long for a record.
    pub fn finish(mut self) -> Option<Vec<u8>> {
        self.next_record();
        (!self.is_too_large).then_some(self.bytes)
    }
}

/// Appends part of the body, and after the last part the record that ends it.
pub fn append_body(out: &mut Vec<u8>, id: RequestId, part: &[u8], is_last: bool) {
    for content in part.chunks(MAX_CONTENT).chain(is_last.then_some(&[][..])) {
        out.extend(header(id, STDIN, content.len()));
        out.extend_from_slice(content);
    }
}

pub enum Record {
    Output(Bytes),
    Errors(Bytes),
    End,
    /// What answers is not a FastCGI responder, or answers another request.
    Invalid,
}

/// Takes the first record, if it is all there.
pub fn take_record(received: &mut BytesMut, id: RequestId) -> Option<Record> {
    let &[version, kind, id_high, id_low, high, low, padding, _] = received.first_chunk()?;
    let length = usize::from(u16::from_be_bytes([high, low]));
    if version != VERSION || [id_high, id_low] != id.bytes() {
        return Some(Record::Invalid);
    }
    if received.len() < HEADER + length + usize::from(padding) {
        return None;
    }
    received.advance(HEADER);
    let record = match kind {
        STDOUT => Record::Output(received.split_to(length).freeze()),
        STDERR => Record::Errors(received.split_to(length).freeze()),
        END_REQUEST => {
            received.advance(length);
            Record::End
        }
        _ => return Some(Record::Invalid),
    };
    received.advance(padding.into());
    Some(record)
}
