//! Takes a reply through the filters to its outlet. No success leaves before the request's events are committed.

use std::mem;

use hyper::header::{CONNECTION, CONTENT_LENGTH, HeaderValue, UPGRADE};
use hyper::{Method, Response, Version};

use super::exchange::{Exchange, Stage};
use super::{body_filter, header_filter, log};
use crate::request::{Backlog, Refusal};

#[derive(PartialEq)]
pub enum Flushed {
    WantsMore,
    /// The head allows no more of a body than there is already.
    IsComplete,
}

/// Sends the head and the body so far, waiting while the client is behind.
pub async fn flush(exchange: &mut Exchange) -> Result<Flushed, Refusal> {
    header_filter::run(exchange, false)?;
    if exchange.outlet.is_unsent() && is_bodiless(exchange) {
        return Ok(Flushed::IsComplete);
    }
    body_filter::run(exchange, false)?;
    if exchange.outlet.is_closed() {
        return Err(Refusal::Abandoned);
    }
    // Whatever would complete the reply waits for the log phase.
    let length = length(exchange);
    if length.is_some_and(|length| exchange.outlet.streamed + exchange.reply.body.len() as u64 >= length) {
        return Ok(Flushed::IsComplete);
    }
    if exchange.outlet.is_unsent() {
        log::commit(exchange, log::Extent::Events).await?;
        let head = take_head(exchange);
        exchange.outlet.start(head, length, &exchange.request.link);
    }
    if !exchange.reply.body.is_empty() {
        exchange.outlet.send_part(mem::take(&mut exchange.reply.body), &exchange.request.link)?;
        // While it waits for the client, all that it holds can be evicted with the connection.
        exchange.request.hold.set(0);
        let backlog = Backlog::new(&exchange.request.link, exchange.size());
        // An HTTP/2 client can stall a stream without stalling its socket.
        let has_room = tokio::time::timeout(exchange.worker.gateway.send_timeout, exchange.outlet.has_room()).await;
        drop(backlog);
        exchange.request.hold.set(exchange.size());
        has_room.is_ok_and(|has_room| has_room).then_some(()).ok_or(Refusal::Abandoned)?;
    }
    Ok(Flushed::WantsMore)
}

/// The content has no more to say: the filters see what is left of the reply.
pub fn complete(exchange: &mut Exchange) -> Result<(), Refusal> {
    if !exchange.has_reached(Stage::BodyFiltered) {
        header_filter::run(exchange, true)?;
        exchange.enter(Stage::BodyFiltered);
        body_filter::run(exchange, true)?;
        seal(exchange);
    }
    Ok(())
}

/// Hands the rest of the reply to the connection.
pub fn finish(exchange: &mut Exchange) {
    // A stalled upload gets no reply, because SDKs delete a batch on 408 and retry after a broken connection.
    let is_answered = exchange.refusal != Some(Refusal::BodyTimeout);
    let head = (is_answered && exchange.outlet.is_unsent()).then(|| take_head(exchange));
    exchange.outlet.finish(head, mem::take(&mut exchange.reply.body), &exchange.request.link);
}

/// Makes what is left of the body final: compressed, and true to the length that the head gives.
fn seal(exchange: &mut Exchange) {
    let (is_bodiless, length) = (is_bodiless(exchange), length(exchange));
    let Exchange { reply, outlet, .. } = exchange;
    if outlet.is_unsent() && is_bodiless && (outlet.gzip.is_some() || reply.headers.contains_key(CONTENT_LENGTH)) {
        return reply.body.clear();
    }
    if let Some(mut gzip) = outlet.gzip.take() {
        reply.body = gzip.compress(&reply.body, true);
    }
    if let Some(length) = length {
        reply.body.truncate(usize::try_from(length.saturating_sub(outlet.streamed)).unwrap_or(usize::MAX));
        if outlet.is_unsent() && (reply.body.len() as u64) < length {
            reply.headers.remove(CONTENT_LENGTH);
        }
    }
}

fn length(exchange: &Exchange) -> Option<u64> {
    exchange.outlet.promised_length().unwrap_or_else(|| exchange.reply.declared_length())
}

fn is_bodiless(exchange: &Exchange) -> bool {
    exchange.request.head.method == Method::HEAD || exchange.reply.has_bodiless_status()
}

/// The reply's head, with what it says of the connection.
fn take_head(exchange: &mut Exchange) -> Response<()> {
    // A script may read the headers after they have gone.
    let is_read_later = exchange.script.is_some() && !exchange.has_reached(Stage::Logged);
    let (Exchange { worker, request, reply, .. }, mut head) = (exchange, Response::new(()));
    *head.status_mut() = reply.status;
    *head.headers_mut() = if is_read_later { reply.headers.clone() } else { mem::take(&mut reply.headers) };
    // A filter or a refusal may have taken the place of an upstream's 101.
    if request.link.tunnel.borrow_mut().take_if(|_| !head.status().is_informational()).is_some() {
        [CONNECTION, UPGRADE].iter().for_each(|name| drop(head.headers_mut().remove(name)));
    }
    let body = request.dropped_body.as_deref_mut().unwrap_or(&mut request.body);
    let has_unread_body = body.is_unread();
    request.link.has_unread_input.set(has_unread_body);
    request.link.ends_replies_by_closing.set(request.head.version == Version::HTTP_10);
    if request.head.version == Version::HTTP_2 {
        body.discard(&request.link);
    } else if has_unread_body || worker.is_draining.get() && !head.status().is_informational() {
        head.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    head
}
