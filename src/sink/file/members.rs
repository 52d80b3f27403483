//! Appends to a compressed file, which is a row of gzip members or zstd frames: one for each write.
//!
//! A reader stops at the first member that is torn, so one is cut off before the next is written. Its records were
//! never confirmed, and come again. Nothing else is ever cut off.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;

use crate::sink::encoding::Compression;
use crate::units::{KIB, MIB};

/// How far from a file's end its last whole member is looked for, in turn.
const WINDOWS: [usize; 3] = [256 * KIB, 2 * MIB, 16 * MIB];

#[derive(Clone, Copy)]
pub enum Format {
    Gzip,
    Zstd,
}

impl Format {
    pub fn of(compression: Compression) -> Option<Self> {
        match compression {
            Compression::Gzip => Some(Self::Gzip),
            Compression::Zstd => Some(Self::Zstd),
            Compression::None => None,
        }
    }

    fn magic(self) -> &'static [u8] {
        match self {
            Self::Gzip => &[0x1f, 0x8b, 0x08],
            Self::Zstd => &[0x28, 0xb5, 0x2f, 0xfd],
        }
    }

    /// The length of the member that `bytes` start with.
    fn measure(self, bytes: &[u8]) -> io::Result<usize> {
        let mut rest = bytes;
        match self {
            Self::Gzip => io::copy(&mut flate2::bufread::GzDecoder::new(&mut rest), &mut io::sink())?,
            Self::Zstd => io::copy(&mut zstd::Decoder::with_buffer(&mut rest)?.single_frame(), &mut io::sink())?,
        };
        Ok(bytes.len() - rest.len())
    }

    /// Where the last whole member ends. `bytes` may start in the middle of one.
    fn last_end(self, bytes: &[u8]) -> Option<usize> {
        let (mut at, mut end) = (0, None);
        while let Some(skipped) = memchr::memmem::find(&bytes[at..], self.magic()) {
            at += skipped;
            match self.measure(&bytes[at..]) {
                Ok(length) => at = *end.insert(at + length),
                Err(_) => at += 1,
            }
        }
        end
    }

    /// Whether `tail` is no more than the start of a member. A power cut may leave zeros in place of the rest.
    fn is_torn(self, tail: &[u8]) -> bool {
        let tail = &tail[..tail.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
        let ends_early = || self.measure(tail).is_err_and(|error| error.kind() == ErrorKind::UnexpectedEof);
        self.magic().starts_with(tail) || tail.starts_with(self.magic()) && ends_early()
    }

    /// The file's length without a torn member. `None` if it ends in anything else, such as plain text.
    pub fn whole_length(self, file: &File, length: u64) -> io::Result<Option<u64>> {
        for window in WINDOWS {
            let start = length.saturating_sub(window as u64);
            let mut bytes = vec![0; (length - start) as usize];
            file.read_exact_at(&mut bytes, start)?;
            if let Some(end) = self.last_end(&bytes).or((start == 0).then_some(0)) {
                return Ok(self.is_torn(&bytes[end..]).then_some(start + end as u64));
            }
        }
        Ok(None)
    }
}

pub fn is_compressed(file: &File) -> bool {
    let mut head = [0; 4];
    file.read_at(&mut head, 0).is_ok() && [Format::Gzip, Format::Zstd].iter().any(|it| head.starts_with(it.magic()))
}

/// `length` is that of the file, which ends with a whole member.
pub fn append(mut file: &File, length: u64, member: &[u8]) -> io::Result<()> {
    // A full disk takes a part of it.
    file.write_all(member).inspect_err(|_| drop(file.set_len(length)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn whole_length(compression: Compression, parts: &[&[u8]]) -> Option<usize> {
        let (mut file, bytes) = (tempfile::tempfile().unwrap(), parts.concat());
        file.write_all(&bytes).unwrap();
        Format::of(compression).unwrap().whole_length(&file, bytes.len() as u64).unwrap().map(|length| length as usize)
    }

    fn member(compression: Compression, lines: usize) -> Vec<u8> {
        let text: String = (0..lines).map(|_| format!("{{\"id\":{}}}\n", rand::random::<u64>())).collect();
        compression.compress(text.as_bytes())
    }

    #[test]
    fn a_member_that_is_torn_at_any_byte_is_cut_off_and_nothing_before_it() {
        for compression in [Compression::Gzip, Compression::Zstd] {
            let (whole, next) = (member(compression, 5), member(compression, 30));
            for cut in 0..next.len() {
                assert_eq!(whole_length(compression, &[&next[..cut]]), Some(0), "{cut}");
                assert_eq!(whole_length(compression, &[&whole, &next[..cut]]), Some(whole.len()), "{cut}");
            }
            assert_eq!(whole_length(compression, &[&whole, &next[..50], &[0; 4096]]), Some(whole.len()));
            assert_eq!(whole_length(compression, &[&whole, &next]), Some(whole.len() + next.len()));

            let long = member(compression, 40_000);
            assert!(long.len() > WINDOWS[0]);
            assert_eq!(whole_length(compression, &[&long, &long, &long[..long.len() - 1]]), Some(2 * long.len()));
        }
    }

    #[test]
    fn plain_text_and_the_other_format_are_never_taken_for_a_torn_member() {
        for (compression, other) in [(Compression::Gzip, Compression::Zstd), (Compression::Zstd, Compression::Gzip)] {
            for foreign in [&b"{}\n"[..], &member(other, 5)] {
                assert_eq!(whole_length(compression, &[foreign]), None);
                assert_eq!(whole_length(compression, &[&member(compression, 5), foreign]), None);
            }
        }
    }
}
