//! Runs a route's Lua handlers, and carries out what they ask for.

use std::mem;

use bytes::BufMut;
use futures_util::future::LocalBoxFuture;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE};
use jiff::Timestamp;

use super::exchange::Flushed;
use super::route::Content;
use super::{Exchange, Halt, Worker, content, log, respond};
use crate::lua::{Captured, Context, Handler, Outbox, Phase, Services, Step};
use crate::request::{Refusal, Reply, Request};
use crate::units::MIB;

const MAX_CAPTURED: usize = 64 * MIB;

/// Runs a handler that may wait, if there is one.
pub async fn run(exchange: &mut Exchange, handler: Option<Handler>) -> Result<(), Halt> {
    match handler {
        // Boxed, so that a request without Lua does not carry the room for this.
        Some(handler) if !exchange.has_failed_script() => Box::pin(drive(exchange, handler)).await,
        _ => Ok(()),
    }
}

async fn drive(exchange: &mut Exchange, handler: Handler) -> Result<(), Halt> {
    let lua = exchange.worker.lua();
    let mut step = lua.run(&mut exchange.scope(), handler).await;
    while matches!(step, Step::Flush | Step::Eof) {
        take_output(exchange);
        let sent = if step == Step::Eof { end_reply(exchange) } else { exchange.flush().await.map(|_: Flushed| ()) };
        if let Err(refusal) = sent {
            exchange.refuse(refusal);
            // A script whose client has left runs on, as in nginx.
            if refusal != Refusal::Abandoned {
                return Err(Halt::Answered);
            }
        }
        step = lua.resume(&mut exchange.scope(), sent.is_ok()).await;
    }

    let has_output = exchange.scope().context.has_output;
    match step {
        Step::Redirected => return Err(Halt::Redirected),
        // A beacon keeps its GIF, because its input is kept and a retry would fail alike.
        Step::Failed if exchange.beacon_route.is_some() && exchange.is_unsent() => {
            (exchange.reply, exchange.scope().context.output_ends) = (Reply::default(), Vec::new());
            if let Some(Content::Beacon(beacon)) = exchange.beacon_route.map(|route| &route.content) {
                content::answer_beacon(beacon, exchange)?;
            }
            return Err(Halt::Answered);
        }
        Step::Failed => return Err(Refusal::ScriptFailed.into()),
        Step::Refused(refusal) => return Err(refusal.into()),
        Step::Exit(-1 | 408 | 444 | 499) => exchange.hang_up(),
        Step::Exit(status @ 201..) if !has_output => {
            set_status(&mut exchange.reply, status);
            take_output(exchange);
        }
        Step::Done | Step::Exit(..=199) if !has_output && handler.phase != Phase::Content => return Ok(()),
        _ => take_output(exchange),
    }
    exchange.is_denied = exchange.reply.status.as_u16() >= 400;
    Err(Halt::Answered)
}

/// Runs a handler of a phase that cannot wait, if there is one. Returns whether it ran to its end.
pub fn run_now(exchange: &mut Exchange, handler: Option<Handler>) -> Result<bool, Refusal> {
    let Some(handler) = handler else { return Ok(false) };
    match exchange.worker.lua().run_now(&mut exchange.scope(), handler) {
        Step::Failed if exchange.beacon_route.is_some() => return Ok(false),
        Step::Failed => return Err(Refusal::ScriptFailed),
        Step::Exit(-1 | 444) => exchange.hang_up(),
        Step::Exit(status @ 201..) => set_status(&mut exchange.reply, status),
        _ => {}
    }
    Ok(true)
}

fn take_output(exchange: &mut Exchange) {
    let mut scope = exchange.scope();
    if !scope.context.has_output {
        scope.begin_output();
    }
    let output = mem::take(&mut scope.context.output);
    if exchange.route().lua.body_filter.is_none() {
        exchange.scope().context.output_ends.clear();
    }
    let reply = &mut exchange.reply;
    reply.body = if reply.body.is_empty() { output } else { [&reply.body[..], &output].concat() }.into();
}

/// What `ngx.exit` answers when nothing has been printed.
fn set_status(reply: &mut Reply, status: i32) {
    reply.status = u16::try_from(status)
        .ok()
        .and_then(|status| status.try_into().ok())
        .unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    reply.body.clear();
    reply.headers.remove(CONTENT_LENGTH);
    if status > 300 && status != 304 {
        reply.body = format!("{}\n", reply.status).into();
        reply.set(CONTENT_TYPE, "text/plain");
    }
}

/// `ngx.eof()`: the records so far are committed, because the reply is about to be complete.
fn end_reply(exchange: &mut Exchange) -> Result<(), Refusal> {
    exchange.is_denied = exchange.reply.status.as_u16() >= 400;
    exchange.complete()?;
    log::commit(exchange)?;
    exchange.finish();
    Ok(())
}

impl Services for Worker {
    fn capture(&'static self, request: Request, context: Context) -> LocalBoxFuture<'static, Captured> {
        Box::pin(async move {
            let Ok(response) = respond(self, request, Some(Box::new(context))).await else {
                return Captured { reply: Refusal::ScriptFailed.into(), is_truncated: true };
            };
            let ((mut head, mut body), mut bytes) = (response.into_parts(), Vec::new());
            let mut hold = self.buffers.hold();
            let is_truncated = loop {
                match body.frame().await {
                    Some(Ok(frame)) if bytes.len() < MAX_CAPTURED && hold.resize(bytes.capacity()).is_ok() => {
                        frame.into_data().into_iter().for_each(|part| bytes.put(part))
                    }
                    end => break end.is_some(),
                }
            };
            head.headers.remove(CONNECTION);
            Captured { reply: Reply { status: head.status, headers: head.headers, body: bytes.into() }, is_truncated }
        })
    }

    fn commit(&self, outbox: &Outbox) -> bool {
        self.store(0, |_| {}, outbox, Timestamp::now().as_millisecond()).is_ok()
    }
}
