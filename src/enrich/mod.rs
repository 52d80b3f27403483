//! `[enrich]`: what an address and a user agent say of a client, as the record's `geo` and `client`.

mod agent;
mod geo;

use std::cell::RefCell;
use std::net::IpAddr;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use lru::LruCache;
use serde::Deserialize;

pub use agent::is_server_sdk;

use crate::record::json;
use crate::units::{self, Invalid};

/// How many addresses, and how many agents, each thread remembers.
const CACHED: NonZero<usize> = NonZero::new(4096).unwrap();
/// No more of an agent is read.
const MAX_AGENT: usize = 512;

/// What has been looked up, as JSON.
type Cache<K> = LruCache<K, Vec<u8>>;

thread_local! {
    static PLACES: RefCell<Cache<IpAddr>> = RefCell::new(LruCache::new(CACHED));
    /// By `Teller`.
    static CLIENTS: RefCell<[Cache<Box<[u8]>>; 2]> = RefCell::new([(); 2].map(|()| LruCache::new(CACHED)));
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "units::one_or_list")]
    geoip: Vec<PathBuf>,
    user_agent: bool,
}

/// Where a user agent comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Teller {
    /// The request's own header, which may be an SDK's.
    Header,
    /// An event, which a server has sent on its user's behalf.
    Event,
}

/// A server has one, so the caches need not say whose they are.
pub struct Enricher {
    databases: Vec<geo::Database>,
    agents: Option<agent::Parser>,
}

impl Enricher {
    /// Reads and checks the databases. Relative paths start at `folder`.
    pub fn open(settings: &Settings, folder: &Path) -> Result<Self, Invalid> {
        let open = |path: &PathBuf| {
            geo::open(&folder.join(path)).map_err(|error| Invalid::new("geoip", format!("{}: {error}", path.display())))
        };
        let databases = settings.geoip.iter().map(open).collect::<Result<_, _>>()?;
        Ok(Self { databases, agents: settings.user_agent.then(agent::Parser::default) })
    }

    pub fn is_on(&self) -> bool {
        !self.databases.is_empty() || self.agents.is_some()
    }

    /// Appends the record's fields, each with a comma in front.
    pub fn write(&self, address: Option<IpAddr>, agent: &[u8], teller: Teller, out: &mut Vec<u8>) {
        if let Some(address) = address.filter(|_| !self.databases.is_empty()) {
            let look_up = || geo::place(&self.databases, address);
            PLACES.with_borrow_mut(|cache| json::raw_field(out, "geo", cache.get_or_insert(address, look_up)));
        }
        if let Some(parser) = self.agents.as_ref().filter(|_| !agent.is_empty()) {
            let agent = &agent[..agent.len().min(MAX_AGENT)];
            CLIENTS.with_borrow_mut(|caches| {
                let cache = &mut caches[teller as usize];
                if let Some(client) = cache.get(agent) {
                    return json::raw_field(out, "client", client);
                }
                let client = parser.client(&String::from_utf8_lossy(agent), teller);
                json::raw_field(out, "client", cache.get_or_insert(agent.into(), || client));
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_of_agents_is_bounded_in_entries_and_in_their_length() {
        let enricher = Enricher::open(&Settings { user_agent: true, ..Settings::default() }, Path::new("")).unwrap();
        for number in 0..CACHED.get() + 10 {
            let padding = if number == CACHED.get() { 10 * MAX_AGENT } else { 0 };
            enricher.write(None, format!("app/{number:<padding$}").as_bytes(), Teller::Header, &mut Vec::new());
        }
        CLIENTS.with_borrow(|[cache, _]| {
            assert_eq!(
                (cache.len(), cache.iter().map(|(agent, _)| agent.len()).max()),
                (CACHED.get(), Some(MAX_AGENT))
            );
        });
    }
}
