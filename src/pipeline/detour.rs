//! Sends a request that has failed on to its route's error page.

use hyper::header::{self, HeaderName};
use hyper::{Method, StatusCode};

use super::error_pages::{ErrorPage, Shown};
use super::exchange::{Detour, Exchange};
use super::header_filter;
use crate::content::Jump;
use crate::intake::State;
use crate::request::Refusal;
use crate::variables::View;

/// They were meant for what was asked for, and would give a part of the page, or none.
const CONDITIONS: [HeaderName; 5] =
    [header::RANGE, header::IF_MATCH, header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE, header::IF_UNMODIFIED_SINCE];

/// Returns whether the route is to be chosen again. An error on the way to the page gets no second one.
pub fn take(exchange: &mut Exchange, outcome: Result<(), Refusal>) -> bool {
    let status = match outcome {
        Ok(()) if exchange.reply.is_status_page => exchange.reply.status,
        Ok(()) | Err(Refusal::Abandoned | Refusal::BodyTimeout) => return false,
        Err(refusal) => refusal.status(),
    };
    let page = exchange.route.and_then(|route| route.error_pages.get(status));
    page.filter(|_| exchange.detour.is_none() && exchange.outlet.is_unsent())
        .is_some_and(|page| turn_to(exchange, page, status, outcome.err()))
}

fn turn_to(exchange: &mut Exchange, page: &ErrorPage, status: StatusCode, refusal: Option<Refusal>) -> bool {
    refusal.inspect(|&refusal| header_filter::word_refusal(exchange, refusal));
    let Exchange { request, reply, identity, values, intake, script, .. } = exchange;
    let Some(destination) = page.jump.resolve(&View::new(request, reply, identity, values)) else { return false };
    destination.send(request);
    if matches!(page.jump, Jump::Path { .. }) {
        request.head.method = if request.head.method == Method::HEAD { Method::HEAD } else { Method::GET };
        request.drop_body();
    }
    let status = match page.shown {
        Shown::TheErrors => Some(status),
        Shown::Fixed(status) => Some(status),
        Shown::ThePages => None,
    };
    if status.is_some() {
        CONDITIONS.iter().for_each(|name| drop(request.head.headers.remove(name)));
    }
    if page.shown == Shown::TheErrors && status.is_some_and(|status| status.as_u16() >= 400) {
        // The client will know that its events were not taken.
        intake.set_state(State::Committed);
    }
    (reply.status, reply.body, reply.is_status_page) = Default::default();
    [header::CONTENT_TYPE, header::CACHE_CONTROL].iter().for_each(|name| drop(reply.headers.remove(name)));
    script.iter_mut().for_each(|context| context.forget_output());
    exchange.detour = Some(Detour { status, refusal: refusal.filter(|_| page.shown == Shown::TheErrors) });
    true
}
