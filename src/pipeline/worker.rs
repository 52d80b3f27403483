//! What one worker's requests share. Nothing in it is locked.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use hyper::{HeaderMap, StatusCode};

use super::Router;
use crate::beacon::identity::{self, Cookies};
use crate::beacon::{Batch, privacy};
use crate::journal::{Commit, Full, Writer};
use crate::lua::{Outbox, Program, Runtime};
use crate::metrics::latency::Latency;
use crate::metrics::{Metric, Tally, Throttle};
use crate::record::{Fault, Frame};
use crate::request::{Buffers, Proxies, Refusal};
use crate::tail::{Kind, Tap};

const REQUESTS: Metric = Metric::new("requests_total", "Requests, by the class of their status.");
const REFUSED: Metric = Metric::new("requests_refused_total", "Requests that the gateway turned down, by reason.");
const OPTED_OUT: Metric = Metric::new("requests_opted_out_total", "Requests left unrecorded at their client's wish.");
const ACCEPTED: Metric = Metric::new("events_accepted_total", "Records committed, not counting rejected ones.");
const REJECTED: Metric = Metric::new("events_rejected_total", "Records committed to a rejected topic, by reason.");

/// The settings that all workers share. They last as long as the process.
pub struct Site {
    pub router: Router,
    pub identity: identity::Settings,
    pub privacy: privacy::Settings,
    pub proxies: Proxies,
    pub send_timeout: Duration,
    pub body_timeout: Duration,
    pub program: Program,
}

pub struct Worker {
    pub site: &'static Site,
    pub buffers: Rc<Buffers>,
    /// Replies ask their clients to close the connection.
    pub is_draining: Cell<bool>,
    pub in_flight: Cell<usize>,
    pub writer: RefCell<Writer>,
    /// Absent if the config has no Lua.
    pub lua: OnceCell<&'static Runtime>,
    pub(super) cookies: Cookies,
    pub(super) frame: RefCell<Frame>,
    pub(super) opted_out: Tally,
    /// An emptied map of a request's headers, for the next reply. hyper reuses that for a request in turn.
    pub(super) spare_headers: Cell<HeaderMap>,
    pub(super) tap: RefCell<Tap>,
    pub(super) latency: Latency,
    requests: [Tally; 5],
    refused: Vec<Tally>,
    accepted: Tally,
    rejected: [Tally; Fault::ALL.len()],
}

impl Worker {
    pub fn new(site: &'static Site, writer: Writer, buffers: Rc<Buffers>) -> Self {
        Self {
            site,
            buffers,
            is_draining: Cell::new(false),
            in_flight: Cell::new(0),
            writer: RefCell::new(writer),
            lua: OnceCell::new(),
            cookies: Cookies::new(site.identity.clone()),
            frame: RefCell::default(),
            requests: ["1xx", "2xx", "3xx", "4xx", "5xx"].map(|class| REQUESTS.labelled("status", class)),
            refused: Refusal::ALL.iter().map(|refusal| REFUSED.labelled("reason", refusal.label())).collect(),
            spare_headers: Cell::default(),
            tap: RefCell::default(),
            latency: Latency::register(),
            opted_out: OPTED_OUT.tally(),
            accepted: ACCEPTED.tally(),
            rejected: Fault::ALL.map(|fault| REJECTED.labelled("reason", fault.code())),
        }
    }

    /// Runs the scripts' `init`. `place` is this worker's number, and how many there are.
    pub fn start_lua(&'static self, place: (usize, usize)) -> anyhow::Result<()> {
        if !self.site.program.is_empty() {
            let _ = self.lua.set(Runtime::start(&self.site.program, self, place)?);
        }
        Ok(())
    }

    pub(super) fn lua(&self) -> &'static Runtime {
        self.lua.get().expect("a config with handlers has a runtime")
    }

    /// Commits what `fill` pushes, which takes `size` bytes, and the outbox: all or nothing.
    pub(super) fn store(
        &self,
        size: usize,
        fill: impl FnOnce(&mut Commit),
        outbox: &Outbox,
        time: i64,
    ) -> Result<(), Refusal> {
        let size = size + outbox.size();
        if size == 0 {
            return Ok(());
        }
        let committed = self.writer.borrow_mut().commit(size, |commit| {
            fill(commit);
            for entry in outbox.entries(time) {
                commit.push(entry.topic, entry.key, time, &[entry.payload]);
                self.tap.borrow_mut().offer(Kind::Accepted, time, entry.topic, &[entry.payload]);
            }
        });
        if let Err(full) = committed {
            static LOG: Throttle = Throttle::new();
            let refusal = if matches!(full, Full::Never(_)) { Refusal::CommitTooLarge } else { Refusal::JournalFull };
            if LOG.allows() {
                tracing::warn!("answering {}, with no room for {size} bytes: {full}", refusal.status().as_u16());
            }
            return Err(refusal);
        }
        if outbox.size() > 0 {
            self.accepted.add(outbox.entries(time).len());
        }
        Ok(())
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
        self.accepted.add(batch.events.iter().filter(|event| !event.is_dropped).count() - rejected);
    }
}
