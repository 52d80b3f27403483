//! `[[route]]` as it is written: the keys that every route has. The rest are its content's.

use std::collections::BTreeMap;

use hyper::Method;
use hyper::header::{CONNECTION, CONTENT_LENGTH, HeaderName, HeaderValue, TRANSFER_ENCODING};
use ipnet::IpNet;
use regex::bytes::Regex;
use serde::Deserialize;

use super::route::{Pattern, Route};
use crate::beacon::identity::Mode;
use crate::content::{Content, Defaults, Disk, Kind, Surroundings};
use crate::intake::{Recording, Rules, Source};
use crate::lua::{Program, WrittenHandlers};
use crate::php::Pool;
use crate::record::Topic;
use crate::request::{HostName, normalise_path};
use crate::units::{self, Invalid};
use crate::variables::{Assignments, Escape, Template};

#[derive(Deserialize)]
pub struct Settings {
    #[serde(default, deserialize_with = "units::one_or_list")]
    path: Vec<String>,
    regex: Option<String>,
    prefix: Option<String>,
    #[serde(default, deserialize_with = "units::one_or_list")]
    host: Vec<HostName>,
    #[serde(default, deserialize_with = "units::one_or_list")]
    methods: Vec<String>,
    allow: Option<Networks>,

    content: Kind,
    topic: Option<Topic>,
    rejected_topic: Option<Topic>,
    identity: Option<Mode>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "units::optional_size")]
    max_body: Option<usize>,
    #[serde(default)]
    gzip: bool,

    #[serde(default)]
    internal: bool,
    #[serde(default)]
    lua: WrittenHandlers,
    #[serde(default)]
    vars: BTreeMap<String, String>,
    format: Option<String>,
    escape: Option<Escape>,

    #[serde(flatten)]
    content_keys: toml::Table,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct Networks(#[serde(deserialize_with = "units::networks")] Vec<IpNet>);

impl Settings {
    /// `key` is the route's place in the config.
    pub fn build(
        mut self,
        key: &str,
        pools: &BTreeMap<String, &'static Pool>,
        sources: &BTreeMap<String, &'static Source>,
        disk: &Disk,
        program: &mut Program,
    ) -> Result<Route, Invalid> {
        let (pattern, vars) = (self.pattern()?, Assignments::parse(&self.vars)?);
        let lua =
            program.add_handlers(std::mem::take(&mut self.lua), &format!("{key}.lua")).map_err(|e| e.under("lua"))?;
        program.variables.extend(vars.iter().map(|(name, _)| name.to_owned()));
        if let Pattern::Regex(regex) = &pattern {
            program.variables.extend(regex.capture_names().flatten().map(str::to_ascii_lowercase));
        }
        let prefix = if let Pattern::Prefix(prefix) = &pattern { Some(&prefix[..]) } else { None };
        let surroundings = Surroundings { prefix, has_handlers: lua.any(), pools, sources, disk };
        let (content, defaults) = Content::read(self.content, std::mem::take(&mut self.content_keys), &surroundings)?;
        Ok(Route {
            methods: self.methods(&defaults)?,
            pattern,
            is_internal: self.internal,
            recording: self.recording(content.rules())?,
            content,
            identity: self.identity.unwrap_or(defaults.identity),
            headers: self.headers()?,
            max_body: self.max_body.unwrap_or(defaults.max_body),
            body: defaults.body,
            gzip: self.gzip,
            is_scripted: lua.any() || self.format.is_some() || !self.vars.is_empty(),
            lua,
            vars,
            hosts: self.host,
            allow: self.allow.map(|Networks(networks)| networks),
        })
    }

    fn recording(&self, rules: Option<&Rules>) -> Result<Option<Recording>, Invalid> {
        Invalid::unless(self.escape.is_none() || self.format.is_some(), "escape", "needs a `format`")?;
        let Some(topic) = &self.topic else {
            Invalid::unless(rules.is_none(), "content", "a route that takes events needs a `topic`")?;
            Invalid::unless(self.rejected_topic.is_none(), "rejected_topic", "needs a `topic`")?;
            return Invalid::unless(self.format.is_none(), "format", "needs a `topic`").map(|()| None);
        };
        let parse =
            |text: &String| Template::parse(text.trim_end_matches(['\r', '\n']), self.escape.unwrap_or_default());
        Ok(Some(Recording {
            accepted: topic.clone(),
            rejected: self.rejected_topic.clone().unwrap_or_else(|| topic.rejected()),
            names_rejected: self.rejected_topic.is_some(),
            listed: [topic].into_iter().chain(rules.into_iter().flat_map(Rules::mapped_topics)).cloned().collect(),
            format: self.format.as_ref().map(parse).transpose().map_err(|message| Invalid::new("format", message))?,
            takes_events: rules.is_some(),
        }))
    }

    fn pattern(&self) -> Result<Pattern, Invalid> {
        let path = |key: &str, text: &String| {
            let path = normalise_path(text.as_bytes()).filter(|_| !text.contains('?'));
            path.ok_or_else(|| Invalid::new(key, format!("{text:?} must start with `/` and hold no query")))
        };
        match (&self.path[..], &self.regex, &self.prefix) {
            ([name], None, None) if name.starts_with('@') => Ok(Pattern::Named(name.clone().into())),
            ([_, ..], None, None) => {
                self.path.iter().map(|p| path("path", p)).collect::<Result<_, _>>().map(Pattern::Exact)
            }
            ([], Some(regex), None) => Regex::new(regex).map(Pattern::Regex).map_err(|e| Invalid::new("regex", e)),
            ([], None, Some(prefix)) => path("prefix", prefix).map(Pattern::Prefix),
            _ => Err(Invalid::new("", "needs exactly one of `path`, `regex` and `prefix`")),
        }
    }

    fn methods(&self, defaults: &Defaults) -> Result<Vec<Method>, Invalid> {
        let listed: Vec<_> = self.methods.iter().map(String::as_str).collect();
        let names = if listed.is_empty() { defaults.methods } else { &listed }.iter().chain(defaults.always_methods);
        let method = |name: &&str| name.to_ascii_uppercase().parse().map_err(|error| Invalid::new("methods", error));
        let mut methods = names.map(method).collect::<Result<Vec<Method>, _>>()?;
        if methods.contains(&Method::GET) {
            methods.push(Method::HEAD);
        }
        Ok(methods)
    }

    fn headers(&self) -> Result<Vec<(HeaderName, HeaderValue)>, Invalid> {
        let header = |(name, value): (&String, &String)| {
            let key = format!("headers.{name}");
            let name = HeaderName::try_from(name).map_err(|error| Invalid::new(&key, error))?;
            let is_framing = [CONTENT_LENGTH, TRANSFER_ENCODING, CONNECTION].contains(&name);
            Invalid::unless(!is_framing, &key, "is the gateway's to set")?;
            Ok((name, HeaderValue::try_from(value).map_err(|error| Invalid::new(&key, error))?))
        };
        self.headers.iter().map(header).collect()
    }
}
