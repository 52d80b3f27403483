//! Text with `$variables`, as in nginx's `set` and `log_format`.

use std::collections::BTreeMap;
use std::io::Write;

use serde::Deserialize;

use super::{View, is_built_in};
use crate::units::Invalid;

/// The variable that holds an event's JSON. A format that uses it gives a line per event.
const EVENT: &str = "beacongate_event";

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Escape {
    #[default]
    Default,
    Json,
    None,
}

pub struct Template {
    /// Text, and the variable that follows it.
    parts: Vec<(String, Option<String>)>,
    escape: Escape,
}

impl Template {
    pub fn parse(mut text: &str, escape: Escape) -> Result<Self, String> {
        let mut parts = Vec::new();
        while let Some((before, rest)) = text.split_once('$') {
            let length = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len());
            let (name, after) = match rest.as_bytes() {
                [b'{', ..] => rest[1..].split_once('}').ok_or("`${` is not closed")?,
                [b'1'..=b'9', ..] => rest.split_at(1),
                _ => rest.split_at(length),
            };
            if name.is_empty() {
                return Err("a `$` is not followed by a variable's name".into());
            }
            parts.push((before.to_owned(), Some(name.to_ascii_lowercase())));
            text = after;
        }
        parts.push((text.to_owned(), None));
        Ok(Self { parts, escape })
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|(_, name)| name.as_deref())
    }

    /// The variables that the config has to declare.
    pub fn own_variables(&self) -> impl Iterator<Item = &str> {
        let is_given = |name: &str| name == EVENT || name.parse::<u8>().is_ok() || is_built_in(name.as_bytes());
        self.names().filter(move |name| !is_given(name))
    }

    pub fn is_per_event(&self) -> bool {
        self.names().any(|name| name == EVENT)
    }

    pub fn render(&self, view: &View, event: &[u8]) -> Vec<u8> {
        let mut line = Vec::with_capacity(256);
        for (text, name) in &self.parts {
            line.extend_from_slice(text.as_bytes());
            match name.as_deref() {
                None => {}
                // It is JSON on one line already.
                Some(EVENT) => line.extend_from_slice(if event.is_empty() { b"{}" } else { event }),
                Some(name) => match view.get(name.as_bytes()) {
                    Some(value) => value.iter().for_each(|&byte| self.escape.write(byte, &mut line)),
                    None if self.escape == Escape::Default => line.push(b'-'),
                    None => {}
                },
            }
        }
        line
    }
}

/// A route's `vars`, each after those that it uses.
#[derive(Default)]
pub struct Assignments(Vec<(String, Template)>);

impl Assignments {
    pub fn parse(written: &BTreeMap<String, String>) -> Result<Self, Invalid> {
        let (mut waiting, mut ordered) = (Vec::new(), Vec::new());
        for (name, text) in written {
            let (key, name) = (format!("vars.{name}"), name.to_ascii_lowercase());
            let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            Invalid::unless(is_plain && !name.is_empty(), &key, "a name is letters, digits and `_`")?;
            waiting.push((name, Template::parse(text, Escape::None).map_err(|message| Invalid::new(&key, message))?));
        }
        while !waiting.is_empty() {
            let is_ready = |(name, template): &(String, Template)| {
                template.names().all(|used| used == name || waiting.iter().all(|(other, _)| other != used))
            };
            let next =
                waiting.iter().position(is_ready).ok_or_else(|| Invalid::new("vars", "use each other in a circle"))?;
            ordered.push(waiting.remove(next));
        }
        Ok(Self(ordered))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Template)> {
        self.0.iter().map(|(name, template)| (name.as_str(), template))
    }
}

impl Escape {
    fn write(self, byte: u8, line: &mut Vec<u8>) {
        let _ = match (self, byte) {
            (Self::Default, b'"' | b'\\' | ..b' ' | 0x7f..) => write!(line, "\\x{byte:02X}"),
            (Self::Json, b'"' | b'\\') => line.write_all(&[b'\\', byte]),
            (Self::Json, 8..=10 | 12 | 13) => line.write_all(&[b'\\', b"btn_fr"[usize::from(byte - 8)]]),
            (Self::Json, ..b' ') => write!(line, "\\u{byte:04X}"),
            _ => line.write_all(&[byte]),
        };
    }
}
