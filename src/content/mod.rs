//! What a route answers with. Each kind has a type with its settings, its defaults and `respond`, and is listed here.

mod accel;
mod beacon;
mod files;
mod fixed;
mod php;
mod redirect;
mod tracker;

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use serde::Deserialize;

pub use files::site::Disk;

use crate::beacon::identity::{Identity, Mode};
use crate::intake::{Intake, Rules, Source};
use crate::php::Pool;
use crate::request::{Refusal, Reply, Request};
use crate::units::{self, Invalid, MIB};
use crate::variables::{Template, Values};

/// A route's `content`.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Beacon,
    Gif,
    Lua,
    Php,
    Redirect,
    Return,
    Static,
    Tracker,
}

pub enum Content {
    Beacon(beacon::Beacon),
    Fixed(fixed::Fixed),
    Php(php::Php),
    Redirect(redirect::Redirect),
    Static(files::site::Static),
    Tracker,
}

/// What a content may need to know of its route, and of the rest of the config.
pub struct Surroundings<'a> {
    pub prefix: Option<&'a [u8]>,
    pub has_handlers: bool,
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
    pub values: &'a Values,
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
            Kind::Redirect => (Self::Redirect(redirect::Redirect::new(units::read(keys)?, route)?), redirect::DEFAULTS),
            Kind::Return => (Self::Fixed(fixed::Fixed::text(units::read(keys)?)?), Defaults::PLAIN),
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
        match self {
            Self::Static(files) => files.templates().into_iter().map(|template| ("try_files", template)).collect(),
            _ => Vec::new(),
        }
    }

    /// Fills in the reply as far as it is known.
    pub async fn respond(&'static self, visit: Visit<'_>) -> Result<Answer, Refusal> {
        match self {
            Self::Beacon(beacon) => beacon.respond(visit)?,
            Self::Fixed(fixed) => fixed.respond(visit.reply)?,
            // Boxed, like all that a pixel never waits for, so that its future stays small.
            Self::Php(php) => return Box::pin(php.respond(visit)).await,
            Self::Redirect(redirect) => redirect.respond(visit)?,
            Self::Static(files) => return Box::pin(files.respond(visit)).await,
            Self::Tracker => tracker::respond(visit),
        }
        Ok(Answer::Whole)
    }
}
