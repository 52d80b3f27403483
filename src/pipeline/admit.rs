//! Identifies the visitor, and reads the body and its events. This comes before any script, so that the events are
//! recorded even if a script ends the request early.

use hyper::header::USER_AGENT;

use super::exchange::Exchange;
use super::worker::Worker;
use crate::beacon::dialect::Purpose;
use crate::beacon::identity::{Id, Identity, Mode};
use crate::beacon::privacy::Consent;
use crate::content::BodyHandling;
use crate::intake::State;
use crate::request::{Refusal, Request};

/// A shorter body is read first, so that it can be sent twice.
const STREAMED_FROM: u64 = 16 * 1024;

pub async fn run(exchange: &mut Exchange) -> Result<(), Refusal> {
    let (route, Exchange { worker, request, identity, intake, .. }) = (exchange.route(), exchange);
    let rules = route.content.rules();
    if route.shows_headers && !request.has_vetted_headers {
        request.drop_odd_headers(worker.gateway.underscores_in_headers);
    }
    let needs_identity = rules.is_none_or(|rules| intake.open(rules, request));
    // As in nginx, a subrequest is not asked again whether it may pass.
    if request.depth == 0 && !route.clients.admits(request) {
        return Err(Refusal::Forbidden);
    }
    // A redirect or a subrequest keeps the ids that have been made.
    if identity.visitor.novelty().is_none() && !intake.has_read_events() {
        let earlier = std::mem::replace(
            identity,
            identify(worker, request, if needs_identity { route.identity } else { Mode::Off }),
        );
        if !earlier.user.is_empty() {
            identity.user = earlier.user;
        }
    }
    let checks_origin =
        rules.is_some_and(|rules| rules.checks_origin) && !matches!(intake.purpose(), Some(Purpose::Link(_)));
    if checks_origin && !worker.gateway.privacy.allows_origin(&request.head.headers) {
        return Err(Refusal::OriginNotAllowed);
    }
    let limits = route.body_limits(worker.gateway.body_timeout);
    match (route.body, request.body.announced_length()) {
        (BodyHandling::Streamed, Some(length)) if length > limits.max_body as u64 => return Err(Refusal::BodyTooLarge),
        (BodyHandling::Streamed, None | Some(STREAMED_FROM..)) => {}
        _ if request.body.is_unread() || request.body.length() > 0 => Box::pin(request.read_body(limits)).await?,
        _ => {}
    }
    match rules.map(|rules| intake.take_over(rules, request, identity)) {
        Some(Some(taken)) => taken?,
        Some(None) => intake.read(request, identity, worker.gateway.treatment(), route.is_scripted).await?,
        None => {}
    }
    intake.set_state(route.lua.rewrite.or(route.lua.access).map_or(State::Pending, |_| State::AwaitingScript));
    Ok(())
}

fn identify(worker: &Worker, request: &Request, mode: Mode) -> Identity {
    let (privacy, headers) = (&worker.gateway.privacy, &request.head.headers);
    let consent = privacy.consent(headers);
    if consent != Consent::Full || mode == Mode::Off {
        return Identity { consent, is_cookieless: privacy.cookieless, ..Identity::default() };
    }
    if !privacy.cookieless {
        return worker.cookies.identify(headers, mode);
    }
    let visitor = privacy.daily_visitor(request.client, request.header(USER_AGENT), request.time);
    Identity { visitor: visitor.map(Id::derived).unwrap_or_default(), is_cookieless: true, ..Identity::default() }
}
