//! `[site.NAME]`: a group of routes that has some names and listeners to itself, as a `server` block of nginx has.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Deserialize;
use smart_default::SmartDefault;

use crate::request::{HostName, Request};
use crate::units::{self, Invalid};

#[derive(Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "units::one_or_list")]
    pub(super) host: Vec<HostName>,
    #[serde(deserialize_with = "units::addresses")]
    listen: Vec<SocketAddr>,
    default: bool,
    #[default(true)]
    pub(super) merge_slashes: bool,
}

#[derive(Default)]
pub struct Sites(Vec<(String, Settings)>);

impl Sites {
    pub fn new(written: BTreeMap<String, Settings>, listeners: &[SocketAddr]) -> Result<Self, Invalid> {
        let sites: Vec<_> = written.into_iter().collect();
        for (index, (name, site)) in sites.iter().enumerate() {
            if let Some(address) = site.listen.iter().find(|own| !listeners.iter().any(|open| covers(open, own))) {
                return Err(Invalid::new(
                    format!("site.{name}.listen"),
                    format!("the server does not listen on {address}"),
                ));
            }
            if let Some((other, _)) = sites[..index].iter().find(|(_, other)| other.competes_with(site)) {
                let message = format!("takes the same names as [site.{other}], on the same listener");
                return Err(Invalid::new(format!("site.{name}"), message));
            }
        }
        Ok(Self(sites))
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|(known, _)| known == name)
    }

    pub(super) fn get(&self, index: usize) -> &Settings {
        &self.0[index].1
    }

    /// In nginx's order: the sites that name the listener's address, then the exact name, the longest wildcard, and
    /// the default.
    pub(super) fn choose(&self, request: &Request) -> Option<usize> {
        let listener = request.link.listener;
        let is_named = self.0.iter().any(|(_, site)| site.listen.contains(&listener));
        let fit = |site: &Settings| {
            let is_here = site.listen.is_empty()
                || site.listen.iter().any(|own| if is_named { *own == listener } else { covers(own, &listener) });
            let best_name = site.host.iter().filter(|name| name.matches(request.host())).map(HostName::precision).max();
            best_name.or(site.is_default().then_some(0)).filter(|_| is_here).map(|name| (name, !site.listen.is_empty()))
        };
        let fitting = self.0.iter().enumerate().filter_map(|(index, (_, site))| Some((fit(site)?, index)));
        fitting.max().map(|(_, index)| index)
    }
}

impl Settings {
    fn is_default(&self) -> bool {
        self.default || self.host.is_empty()
    }

    fn competes_with(&self, other: &Self) -> bool {
        let shares_listener = self.listen.is_empty() && other.listen.is_empty()
            || self.listen.iter().any(|address| other.listen.contains(address));
        let shares_name = self.host.iter().any(|name| other.host.contains(name));
        shares_listener && (shares_name || self.is_default() && other.is_default())
    }
}

fn covers(wide: &SocketAddr, narrow: &SocketAddr) -> bool {
    let is_any = wide.ip().is_unspecified() && (wide.is_ipv6() || narrow.is_ipv4());
    wide == narrow || is_any && wide.port() == narrow.port()
}
