//! Text with `$variables`, as in nginx's `set` and `log_format`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use hyper::header::HeaderValue;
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
    /// Control bytes are percent-encoded, so that a value cannot start a header of its own.
    #[serde(skip)]
    Header,
    #[serde(skip)]
    Html,
}

/// The variables beyond the built-in ones that a route's templates can name.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    pub declared: &'a BTreeSet<String>,
    /// How many groups its regex has.
    pub groups: usize,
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
            let (name, after) = split_name(rest)?;
            parts.push((before.to_owned(), Some(name)));
            text = after;
        }
        parts.push((text.to_owned(), None));
        Ok(Self { parts, escape })
    }

    /// For text in which a `$` may be just that: one that names no variable stays as it is.
    pub fn lenient(mut text: &str, escape: Escape, known: Known) -> Self {
        let is_known = |name: &str| match name.parse::<usize>() {
            Ok(group) => (1..=known.groups).contains(&group),
            Err(_) => is_built_in(name.as_bytes()) || known.declared.contains(name),
        };
        let (mut parts, mut literal) = (Vec::new(), String::new());
        while let Some((before, rest)) = text.split_once('$') {
            literal += before;
            text = match split_name(rest).ok().filter(|(name, _)| is_known(name)) {
                Some((name, after)) => {
                    parts.push((std::mem::take(&mut literal), Some(name)));
                    after
                }
                None => {
                    literal.push('$');
                    rest
                }
            };
        }
        parts.push((literal + text, None));
        Self { parts, escape }
    }

    pub fn is_fixed(&self) -> bool {
        self.parts.len() == 1
    }

    pub fn reads_body(&self) -> bool {
        self.names().any(|name| name == "request_body")
    }

    /// Nothing if it comes out empty.
    pub fn header_value(&self, view: &View) -> Option<HeaderValue> {
        HeaderValue::from_bytes(self.render(view, b"").trim_ascii()).ok().filter(|value| !value.is_empty())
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

/// The name that follows a `$`, in lower case, and the text after it.
fn split_name(text: &str) -> Result<(String, &str), &'static str> {
    let (name, after) = match text.as_bytes() {
        [b'{', ..] => text[1..].split_once('}').ok_or("`${` is not closed")?,
        [b'1'..=b'9', ..] => text.split_at(1),
        _ => text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())),
    };
    if name.is_empty() {
        Err("a `$` is not followed by a variable's name")
    } else {
        Ok((name.to_ascii_lowercase(), after))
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
            (Self::Header, ..=8 | b'\n'..b' ' | 0x7f) => write!(line, "%{byte:02X}"),
            (Self::Html, b'"' | b'&' | b'\'' | b'<' | b'>') => write!(line, "&#{byte};"),
            _ => line.write_all(&[byte]),
        };
    }
}
