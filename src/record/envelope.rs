//! Writes records. What a request's records share is written once, and each record is a list of slices.

use std::io::Write;
use std::net::IpAddr;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use uuid::Uuid;

use super::{Fault, json};

/// What all the records of one request say. Empty text is left out.
pub struct Envelope<'a> {
    pub request_id: Uuid,
    pub time: Timestamp,
    pub ip: Option<IpAddr>,
    pub method: &'a str,
    pub host: &'a [u8],
    pub path: &'a [u8],
    pub dialect: &'a str,
    pub source: &'a str,
    pub ua: &'a [u8],
    pub referer: &'a [u8],
    pub uuid: &'a [u8],
    pub ssid: &'a [u8],
    pub ucid: &'a [u8],
    pub new_visitor: Option<bool>,
    pub new_session: Option<bool>,
    /// JSON objects.
    pub params: &'a [u8],
    pub params_repeated: &'a [u8],
    pub headers: &'a [u8],
    pub cookies: &'a [u8],
    pub access: Option<Access>,
}

/// How a request that is not a beacon was answered.
pub struct Access {
    pub status: u16,
    pub bytes: u64,
    pub duration: Duration,
}

/// Input that could not be decoded, as the fields of its record.
#[derive(Clone, Debug)]
pub struct Rejection {
    pub fault: Fault,
    fields: Vec<u8>,
    /// Where the string of `raw` starts. It is the last field.
    raw_at: usize,
}

impl Rejection {
    pub fn new(fault: Fault, detail: &str, raw: &[u8]) -> Self {
        let mut fields = Vec::new();
        json::text_field(&mut fields, "error", fault.code().as_bytes());
        json::text_field(&mut fields, "detail", detail.as_bytes());
        json::name(&mut fields, "raw");
        let raw_at = fields.len();
        json::string(&mut fields, BASE64_STANDARD.encode(raw).as_bytes());
        Self { fault, fields, raw_at }
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.fields.capacity()
    }

    pub fn edit_raw(&mut self, edit: impl FnOnce(&mut Vec<u8>)) {
        let quoted = self.fields.split_off(self.raw_at);
        let mut raw = BASE64_STANDARD.decode(&quoted[1..quoted.len() - 1]).expect("it was encoded here");
        edit(&mut raw);
        json::string(&mut self.fields, BASE64_STANDARD.encode(raw).as_bytes());
    }
}

pub enum Content<'a> {
    /// A JSON object, or nothing for a request that carried no event.
    Event(&'a [u8]),
    Rejected(&'a Rejection),
}

/// What an event says of who sent it. Where an id is empty, the request's stands.
#[derive(Clone, Default, PartialEq)]
pub struct Sender {
    pub visitor: Box<str>,
    pub session: Box<str>,
    pub user: Box<str>,
    pub withholds_address: bool,
}

impl Sender {
    /// The request's session goes only with the request's visitor.
    pub fn takes_session(&self) -> bool {
        self.visitor.is_empty() && self.session.is_empty()
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.visitor.len() + self.session.len() + self.user.len()
    }
}

/// What sets one record apart from the others of its request.
pub struct Record<'a> {
    pub topic: &'a str,
    pub index: usize,
    pub sender: Option<&'a Sender>,
    /// Fields as they are written, each after a comma.
    pub facts: &'a [u8],
    pub content: Content<'a>,
    /// JSON objects, or empty.
    pub common: &'a [u8],
    pub extra: &'a [u8],
}

/// An envelope, written. It is reused from request to request.
#[derive(Default)]
pub struct Frame {
    text: Vec<u8>,
    cuts: Cuts,
    /// What stands between `cuts.ip` and `cuts.rest` in a record whose event has a sender.
    of_sender: Vec<u8>,
    /// The last millisecond, and its text.
    time: (i64, Vec<u8>),
}

/// Where in a frame's text each of these starts.
#[derive(Clone, Copy, Default)]
struct Cuts {
    index: usize,
    ip: usize,
    method: usize,
    visitor: usize,
    session: usize,
    user: usize,
    rest: usize,
}

impl Frame {
    pub fn set(&mut self, envelope: &Envelope) {
        let out = &mut self.text;
        out.clear();
        out.extend_from_slice(b"\",\"request_id\":\"");
        out.extend_from_slice(envelope.request_id.hyphenated().encode_lower(&mut [0; 36]).as_bytes());
        out.extend_from_slice(b"\",\"index\":");
        self.cuts.index = out.len();
        out.extend_from_slice(b",\"time\":");
        if self.time.0 != envelope.time.as_millisecond() || self.time.1.is_empty() {
            self.time.0 = envelope.time.as_millisecond();
            self.time.1.clear();
            write_time(&mut self.time.1, envelope.time);
        }
        out.extend_from_slice(&self.time.1);
        self.cuts.ip = out.len();
        if let Some(ip) = envelope.ip {
            out.extend_from_slice(b",\"ip\":\"");
            write_address(out, ip);
            out.push(b'"');
        }
        self.cuts.method = out.len();
        json::text_field(out, "method", envelope.method.as_bytes());
        json::text_field(out, "host", envelope.host);
        json::text_field(out, "path", envelope.path);
        json::text_field(out, "dialect", envelope.dialect.as_bytes());
        json::text_field(out, "source", envelope.source.as_bytes());
        json::text_field(out, "ua", envelope.ua);
        json::text_field(out, "referer", envelope.referer);
        self.cuts.visitor = out.len();
        json::text_field(out, "uuid", envelope.uuid);
        json::raw_field(out, "new_visitor", flag(envelope.new_visitor));
        self.cuts.session = out.len();
        json::text_field(out, "ssid", envelope.ssid);
        json::raw_field(out, "new_session", flag(envelope.new_session));
        self.cuts.user = out.len();
        json::text_field(out, "ucid", envelope.ucid);
        self.cuts.rest = out.len();
        json::raw_field(out, "params", envelope.params);
        json::raw_field(out, "params_repeated", envelope.params_repeated);
        json::raw_field(out, "headers", envelope.headers);
        json::raw_field(out, "cookies", envelope.cookies);
        if let Some(Access { status, bytes, duration }) = envelope.access {
            let (whole, thousandths) = (duration.as_millis(), duration.as_micros() % 1000);
            let _ = write!(out, r#","status":{status},"bytes":{bytes},"duration_ms":{whole}.{thousandths:03}"#);
        }
    }

    /// Gives `take` the slices that make up a record.
    #[inline]
    pub fn pieces<T>(&mut self, record: &Record, take: impl FnOnce(&[&[u8]]) -> T) -> T {
        let Cuts { index, ip, rest, .. } = self.cuts;
        let (before, of_sender, after): (_, &[u8], &[u8]) = match record.sender {
            None => (&self.text[index..], b"", b""),
            Some(sender) => {
                self.write_sender(sender);
                (&self.text[index..ip], &self.of_sender, &self.text[rest..])
            }
        };
        let label = |name: &'static [u8], json: &[u8]| if json.is_empty() { &[] } else { name };
        let (content_label, content): (&[u8], &[u8]) = match record.content {
            Content::Event(event) => (label(b",\"event\":", event), event),
            Content::Rejected(rejection) => (b"", &rejection.fields),
        };
        take(&[
            b"{\"v\":1,\"topic\":\"",
            record.topic.as_bytes(),
            &self.text[..index],
            itoa::Buffer::new().format(record.index).as_bytes(),
            before,
            of_sender,
            after,
            record.facts,
            content_label,
            content,
            label(b",\"common\":", record.common),
            record.common,
            label(b",\"extra\":", record.extra),
            record.extra,
            b"}",
        ])
    }

    /// Whether an id of the event's own is new is not known.
    fn write_sender(&mut self, sender: &Sender) {
        let (Cuts { ip, method, visitor, session, user, rest, .. }, out) = (self.cuts, &mut self.of_sender);
        out.clear();
        out.extend_from_slice(&self.text[if sender.withholds_address { method } else { ip }..visitor]);
        for (name, own, takes_requests, requests) in [
            ("uuid", &sender.visitor, sender.visitor.is_empty(), visitor..session),
            ("ssid", &sender.session, sender.takes_session(), session..user),
            ("ucid", &sender.user, sender.user.is_empty(), user..rest),
        ] {
            if takes_requests {
                out.extend_from_slice(&self.text[requests]);
            } else {
                json::text_field(out, name, own.as_bytes());
            }
        }
    }
}

/// Appends a JSON string.
pub fn write_time(out: &mut Vec<u8>, time: Timestamp) {
    const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));
    out.push(b'"');
    PRINTER.print_timestamp(&time, &mut *out).expect("a Vec takes any write");
    out.push(b'"');
}

fn flag(value: Option<bool>) -> &'static [u8] {
    value.map_or(b"", |value| if value { b"true" } else { b"false" })
}

/// Appends an address as `Display` writes it.
pub fn write_address(out: &mut Vec<u8>, address: IpAddr) {
    match address {
        IpAddr::V4(address) => {
            for octet in address.octets() {
                let digits = [octet / 100, octet / 10 % 10, octet % 10].map(|digit| b'0' + digit);
                let unused = usize::from(octet < 100) + usize::from(octet < 10);
                let (end, word) = (out.len() + 4 - unused, u32::from_le_bytes([digits[0], digits[1], digits[2], b'.']));
                out.extend_from_slice(&(word >> (8 * unused)).to_le_bytes());
                out.truncate(end);
            }
            out.pop();
        }
        IpAddr::V6(address) => _ = write!(out, "{address}"),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_is_written_as_display_writes_it() {
        for address in (0..=255).map(|octet| [octet, 0, 255 - octet, octet].into()).chain(["::1".parse().unwrap()]) {
            let mut written = Vec::new();
            super::write_address(&mut written, address);
            assert_eq!(written, address.to_string().as_bytes());
        }
    }
}
