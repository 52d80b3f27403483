//! Writes a request's records, or its lines in the route's `format`, and commits them with what its scripts have sent.

use std::mem;

use hyper::header::{REFERER, USER_AGENT};

use super::labels::Labeller;
use super::masking::censor_rest;
use super::verdict::{Case, Verdict, verdict};
use super::{Intake, Source, State, Store, Treatment, Unstored};
use crate::beacon::dialect::NATIVE;
use crate::beacon::privacy::Consent;
use crate::beacon::{self, Batch};
use crate::journal::{self, Entries, Entry};
use crate::record::{self, Access, Envelope, Fault, Record, Rejection, Topic};
use crate::request::Refusal;
use crate::tail::Kind;
use crate::variables::{Censor, Payload, Policy, Template, View};

/// What nginx logs for a client that left.
const CLIENT_CLOSED: u16 = 499;

/// Where a route's records go, and in which form.
pub struct Recording {
    pub accepted: Topic,
    pub rejected: Topic,
    /// The route names `rejected`, which then holds for all its sources.
    pub names_rejected: bool,
    /// `accepted`, and those in `topic_map`.
    pub listed: Vec<Topic>,
    pub format: Option<Template>,
    /// False on a route that records the request itself.
    pub takes_events: bool,
}

impl Recording {
    /// For the requests whose scripts have failed on routes that have no topic.
    pub fn of_failures(topic: &Topic) -> Self {
        let (accepted, rejected) = (topic.clone(), topic.clone());
        Self { accepted, rejected, names_rejected: true, listed: Vec::new(), format: None, takes_events: true }
    }

    /// The topic and the rejected topic of a source's records.
    pub fn topics<'a>(&'a self, source: Option<&'a Source>) -> (&'a Topic, &'a Topic) {
        match source.and_then(|source| source.topics.as_ref()) {
            Some((own, rejected)) => (own, if self.names_rejected { &self.rejected } else { rejected }),
            None => (&self.accepted, &self.rejected),
        }
    }
}

/// How a request stands when it is committed.
pub struct Ending<'a> {
    /// Absent if only what scripts have sent is to be committed.
    pub recording: Option<&'static Recording>,
    pub view: View<'a>,
    pub policy: Policy<'a>,
    pub treatment: Treatment,
    pub refusal: Option<Refusal>,
    pub script_error: Option<&'a str>,
    /// A script has failed, and the reply does not say so.
    pub has_hidden_failure: bool,
    /// The body is for PHP or an upstream, and may hold a password.
    pub is_for_app: bool,
    pub may_wait: bool,
}

impl Intake {
    /// The request's own records are committed at most once. What scripts send afterwards goes with the next call.
    pub fn commit(&mut self, store: &Store, ending: &Ending) -> Result<(), Unstored> {
        let loss = self.loss.as_ref().and_then(|loss| loss.get());
        let outcome = loss.map_or_else(|| self.write(store, ending), |refusal| Err(Unstored::Refused(refusal)));
        match outcome {
            Err(Unstored::MustWait(_)) => return outcome,
            Err(Unstored::Refused(_)) => self.note_loss(Refusal::JournalFull),
            Ok(()) => {}
        }
        if self.outbox.capacity() > 0 {
            self.outbox = Entries::default();
        }
        if self.state == State::Pending && ending.recording.is_some() {
            self.state = State::Committed;
        }
        outcome
    }

    fn write(&mut self, store: &Store, ending: &Ending) -> Result<(), Unstored> {
        let Ending { view, refusal, script_error, .. } = ending;
        let only_outbox = |intake: &Self| store.commit(0, |_| {}, &intake.outbox, ending.may_wait);
        let Some(recording @ &Recording { takes_events, .. }) = ending.recording else { return only_outbox(self) };
        let (consent, has_failed_script) = (view.identity.consent, script_error.is_some());
        let mut access = None;
        match verdict(Case { state: self.state, consent, takes_events, refusal: *refusal, has_failed_script }) {
            Verdict::OptedOut => return only_outbox(self).inspect(|()| store.opted_out.add(1)),
            Verdict::Nothing => return only_outbox(self),
            Verdict::Input if self.call.is_none() => {
                self.describe_request(recording, ending);
                self.batch.events.retain(|event| event.rejection.is_some());
                self.record_limit = usize::MAX;
            }
            Verdict::Events | Verdict::Input if self.batch.events.is_empty() => return only_outbox(self),
            Verdict::Events => self.take_in_edits(view),
            Verdict::Input => {
                self.take_in_edits(view);
                let mut input = if let Payload::Replaced(text) = &self.findings.payload {
                    text.clone()
                } else {
                    self.input.to_vec()
                };
                self.call.iter().for_each(|call| call.keys.hide(&mut input));
                self.batch.events =
                    vec![Rejection::new(Fault::ScriptError, script_error.unwrap_or_default(), &input).into()];
            }
            Verdict::Access => {
                if self.batch.events.is_empty() {
                    self.describe_request(recording, ending);
                }
                self.record_limit = usize::MAX;
                let status =
                    if *refusal == Some(Refusal::Abandoned) { CLIENT_CLOSED } else { view.reply.status.as_u16() };
                access = Some(Access { status, bytes: view.body_bytes(), duration: view.request.started.elapsed() });
            }
        }
        self.mask_events(ending.policy.privacy.mask(consent));
        let censor = Censor::new(ending.policy, view.request, view.identity, &self.findings);
        censor_rest(&mut self.batch, &censor);
        if let Some(format) = &recording.format {
            let (view, topic) = (View { censor: Some(&censor), ..*view }, recording.topics(self.source).0);
            write_lines(format, &view, topic, self.record_limit, &mut self.batch, &mut self.outbox)
                .map_err(Unstored::Refused)?;
        }
        self.write_records(store, recording, ending, &censor, access)
    }

    /// What was taken from the events must not outlive what scripts have changed in them.
    fn take_in_edits(&mut self, View { request, identity, .. }: &View) {
        if let (Some(rules), true) = (self.read_by, mem::take(&mut self.is_edited)) {
            let reads_senders = identity.consent == Consent::Full;
            Labeller { rules, arrival: request.time, reads_senders, enrichment: None }.label(&mut self.batch);
            self.findings.payload = Payload::Replaced(self.batch.to_json());
        }
        if identity.has_script_user {
            self.batch.events.iter_mut().flat_map(|event| &mut event.sender).for_each(|own| own.user = Box::default());
        }
    }

    /// Makes the batch of a request that carries no events.
    #[inline(never)]
    fn describe_request(&mut self, recording: &Recording, ending: &Ending) {
        let Ending { view: View { request, identity, .. }, treatment, .. } = ending;
        // A line in a `format` has no `params`, so none can keep it from being written.
        let query = if recording.format.is_some() { b"" } else { request.query() };
        self.batch = Batch { extra: mem::take(&mut self.batch.extra), ..beacon::params_only(query) };
        if let Some(error) = ending.script_error.filter(|_| ending.has_hidden_failure) {
            // The script may have been about to send an event.
            let body = Some(&request.body.bytes()[..]).filter(|body| !body.is_empty() && !ending.is_for_app);
            self.batch.events.push(Rejection::new(Fault::ScriptError, error, body.unwrap_or(request.query())).into());
        }
        // A query is too short for its hashes to need a bound.
        let _ = treatment.redact(&mut self.batch, usize::MAX);
        if let Some(enrichment) = treatment.enrichment(request.client, request.header(USER_AGENT), identity.consent) {
            enrichment.write_for_request(&mut self.batch.facts);
            self.batch.events[0].facts = 0..self.batch.facts.len();
        }
    }

    fn write_records(
        &self,
        store: &Store,
        recording: &Recording,
        ending: &Ending,
        censor: &Censor,
        access: Option<Access>,
    ) -> Result<(), Unstored> {
        let (view @ View { request, identity, .. }, batch) = (&ending.view, &self.batch);
        let ([headers, cookies], mut frame) = (&censor.extras(&request.head.headers), store.frame.borrow_mut());
        frame.set(&Envelope {
            request_id: request.id,
            time: request.time,
            ip: censor.settings_mask.address(request.client),
            method: request.head.method.as_str(),
            host: request.host(),
            path: &request.path,
            dialect: self.read_by.map(|rules| rules.dialect.name).filter(|name| *name != NATIVE.name).unwrap_or(""),
            source: self.source.map_or("", |source| &source.name),
            ua: request.header(USER_AGENT),
            referer: &censor.text(request.header(REFERER)),
            uuid: identity.visitor.as_bytes(),
            ssid: identity.session.as_bytes(),
            ucid: &identity.user,
            new_visitor: identity.visitor.novelty(),
            new_session: identity.session.novelty(),
            params: &censor.text(batch.slice(&batch.params)),
            params_repeated: &censor.text(batch.slice(&batch.params_repeated)),
            headers,
            cookies,
            access,
        });
        let (accepted, rejected) = recording.topics(self.source);
        let records = || batch.records(accepted, rejected);

        let (mut payloads, mut size) = (0, 0);
        for record in records() {
            let length = frame.pieces(&record, |pieces| pieces.iter().map(|piece| piece.len()).sum());
            payloads += length;
            size += journal::entry_size(record.topic, key(view, &record), length);
        }
        if payloads > self.record_limit {
            return Err(Unstored::Refused(Refusal::RecordsTooLarge));
        }

        let time = request.time.as_millisecond();
        let fill = |commit: &mut journal::Commit| {
            for record in records() {
                let kind = if matches!(record.content, record::Content::Rejected(_)) {
                    Kind::Rejected
                } else {
                    Kind::Accepted
                };
                frame.pieces(&record, |pieces| {
                    commit.push(record.topic, key(view, &record), time, pieces);
                    store.tap.borrow_mut().offer(kind, time, record.topic, pieces);
                });
            }
        };
        store
            .commit(size, fill, &self.outbox, ending.may_wait)
            .inspect(|()| store.count(batch, self.source, &self.outbox))
    }
}

/// Replaces the accepted events with lines in the outbox, of `limit` bytes at most.
#[inline(never)]
fn write_lines(
    format: &Template,
    view: &View,
    topic: &Topic,
    limit: usize,
    batch: &mut Batch,
    outbox: &mut Entries,
) -> Result<(), Refusal> {
    let (limit, time) = (limit.saturating_add(outbox.size()), view.request.time.as_millisecond());
    let (Batch { text, events, .. }, mut is_wanted) = (batch, true);
    for event in events.iter_mut().filter(|event| event.rejection.is_none() && !event.is_dropped) {
        if mem::replace(&mut is_wanted, format.is_per_event()) {
            let view = &View { sender: event.sender.as_deref(), ..*view };
            let [key, ..] = view.identity.ids_of(view.sender);
            let topic = event.topic().unwrap_or(topic);
            outbox.push(Entry { topic, key, time, payload: &format.render(view, &text[event.json.clone()]) });
        }
        if outbox.size() > limit {
            return Err(Refusal::RecordsTooLarge);
        }
        event.is_dropped = true;
    }
    Ok(())
}

fn key<'a>(view: &View<'a>, record: &Record<'a>) -> &'a [u8] {
    view.identity.ids_of(record.sender)[0]
}
