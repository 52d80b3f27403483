//! TOML in, validated settings out. Each module owns the struct that it reads; what spans them is checked here.

pub mod default_folders;
mod document;
mod sinks;
mod text;

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

pub use text::ConfigText;

use crate::beacon::{identity, privacy};
use crate::content::Disk;
use crate::enrich::{self, Enricher};
use crate::intake::{self, SourceSettings};
use crate::os::Credentials;
use crate::os::opener::Opener;
use crate::pipeline::{Gateway, Route, RouteSettings, Router, Shared, SiteSettings, Sites};
use crate::request::Proxies;
use crate::units::Invalid;
use crate::{admin, journal, logging, lua, php, server, sink};
use document::Document;

pub struct Config {
    pub credentials: Credentials,
    pub server: server::Settings,
    pub admin: admin::Settings,
    pub log: logging::Settings,
    pub journal: journal::Settings,
    pub gateway: Gateway,
    pub pools: Vec<&'static php::Pool>,
    /// Opens the files of static routes, if there are any.
    pub opener: Option<&'static Opener>,
    pub sinks: Vec<sink::Settings>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tables {
    server: server::Settings,
    admin: admin::Settings,
    log: logging::Settings,
    identity: identity::Settings,
    privacy: privacy::Settings,
    enrich: enrich::Settings,
    source: BTreeMap<String, SourceSettings>,
    journal: journal::Settings,
    lua: lua::Settings,
    site: BTreeMap<String, SiteSettings>,
    route: Vec<RouteSettings>,
    php: BTreeMap<String, php::Settings>,
    sink: BTreeMap<String, sinks::Head>,
}

impl Config {
    /// An error names the file, the line and the key.
    pub fn parse(source: &ConfigText) -> anyhow::Result<Self> {
        Document::parse(source)?.settle(|document| Self::build(document, source))
    }

    /// Reads one table, for a process that has no use for the rest, or no right to the files that it names.
    pub fn table<T: Default + DeserializeOwned>(source: &ConfigText, name: &str) -> anyhow::Result<T> {
        let mut document = Document::parse(source)?;
        document.keep_only(name);
        Ok(document.settle(Document::read::<BTreeMap<String, T>>)?.remove(name).unwrap_or_default())
    }

    fn build(document: &Document, source: &ConfigText) -> Result<Self, Invalid> {
        let Tables {
            mut server,
            admin,
            log,
            identity,
            privacy,
            enrich,
            source: apps,
            mut journal,
            lua,
            site,
            route,
            php,
            sink,
        } = document.read()?;
        let folder = source.folder();
        server.resolve(&folder).map_err(|invalid| invalid.under("server"))?;
        admin.validate().map_err(|invalid| invalid.under("admin"))?;
        identity.validate().map_err(|invalid| invalid.under("identity"))?;

        let credentials = Credentials::current()
            .with(server.user.as_deref(), server.group.as_deref())
            .map_err(|invalid| invalid.under("server"))?;
        let own_name = default_folders::name(source, credentials.user);
        for (path, default_parent) in
            [&mut journal.memory_dir, &mut journal.spill_dir].into_iter().zip(default_folders::PARENTS)
        {
            *path = if path.as_os_str().is_empty() {
                Path::new(default_parent).join(&own_name)
            } else {
                folder.join(&*path)
            };
        }
        journal.validate(server.workers).map_err(|invalid| invalid.under("journal"))?;

        let mut pools = BTreeMap::new();
        for (name, written) in php {
            let key = format!("php.{name}");
            check_name(&key, &name)?;
            let settings = written.resolve(&name, &folder, &credentials).map_err(|invalid| invalid.under(&key))?;
            pools.insert(name, &*Box::leak(Box::new(php::Pool::new(settings))));
        }
        let mut sources = BTreeMap::new();
        for (name, written) in apps {
            let key = format!("source.{name}");
            check_name(&key, &name)?;
            let app = intake::Source::new(&name, written).map_err(|invalid| invalid.under(&key))?;
            sources.insert(name, &*Box::leak(Box::new(app)));
        }
        let mut program = lua::Program::new(lua, &folder).map_err(|invalid| invalid.under("lua"))?;
        let keys: Vec<_> = (0..route.len()).map(|index| format!("route[{index}]")).collect();
        let disk = Disk::new(&folder, &credentials);
        let listeners: Vec<_> =
            server.listen.iter().chain(server.tls.iter().flat_map(|tls| &tls.listen)).copied().collect();
        let sites = Sites::new(site, &listeners)?;
        let shared = Shared { pools: &pools, sources: &sources, sites: &sites, disk: &disk };
        route.iter().for_each(|route| route.declare_variables(&mut program));
        let build =
            |(route, key): (RouteSettings, &String)| route.build(key, &shared, &mut program).map_err(|e| e.under(key));
        let routes: Vec<Route> = route.into_iter().zip(&keys).map(build).collect::<Result<_, _>>()?;
        for (index, (route, key)) in routes.iter().zip(&keys).enumerate() {
            if let Some(clash) =
                routes[..index].iter().zip(&keys).find_map(|(first, name)| route.clash_with(first, name))
            {
                return Err(Invalid::new(key, clash));
            }
        }
        program.check_modules()?;
        let sinks = sinks::read(sink, &folder, &routes, &mut program.settings)?;

        let gateway = Gateway {
            router: Router::new(routes, sites),
            identity,
            privacy: privacy.resolve().map_err(|invalid| invalid.under("privacy"))?,
            enricher: Enricher::open(&enrich, &folder).map_err(|invalid| invalid.under("enrich"))?,
            proxies: Proxies { trusted: server.trusted_proxies.clone(), header: server.client_address_header.clone() },
            send_timeout: server.send_timeout,
            body_timeout: server.body_timeout,
            underscores_in_headers: server.underscores_in_headers,
            script_failures: program.rejected_topic().map(intake::Recording::of_failures),
            program,
        };
        let (pools, opener) = (pools.into_values().collect(), disk.into_opener());
        Ok(Self { credentials, server, admin, log, journal, gateway, pools, opener, sinks })
    }
}

/// The names of sinks, pools and sources go into file names and metric labels.
fn check_name(key: &str, name: &str) -> Result<(), Invalid> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    Invalid::unless(is_plain && (1..=64).contains(&name.len()), key, "a name is up to 64 letters, digits, `_` or `-`")
}
