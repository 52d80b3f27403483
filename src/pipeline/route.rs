//! A route, as the phases use it.

use std::collections::HashMap;

use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::{HeaderName, HeaderValue};

use super::router::Matcher;
use crate::beacon::dialect::{Dialect, Keys};
use crate::beacon::identity::Mode;
use crate::beacon::{Limits, Redirect};
use crate::lua::{Handlers, Program, Template, Variables};
use crate::php::Pool;
use crate::record::Topic;
use crate::request::Request;
use crate::units::Invalid;

pub struct Route {
    pub(super) matcher: Matcher,
    pub(super) content: Content,
    pub(super) topics: Option<Topics>,
    pub(super) identity: Mode,
    pub(super) headers: Vec<(HeaderName, HeaderValue)>,
    pub(super) max_body: usize,
    pub(super) gzip: bool,
    pub(super) lua: Handlers,
    pub(super) variables: Variables,
    pub(super) format: Option<Template>,
    /// Whether anything reads variables.
    pub(super) is_scripted: bool,
}

#[expect(clippy::large_enum_variant, reason = "there are few routes, and a box would cost each beacon a load")]
pub enum Content {
    Beacon(Beacon),
    Gif,
    /// The `content` handler, if there is one.
    Lua,
    Php(&'static Pool),
    Return {
        status: StatusCode,
        body: Bytes,
    },
    Tracker,
    #[cfg(test)]
    Test,
}

pub struct Topics {
    pub accepted: Topic,
    pub rejected: Topic,
    /// `accepted`, and those in `topic_map`.
    pub listed: Vec<Topic>,
}

pub struct Beacon {
    pub limits: Limits,
    /// The reply to a click, in place of the GIF.
    pub redirect: Option<Redirect>,
    /// `None` for the native one.
    pub dialect: Option<&'static Dialect>,
    pub write_keys: Keys,
    pub visitor_field: Option<String>,
    pub topic_field: Option<String>,
    pub topic_map: HashMap<String, Topic>,
    pub records_allowance: usize,
    pub records_ratio: usize,
    pub max_records: usize,
}

impl Beacon {
    /// Each record repeats the envelope and `common`, so a small request could otherwise make a huge commit.
    pub fn record_limit(&self, request: &Request) -> usize {
        let bytes_sent = request.query().len() + request.body.bytes().len();
        self.records_allowance.saturating_add(self.records_ratio.saturating_mul(bytes_sent)).min(self.max_records)
    }
}

impl Route {
    /// Each topic that the route can write, with its rejected topic and the key that names it.
    pub fn topics(&self) -> Vec<(String, &Topic, &Topic)> {
        let Some(Topics { accepted, rejected, .. }) = &self.topics else { return Vec::new() };
        let mut topics = vec![("topic".to_owned(), accepted, rejected)];
        if let Content::Beacon(beacon) = &self.content {
            topics.extend(beacon.topic_map.values().map(|topic| ("topic_map".to_owned(), topic, rejected)));
        }
        topics
    }

    /// Any route may declare a variable, so this waits until all are read.
    pub fn check_variables(&self, program: &Program) -> Result<(), Invalid> {
        let templates = self.variables.iter().map(|(name, template)| (format!("vars.{name}"), template));
        for (key, template) in templates.chain(self.format.iter().map(|format| ("format".to_owned(), format))) {
            if let Some(name) = template.own_variables().find(|name| !program.variables.contains(*name)) {
                return Err(Invalid::new(&key, format!("`${name}` is neither built in nor in any route's `vars`")));
            }
        }
        Ok(())
    }
}
