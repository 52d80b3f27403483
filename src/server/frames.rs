//! Follows the bounds of HTTP/2's frames, because h2 does not say when it holds part of a head.

const PREFACE: usize = 24;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

pub struct Frames {
    /// Bytes until the next frame.
    to_skip: usize,
    header: [u8; 9],
    filled: usize,
    /// The frame that is arriving says that a head goes on after it.
    is_continued: bool,
    /// h2 has decoded the start of a head, and waits for its end.
    pub has_open_head: bool,
}

impl Frames {
    pub fn new() -> Self {
        Self { to_skip: PREFACE, header: [0; 9], filled: 0, is_continued: false, has_open_head: false }
    }

    pub fn follow(&mut self, mut bytes: &[u8]) {
        while let Some(rest) = bytes.get(self.to_skip..) {
            (self.to_skip, self.has_open_head) = (0, self.is_continued);
            let taken = rest.len().min(self.header.len() - self.filled);
            self.header[self.filled..][..taken].copy_from_slice(&rest[..taken]);
            self.filled += taken;
            if self.filled < self.header.len() {
                return;
            }
            let [high, middle, low, kind, flags, ..] = self.header;
            self.is_continued = matches!(kind, HEADERS | CONTINUATION) && flags & END_HEADERS == 0;
            (self.to_skip, self.filled) = (u32::from_be_bytes([0, high, middle, low]) as usize, 0);
            bytes = &rest[taken..];
        }
        self.to_skip -= bytes.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_is_open_from_the_end_of_its_first_frame_to_the_end_of_its_last_however_the_bytes_are_cut() {
        let frame = |kind, flags| [0, 0, 2, kind, flags, 0, 0, 0, 1, 1, 1];
        let frames = [frame(0, 0), frame(HEADERS, 0), frame(CONTINUATION, END_HEADERS), frame(HEADERS, END_HEADERS)];
        let bytes = [&[1; PREFACE], frames.as_flattened()].concat();
        for size in 1..=bytes.len() {
            let (mut frames, mut seen) = (Frames::new(), 0);
            for part in bytes.chunks(size) {
                frames.follow(part);
                seen += part.len();
                assert_eq!(frames.has_open_head, (PREFACE + 22..PREFACE + 33).contains(&seen), "{size}, {seen}");
            }
        }
    }
}
