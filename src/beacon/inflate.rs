//! Inflates a body, within a bound, if it is compressed.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::{DeflateDecoder, GzDecoder, ZlibDecoder};
use flate2::{Decompress, FlushDecompress, Status};

use super::scan::Failure;
use crate::record::Fault;
use crate::request::Refusal;

const GZIP: &[u8] = &[0x1f, 0x8b];
const GZIP_WINDOW_LOG: u8 = 15;
/// 32 MiB. A frame names the memory that its decoder must set aside.
const MAX_ZSTD_WINDOW_LOG: u32 = 25;

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    Gzip,
    Zlib,
    /// With no zlib header, as .NET and PHP's `gzdeflate` write it.
    BareDeflate,
    Zstd,
}

impl Compression {
    pub fn of(body: &[u8], says_deflate: bool) -> Option<Self> {
        match body {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            // Some zlib headers are also the start of a form. 0x78, the usual first byte, makes none that is likely.
            [first, second, ..] if is_zlib(*first, *second) && (says_deflate || *first == 0x78) => Some(Self::Zlib),
            // It has no signature, so text under a wrong header must not be taken for it.
            _ if says_deflate && !is_text(body) => Some(Self::BareDeflate),
            _ => None,
        }
    }

    /// Reads up to one byte past `limit`. What came before an error is left in `text`.
    fn read(self, input: impl BufRead, limit: usize, text: &mut Vec<u8>) -> io::Result<usize> {
        let limit = limit as u64 + 1;
        match self {
            Self::Gzip => Gunzip::new(input).take(limit).read_to_end(text),
            Self::Zlib => ZlibDecoder::new(input).take(limit).read_to_end(text),
            Self::BareDeflate => DeflateDecoder::new(input).take(limit).read_to_end(text),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?;
                decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
                decoder.take(limit).read_to_end(text)
            }
        }
    }

    pub fn inflate(self, body: &[u8], limit: usize) -> Result<Vec<u8>, Failure> {
        let (mut rest, mut text) = (body, Vec::with_capacity(likely_size(body).min(limit) + 1));
        if self == Self::Gzip && gunzip_at_once(body, &mut text) && text.len() <= limit {
            return Ok(text);
        }
        text.clear();
        let fault = if self == Self::Zstd { Fault::InvalidZstd } else { Fault::InvalidGzip };
        match self.read(&mut rest, limit, &mut text) {
            Ok(length) if length > limit => Err(Refusal::InflatedTooLarge.into()),
            Ok(_) if rest.iter().all(is_padding) => Ok(text),
            Ok(_) => Err(Failure::Undecodable(fault, "bytes follow the compressed data".into())),
            Err(error) => Err(Failure::Undecodable(fault, error.to_string())),
        }
    }

    /// As much as can be inflated of a body that `inflate` found corrupt.
    pub fn salvage(self, body: &[u8], limit: usize) -> Vec<u8> {
        let mut text = Vec::new();
        // A read that fails gives up all its output, so each read gets little input.
        let _ = self.read(BufReader::with_capacity(4, body), limit, &mut text);
        text
    }
}

/// A short cut for one sound member that fits in `text`'s capacity, which a reader would first fill with zeros.
fn gunzip_at_once(body: &[u8], text: &mut Vec<u8>) -> bool {
    let mut inflater = Decompress::new_gzip(GZIP_WINDOW_LOG);
    let status = inflater.decompress_vec(body, text, FlushDecompress::Finish);
    status.is_ok_and(|status| status == Status::StreamEnd) && inflater.total_in() == body.len() as u64
}

fn is_text(body: &[u8]) -> bool {
    simdutf8::basic::from_utf8(body).is_ok() && !body.contains(&0)
}

/// Clients add a line end, or send the whole of a fixed buffer.
fn is_padding(byte: &u8) -> bool {
    *byte == 0 || byte.is_ascii_whitespace()
}

/// Reads gzip members one after another, and passes over padding after each.
pub struct Gunzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Gunzip<R> {
    pub fn new(input: R) -> Self {
        Self(Some(GzDecoder::new(input)))
    }
}

impl<R: BufRead> Read for Gunzip<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let length = member.read(out)?;
            if length > 0 || out.is_empty() {
                return Ok(length);
            }
            let input = member.get_mut();
            while let padding @ 1.. = input.fill_buf()?.iter().take_while(|byte| is_padding(byte)).count() {
                input.consume(padding);
            }
            let has_more = !input.fill_buf()?.is_empty();
            self.0 = self.0.take().filter(|_| has_more).map(|member| GzDecoder::new(member.into_inner()));
        }
        Ok(0)
    }
}

/// RFC 1950: method 8, a window of at most 32 KiB, no dictionary, and a check that makes a multiple of 31.
fn is_zlib(first: u8, second: u8) -> bool {
    first & 0x8f == 0x08 && second & 0x20 == 0 && u16::from_be_bytes([first, second]).is_multiple_of(31)
}

/// About how large a body is once inflated. gzip ends with its size, which is only the client's claim.
pub fn likely_size(body: &[u8]) -> usize {
    let claimed = body.last_chunk().filter(|_| body.starts_with(GZIP)).map_or(0, |size| u32::from_le_bytes(*size));
    (claimed as usize).clamp(body.len(), body.len() * 32)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::GzBuilder;

    use super::*;

    #[test]
    fn the_short_cut_for_gzip_takes_only_what_the_reader_does_and_gives_the_same() {
        let mut encoder = GzBuilder::new().filename("a").write(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&b"{\"a\":1}\n".repeat(9)).unwrap();
        let sound = encoder.finish().unwrap();
        let flipped = (0..8 * sound.len()).map(|bit| {
            let mut body = sound.clone();
            body[bit / 8] ^= 1 << (bit % 8);
            body
        });
        let cut = (0..sound.len()).map(|length| sound[..length].to_vec());
        assert!(gunzip_at_once(&sound, &mut Vec::with_capacity(100)));
        for body in flipped.chain(cut).chain([sound.repeat(2), sound.clone()]) {
            let (mut short, mut long) = (Vec::with_capacity(200), Vec::new());
            if gunzip_at_once(&body, &mut short) {
                Gunzip::new(&body[..]).read_to_end(&mut long).unwrap();
                assert_eq!(short, long);
            }
        }
    }
}
