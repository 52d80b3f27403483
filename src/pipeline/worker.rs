//! What one worker's requests share. Nothing in it is locked.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use hyper::StatusCode;
use ipnet::IpNet;

use super::Router;
use crate::beacon::Batch;
use crate::beacon::identity::{self, Cookies};
use crate::journal::Writer;
use crate::metrics::{Metric, Tally};
use crate::record::{Fault, Frame};
use crate::request::{Buffers, Refusal};

const REQUESTS: Metric = Metric::new("requests_total", "Requests, by the class of their status.");
const REFUSED: Metric = Metric::new("requests_refused_total", "Requests that the gateway turned down, by reason.");
const ACCEPTED: Metric = Metric::new("events_accepted_total", "Records committed, not counting rejected ones.");
const REJECTED: Metric = Metric::new("events_rejected_total", "Records committed to a rejected topic, by reason.");

/// The settings that all workers share. They last as long as the process.
pub struct Site {
    pub router: Router,
    pub identity: identity::Settings,
    pub trusted_proxies: Vec<IpNet>,
    pub body_timeout: Duration,
}

pub struct Worker {
    pub site: &'static Site,
    pub buffers: Rc<Buffers>,
    /// Replies ask their clients to close the connection.
    pub is_draining: Cell<bool>,
    pub in_flight: Cell<usize>,
    pub writer: RefCell<Writer>,
    pub(super) cookies: Cookies,
    pub(super) frame: RefCell<Frame>,
    requests: [Tally; 5],
    refused: Vec<Tally>,
    accepted: Tally,
    rejected: [Tally; Fault::ALL.len()],
}

impl Worker {
    pub fn new(site: &'static Site, writer: Writer, max_buffered: usize) -> Self {
        Self {
            site,
            buffers: Buffers::new(max_buffered),
            is_draining: Cell::new(false),
            in_flight: Cell::new(0),
            writer: RefCell::new(writer),
            cookies: Cookies::new(site.identity.clone()),
            frame: RefCell::default(),
            requests: ["1xx", "2xx", "3xx", "4xx", "5xx"].map(|class| REQUESTS.labelled("status", class)),
            refused: Refusal::ALL.iter().map(|refusal| REFUSED.labelled("reason", refusal.label())).collect(),
            accepted: ACCEPTED.tally(),
            rejected: Fault::ALL.map(|fault| REJECTED.labelled("reason", fault.code())),
        }
    }

    /// Counts a request that has ended.
    pub fn count(&self, status: StatusCode, refusal: Option<Refusal>) {
        let status = refusal.map_or(status, Refusal::status);
        self.requests[usize::from(status.as_u16() / 100).min(5) - 1].add(1);
        refusal.inspect(|&refusal| self.refused[refusal as usize].add(1));
    }

    pub(super) fn count_events(&self, batch: &Batch) {
        let rejections = batch.events.iter().filter_map(|event| event.rejection.as_ref());
        let rejected = rejections.inspect(|rejection| self.rejected[rejection.fault as usize].add(1)).count();
        self.accepted.add(batch.events.len() - rejected);
    }
}
