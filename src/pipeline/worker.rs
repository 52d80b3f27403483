//! What one worker's requests share. Nothing in it is locked.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::time::Duration;

use hyper::{HeaderMap, StatusCode};

use super::router::Router;
use crate::beacon::identity::{self, Cookies};
use crate::beacon::privacy;
use crate::enrich::Enricher;
use crate::intake::{Recording, Store, Treatment};
use crate::journal::Writer;
use crate::lua::{Program, Runtime};
use crate::metrics::latency::Latency;
use crate::metrics::{Metric, Tally};
use crate::request::{Buffers, Proxies, Refusal};
use crate::variables::Policy;

const REQUESTS: Metric = Metric::new("requests_total", "Requests, by the class of their status.");
const REFUSED: Metric = Metric::new("requests_refused_total", "Requests that the gateway turned down, by reason.");
const SPARE_HEADERS: usize = 48;

/// The settings that all workers share. They last as long as the process.
pub struct Gateway {
    pub router: Router,
    pub identity: identity::Settings,
    pub privacy: privacy::Settings,
    pub enricher: Enricher,
    pub proxies: Proxies,
    pub send_timeout: Duration,
    pub body_timeout: Duration,
    pub underscores_in_headers: bool,
    pub program: Program,
    /// Present if scripts may send.
    pub script_failures: Option<Recording>,
}

impl Gateway {
    pub(super) fn treatment(&'static self) -> Treatment {
        Treatment { privacy: &self.privacy, enricher: &self.enricher }
    }

    pub(super) fn policy(&self) -> Policy<'_> {
        Policy { privacy: &self.privacy, identity: &self.identity, proxies: &self.proxies }
    }
}

pub struct Worker {
    pub gateway: &'static Gateway,
    pub buffers: Rc<Buffers>,
    /// Replies ask their clients to close the connection.
    pub is_draining: Cell<bool>,
    pub in_flight: Cell<usize>,
    pub store: Store,
    /// Absent if the config has no Lua.
    pub lua: OnceCell<&'static Runtime>,
    pub(super) cookies: Cookies,
    /// An emptied map of a request's headers, for the next reply. hyper reuses that for a request in turn.
    pub(super) spare_headers: Cell<HeaderMap>,
    pub(super) latency: Latency,
    requests: [Tally; 5],
    refused: Vec<Tally>,
}

impl Worker {
    pub fn new(gateway: &'static Gateway, writer: Writer, buffers: Rc<Buffers>) -> Self {
        Self {
            gateway,
            buffers,
            is_draining: Cell::new(false),
            in_flight: Cell::new(0),
            store: Store::new(writer),
            lua: OnceCell::new(),
            cookies: Cookies::new(gateway.identity.clone()),
            requests: ["1xx", "2xx", "3xx", "4xx", "5xx"].map(|class| REQUESTS.labelled("status", class)),
            refused: Refusal::ALL.iter().map(|refusal| REFUSED.labelled("reason", refusal.label())).collect(),
            spare_headers: Cell::default(),
            latency: Latency::register(),
        }
    }

    pub(super) fn lua(&self) -> &'static Runtime {
        self.lua.get().expect("a config with handlers has a runtime")
    }

    /// Counts a request that has ended.
    pub fn count(&self, status: StatusCode, refusal: Option<Refusal>) {
        let status = refusal.map_or(status, Refusal::status);
        self.requests[usize::from(status.as_u16() / 100).min(5) - 1].add(1);
        refusal.inspect(|&refusal| self.refused[refusal as usize].add(1));
    }

    pub(super) fn recycle(&self, headers: &mut HeaderMap) {
        if headers.capacity() <= SPARE_HEADERS {
            headers.clear();
            self.spare_headers.set(std::mem::take(headers));
        }
    }
}
