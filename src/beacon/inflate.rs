//! Inflates a body, within a bound, if it is compressed.

use std::borrow::Cow;
use std::io::{self, BufReader, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};

use super::scan::Failure;
use crate::record::Fault;
use crate::request::Refusal;

pub fn inflate(body: &[u8], says_deflate: bool, limit: usize) -> Result<Cow<'_, [u8]>, Failure> {
    let mut rest = body;
    let inflated = match body {
        [0x1f, 0x8b, ..] => read_bounded(MultiGzDecoder::new(&mut rest), body, limit),
        // Some zlib headers are also the start of a form. 0x78, the usual first byte, makes none that is likely.
        [first, second, ..] if is_zlib(*first, *second) && (says_deflate || *first == 0x78) => {
            read_bounded(ZlibDecoder::new(&mut rest), body, limit)
        }
        _ => return Ok(Cow::Borrowed(body)),
    };
    match inflated {
        Ok(text) if text.len() > limit => Err(Refusal::InflatedTooLarge.into()),
        Ok(text) if rest.is_empty() => Ok(Cow::Owned(text)),
        Ok(_) => Err(Failure::Undecodable(Fault::InvalidGzip, "bytes follow the compressed data".into())),
        Err(error) => Err(Failure::Undecodable(Fault::InvalidGzip, error.to_string())),
    }
}

/// As much as can be inflated of a body that `inflate` found corrupt.
pub fn salvage(body: &[u8], limit: usize) -> Vec<u8> {
    // A read that fails gives up all its output, so each read gets little input.
    let (input, mut text) = (BufReader::with_capacity(4, body), Vec::new());
    let decoder: Box<dyn Read> =
        if body[0] == 0x1f { Box::new(MultiGzDecoder::new(input)) } else { Box::new(ZlibDecoder::new(input)) };
    let _ = decoder.take(limit as u64).read_to_end(&mut text);
    text
}

/// RFC 1950: method 8, a window of at most 32 KiB, no dictionary, and a check that makes a multiple of 31.
fn is_zlib(first: u8, second: u8) -> bool {
    first & 0x8f == 0x08 && second & 0x20 == 0 && u16::from_be_bytes([first, second]).is_multiple_of(31)
}

/// About how large a body is once inflated. gzip ends with its size, which is only the client's claim.
pub fn likely_size(body: &[u8]) -> usize {
    let claimed =
        body.last_chunk().filter(|_| body.starts_with(&[0x1f, 0x8b])).map_or(0, |size| u32::from_le_bytes(*size));
    (claimed as usize).clamp(body.len(), body.len() * 32)
}

fn read_bounded(decoder: impl Read, body: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    let mut text = Vec::with_capacity(likely_size(body).min(limit) + 1);
    decoder.take(limit as u64 + 1).read_to_end(&mut text)?;
    Ok(text)
}
