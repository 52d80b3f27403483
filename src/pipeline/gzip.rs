//! Compresses a reply as it goes out, on routes with `gzip = true`.

use std::io::Write;
use std::mem;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use hyper::StatusCode;
use hyper::header::{self, HeaderValue};

use crate::request::{Reply, Request};

/// Below this, the gzip header eats the gain.
const MIN_LENGTH: u64 = 256;

pub struct Gzip(GzEncoder<Vec<u8>>);

impl Gzip {
    /// The memory that zlib's window and tables take.
    pub const SIZE: usize = 384 * crate::units::KIB;

    /// Changes the reply's headers if it is to be compressed. `length` is the body's, where that is known.
    pub fn start(request: &Request, reply: &mut Reply, length: Option<u64>) -> Option<Box<Self>> {
        let headers = &mut reply.headers;
        let content_type = headers.get(header::CONTENT_TYPE)?.to_str().ok()?.split(';').next()?.trim();
        let is_text = content_type.starts_with("text/") && content_type != "text/event-stream"
            || ["json", "xml", "javascript"].iter().any(|kind| content_type.ends_with(kind));
        let is_part = reply.status == StatusCode::PARTIAL_CONTENT;
        if !is_text
            || is_part
            || headers.contains_key(header::CONTENT_ENCODING)
            || length.is_some_and(|n| n < MIN_LENGTH)
        {
            return None;
        }
        headers.append(header::VARY, HeaderValue::from_static("Accept-Encoding"));
        if !request.accepts_gzip() {
            return None;
        }
        headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        headers.remove(header::CONTENT_LENGTH);
        headers.remove(header::ACCEPT_RANGES);
        if let Some(tag) = headers.get_mut(header::ETAG).filter(|tag| tag.as_bytes().starts_with(b"\"")) {
            *tag = HeaderValue::from_bytes(&[b"W/", tag.as_bytes()].concat()).expect("it was a header value");
        }
        // The fastest level, because this runs on a worker that has pixels to answer.
        Some(Box::new(Self(GzEncoder::new(Vec::new(), Compression::fast()))))
    }

    /// Each part is flushed, so the client sees it at once.
    pub fn compress(&mut self, part: &[u8], is_last: bool) -> Bytes {
        let written = self.0.write_all(part).and_then(|()| if is_last { self.0.try_finish() } else { self.0.flush() });
        written.expect("a Vec takes any write");
        mem::take(self.0.get_mut()).into()
    }
}
