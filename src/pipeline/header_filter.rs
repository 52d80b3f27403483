//! The header_filter phase: cookies, CORS and the route's own headers. It runs once, before the head is sent.

use bytes::Bytes;
use hyper::Method;
use hyper::header::{ALLOW, CONTENT_LENGTH, RETRY_AFTER};

use super::exchange::{Exchange, Stage};
use super::gzip::Gzip;
use crate::beacon::cors;
use crate::beacon::identity::Mode;
use crate::request::Refusal;
use crate::variables::View;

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
    let errors_status = exchange.detour.and_then(|detour| detour.status);
    if !exchange.reply.is_status_page || exchange.reply.status.is_success() {
        exchange.reply.status = errors_status.unwrap_or(exchange.reply.status);
    }
    add_own_headers(exchange);
    let was_success = exchange.reply.status.as_u16() < 400;
    if exchange.run_now(route.lua.header_filter)? && was_success {
        exchange.judge_by_status();
    }
    // Whatever the page and its script have done, a client that sent events must learn that they were not taken.
    if let Some(status) = errors_status.filter(|_| exchange.intake.purpose().is_some()) {
        exchange.reply.status = status;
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
#[inline]
pub fn refuse_on_error(exchange: &mut Exchange, outcome: Result<(), Refusal>) {
    if let Err(refusal) = outcome {
        refuse(exchange, refusal);
    }
}

#[cold]
fn refuse(exchange: &mut Exchange, refusal: Refusal) {
    (exchange.refusal, exchange.outlet.gzip) = (Some(refusal), None);
    if exchange.outlet.is_unsent() {
        word_refusal(exchange, refusal);
        add_own_headers(exchange);
    } else {
        exchange.reply.body = Bytes::new();
        exchange.outlet.close();
    }
}

/// Makes the reply for a refusal, with what lets the client understand it.
pub fn word_refusal(Exchange { worker, request, intake, reply, .. }: &mut Exchange, refusal: Refusal) {
    *reply = refusal.into();
    intake.refuse(refusal, request, reply);
    match refusal {
        Refusal::MethodNotAllowed => _ = reply.headers.insert(ALLOW, worker.gateway.router.allowed_methods(request)),
        Refusal::JournalFull => _ = reply.headers.insert(RETRY_AFTER, worker.store.retry_after().into()),
        Refusal::RateLimited => _ = reply.headers.insert(RETRY_AFTER, (intake.wait.as_secs() + 1).into()),
        _ => {}
    }
}

fn add_own_headers(exchange: &mut Exchange) {
    let Exchange { worker, route, home, request, identity, intake, values, reply, refusal, detour, .. } = exchange;
    // A page that cannot read a refusal takes it for a network error, and retries. With no route, it may be a beacon.
    if intake.purpose().is_some() || route.is_none() {
        cors::allow(&request.head.method, &request.head.headers, reply);
    }
    let (Some(route), Some(home)) = (route, home) else { return };
    if !route.headers.is_empty() {
        let write = route.headers.prepare(&View::new(request, reply, identity, values), refusal.is_some());
        write(&mut reply.headers);
    }
    // With no cookie, the retry of a request that failed is still a first visit.
    let has_failed = refusal.is_some() || detour.is_some_and(|detour| detour.refusal.is_some());
    if home.identity == Mode::Set && request.head.method != Method::OPTIONS && !has_failed {
        worker.cookies.set(identity, request, &mut reply.headers);
    }
}
