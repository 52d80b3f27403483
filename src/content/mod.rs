//! What a route answers with. Each kind has a type with its settings, its defaults and `respond`, and is listed here.

mod accel;
mod beacon;
mod files;
mod fixed;
mod jump;
mod php;
mod proxy;
mod redirect;
mod tracker;

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use hyper::header::HeaderValue;
use serde::Deserialize;

pub use files::site::Disk;
pub use jump::Jump;

use crate::beacon::identity::{Identity, Mode};
use crate::intake::{Intake, Rules, Source};
use crate::php::Pool;
use crate::request::{BodyLimits, Refusal, Reply, Request};
use crate::units::{self, Invalid, MIB};
use crate::variables::{Known, Template, Values, View};

/// A route's `content`.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Beacon,
    Gif,
    Lua,
    Php,
    Proxy,
    Redirect,
    Return,
    Static,
    Tracker,
}

pub enum Content {
    Beacon(beacon::Beacon),
    Fixed(fixed::Fixed),
    Php(php::Php),
    Proxy(proxy::Proxy),
    Redirect(redirect::Redirect),
    Static(files::site::Static),
    Tracker,
}

/// What a content may need to know of its route, and of the rest of the config.
pub struct Surroundings<'a> {
    pub prefix: Option<&'a [u8]>,
    /// Its `path`, if it has just one.
    pub only_path: Option<&'a [u8]>,
    pub has_handlers: bool,
    pub known: Known<'a>,
    /// Its `headers` or its `default_type` make its replies web pages.
    pub is_html: bool,
    pub pools: &'a BTreeMap<String, &'static Pool>,
    pub sources: &'a BTreeMap<String, &'static Source>,
    pub disk: &'a Disk,
}

/// What a route does unless it says otherwise.
pub struct Defaults {
    /// Empty means any.
    pub methods: &'static [&'static str],
    /// Taken whatever the route lists.
    pub always_methods: &'static [&'static str],
    pub identity: Mode,
    pub max_body: usize,
    pub body: BodyHandling,
}

/// What becomes of a request's body before any script or the content sees it.
#[derive(Clone, Copy)]
pub enum BodyHandling {
    InMemory,
    /// Past this size it goes to a temporary file.
    Spooled(usize),
    /// Nothing, unless it is short: the content reads it as it comes.
    Streamed,
}

impl Defaults {
    const PLAIN: Self =
        Self { methods: &[], always_methods: &[], identity: Mode::Off, max_body: MIB, body: BodyHandling::InMemory };
}

/// What a content sees of a request.
pub struct Visit<'a> {
    pub request: &'a mut Request,
    pub reply: &'a mut Reply,
    pub identity: &'a Identity,
    pub intake: &'a Intake,
    pub values: &'a mut Values,
    pub body_limits: BodyLimits,
    pub default_type: Option<&'static HeaderValue>,
    /// A script or a template of the route may read variables.
    pub is_scripted: bool,
}

impl Visit<'_> {
    fn view(&self) -> View<'_> {
        View::new(self.request, self.reply, self.identity, self.values)
    }
}

/// The parts of a body that were not there yet when its head was, each with whether it is the last.
pub type Rest = LocalBoxStream<'static, Result<(Bytes, bool), Refusal>>;

/// What a content has made of a request.
pub enum Answer {
    /// The reply is complete.
    Whole,
    Streamed(Rest),
    /// It has changed the request's path or named a route, and the route is to be chosen again.
    Redirected,
}

impl From<Option<Rest>> for Answer {
    fn from(rest: Option<Rest>) -> Self {
        rest.map_or(Self::Whole, Self::Streamed)
    }
}

/// The settings of a content that has none.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoKeys {}

impl Content {
    /// `keys` are those of the route that not every route has.
    pub fn read(kind: Kind, keys: toml::Table, route: &Surroundings) -> Result<(Self, Defaults), Invalid> {
        Ok(match kind {
            Kind::Beacon => {
                let (beacon, defaults) = beacon::Beacon::new(units::read(keys)?, route)?;
                (Self::Beacon(beacon), defaults)
            }
            Kind::Gif => (Self::Fixed(fixed::Fixed::gif(units::read(keys)?)), Defaults::PLAIN),
            Kind::Lua => (Self::Fixed(fixed::Fixed::lua(units::read(keys)?, route)?), Defaults::PLAIN),
            Kind::Php => (Self::Php(php::Php::new(units::read(keys)?, route)?), php::DEFAULTS),
            Kind::Proxy => (Self::Proxy(proxy::Proxy::new(units::read(keys)?, route)?), proxy::DEFAULTS),
            Kind::Redirect => (Self::Redirect(redirect::Redirect::new(units::read(keys)?, route)?), redirect::DEFAULTS),
            Kind::Return => (Self::Fixed(fixed::Fixed::text(units::read(keys)?, route)?), Defaults::PLAIN),
            Kind::Static => (Self::Static(files::site::Static::new(units::read(keys)?, route)?), Defaults::PLAIN),
            Kind::Tracker => (units::read(keys).map(|NoKeys {}| Self::Tracker)?, tracker::DEFAULTS),
        })
    }

    /// How the request's events are read, if this content takes any.
    pub fn rules(&self) -> Option<&Rules> {
        match self {
            Self::Beacon(beacon) => Some(&beacon.rules),
            Self::Redirect(redirect) => Some(&redirect.rules),
            _ => None,
        }
    }

    /// The templates among its settings, each with its key.
    pub fn templates(&self) -> Vec<(&'static str, &Template)> {
        let (key, templates) = match self {
            Self::Fixed(fixed) => ("body", fixed.templates()),
            Self::Php(php) => ("pool", php.templates()),
            Self::Proxy(proxy) => ("proxy_headers", proxy.templates()),
            Self::Static(files) => ("try_files", files.templates()),
            _ => return Vec::new(),
        };
        templates.into_iter().map(|template| (key, template)).collect()
    }

    /// Fills in the reply as far as it is known.
    pub async fn respond(&'static self, visit: Visit<'_>) -> Result<Answer, Refusal> {
        match self {
            Self::Beacon(beacon) => beacon.respond(visit)?,
            Self::Fixed(fixed) => fixed.respond(visit)?,
            // Boxed, like all that a pixel never waits for, so that its future stays small.
            Self::Php(php) => return Box::pin(php.respond(visit)).await,
            Self::Proxy(proxy) => return Box::pin(proxy.respond(visit)).await,
            Self::Redirect(redirect) => redirect.respond(visit)?,
            Self::Static(files) => return Box::pin(files.respond(visit)).await,
            Self::Tracker => tracker::respond(visit),
        }
        Ok(Answer::Whole)
    }
}
