//! The header_filter phase: cookies, CORS and the route's own headers. It runs once, before the head is sent.

use bytes::Bytes;
use hyper::Method;
use hyper::header::{ALLOW, CONTENT_LENGTH, RETRY_AFTER};

use super::exchange::{Exchange, Stage};
use super::gzip::Gzip;
use crate::beacon::cors;
use crate::beacon::identity::Mode;
use crate::request::Refusal;

/// `is_whole` says that the reply holds all of its body.
pub fn run(exchange: &mut Exchange, is_whole: bool) -> Result<(), Refusal> {
    let (true, Some(route)) = (exchange.enter(Stage::HeadFiltered), exchange.route) else { return Ok(()) };
    if exchange.refusal.is_some() {
        // A script may add headers to a refusal, but no client may take one for a success.
        let status = exchange.reply.status;
        exchange.run_now(route.lua.header_filter)?;
        exchange.reply.status = status;
        return Ok(());
    }
    add_own_headers(exchange);
    let was_success = exchange.reply.status.as_u16() < 400;
    if exchange.run_now(route.lua.header_filter)? && was_success {
        exchange.judge_by_status();
    }
    let has_body_filter = route.lua.body_filter.is_some();
    if has_body_filter {
        exchange.reply.headers.remove(CONTENT_LENGTH);
    }
    if route.gzip && exchange.request.depth == 0 {
        let whole_length = (is_whole && !has_body_filter).then_some(exchange.reply.body.len() as u64);
        let length = exchange.reply.declared_length().or(whole_length);
        exchange.outlet.gzip = Gzip::start(&exchange.request, &mut exchange.reply, length);
    }
    Ok(())
}

/// On an error, replaces the reply, or breaks it off if its head is out. The client is told of failure either way.
pub fn refuse_on_error(exchange: &mut Exchange, outcome: Result<(), Refusal>) {
    let Err(refusal) = outcome else { return };
    (exchange.refusal, exchange.outlet.gzip) = (Some(refusal), None);
    if exchange.outlet.is_unsent() {
        exchange.reply = refusal.into();
        exchange.intake.refuse(refusal, &mut exchange.request, &mut exchange.reply);
        add_own_headers(exchange);
    } else {
        exchange.reply.body = Bytes::new();
        exchange.outlet.close();
    }
}

/// A refusal gets only what lets the client understand it. With no cookie, its retry is still a first visit.
fn add_own_headers(exchange: &mut Exchange) {
    let Exchange { worker, route, home, request, identity, intake, reply, refusal, .. } = exchange;
    if *refusal == Some(Refusal::MethodNotAllowed) {
        reply.headers.insert(ALLOW, worker.site.router.allowed_methods(request));
    }
    match refusal {
        Some(Refusal::JournalFull) => _ = reply.headers.insert(RETRY_AFTER, worker.store.retry_after().into()),
        Some(Refusal::RateLimited) => _ = reply.headers.insert(RETRY_AFTER, (intake.wait.as_secs() + 1).into()),
        _ => {}
    }
    // A page that cannot read a refusal takes it for a network error, and retries. With no route, it may be a beacon.
    if intake.purpose().is_some() || route.is_none() {
        cors::allow(&request.head.method, &request.head.headers, reply);
    }
    let (None, Some(route), Some(home)) = (refusal, route, home) else { return };
    for (name, value) in &route.headers {
        reply.headers.insert(name, value.clone());
    }
    if home.identity == Mode::Set && request.head.method != Method::OPTIONS {
        worker.cookies.set(identity, request, &mut reply.headers);
    }
}
