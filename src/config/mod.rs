//! TOML in, validated settings out. Each module owns the struct that it reads; what spans them is checked here.

mod document;
mod sinks;
mod source;

use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

pub use source::Source;

use crate::account::Account;
use crate::beacon::identity;
use crate::pipeline::{Route, RouteSettings, Router, Site};
use crate::units::Invalid;
use crate::{admin, journal, server, sink};
use document::Document;

pub struct Config {
    pub account: Account,
    pub server: server::Settings,
    pub admin: admin::Settings,
    pub journal: journal::Settings,
    pub site: Site,
    pub sinks: Vec<sink::Settings>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tables {
    server: server::Settings,
    admin: admin::Settings,
    identity: identity::Settings,
    journal: journal::Settings,
    route: Vec<RouteSettings>,
    /// Read by `sinks`, because a sink's keys depend on its type.
    sink: std::collections::BTreeMap<String, IgnoredAny>,
}

impl Config {
    /// An error names the file, the line and the key.
    pub fn parse(source: &Source) -> anyhow::Result<Self> {
        let mut document = Document::parse(source)?;
        document
            .expand_environment()
            .and_then(|()| Self::build(&document, source))
            .map_err(|invalid| document.explain(&invalid))
    }

    fn build(document: &Document, source: &Source) -> Result<Self, Invalid> {
        let Tables { server, admin, identity, mut journal, route, sink } = document.read("", &[])?;
        let folder = source.folder();
        server.validate().map_err(|invalid| invalid.under("server"))?;
        identity.validate().map_err(|invalid| invalid.under("identity"))?;

        let account = Account::find(server.user.as_deref(), server.group.as_deref())
            .map_err(|invalid| invalid.under("server"))?;
        let own_name = source.private_name(account.user);
        for (path, default_parent) in [(&mut journal.memory_dir, "/dev/shm"), (&mut journal.spill_dir, "/var/tmp")] {
            *path = if path.as_os_str().is_empty() {
                Path::new(default_parent).join(&own_name)
            } else {
                folder.join(&*path)
            };
        }
        journal.validate(server.workers).map_err(|invalid| invalid.under("journal"))?;

        let build =
            |(index, route): (usize, RouteSettings)| route.build().map_err(|e| e.under(&format!("route[{index}]")));
        let routes: Vec<Route> = route.into_iter().enumerate().map(build).collect::<Result<_, _>>()?;
        let sinks = sinks::read(document, sink.keys(), &folder, &routes)?;

        let site = Site {
            router: Router::new(routes),
            identity,
            trusted_proxies: server.trusted_proxies.clone(),
            body_timeout: server.body_timeout,
        };
        Ok(Self { account, server, admin, journal, site, sinks })
    }
}
