//! The page script that `content = "tracker"` serves.

use std::io::Read;
use std::sync::LazyLock;

use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::GzEncoder;
use hyper::header;

use super::{Defaults, Visit};

pub const DEFAULTS: Defaults = Defaults { methods: &["GET"], ..Defaults::PLAIN };

const SCRIPT: &[u8] = include_bytes!("tracker.js");

static GZIPPED: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut gzipped = Vec::new();
    GzEncoder::new(SCRIPT, Compression::best()).read_to_end(&mut gzipped).expect("memory can be read");
    gzipped
});

pub fn respond(Visit { request, reply, .. }: Visit) {
    let accepts_gzip = request.accepts_gzip();
    reply.set(header::CONTENT_TYPE, "text/javascript; charset=utf-8");
    reply.set(header::CACHE_CONTROL, "public, max-age=3600");
    reply.set(header::VARY, "Accept-Encoding");
    reply.set(header::ACCESS_CONTROL_ALLOW_ORIGIN, "*");
    if accepts_gzip {
        reply.set(header::CONTENT_ENCODING, "gzip");
    }
    reply.body = Bytes::from_static(if accepts_gzip { &GZIPPED } else { SCRIPT });
}
