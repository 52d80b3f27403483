//! Decodes a request's events: on its worker, or off it if they are many.

use std::mem;
use std::num::NonZero;
use std::sync::LazyLock;

use bytes::Bytes;
use hyper::Method;
use hyper::header::CONTENT_ENCODING;
use tokio::sync::Semaphore;

use super::{Intake, Rules};
use crate::beacon::identity::Identity;
use crate::beacon::privacy::Consent;
use crate::beacon::{self, Batch, Decoded, Input, Keys, Limits};
use crate::request::{Edit, Refusal, Request};
use crate::units::KIB;

/// A body that is or inflates to more than this is decoded off the worker, so that pixels do not wait for it.
const LARGE_BODY: usize = 256 * KIB;
/// Each large decoding holds a few copies of its body, so only some run at once: too few to take
/// all the cores from the workers and the sinks.
static LARGE_DECODINGS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get).div_ceil(2).min(8)));

impl Intake {
    /// Events that a script has sent on from another route stay as they are, and take this route's topics.
    /// Returns false if no route has read events yet, or if this one speaks another dialect and must read them again.
    pub fn take_over(&mut self, rules: &'static Rules, request: &Request) -> bool {
        let is_alike = |earlier: &Rules| request.body.bytes().is_empty() || earlier.dialect.name == rules.dialect.name;
        let takes_over = self.read_by.is_some_and(is_alike);
        if takes_over {
            self.read_by = Some(rules);
            self.batch.events.iter_mut().for_each(|event| event.mapped_topic = None);
            rules.label(&mut self.batch, false);
        }
        takes_over
    }

    /// Decodes the request by the rules that it was last opened with. `is_scripted` says that it may be read again.
    pub async fn read(
        &mut self,
        request: &mut Request,
        identity: &mut Identity,
        is_scripted: bool,
    ) -> Result<(), Refusal> {
        request.edit = Edit::None;
        let has_events = !matches!(request.head.method, Method::HEAD | Method::OPTIONS);
        let Some(call) = self.call.as_mut().filter(|_| has_events) else { return Ok(()) };
        let rules = call.rules;
        self.record_limit = self.record_limit.max(rules.record_limit(request));
        let cookie_wins = identity.has_visitor_cookie() && !rules.dialect.is_cookieless;
        let job = Job { rules, names_visitors: !cookie_wins && identity.consent == Consent::Full };
        let Decoded { mut batch, stand_in } = match job.run_if_small(request, &mut call.keys) {
            Some(decoded) => decoded?,
            None => Box::pin(job.run_off_worker(request, &mut call.keys)).await?,
        };
        if rules.dialect.has_keys() {
            call.hide_keys(stand_in, request, is_scripted);
            request.edit = Edit::None;
        }
        if !call.endpoint.has_events {
            batch = Batch::default();
        }
        if batch.repeated_size() > self.record_limit {
            return Err(Refusal::RecordsTooLarge);
        }
        if is_scripted && self.read_by.is_none() {
            let body = request.body.bytes();
            self.input = if body.is_empty() { Bytes::copy_from_slice(request.query()) } else { body.clone() };
        }
        identity.is_named = batch.events.iter().any(|event| event.visitor.is_some());
        self.batch = Batch { extra: mem::take(&mut self.batch.extra), ..batch };
        self.read_by = Some(rules);
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Job {
    rules: &'static Rules,
    names_visitors: bool,
}

impl Job {
    fn run(self, input: Input, limits: Limits, keys: &mut Keys) -> Result<Decoded, Refusal> {
        let mut decoded = self.rules.dialect.decode(input, limits, keys, &self.rules.write_keys)?;
        self.rules.label(&mut decoded.batch, self.names_visitors);
        Ok(decoded)
    }

    fn run_if_small(self, request: &Request, keys: &mut Keys) -> Option<Result<Decoded, Refusal>> {
        let (body, limits) = (request.body.bytes(), self.rules.limits);
        let small = Limits { max_inflated: limits.max_inflated.min(LARGE_BODY), ..limits };
        let input = Input { query: request.query(), body, deflate: says_deflate(request) };
        let outcome = (beacon::likely_size(body) <= LARGE_BODY).then(|| self.run(input, small, keys))?;
        let is_large = matches!(outcome, Err(Refusal::InflatedTooLarge)) && limits.max_inflated > LARGE_BODY;
        (!is_large).then_some(outcome)
    }

    async fn run_off_worker(self, request: &mut Request, keys: &mut Keys) -> Result<Decoded, Refusal> {
        let (query, body, deflate) = (request.query().to_vec(), request.body.bytes().clone(), says_deflate(request));
        let (permit, mut found_keys) = (LARGE_DECODINGS.acquire().await, keys.clone());
        let decoding = tokio::task::spawn_blocking(move || {
            let decoded = self.run(Input { query: &query, body: &body, deflate }, self.rules.limits, &mut found_keys);
            // The permit comes back with the batch, so that batches do not pile up uncounted behind a busy worker.
            (decoded, found_keys, permit)
        });
        let (decoded, found_keys, _permit) = decoding.await.map_err(|_| Refusal::InternalError)?;
        *keys = found_keys;
        let decoded = decoded?;
        request.hold.grow(decoded.batch.size())?;
        Ok(decoded)
    }
}

fn says_deflate(request: &Request) -> bool {
    !request.body.bytes().is_empty() && request.header(CONTENT_ENCODING).eq_ignore_ascii_case(b"deflate")
}
