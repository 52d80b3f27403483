//! `[[route]]` as it is written: the keys that every route has. The rest are its content's.

use std::collections::BTreeMap;

use hyper::Method;
use ipnet::IpNet;
use regex::bytes::Regex;
use serde::Deserialize;

use super::error_pages::ErrorPages;
use super::reply_headers::{Expires, ReplyHeaders, Scope, Table, leaked_value};
use super::route::{Pattern, Route};
use super::sites::Sites;
use crate::beacon::identity::Mode;
use crate::content::{BodyHandling, Content, Defaults, Disk, Kind, Surroundings};
use crate::intake::{Recording, Rules, Source};
use crate::lua::{Program, WrittenHandlers};
use crate::php::Pool;
use crate::record::Topic;
use crate::request::{Clients, HostName, normalise_path};
use crate::units::{self, Invalid};
use crate::variables::{Assignments, Escape, Known, Template};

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
    site: Option<String>,
    #[serde(default)]
    before_regex: bool,
    allow: Option<Networks>,
    #[serde(default, deserialize_with = "units::networks")]
    deny: Vec<IpNet>,

    content: Kind,
    topic: Option<Topic>,
    rejected_topic: Option<Topic>,
    identity: Option<Mode>,
    #[serde(default)]
    headers: Table,
    #[serde(default)]
    add_headers: Table,
    #[serde(default)]
    add_headers_always: Table,
    expires: Option<Expires>,
    default_type: Option<String>,
    #[serde(default)]
    error_pages: BTreeMap<String, String>,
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

/// serde would list only the content's own keys, as if the route had no others.
fn reword_unknown_key(invalid: Invalid) -> Invalid {
    if !invalid.message.starts_with(&format!("unknown field `{}`", invalid.key)) {
        return invalid;
    }
    Invalid::new(invalid.key, "a route with this `content` has no such key")
}

/// What routes refer to in the rest of the config.
pub struct Shared<'a> {
    pub pools: &'a BTreeMap<String, &'static Pool>,
    pub sources: &'a BTreeMap<String, &'static Source>,
    pub sites: &'a Sites,
    pub disk: &'a Disk,
}

impl Settings {
    /// Any route may use the variables that this one declares, so all are asked before any is built.
    pub fn declare_variables(&self, program: &mut Program) {
        let regex = self.regex.as_deref().and_then(|regex| Regex::new(regex).ok());
        let groups = regex.iter().flat_map(Regex::capture_names).flatten();
        program.variables.extend(self.vars.keys().map(String::as_str).chain(groups).map(str::to_ascii_lowercase));
    }

    /// `key` is the route's place in the config.
    pub fn build(mut self, key: &str, shared: &Shared, program: &mut Program) -> Result<Route, Invalid> {
        let (pattern, vars) = (self.pattern()?, Assignments::parse(&self.vars)?);
        let lua =
            program.add_handlers(std::mem::take(&mut self.lua), &format!("{key}.lua")).map_err(|e| e.under("lua"))?;
        let (prefix, only_path, groups) = match &pattern {
            Pattern::Prefix(prefix) => (Some(&prefix[..]), None, 0),
            Pattern::Exact(paths) if paths.len() == 1 => (None, Some(&paths[0][..]), 0),
            Pattern::Regex(regex) => (None, None, regex.captures_len() - 1),
            _ => (None, None, 0),
        };
        Invalid::unless(prefix.is_some() || !self.before_regex, "before_regex", "needs a `prefix`")?;
        let (known, &Shared { pools, sources, sites, disk }) = (Known { declared: &program.variables, groups }, shared);
        let surroundings = Surroundings {
            prefix,
            only_path,
            has_handlers: lua.any(),
            known,
            is_html: self.is_html(),
            pools,
            sources,
            disk,
        };
        let (content, defaults) = Content::read(self.content, std::mem::take(&mut self.content_keys), &surroundings)
            .map_err(reword_unknown_key)?;
        let site = |name: &String| {
            sites.position(name).ok_or_else(|| Invalid::new("site", format!("there is no [site.{name}]")))
        };
        let default_type = self.default_type.as_deref().map(leaked_value).transpose();
        let mut route = Route {
            methods: self.methods(&defaults)?,
            pattern,
            is_internal: self.internal,
            site: self.site.as_ref().map(site).transpose()?,
            is_before_regex: self.before_regex,
            recording: self.recording(content.rules())?,
            error_pages: ErrorPages::parse(&self.error_pages, content.rules().is_some())?,
            content,
            identity: self.identity.unwrap_or(defaults.identity),
            headers: self.headers(known)?,
            default_type: default_type.map_err(|error| Invalid::new("default_type", error))?,
            max_body: self.max_body.unwrap_or(defaults.max_body),
            body: defaults.body,
            gzip: self.gzip,
            is_scripted: lua.any() || self.format.is_some() || !self.vars.is_empty(),
            shows_headers: matches!(defaults.body, BodyHandling::Streamed),
            lua,
            vars,
            hosts: self.host,
            clients: Clients { allow: self.allow.map(|Networks(networks)| networks), deny: self.deny },
        };
        route.check_variables(program)?;
        route.is_scripted |=
            route.headers.has_variables() || route.templates().any(|(_, template)| !template.is_fixed());
        route.shows_headers |= route.is_scripted;
        let reads_body = lua.any() || route.templates().any(|(_, template)| template.reads_body());
        if reads_body && matches!(route.body, BodyHandling::Streamed) {
            route.body = BodyHandling::Spooled(128 * units::KIB);
        }
        Ok(route)
    }

    fn is_html(&self) -> bool {
        let tables = [&self.headers, &self.add_headers, &self.add_headers_always].into_iter().flatten();
        let set =
            tables.filter(|(name, _)| name.eq_ignore_ascii_case("content-type")).flat_map(|(_, values)| &values.0);
        set.chain(&self.default_type).any(|media_type| media_type.to_ascii_lowercase().contains("html"))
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

    fn headers(&self, known: Known) -> Result<ReplyHeaders, Invalid> {
        let mut headers = ReplyHeaders::default();
        headers.expires = self.expires;
        headers.add("headers", &self.headers, Scope::Answers, known)?;
        headers.add("add_headers", &self.add_headers, Scope::Successes, known)?;
        headers.add("add_headers_always", &self.add_headers_always, Scope::All, known)?;
        Ok(headers)
    }
}
