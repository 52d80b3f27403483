//! Reads a `multipart/form-data` body as PHP does: line by line, with either line end, and in bounded memory.

use bytes::{Buf, Bytes, BytesMut};
use memchr::memmem;

use crate::request::{Body, FileReader, Refusal};
use crate::units::KIB;

/// A part's head that is longer than this ends the form. PHP's own buffer has 5 KiB for a line.
const MAX_HEAD: usize = 16 * KIB;

pub struct Parts {
    buffer: BytesMut,
    rest: Option<FileReader>,
    /// A line end, two hyphens and the boundary.
    delimiter: Vec<u8>,
}

#[derive(Default)]
pub struct Head {
    pub name: Vec<u8>,
    pub file_name: Option<Vec<u8>>,
    pub media_type: Vec<u8>,
}

pub enum Content {
    More(Bytes),
    End,
    /// The body has ended inside the part.
    BrokenOff,
}

impl Parts {
    /// `None` if the type names no boundary.
    pub fn new(body: &Body, media_type: &[u8]) -> Option<Self> {
        let after = &media_type[memmem::find(&media_type.to_ascii_lowercase(), b"boundary")?..];
        let boundary = match &after[memchr::memchr(b'=', after)? + 1..] {
            [b'"', quoted @ ..] => &quoted[..memchr::memchr(b'"', quoted)?],
            bare => bare.split(|byte| b",;".contains(byte)).next()?,
        };
        let (buffer, rest) = (body.bytes()[..].into(), body.file().map(FileReader::from));
        Some(Self { buffer, rest, delimiter: [b"\n--", boundary].concat() })
    }

    /// Skips to the next part.
    pub async fn next(&mut self) -> Result<Option<Head>, Refusal> {
        loop {
            match self.line().await? {
                None => return Ok(None),
                Some(line) if line == self.delimiter[1..] => break,
                Some(_) => {}
            }
        }
        let (mut lines, mut size) = (Vec::<Vec<u8>>::new(), 0);
        loop {
            let Some(line) = self.line().await?.filter(|line| size + line.len() <= MAX_HEAD) else { return Ok(None) };
            size += line.len();
            match (line.first(), lines.last_mut()) {
                (None, _) => return Ok(Some(Head::read(&lines))),
                (Some(b' ' | b'\t'), Some(folded)) => folded.extend_from_slice(&line),
                _ => lines.push(line.into()),
            }
        }
    }

    /// The next bytes of the latest part.
    pub async fn content(&mut self) -> Result<Content, Refusal> {
        loop {
            // A delimiter, and a CR before it, may have begun at the buffer's end.
            let found = memmem::find(&self.buffer, &self.delimiter);
            let length = match found {
                Some(at) => at - usize::from(self.buffer[..at].ends_with(b"\r")),
                None => self.buffer.len().saturating_sub(self.delimiter.len()),
            };
            if length > 0 {
                return Ok(Content::More(self.buffer.split_to(length).freeze()));
            }
            if found.is_some() {
                return Ok(Content::End);
            }
            if !self.fill().await? {
                return Ok(if self.buffer.is_empty() { Content::BrokenOff } else { Content::More(self.take_all()) });
            }
        }
    }

    fn take_all(&mut self) -> Bytes {
        self.buffer.split().freeze()
    }

    /// Without its line end. One that is too long for a head comes in pieces.
    async fn line(&mut self) -> Result<Option<Bytes>, Refusal> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.buffer) {
                let mut line = self.buffer.split_to(end).freeze();
                self.buffer.advance(1);
                line.truncate(end - usize::from(line.ends_with(b"\r")));
                return Ok(Some(line));
            }
            if self.buffer.len() > MAX_HEAD {
                return Ok(Some(self.take_all()));
            }
            if !self.fill().await? {
                return Ok(None);
            }
        }
    }

    async fn fill(&mut self) -> Result<bool, Refusal> {
        let Some(rest) = self.rest.as_mut().filter(|rest| !rest.is_done()) else { return Ok(false) };
        self.buffer.extend_from_slice(&rest.next().await?);
        Ok(true)
    }
}

impl Head {
    fn read(lines: &[Vec<u8>]) -> Self {
        let header = |wanted: &[u8]| {
            let mut headers = lines.iter().filter_map(|line| Some(line.split_at(memchr::memchr(b':', line)?)));
            headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map_or(&b""[..], |(_, value)| &value[1..])
        };
        let media_type = header(b"content-type").trim_ascii_start().split(|&byte| byte == b';').next();
        let mut head = Self { media_type: media_type.unwrap_or_default().into(), ..Self::default() };
        let mut rest = header(b"content-disposition");
        while let Some(at) = memchr::memchr(b'=', rest) {
            let key = rest[..at].rsplit(|&byte| byte == b';').next().unwrap_or_default().trim_ascii_start();
            let value;
            (value, rest) = word(rest[at + 1..].trim_ascii_start());
            if key.eq_ignore_ascii_case(b"name") {
                head.name = value;
            } else if key.eq_ignore_ascii_case(b"filename") {
                head.file_name = Some(value);
            }
        }
        head
    }
}

/// A parameter's value, and what follows it. A backslash escapes only itself and the quote, so that a Windows path stays.
fn word(text: &[u8]) -> (Vec<u8>, &[u8]) {
    let (quote, mut rest) = match text {
        [quote @ (b'"' | b'\''), rest @ ..] => (Some(*quote), rest),
        _ => (None, text),
    };
    let mut value = Vec::new();
    loop {
        match rest {
            [b'\\', escaped, after @ ..] if *escaped == b'\\' || Some(*escaped) == quote => {
                value.push(*escaped);
                rest = after;
            }
            [byte, after @ ..] if quote.map_or(!b"; \t".contains(byte), |quote| *byte != quote) => {
                value.push(*byte);
                rest = after;
            }
            _ => return (value, rest),
        }
    }
}
