//! Counts a request that has ended, and shows it in the tail if it was turned down.

use std::time::Instant;

use hyper::StatusCode;
use hyper::header::{ORIGIN, USER_AGENT};
use serde_json::json;

use super::exchange::Exchange;
use crate::beacon::privacy::Consent;
use crate::intake::State;
use crate::tail::Kind;
use crate::variables::Censor;

const MAX_QUERY: usize = 4096;

pub fn run(exchange: &Exchange) {
    let Exchange { worker, request, reply, intake, outlet, .. } = exchange;
    let refusal = exchange.refusal.or(exchange.detour.and_then(|detour| detour.refusal));
    worker.count(reply.status, refusal);
    worker.latency.add(outlet.finished.unwrap_or_else(Instant::now) - request.started);
    match refusal {
        Some(refusal) => show(exchange, refusal.status(), refusal.label(), refusal.message().trim_end()),
        None if matches!(intake.state(), State::AwaitingScript | State::Denied) => {
            show(exchange, reply.status, "denied", "A script turned it down.");
        }
        None => {}
    }
}

#[cold]
fn show(Exchange { worker, request, identity, intake, .. }: &Exchange, status: StatusCode, error: &str, detail: &str) {
    let censor = Censor::new(worker.gateway.policy(), request, identity, &intake.findings);
    let text = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(500)]).into_owned();
    // Only on a route that takes events is it known where a query has its write key.
    let is_shown = intake.purpose().is_some() && identity.consent != Consent::OptedOut;
    let query = is_shown.then(|| censor.raw(censor.query(request))).filter(|query| !query.is_empty());
    // A visitor that was made for this request is one that nobody can search for.
    let is_known = is_shown && (identity.named.is_some() || identity.visitor.novelty() == Some(false));
    let summary = json!({
        "status": status.as_u16(),
        "error": error,
        "detail": detail,
        "ip": censor.mask.address(request.client),
        "method": request.head.method.as_str(),
        "host": text(request.host()),
        "path": text(&request.path),
        "query": query.map(|query| String::from_utf8_lossy(&query[..query.len().min(MAX_QUERY)]).into_owned()),
        "source": intake.source().map(|source| &source.name).filter(|name| !name.is_empty()),
        "uuid": is_known.then(|| text(identity.ids()[0])),
        "origin": text(request.header(ORIGIN)),
        "ua": text(request.header(USER_AGENT)),
    });
    worker.store.tap.borrow_mut().offer(
        Kind::Refused,
        request.time.as_millisecond(),
        "",
        &[summary.to_string().as_bytes()],
    );
}
