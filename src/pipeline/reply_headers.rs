//! The headers that a route puts on its replies: `headers`, `add_headers`, `add_headers_always` and `expires`.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use hyper::header::{self, HeaderName, HeaderValue, InvalidHeaderValue};
use hyper::{HeaderMap, StatusCode};
use jiff::{SignedDuration, Span, SpanRelativeTo};
use serde::Deserialize;

use crate::units::{self, Invalid};
use crate::variables::{Escape, Known, Template, View};

/// Each line of these says something of its own, so the route's never takes the place of a script's.
const CUMULATIVE: [HeaderName; 3] = [header::SET_COOKIE, header::VARY, header::LINK];
const FRAMING: [HeaderName; 3] = [header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONNECTION];

#[derive(Deserialize)]
#[serde(transparent)]
pub struct Values(#[serde(deserialize_with = "units::one_or_list")] pub Vec<String>);

pub type Table = BTreeMap<String, Values>;

#[derive(Clone, Copy)]
pub enum Scope {
    /// Every reply but a refusal.
    Answers,
    /// nginx's `add_header`.
    Successes,
    All,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub enum Expires {
    Epoch,
    Max,
    After(SignedDuration),
}

enum Value {
    Fixed(HeaderValue),
    Template(Template),
}

struct Line {
    name: HeaderName,
    value: Value,
    scope: Scope,
    replaces: bool,
}

#[derive(Default)]
pub struct ReplyHeaders {
    lines: Vec<Line>,
    pub expires: Option<Expires>,
}

impl ReplyHeaders {
    pub fn add(&mut self, key: &str, table: &Table, scope: Scope, known: Known) -> Result<(), Invalid> {
        for (name, Values(values)) in table {
            let key = format!("{key}.{name}");
            let name = HeaderName::try_from(name).map_err(|error| Invalid::new(&key, error))?;
            let name = HeaderName::from_static(name.to_string().leak());
            Invalid::unless(!FRAMING.contains(&name), &key, "is the gateway's to set")?;
            for (index, text) in values.iter().enumerate() {
                let fixed = leaked_value(text).map_err(|error| Invalid::new(&key, error))?;
                let template = Template::lenient(text, Escape::Header, known);
                let value = if template.is_fixed() { Value::Fixed(fixed) } else { Value::Template(template) };
                let replaces = matches!(scope, Scope::Answers) && index == 0 && !CUMULATIVE.contains(&name);
                self.lines.push(Line { name: name.clone(), value, scope, replaces });
            }
        }
        Ok(())
    }

    pub fn has_variables(&self) -> bool {
        self.lines.iter().any(|line| matches!(line.value, Value::Template(_)))
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.expires.is_none()
    }

    /// Makes the lines for this reply, and returns what puts them in its headers.
    pub fn prepare(&self, view: &View, is_refusal: bool) -> impl FnOnce(&mut HeaderMap) + use<'_> {
        let is_success = is_success(view.reply.status);
        let due = self.lines.iter().filter(|line| match line.scope {
            Scope::Answers => !is_refusal,
            Scope::Successes => is_success,
            Scope::All => true,
        });
        let lines: Vec<_> = due.filter_map(|line| Some((line, line.value.render(view)?))).collect();
        let expires = self.expires.filter(|_| is_success);
        move |headers| {
            expires.inspect(|expires| expires.write(headers));
            for (line, value) in lines {
                if line.replaces {
                    headers.insert(&line.name, value);
                } else {
                    headers.append(&line.name, value);
                }
            }
        }
    }
}

/// Leaked, as the names are, so that workers share it without counting references.
pub fn leaked_value(text: &str) -> Result<HeaderValue, InvalidHeaderValue> {
    HeaderValue::from_maybe_shared(Bytes::from_static(text.to_owned().leak().as_bytes()))
}

fn is_success(status: StatusCode) -> bool {
    matches!(status.as_u16(), 200 | 201 | 204 | 206 | 301..=304 | 307 | 308)
}

impl Value {
    fn render(&self, view: &View) -> Option<HeaderValue> {
        match self {
            Self::Fixed(value) => Some(value.clone()),
            Self::Template(template) => template.header_value(view),
        }
    }
}

impl Expires {
    fn write(self, headers: &mut HeaderMap) {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        // The dates of `epoch` and `max` are nginx's.
        let (time, max_age) = match self {
            Self::Epoch => (at(1), -1),
            Self::Max => (at(2_145_916_555), 315_360_000),
            Self::After(span) => {
                (at(jiff::Timestamp::now().as_second().saturating_add(span.as_secs()).max(0) as u64), span.as_secs())
            }
        };
        let control = if max_age < 0 { "no-cache".into() } else { format!("max-age={max_age}") };
        for (name, text) in [(header::EXPIRES, httpdate::fmt_http_date(time)), (header::CACHE_CONTROL, control)] {
            headers.insert(name, text.try_into().expect("it is ASCII"));
        }
    }
}

impl TryFrom<String> for Expires {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const CENTURY: SignedDuration = SignedDuration::from_hours(100 * 366 * 24);
        let span = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        match (&*text, span) {
            ("epoch", _) => Ok(Self::Epoch),
            ("max", _) => Ok(Self::Max),
            (_, Ok(span)) if span < CENTURY => Ok(Self::After(span)),
            _ => Err(r#"expected a duration such as "30d" or "-1s", "epoch" or "max""#),
        }
    }
}
