//! Reads records, and holds each one to the published schema.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Index;
use std::path::PathBuf;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jsonschema::Validator;
use serde_json::Value;
use serde_json::value::RawValue;

use super::wait_until;

/// The published schema lets consumers meet fields that are added later. Here an undescribed field is an error.
static SCHEMA: LazyLock<Validator> = LazyLock::new(|| {
    let mut schema: Value = serde_json::from_str(include_str!("../../../docs/record.schema.json")).unwrap();
    schema["additionalProperties"] = false.into();
    jsonschema::options().should_validate_formats(true).build(&schema).unwrap()
});

pub struct Record {
    pub line: String,
    value: Value,
}

impl Record {
    #[track_caller]
    pub fn parse(line: &str) -> Self {
        assert!(!line.contains(|c| c < ' '), "a control character in {line:?}");
        let value = match serde_json::from_str(line) {
            Ok(value) => value,
            // Valid JSON such as 1e400 fits no `Value`. `source` still gives the event.
            Err(error) if error.to_string().starts_with("number out of range") => {
                serde_json::from_str(&line.replace(source(line, "event"), "{}")).unwrap()
            }
            Err(error) => panic!("{error} in {line}"),
        };
        if let Err(error) = SCHEMA.validate(&value) {
            panic!("against the schema: {error} in {line}");
        }
        Self { line: line.into(), value }
    }

    /// A field's JSON, exactly as written.
    #[track_caller]
    pub fn source(&self, field: &str) -> &str {
        source(&self.line, field)
    }

    #[track_caller]
    pub fn text(&self, field: &str) -> &str {
        self[field].as_str().unwrap_or_else(|| panic!("no text in {field}: {self:?}"))
    }

    pub fn has(&self, field: &str) -> bool {
        self.value.get(field).is_some()
    }

    pub fn time(&self) -> jiff::Timestamp {
        self.text("time").parse().unwrap()
    }

    #[track_caller]
    pub fn raw(&self) -> Vec<u8> {
        BASE64_STANDARD.decode(self.text("raw")).unwrap()
    }

    /// Checks that this record keeps `raw` on the default rejected topic.
    #[track_caller]
    pub fn assert_rejected(&self, error: &str, raw: impl AsRef<[u8]>) {
        assert_eq!(self["error"], error, "{self:?}");
        assert_eq!(self["topic"], "beacon.rejected");
        assert_eq!(self.raw().escape_ascii().to_string(), raw.as_ref().escape_ascii().to_string());
    }
}

/// A field that is left out reads as null.
impl Index<&str> for Record {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        &self.value[field]
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:.2000}", self.line)
    }
}

#[track_caller]
fn source<'a>(line: &'a str, field: &str) -> &'a str {
    let fields: HashMap<&str, &RawValue> = serde_json::from_str(line).unwrap();
    fields.get(field).unwrap_or_else(|| panic!("no {field} in {line}")).get()
}

/// The events of `records`, as a JSON array.
pub fn events(records: &[Record]) -> Value {
    records.iter().map(|record| record["event"].clone()).collect()
}

/// Follows a file that another process appends to, and that need not exist yet.
pub struct Tail {
    path: PathBuf,
    position: u64,
}

impl Tail {
    pub fn new(path: PathBuf) -> Self {
        Self { path, position: 0 }
    }

    /// The whole lines written since the last call.
    pub fn lines(&mut self) -> Vec<String> {
        let Ok(mut file) = File::open(&self.path) else { return Vec::new() };
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(self.position)).unwrap();
        file.read_to_end(&mut bytes).unwrap();
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1));
        self.position += bytes.len() as u64;
        String::from_utf8(bytes).expect("UTF-8").split_terminator('\n').map(String::from).collect()
    }

    pub fn records(&mut self) -> Vec<Record> {
        self.lines().iter().map(|line| Record::parse(line)).collect()
    }

    /// Waits for `count` more lines, and checks that no further one came with them.
    #[track_caller]
    pub fn next_lines(&mut self, count: usize) -> Vec<String> {
        let mut lines = Vec::new();
        wait_until(&format!("{count} line(s) in {}", self.path.display()), || {
            lines.extend(self.lines());
            lines.len() >= count
        });
        assert_eq!(lines.len(), count, "too many lines, the last: {:?}", lines.last());
        lines
    }

    #[track_caller]
    pub fn next_records(&mut self, count: usize) -> Vec<Record> {
        self.next_lines(count).iter().map(|line| Record::parse(line)).collect()
    }
}
