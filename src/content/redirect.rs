//! `content = "redirect"`: records a click as a pixel, and sends the browser on.

use hyper::StatusCode;
use hyper::header::{CACHE_CONTROL, HeaderValue, LOCATION};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use serde::Deserialize;

use super::{Defaults, Surroundings, Visit};
use crate::beacon::{dialect, identity};
use crate::intake::Rules;
use crate::request::{HostName, Refusal, Reply, form, percent};
use crate::units::{self, Invalid};

pub const DEFAULTS: Defaults = Defaults { methods: &["GET"], identity: identity::Mode::Set, ..Defaults::PLAIN };

#[derive(Deserialize)]
pub struct Settings {
    redirect_param: Option<String>,
    #[serde(default, deserialize_with = "units::one_or_list")]
    redirect_hosts: Vec<HostName>,
    status: Option<u16>,
    #[serde(flatten)]
    intake: toml::Table,
}

pub struct Redirect {
    pub rules: Rules,
    param: String,
    /// Without this list, the gateway would lend its name to phishing.
    hosts: Vec<HostName>,
    status: StatusCode,
}

impl Redirect {
    pub fn new(settings: Settings, route: &Surroundings) -> Result<Self, Invalid> {
        Invalid::unless(!settings.redirect_hosts.is_empty(), "content", "a redirect route needs `redirect_hosts`")?;
        let status = Some(settings.status.unwrap_or(302)).filter(|status| matches!(status, 301..=303 | 307 | 308));
        let status = status.and_then(|status| StatusCode::from_u16(status).ok());
        let mut rules = Rules::new(units::read(settings.intake)?, dialect::NATIVE, route.sources)?;
        // A click's `Referer` is any page that holds the link.
        rules.checks_origin = false;
        Ok(Self {
            rules,
            param: settings.redirect_param.unwrap_or_else(|| "url".into()),
            hosts: settings.redirect_hosts,
            status: status.ok_or_else(|| Invalid::new("status", "must be 301, 302, 303, 307 or 308"))?,
        })
    }

    pub fn respond(&self, Visit { request, reply, .. }: Visit) -> Result<(), Refusal> {
        send_on(reply, self.status, location(request.query(), &self.param, &self.hosts)?);
        Ok(())
    }
}

pub fn send_on(reply: &mut Reply, status: StatusCode, location: HeaderValue) {
    reply.headers.insert(LOCATION, location);
    reply.status = status;
    reply.set(CACHE_CONTROL, "no-store");
}

/// The URL in a parameter, if it is on one of the hosts.
pub fn location(query: &[u8], param: &str, hosts: &[HostName]) -> Result<HeaderValue, Refusal> {
    const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'\\');
    let target = form::fields(query).find(|(name, _)| *name == param.as_bytes()).ok_or(Refusal::BadRedirect)?;
    let target = percent_encode(percent::decode(target.1).trim_ascii(), UNSAFE).to_string();
    let (scheme, rest) = target.split_once("://").ok_or(Refusal::BadRedirect)?;
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let (host, port) = authority.split_once(':').unwrap_or((authority, "80"));
    // Anything but a plain name, such as `good.example@evil.example`, may be read otherwise by a browser.
    let is_allowed = ["http", "https"].iter().any(|web| web.eq_ignore_ascii_case(scheme))
        && port.parse::<u16>().is_ok()
        && HostName::is_plain(host)
        && hosts.iter().any(|allowed| allowed.matches(host.as_bytes()));
    HeaderValue::try_from(&target).ok().filter(|_| is_allowed).ok_or(Refusal::BadRedirect)
}
