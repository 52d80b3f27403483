//! The header_filter phase: cookies, CORS and the route's own headers. It runs once, before the head is sent.

use std::mem;

use hyper::Method;
use hyper::header::{ALLOW, CONTENT_LENGTH};

use super::gzip::Gzip;
use super::route::Content;
use super::{Exchange, script};
use crate::beacon::cors;
use crate::beacon::identity::Mode;
use crate::request::Refusal;

/// `is_whole` says that the reply holds all of its body.
pub fn run(exchange: &mut Exchange, is_whole: bool) -> Result<(), Refusal> {
    let (false, Some(route)) = (mem::replace(&mut exchange.is_filtered, true), exchange.route) else { return Ok(()) };
    if let Some(refusal) = exchange.refusal {
        // A script may add headers to a refusal, but no client may take one for a success.
        script::run_now(exchange, route.lua.header_filter)?;
        exchange.reply.status = refusal.status();
        return Ok(());
    }
    add_own_headers(exchange);
    script::run_now(exchange, route.lua.header_filter)?;
    let has_body_filter = route.lua.body_filter.is_some();
    if has_body_filter {
        exchange.reply.headers.remove(CONTENT_LENGTH);
    }
    if route.gzip && exchange.request.depth == 0 {
        let whole_length = (is_whole && !has_body_filter).then_some(exchange.reply.body.len() as u64);
        let length = exchange.reply.declared_length().or(whole_length);
        exchange.gzip = Gzip::start(&exchange.request, &mut exchange.reply, length);
    }
    Ok(())
}

/// A refusal gets only what lets the client understand it. With no cookie, its retry is still a first visit.
pub fn add_own_headers(exchange: &mut Exchange) {
    let Exchange { worker, route, request, identity, reply, refusal, .. } = exchange;
    if *refusal == Some(Refusal::MethodNotAllowed) {
        reply.headers.insert(ALLOW, worker.site.router.allowed_methods(request));
    }
    let Some(route) = route else { return };
    // A beacon that a script has redirected still needs its CORS headers and its cookies.
    let beacon_route = exchange.beacon_route.unwrap_or(route);
    if matches!(beacon_route.content, Content::Beacon(_)) && *refusal != Some(Refusal::OriginNotAllowed) {
        cors::allow(&request.head.method, &request.head.headers, reply);
    }
    if refusal.is_none() {
        for (name, value) in &route.headers {
            reply.headers.insert(name, value.clone());
        }
        if beacon_route.identity == Mode::Set
            && !worker.site.privacy.cookieless
            && request.head.method != Method::OPTIONS
        {
            worker.cookies.set(identity, request.time, &mut reply.headers);
        }
    }
}
