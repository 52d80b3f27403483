//! Reads a request's events, and decides whose they are and whether their source may send them.

use std::mem;

use bytes::Bytes;
use hyper::Method;

use super::job::{Job, Read, Treatment};
use super::{Intake, Rules, State, labels};
use crate::beacon::dialect::Purpose;
use crate::beacon::identity::Identity;
use crate::beacon::{Batch, Decoded};
use crate::request::{Edit, Refusal, Request};
use crate::variables::Payload;

impl Intake {
    /// Reads the request's events by the rules that it was last opened with. `is_scripted` says that the request may be
    /// read again.
    pub async fn read(
        &mut self,
        request: &mut Request,
        identity: &mut Identity,
        treatment: Treatment,
        is_scripted: bool,
    ) -> Result<(), Refusal> {
        request.edit = Edit::None;
        let has_events = !matches!(request.head.method, Method::HEAD | Method::OPTIONS);
        let Some(call) = self.call.as_mut().filter(|_| has_events) else { return Ok(()) };
        let (rules, purpose, consent) = (call.rules, call.endpoint.purpose, identity.consent);
        let decoder =
            rules.decoder(call.endpoint, treatment.privacy.mask(consent), treatment.privacy.redaction.is_on());
        let (client, arrival, record_limit) = (request.client, request.time, self.record_limit);
        let job = Job { rules, decoder, treatment, consent, client, arrival, record_limit };
        let mut batch = Batch::default();
        let Read { decoded: Decoded { stand_in, exposed, is_plain_form, .. }, record_limit, is_cookieless } =
            match job.run_if_small(request, &mut batch, &mut call.keys) {
                Some(read) => read?,
                None => Box::pin(job.run_off_worker(request, &mut batch, &mut call.keys)).await?,
            };
        self.findings.is_plain_form = is_plain_form && stand_in.is_none();
        if rules.dialect.keys.exist() {
            call.hide_keys(stand_in, request, is_scripted);
            request.edit = Edit::None;
        }
        if is_scripted && self.read_by.is_none() {
            let body = request.body.bytes();
            self.input = if body.is_empty() { Bytes::copy_from_slice(request.query()) } else { body.clone() };
        }
        if purpose == Purpose::Settings {
            batch = Batch::default();
        }
        batch.extra = mem::take(&mut self.batch.extra);
        self.batch = batch;
        (self.record_limit, self.findings.payload) = (record_limit, exposed.map_or(Payload::AsSent, Payload::Replaced));
        if is_cookieless {
            identity.do_without_cookies();
        }
        self.accept(rules, request, identity)
    }

    /// Events that a script has sent on from another route stay as they are, and take this route's topics and source.
    /// `None` if no route has read events yet, or if this one speaks another dialect and must read them again.
    pub fn take_over(
        &mut self,
        rules: &'static Rules,
        request: &Request,
        identity: &mut Identity,
    ) -> Option<Result<(), Refusal>> {
        self.read_by.filter(|earlier| request.body.bytes().is_empty() || earlier.dialect.name == rules.dialect.name)?;
        rules
            .fields_for(&self.batch)
            .each(&mut self.batch, |event, found| event.mapped_topic = labels::mapped_topic(rules, found));
        Some(self.accept(rules, request, identity))
    }

    /// What the events say of their senders counts for more than cookies. Even for a refusal, the tail shows it.
    fn accept(&mut self, rules: &'static Rules, request: &Request, identity: &mut Identity) -> Result<(), Refusal> {
        self.read_by = Some(rules);
        let senders = || self.batch.events.iter().filter_map(|event| event.sender.as_ref());
        identity.withholds_address = senders().any(|sender| sender.withholds_address);
        identity.named = senders().find(|sender| !sender.visitor.is_empty()).cloned();
        if identity.named.is_some() {
            identity.drop_new_visitor();
        } else if !rules.dialect.needs_sessions {
            identity.drop_new_session();
        }
        self.check_source(rules, request).inspect_err(|_| self.set_state(State::Denied))
    }

    fn check_source(&mut self, rules: &'static Rules, request: &Request) -> Result<(), Refusal> {
        let Some(call) = self.call.as_ref().filter(|_| !rules.sources.all.is_empty()) else { return Ok(()) };
        let source = rules.sources.identify(&call.keys, request.time)?;
        // Events that are decoded again have already counted against the rate limit.
        if !self.source.replace(source).is_some_and(|earlier| std::ptr::eq(earlier, source)) {
            source
                .admit(self.batch.events.len())
                .map_err(|wait| self.wait = wait)
                .map_err(|()| Refusal::RateLimited)?;
        }
        Ok(())
    }
}
