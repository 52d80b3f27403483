//! A route, as the phases use it.

use std::time::Duration;

use hyper::Method;
use hyper::header::HeaderValue;
use regex::bytes::Regex;

use super::error_pages::ErrorPages;
use super::reply_headers::ReplyHeaders;
use crate::beacon::dialect::NATIVE;
use crate::beacon::identity::Mode;
use crate::content::{BodyHandling, Content};
use crate::intake::Recording;
use crate::lua::{Handlers, Program};
use crate::record::Topic;
use crate::request::{BodyLimits, Clients, HostName};
use crate::units::Invalid;
use crate::variables::{Assignments, Template};

pub enum Pattern {
    Exact(Vec<Vec<u8>>),
    Regex(Regex),
    Prefix(Vec<u8>),
    /// `@name`, which only an internal redirect can choose.
    Named(Vec<u8>),
}

pub struct Route {
    /// An empty list of hosts or of methods allows any.
    pub(super) hosts: Vec<HostName>,
    pub(super) methods: Vec<Method>,
    pub(super) pattern: Pattern,
    /// Only internal redirects and subrequests lead here. Clients get 404.
    pub(super) is_internal: bool,
    /// Its place among the sites.
    pub(super) site: Option<usize>,
    /// As the longest prefix that matches, it keeps the regexes from being tried.
    pub(super) is_before_regex: bool,
    pub(super) clients: Clients,
    pub(super) content: Content,
    pub(super) recording: Option<Recording>,
    pub(super) identity: Mode,
    pub(super) headers: ReplyHeaders,
    pub(super) default_type: Option<HeaderValue>,
    pub(super) error_pages: ErrorPages,
    pub(super) max_body: usize,
    pub(super) body: BodyHandling,
    pub(super) gzip: bool,
    pub(super) lua: Handlers,
    pub(super) vars: Assignments,
    /// It has a handler or a template, which may read the request once it has been decoded.
    pub(super) is_scripted: bool,
    /// A script, a template or an upstream sees the request's headers.
    pub(super) shows_headers: bool,
}

impl Route {
    pub(super) fn body_limits(&self, timeout: Duration) -> BodyLimits {
        let in_memory = if let BodyHandling::Spooled(in_memory) = self.body { in_memory } else { usize::MAX };
        BodyLimits { max_body: self.max_body, in_memory, timeout }
    }

    /// Its templates, but for those of reply headers, each with its key.
    pub(super) fn templates(&self) -> impl Iterator<Item = (String, &Template)> {
        let format = self.recording.iter().flat_map(|recording| &recording.format).map(|format| ("format", format));
        let others =
            format.chain(self.content.templates()).chain(self.error_pages.templates().map(|t| ("error_pages", t)));
        let vars = self.vars.iter().map(|(name, template)| (format!("vars.{name}"), template));
        vars.chain(others.map(|(key, template)| (key.to_owned(), template)))
    }

    /// Each topic that the route can write, with the key that names it and its rejected topic.
    pub fn topics(&self) -> Vec<(&'static str, &Topic, &Topic)> {
        let Some(recording @ Recording { accepted, rejected, listed, .. }) = &self.recording else { return Vec::new() };
        let own = listed.iter().map(|topic| (if topic == accepted { "topic" } else { "topic_map" }, topic, rejected));
        let sources = self.content.rules().into_iter().flat_map(|rules| &rules.sources.all);
        let of_sources = sources.map(|source| recording.topics(Some(source)));
        own.chain(of_sources.map(|(topic, rejected)| ("sources", topic, rejected))).collect()
    }

    /// Why this route, if it takes events, would not get them all with `first` before it.
    pub fn clash_with(&self, first: &Self, name: &str) -> Option<String> {
        let rules = self.content.rules().filter(|_| self.site == first.site)?;
        if first.shadows(self) {
            return Some(format!("can never be reached: {name} gets all its requests"));
        }
        let shares_host =
            self.hosts.is_empty() && first.hosts.is_empty() || self.hosts.iter().any(|host| first.hosts.contains(host));
        let other = first
            .content
            .rules()
            .filter(|other| shares_host && other.prefix.is_some() && other.prefix == rules.prefix)?;
        let path = other.dialect.shared_path(rules.dialect).filter(|_| other.dialect.name != rules.dialect.name)?;
        Some(format!("shares the path {path} with {name}: give one of them another prefix or host"))
    }

    /// Whether this route, coming first, gets every request that `later` is for.
    fn shadows(&self, later: &Self) -> bool {
        let is_within = |all: &[HostName], some: &[HostName]| some.iter().all(|host| all.contains(host));
        let has_pattern = match (&self.pattern, &later.pattern) {
            (Pattern::Exact(all), Pattern::Exact(some)) => some.iter().all(|path| all.contains(path)),
            (Pattern::Regex(first), Pattern::Regex(second)) => first.as_str() == second.as_str(),
            (Pattern::Named(first), Pattern::Named(second)) => first == second,
            (Pattern::Prefix(first), Pattern::Prefix(second)) => {
                let (rules, later_rules) = (self.content.rules(), later.content.rules());
                (first == second
                    || rules
                        .zip(later_rules)
                        .is_some_and(|(a, b)| a.prefix == b.prefix && a.dialect.name != NATIVE.name))
                    && self
                        .content
                        .rules()
                        .is_none_or(|rules| later.content.rules().is_some_and(|later| rules.claims_all_of(later)))
            }
            _ => false,
        };
        let has_methods = self.methods.is_empty() || later.methods.iter().all(|method| self.methods.contains(method));
        has_pattern
            && has_methods
            && self.hosts.is_empty() == later.hosts.is_empty()
            && is_within(&self.hosts, &later.hosts)
    }

    pub(super) fn check_variables(&self, program: &Program) -> Result<(), Invalid> {
        for (key, template) in self.templates() {
            if let Some(name) = template.own_variables().find(|name| !program.variables.contains(*name)) {
                return Err(Invalid::new(&key, format!("`${name}` is neither built in nor in any route's `vars`")));
            }
        }
        Ok(())
    }
}
