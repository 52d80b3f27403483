//! `content = "beacon"`: takes events in one dialect, and answers as that dialect does.

use hyper::{Method, StatusCode};
use serde::Deserialize;

use super::{Defaults, Surroundings, Visit, redirect};
use crate::beacon::dialect::{self, Dialect, Purpose};
use crate::beacon::identity;
use crate::intake::Rules;
use crate::request::{HostName, Refusal};
use crate::units::{self, Invalid};

const DEFAULTS: Defaults = Defaults {
    methods: &["GET", "POST"],
    always_methods: &["OPTIONS"],
    identity: identity::Mode::Set,
    ..Defaults::PLAIN
};

#[derive(Deserialize)]
pub struct Settings {
    dialect: Option<String>,
    #[serde(default, deserialize_with = "units::one_or_list")]
    redirect_hosts: Vec<HostName>,
    #[serde(flatten)]
    intake: toml::Table,
}

pub struct Beacon {
    pub rules: Rules,
    redirect_hosts: Vec<HostName>,
}

impl Beacon {
    pub fn new(settings: Settings, route: &Surroundings) -> Result<(Self, Defaults), Invalid> {
        let dialect = settings.dialect.as_deref().map_or(Ok(dialect::NATIVE), find_dialect)?;
        let mut rules = Rules::new(units::read(settings.intake)?, dialect, route.sources)?;
        rules.prefix = route.prefix.map(|prefix| prefix.strip_suffix(b"/").unwrap_or(prefix).into());
        let has_links = dialect.endpoints.iter().any(|endpoint| matches!(endpoint.purpose, Purpose::Link(_)));
        Invalid::unless(
            has_links || settings.redirect_hosts.is_empty(),
            "redirect_hosts",
            "needs a `dialect` that has links",
        )?;
        Ok((
            Self { rules, redirect_hosts: settings.redirect_hosts },
            Defaults { max_body: dialect.max_body, ..DEFAULTS },
        ))
    }

    pub fn respond(&self, Visit { request, reply, intake, .. }: Visit) -> Result<(), Refusal> {
        match intake.purpose() {
            _ if request.head.method == Method::OPTIONS => reply.status = StatusCode::NO_CONTENT,
            Some(Purpose::Link(param)) => {
                let location = redirect::location(request.query(), param, &self.redirect_hosts)?;
                redirect::send_on(reply, StatusCode::FOUND, location);
            }
            _ => intake.answer(request, reply),
        }
        Ok(())
    }
}

fn find_dialect(name: &str) -> Result<&'static Dialect, Invalid> {
    let names = || dialect::ALL.iter().map(|dialect| dialect.name).collect::<Vec<_>>().join(", ");
    let found = dialect::ALL.iter().copied().find(|dialect| dialect.name == name);
    found.ok_or_else(|| Invalid::new("dialect", format!("must be one of {}", names())))
}
