//! Journal entries as lines in a file, and back. A record is its own line; any other payload is wrapped in one.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::Deserialize;

use super::Topic;
use super::parts::Part;

/// What a line stands for.
#[derive(Debug, PartialEq)]
pub struct Saved<'a> {
    pub topic: Topic,
    pub key: Vec<u8>,
    pub time: Option<Timestamp>,
    pub payload: Cow<'a, [u8]>,
}

pub enum Line<'a> {
    Whole(Saved<'a>),
    Part(Part),
}

#[derive(Deserialize)]
struct Fields {
    v: u32,
    topic: Topic,
    time: Option<String>,
    uuid: Option<String>,
    error: Option<String>,
    key: Option<String>,
    payload: Option<String>,
}

/// A line from which `read` gets the entry back, whatever its payload.
pub fn line<'a>(topic: &str, key: &[u8], time: i64, payload: &'a [u8]) -> Cow<'a, [u8]> {
    let speaks_for_itself = payload.starts_with(br#"{"v":1,"#)
        && !payload.contains(&b'\n')
        && match read(payload) {
            Ok(Line::Whole(saved)) => (&*saved.topic, &*saved.key, &*saved.payload) == (topic, key, payload),
            line => line.is_ok(),
        };
    if speaks_for_itself {
        return payload.into();
    }
    let time = Timestamp::from_millisecond(time).unwrap_or_default();
    let (key, payload) = (BASE64_STANDARD.encode(key), BASE64_STANDARD.encode(payload));
    format!(r#"{{"v":1,"topic":"{topic}","time":"{time:.3}","key":"{key}","payload":"{payload}"}}"#).into_bytes().into()
}

/// Reads a line of a file sink or of rsyslog, which may have put its header in front.
pub fn read(line: &[u8]) -> Result<Line<'_>, String> {
    let record = &line[memchr::memchr(b'{', line).ok_or("not a record")?..];
    let fields: Fields = serde_json::from_slice(record).map_err(|error| format!("not a record: {error}"))?;
    if fields.v != 1 {
        return Err(format!("a record of version {}", fields.v));
    }
    if fields.error.as_deref() == Some("oversize") {
        return serde_json::from_slice(record).map(Line::Part).map_err(|error| format!("not a part: {error}"));
    }
    let decode = |text: String| BASE64_STANDARD.decode(text).map_err(|error| format!("not base64: {error}"));
    Ok(Line::Whole(Saved {
        topic: fields.topic,
        key: fields.key.map_or(Ok(fields.uuid.unwrap_or_default().into_bytes()), decode)?,
        time: fields.time.map(|time| time.parse()).transpose().map_err(|error| format!("not a time: {error}"))?,
        payload: fields.payload.map_or(Ok(record.into()), |payload| decode(payload).map(Cow::Owned))?,
    }))
}

impl Saved<'static> {
    /// A payload that was joined from parts. Only a record says what its key and time were.
    pub fn joined(topic: Topic, payload: Vec<u8>) -> Self {
        let (key, time) = match read(&payload) {
            Ok(Line::Whole(saved)) => (saved.key, saved.time),
            _ => (Vec::new(), None),
        };
        Self { topic, key, time, payload: payload.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_entry_comes_back_from_its_line() {
        let record = br#"{"v":1,"topic":"t","time":"1970-01-01T00:00:01.500Z","uuid":"k","event":{"n":1e400}}"#;
        assert_eq!(line("t", b"k", 1500, record), &record[..]);
        for (topic, payload) in [("t", &record[..]), ("other", record), ("t", b"two\nlines \xff"), ("t", b"")] {
            let line = line(topic, b"k", 1500, payload);
            assert!(!line.contains(&b'\n'));
            let Ok(Line::Whole(saved)) = read(&line) else { panic!("{}", line.escape_ascii()) };
            assert_eq!((&*saved.topic, &*saved.key, &*saved.payload), (topic, &b"k"[..], payload));
            assert_eq!(saved.time.unwrap().as_millisecond(), 1500);
        }
    }
}
