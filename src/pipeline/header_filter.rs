//! The header_filter phase: cookies, CORS and the route's own headers. It runs once, before the head is sent.

use std::mem;

use hyper::Method;
use hyper::header::ALLOW;

use super::Exchange;
use super::gzip::Gzip;
use super::route::Content;
use crate::beacon::cors;
use crate::beacon::identity::Mode;
use crate::request::Refusal;

/// `is_whole` says that the reply holds all of its body.
pub fn run(exchange: &mut Exchange, is_whole: bool) -> Result<(), Refusal> {
    if !mem::replace(&mut exchange.is_filtered, true) && exchange.refusal.is_none() {
        add_own_headers(exchange);
        if exchange.route().gzip {
            let length = exchange.reply.declared_length().or(is_whole.then_some(exchange.reply.body.len() as u64));
            exchange.gzip = Gzip::start(&exchange.request, &mut exchange.reply, length);
        }
    }
    if is_whole {
        exchange.seal();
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
    if matches!(route.content, Content::Beacon(_)) {
        cors::allow(&request.head.method, &request.head.headers, reply);
    }
    if refusal.is_none() {
        for (name, value) in &route.headers {
            reply.headers.insert(name, value.clone());
        }
        if route.identity == Mode::Set && request.head.method != Method::OPTIONS {
            worker.cookies.set(identity, request.time, &mut reply.headers);
        }
    }
}
