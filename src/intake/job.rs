//! Decodes, labels and redacts a request's events: on its worker, or off it if they are many.

use std::net::IpAddr;
use std::num::NonZero;
use std::sync::LazyLock;

use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, USER_AGENT};
use jiff::Timestamp;
use tokio::sync::Semaphore;

use super::Rules;
use super::labels::{Enrichment, Labeller};
use crate::beacon::privacy::{self, Consent};
use crate::beacon::{self, Batch, Declared, Decoded, Decoder, Input, Keys, Limits};
use crate::enrich::{self, Enricher};
use crate::record::Fault;
use crate::request::{Refusal, Request};
use crate::units::KIB;

/// A body that is or inflates to more than this is decoded off the worker, so that pixels do not wait for it.
const LARGE_BODY: usize = 256 * KIB;
/// Each large decoding holds a few copies of its body, so only some run at once: too few to take
/// all the cores from the workers and the sinks.
static LARGE_DECODINGS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get).div_ceil(2).min(8)));

/// What the config has done to the events of every route.
#[derive(Clone, Copy)]
pub struct Treatment {
    pub privacy: &'static privacy::Settings,
    pub enricher: &'static Enricher,
}

impl Treatment {
    pub(super) fn enrichment(self, client: IpAddr, agent: &[u8], consent: Consent) -> Option<Enrichment<'_>> {
        self.enricher.is_on().then(|| Enrichment {
            enricher: self.enricher,
            is_anonymous: consent != Consent::Full,
            address: Some(client).filter(|_| !enrich::is_server_sdk(agent)),
            agent,
        })
    }

    /// Returns whether the payload as it was sent may hold what must not be written.
    pub(super) fn redact(self, batch: &mut Batch, room: usize) -> Result<bool, Refusal> {
        let redaction = &self.privacy.redaction;
        let mut has_changed = redaction.is_on() && redaction.apply(batch, room)?;
        if self.privacy.withholds_raw() {
            for rejection in batch.rejections() {
                let is_json = rejection.fault == Fault::AmbiguousList;
                rejection.edit_raw(|raw| {
                    *raw = if is_json { redaction.object(raw, 4 * KIB + 2 * raw.len()) } else { Vec::new() }
                });
                has_changed = true;
            }
        }
        Ok(has_changed)
    }
}

#[derive(Clone, Copy)]
pub struct Job {
    pub rules: &'static Rules,
    pub decoder: Decoder,
    pub treatment: Treatment,
    pub consent: Consent,
    pub client: IpAddr,
    pub arrival: Timestamp,
    /// From an earlier reading, before a script edited the request.
    pub record_limit: usize,
}

pub struct Read {
    pub decoded: Decoded,
    pub record_limit: usize,
    pub is_cookieless: bool,
}

impl Job {
    #[inline(always)]
    fn run(self, input: Input, agent: &[u8], batch: &mut Batch, keys: &mut Keys) -> Result<Read, Refusal> {
        let Self { rules, treatment, consent, arrival, .. } = self;
        let mut decoded = self.decoder.decode(input, batch, keys)?;
        let record_limit = self.record_limit.max(rules.record_limit(decoded.size));
        if batch.repeated_size() > record_limit {
            return Err(Refusal::RecordsTooLarge);
        }
        let labeller = Labeller { rules, arrival, reads_senders: consent == Consent::Full, enrichment: None };
        let is_cookieless =
            Labeller { enrichment: treatment.enrichment(self.client, agent, consent), ..labeller }.label(batch);
        if treatment.redact(batch, record_limit)? {
            labeller.label(batch);
            decoded.exposed = Some(batch.to_json());
        }
        Ok(Read { decoded, record_limit, is_cookieless })
    }

    #[inline(always)]
    pub fn run_if_small(
        mut self,
        request: &Request,
        batch: &mut Batch,
        keys: &mut Keys,
    ) -> Option<Result<Read, Refusal>> {
        let (body, limits) = (request.body.bytes(), self.decoder.limits);
        self.decoder.limits = Limits { max_inflated: limits.max_inflated.min(LARGE_BODY), ..limits };
        let input = Input { query: request.query(), body, declared: declared(request) };
        let agent = if self.treatment.enricher.is_on() { request.header(USER_AGENT) } else { b"" };
        if beacon::likely_size(body) > LARGE_BODY {
            return None;
        }
        let outcome = self.run(input, agent, batch, keys);
        let is_large = matches!(outcome, Err(Refusal::InflatedTooLarge)) && limits.max_inflated > LARGE_BODY;
        (!is_large).then_some(outcome)
    }

    pub async fn run_off_worker(
        self,
        request: &mut Request,
        batch: &mut Batch,
        keys: &mut Keys,
    ) -> Result<Read, Refusal> {
        let Declared { media_type, codings } = declared(request);
        let [query, media_type, codings, agent] =
            [request.query(), media_type, codings, request.header(USER_AGENT)].map(<[u8]>::to_vec);
        let (body, permit, mut found_keys) =
            (request.body.bytes().clone(), LARGE_DECODINGS.acquire().await, keys.clone());
        let decoding = tokio::task::spawn_blocking(move || {
            let declared = Declared { media_type: &media_type, codings: &codings };
            let (input, mut batch) = (Input { query: &query, body: &body, declared }, Batch::default());
            let read = self.run(input, &agent, &mut batch, &mut found_keys);
            // The permit comes back with the batch, so that batches do not pile up uncounted behind a busy worker.
            (read, batch, found_keys, permit)
        });
        let (read, _permit);
        (read, *batch, *keys, _permit) = decoding.await.map_err(|_| Refusal::InternalError)?;
        let read = read?;
        request.hold.grow(batch.size())?;
        Ok(read)
    }
}

fn declared(request: &Request) -> Declared<'_> {
    if request.body.bytes().is_empty() {
        return Declared::default();
    }
    Declared { media_type: request.header(CONTENT_TYPE), codings: request.header(CONTENT_ENCODING) }
}
