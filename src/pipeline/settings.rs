//! `[[route]]` as it is written.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use hyper::header::{CONNECTION, CONTENT_LENGTH, HeaderName, HeaderValue, TRANSFER_ENCODING};
use hyper::{Method, StatusCode};
use regex::bytes::Regex;
use serde::Deserialize;

use super::route::{Beacon, Content, Route, Topics};
use super::router::{Matcher, Pattern};
use crate::beacon::dialect::{self, Dialect, Keys};
use crate::beacon::identity::Mode;
use crate::beacon::{Limits, Redirect};
use crate::lua::{Escape, Program, Template, Variables, WrittenHandlers};
use crate::php::Pool;
use crate::record::Topic;
use crate::request::{HostName, normalise_path};
use crate::units::{self, Invalid, MIB};

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Beacon,
    Gif,
    Lua,
    Php,
    Redirect,
    Return,
    Tracker,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(default, deserialize_with = "units::one_or_list")]
    path: Vec<String>,
    regex: Option<String>,
    prefix: Option<String>,
    #[serde(default, deserialize_with = "units::one_or_list")]
    host: Vec<HostName>,
    #[serde(default, deserialize_with = "units::one_or_list")]
    methods: Vec<String>,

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

    pool: Option<String>,

    redirect_param: Option<String>,
    #[serde(default, deserialize_with = "units::one_or_list")]
    redirect_hosts: Vec<HostName>,

    status: Option<u16>,
    body: Option<String>,

    dialect: Option<String>,
    #[serde(default, deserialize_with = "some_list")]
    write_keys: Option<Vec<String>>,
    visitor_field: Option<String>,
    topic_field: Option<String>,
    topic_map: Option<HashMap<String, Topic>>,
    #[serde(default, deserialize_with = "units::optional_size")]
    max_inflated: Option<usize>,
    max_events: Option<usize>,
    max_depth: Option<usize>,
    #[serde(default, deserialize_with = "units::optional_size")]
    records_allowance: Option<usize>,
    records_ratio: Option<usize>,
    #[serde(default, deserialize_with = "units::optional_size")]
    max_records: Option<usize>,
}

fn some_list<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    units::one_or_list(deserializer).map(Some)
}

impl Settings {
    /// `key` is the route's place in the config.
    pub fn build(
        mut self,
        key: &str,
        pools: &BTreeMap<String, &'static Pool>,
        program: &mut Program,
    ) -> Result<Route, Invalid> {
        let is_beacon = matches!(self.content, Kind::Beacon | Kind::Redirect);
        Invalid::unless(self.topic.is_some() || !is_beacon, "content", "a beacon or redirect route needs a `topic`")?;
        Invalid::unless(self.topic.is_some() || self.rejected_topic.is_none(), "rejected_topic", "needs a `topic`")?;
        let content = match self.content {
            Kind::Beacon => {
                let dialect = self.take_dialect()?;
                Content::Beacon(Beacon { dialect, write_keys: self.take_write_keys(dialect)?, ..self.take_beacon()? })
            }
            Kind::Redirect => Content::Beacon(Beacon { redirect: Some(self.take_redirect()?), ..self.take_beacon()? }),
            Kind::Tracker => Content::Tracker,
            Kind::Gif => Content::Gif,
            Kind::Lua => Content::Lua,
            Kind::Php => Content::Php(self.take_pool(pools)?),
            Kind::Return => self.take_return()?,
        };
        self.refuse_leftovers()?;
        let pattern = match (self.pattern()?, &content) {
            (Pattern::Prefix(prefix), Content::Beacon(Beacon { dialect: Some(dialect), .. })) => {
                Pattern::Sdk(prefix, dialect)
            }
            (pattern, _) => pattern,
        };
        let lua =
            program.add_handlers(std::mem::take(&mut self.lua), &format!("{key}.lua")).map_err(|e| e.under("lua"))?;
        Invalid::unless(
            lua.any() || self.content != Kind::Lua,
            "content",
            "a Lua route needs a handler in [route.lua]",
        )?;
        let (variables, format) = (Variables::parse(&self.vars)?, self.format()?);
        program.variables.extend(variables.iter().map(|(name, _)| name.to_owned()));
        if let Pattern::Regex(regex) = &pattern {
            program.variables.extend(regex.capture_names().flatten().map(str::to_ascii_lowercase));
        }
        let mapped = if let Content::Beacon(beacon) = &content {
            beacon.topic_map.values().cloned().collect()
        } else {
            Vec::new()
        };
        Ok(Route {
            matcher: Matcher {
                hosts: std::mem::take(&mut self.host),
                methods: self.methods()?,
                pattern,
                is_internal: self.internal,
            },
            is_scripted: lua.any() || format.is_some() || !self.vars.is_empty(),
            lua,
            variables,
            format,
            content,
            identity: self.identity.unwrap_or(match self.content {
                Kind::Beacon | Kind::Redirect => Mode::Set,
                Kind::Php => Mode::Read,
                _ => Mode::Off,
            }),
            gzip: self.gzip,
            headers: self.headers()?,
            max_body: self.max_body.unwrap_or(if self.content == Kind::Php { 64 * MIB } else { MIB }),
            topics: self.topic.map(|accepted| Topics {
                rejected: self.rejected_topic.unwrap_or_else(|| accepted.rejected()),
                listed: [vec![accepted.clone()], mapped].concat(),
                accepted,
            }),
        })
    }

    fn format(&self) -> Result<Option<Template>, Invalid> {
        Invalid::unless(self.format.is_none() || self.topic.is_some(), "format", "needs a `topic`")?;
        Invalid::unless(self.escape.is_none() || self.format.is_some(), "escape", "needs a `format`")?;
        let parse =
            |text: &String| Template::parse(text.trim_end_matches(['\r', '\n']), self.escape.unwrap_or_default());
        self.format.as_ref().map(parse).transpose().map_err(|message| Invalid::new("format", message))
    }

    fn take_beacon(&mut self) -> Result<Beacon, Invalid> {
        Invalid::unless(self.topic_field.is_none() || self.topic_map.is_some(), "topic_field", "needs a `topic_map`")?;
        Invalid::unless(self.topic_map.is_none() || self.topic_field.is_some(), "topic_map", "needs a `topic_field`")?;
        let beacon = Beacon {
            limits: Limits {
                max_inflated: self.max_inflated.take().unwrap_or(8 * MIB),
                max_events: self.max_events.take().unwrap_or(10_000),
                max_depth: self.max_depth.take().unwrap_or(100),
            },
            redirect: None,
            dialect: None,
            write_keys: Keys::default(),
            visitor_field: self.visitor_field.take(),
            topic_field: self.topic_field.take(),
            topic_map: self.topic_map.take().unwrap_or_default(),
            records_allowance: self.records_allowance.take().unwrap_or(MIB),
            records_ratio: self.records_ratio.take().unwrap_or(200),
            max_records: self.max_records.take().unwrap_or(16 * MIB),
        };
        Invalid::unless(beacon.limits.max_events > 0, "max_events", "must be at least 1")?;
        // The scanner recurses, and a segment's offsets are 32 bits.
        Invalid::unless((1..=1000).contains(&beacon.limits.max_depth), "max_depth", "must be from 1 to 1000")?;
        Invalid::unless(beacon.max_records <= 1024 * MIB, "max_records", "must be at most 1GiB")?;
        Ok(beacon)
    }

    fn take_dialect(&mut self) -> Result<Option<&'static Dialect>, Invalid> {
        let Some(name) = self.dialect.take().filter(|name| name != "native") else { return Ok(None) };
        let message = format!("must be one of native, {}", dialect::ALL.map(|dialect| dialect.name).join(", "));
        dialect::ALL.into_iter().find(|known| known.name == name).map(Some).ok_or(Invalid::new("dialect", message))
    }

    fn take_write_keys(&mut self, dialect: Option<&Dialect>) -> Result<Keys, Invalid> {
        let mut keys = Keys::default();
        let Some(written) = self.write_keys.take() else { return Ok(keys) };
        Invalid::unless(
            dialect.is_some_and(Dialect::has_keys),
            "write_keys",
            "needs a `dialect` whose SDKs send a key",
        )?;
        Invalid::unless(written.len() <= Keys::MAX_LISTED, "write_keys", "holds more than 10,000 keys")?;
        written.iter().for_each(|key| keys.add(key.as_bytes()));
        let is_usable = !keys.is_empty() && written.iter().all(|key| !key.is_empty());
        Invalid::unless(is_usable, "write_keys", "needs at least one key, and none that is empty")?;
        Ok(keys)
    }

    fn take_redirect(&mut self) -> Result<Redirect, Invalid> {
        Invalid::unless(!self.redirect_hosts.is_empty(), "content", "a redirect route needs `redirect_hosts`")?;
        let status = Some(self.status.take().unwrap_or(302)).filter(|status| matches!(status, 301..=303 | 307 | 308));
        let status = status.and_then(|status| StatusCode::from_u16(status).ok());
        Ok(Redirect {
            param: self.redirect_param.take().unwrap_or_else(|| "url".into()),
            hosts: std::mem::take(&mut self.redirect_hosts),
            status: status.ok_or_else(|| Invalid::new("status", "must be 301, 302, 303, 307 or 308"))?,
        })
    }

    fn take_pool(&mut self, pools: &BTreeMap<String, &'static Pool>) -> Result<&'static Pool, Invalid> {
        let name = self.pool.take().ok_or_else(|| Invalid::new("content", "a PHP route needs a `pool`"))?;
        pools.get(&name).copied().ok_or_else(|| Invalid::new("pool", format!("there is no [php.{name}]")))
    }

    fn take_return(&mut self) -> Result<Content, Invalid> {
        let status = Some(self.status.take().unwrap_or(200)).filter(|status| (200..600).contains(status));
        let status = status.and_then(|status| StatusCode::from_u16(status).ok());
        let status = status.ok_or_else(|| Invalid::new("status", "must be from 200 to 599"))?;
        // Leaked, so that workers share it without counting references.
        Ok(Content::Return { status, body: Bytes::from_static(self.body.take().unwrap_or_default().leak().as_bytes()) })
    }

    /// The keys that the route's content did not take belong to another kind of content.
    fn refuse_leftovers(&self) -> Result<(), Invalid> {
        macro_rules! only_for {
            ($content:literal: $($key:ident),*) => {$(
                Invalid::unless(self.$key.is_none(), stringify!($key), concat!("only for content = \"", $content, "\""))?;
            )*};
        }
        only_for!("php": pool);
        only_for!("redirect": redirect_param);
        Invalid::unless(self.redirect_hosts.is_empty(), "redirect_hosts", "only for content = \"redirect\"")?;
        only_for!("return": status, body);
        only_for!("beacon": visitor_field, topic_field, topic_map, max_inflated, max_events, max_depth);
        only_for!("beacon": dialect, write_keys, records_allowance, records_ratio, max_records);
        Ok(())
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

    fn methods(&self) -> Result<Vec<Method>, Invalid> {
        let method = |name: &String| name.to_ascii_uppercase().parse().map_err(|error| Invalid::new("methods", error));
        let mut methods = self.methods.iter().map(method).collect::<Result<Vec<Method>, _>>()?;
        if methods.is_empty() && matches!(self.content, Kind::Redirect | Kind::Tracker) {
            methods.push(Method::GET);
        }
        if self.content == Kind::Beacon {
            if methods.is_empty() {
                methods = vec![Method::GET, Method::POST];
            }
            methods.push(Method::OPTIONS);
        }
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
