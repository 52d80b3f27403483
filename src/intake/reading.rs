//! Decodes a request's events: on its worker, or off it if they are many.

use std::mem;
use std::num::NonZero;
use std::sync::LazyLock;

use bytes::Bytes;
use hyper::Method;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use tokio::sync::Semaphore;

use super::{Intake, Rules, State};
use crate::beacon::dialect::Purpose;
use crate::beacon::identity::Identity;
use crate::beacon::privacy::{self, Consent};
use crate::beacon::{self, Batch, Declared, Decoded, Decoder, Input, Keys, Limits};
use crate::request::{Edit, Refusal, Request};
use crate::units::KIB;

/// A body that is or inflates to more than this is decoded off the worker, so that pixels do not wait for it.
const LARGE_BODY: usize = 256 * KIB;
/// Each large decoding holds a few copies of its body, so only some run at once: too few to take
/// all the cores from the workers and the sinks.
static LARGE_DECODINGS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get).div_ceil(2).min(8)));

impl Intake {
    /// Reads the request's events by the rules that it was last opened with, and checks its keys.
    /// `is_scripted` says that the request may be read again.
    pub async fn read(
        &mut self,
        request: &mut Request,
        identity: &mut Identity,
        privacy: &privacy::Settings,
        is_scripted: bool,
    ) -> Result<(), Refusal> {
        request.edit = Edit::None;
        let has_events = !matches!(request.head.method, Method::HEAD | Method::OPTIONS);
        let Some(call) = self.call.as_mut().filter(|_| has_events) else { return Ok(()) };
        let (rules, purpose) = (call.rules, call.endpoint.purpose);
        let decoder = rules.decoder(call.endpoint, privacy.mask(identity.consent));
        let job =
            Job { rules, decoder, reads_senders: identity.consent == Consent::Full, record_limit: self.record_limit };
        let Read { decoded: Decoded { batch, stand_in, exposed, .. }, record_limit, is_cookieless } =
            match job.run_if_small(request, &mut call.keys) {
                Some(read) => read?,
                None => Box::pin(job.run_off_worker(request, &mut call.keys)).await?,
            };
        if rules.dialect.keys.exist() {
            call.hide_keys(stand_in, request, is_scripted);
            request.edit = Edit::None;
        }
        if is_scripted && self.read_by.is_none() {
            let body = request.body.bytes();
            self.input = if body.is_empty() { Bytes::copy_from_slice(request.query()) } else { body.clone() };
        }
        let batch = if purpose == Purpose::Settings { Batch::default() } else { batch };
        self.batch = Batch { extra: mem::take(&mut self.batch.extra), ..batch };
        (self.record_limit, self.findings.exposed) = (record_limit, exposed);
        self.accept(rules, identity, is_cookieless)
    }

    /// Events that a script has sent on from another route stay as they are, and are labelled by this route's rules.
    /// `None` if no route has read events yet, or if this one speaks another dialect and must read them again.
    pub fn take_over(
        &mut self,
        rules: &'static Rules,
        request: &Request,
        identity: &mut Identity,
    ) -> Option<Result<(), Refusal>> {
        self.read_by.filter(|earlier| request.body.bytes().is_empty() || earlier.dialect.name == rules.dialect.name)?;
        self.batch.events.iter_mut().for_each(|event| event.mapped_topic = None);
        rules.label(&mut self.batch, false);
        Some(self.accept(rules, identity, false))
    }

    /// What the events say of their senders counts for more than cookies. Even with a wrong key, the tail shows it.
    fn accept(&mut self, rules: &'static Rules, identity: &mut Identity, is_cookieless: bool) -> Result<(), Refusal> {
        self.read_by = Some(rules);
        if is_cookieless {
            identity.do_without_cookies();
        }
        let senders = || self.batch.events.iter().filter_map(|event| event.sender.as_ref());
        identity.withholds_address = senders().any(|sender| sender.withholds_address);
        identity.named = senders().find(|sender| !sender.visitor.is_empty()).cloned();
        if identity.named.is_some() {
            identity.drop_new_visitor();
        } else if !rules.dialect.needs_sessions {
            identity.drop_new_session();
        }
        if self.call.as_ref().is_some_and(|call| !call.keys.pass(&rules.write_keys)) {
            self.set_state(State::Denied);
            return Err(Refusal::WrongKey);
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Job {
    rules: &'static Rules,
    decoder: Decoder,
    reads_senders: bool,
    /// From an earlier reading, before a script edited the request.
    record_limit: usize,
}

struct Read {
    decoded: Decoded,
    record_limit: usize,
    is_cookieless: bool,
}

impl Job {
    fn run(self, input: Input, keys: &mut Keys) -> Result<Read, Refusal> {
        let mut decoded = self.decoder.decode(input, keys)?;
        let record_limit = self.record_limit.max(self.rules.record_limit(decoded.size));
        if decoded.batch.repeated_size() > record_limit {
            return Err(Refusal::RecordsTooLarge);
        }
        let is_cookieless = self.rules.label(&mut decoded.batch, self.reads_senders);
        Ok(Read { decoded, record_limit, is_cookieless })
    }

    fn run_if_small(mut self, request: &Request, keys: &mut Keys) -> Option<Result<Read, Refusal>> {
        let (body, limits) = (request.body.bytes(), self.decoder.limits);
        self.decoder.limits = Limits { max_inflated: limits.max_inflated.min(LARGE_BODY), ..limits };
        let input = Input { query: request.query(), body, declared: declared(request) };
        let outcome = (beacon::likely_size(body) <= LARGE_BODY).then(|| self.run(input, keys))?;
        let is_large = matches!(outcome, Err(Refusal::InflatedTooLarge)) && limits.max_inflated > LARGE_BODY;
        (!is_large).then_some(outcome)
    }

    async fn run_off_worker(self, request: &mut Request, keys: &mut Keys) -> Result<Read, Refusal> {
        let Declared { media_type, codings } = declared(request);
        let [query, media_type, codings] = [request.query(), media_type, codings].map(<[u8]>::to_vec);
        let (body, permit, mut found_keys) =
            (request.body.bytes().clone(), LARGE_DECODINGS.acquire().await, keys.clone());
        let decoding = tokio::task::spawn_blocking(move || {
            let declared = Declared { media_type: &media_type, codings: &codings };
            let read = self.run(Input { query: &query, body: &body, declared }, &mut found_keys);
            // The permit comes back with the batch, so that batches do not pile up uncounted behind a busy worker.
            (read, found_keys, permit)
        });
        let (read, found_keys, _permit) = decoding.await.map_err(|_| Refusal::InternalError)?;
        *keys = found_keys;
        let read = read?;
        request.hold.grow(read.decoded.batch.size())?;
        Ok(read)
    }
}

fn declared(request: &Request) -> Declared<'_> {
    if request.body.bytes().is_empty() {
        return Declared::default();
    }
    Declared { media_type: request.header(CONTENT_TYPE), codings: request.header(CONTENT_ENCODING) }
}
