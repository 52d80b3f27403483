//! Records as lines, plain or compressed.

use std::io::Write;

use flate2::write::GzEncoder;
use serde::Deserialize;

use crate::journal::Entry;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub fn extension(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
        }
    }

    /// A whole gzip member or zstd frame. Readers take any number of them in a row for one stream.
    pub fn compress(self, lines: &[u8]) -> Vec<u8> {
        let compressed = match self {
            Self::None => Ok(lines.into()),
            Self::Gzip => {
                // The fastest level that fits its codes to the text.
                let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::new(2));
                encoder.write_all(lines).and_then(|()| encoder.finish())
            }
            Self::Zstd => zstd::bulk::Compressor::new(1).and_then(|mut compressor| {
                // Without it, a frame that a power cut has partly zeroed could pass for whole.
                compressor.include_checksum(true)?;
                compressor.compress(lines)
            }),
        };
        let mut compressed = compressed.expect("a Vec takes any write");
        compressed.shrink_to_fit();
        compressed
    }
}

pub fn push_line(lines: &mut Vec<u8>, Entry { topic, key, time, payload }: Entry) {
    // A script's payload, or a `format` with no escaping, may hold a line end.
    match memchr::memchr(b'\n', payload) {
        Some(_) => lines.extend_from_slice(&crate::record::saved::line(topic, key, time, payload)),
        None => lines.extend_from_slice(payload),
    }
    lines.push(b'\n');
}
