//! Counts a request that has ended, and shows it in the tail if it was turned down.

use hyper::header::{ORIGIN, USER_AGENT};
use serde_json::json;

use super::exchange::Exchange;
use crate::intake::State;
use crate::tail::Kind;

pub fn run(exchange: &Exchange) {
    let Exchange { worker, request, identity, reply, refusal, .. } = exchange;
    worker.count(reply.status, *refusal);
    worker.latency.add(request.started.elapsed());
    let (status, error, detail) = match refusal {
        Some(refusal) => (refusal.status(), refusal.label(), refusal.message().trim_end()),
        None if matches!(exchange.intake.state(), State::AwaitingScript | State::Denied) => {
            (reply.status, "denied", "A script turned it down.")
        }
        None => return,
    };
    // The query is left out, because it may hold a write key.
    let text = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(500)]).into_owned();
    let summary = json!({
        "status": status.as_u16(),
        "error": error,
        "detail": detail,
        "ip": worker.site.privacy.address(request.client, identity.consent),
        "method": request.head.method.as_str(),
        "host": text(request.host()),
        "path": text(&request.path),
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
