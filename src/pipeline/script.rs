//! Runs a Lua handler that may wait, and carries out what it asks for.

use std::mem;

use super::exchange::{Exchange, Halt};
use super::{header_filter, log, output};
use crate::lua::{Handler, Phase, Step};
use crate::request::Refusal;

pub async fn run(exchange: &mut Exchange, handler: Option<Handler>) -> Result<(), Halt> {
    match handler {
        // Boxed, so that a request without Lua does not carry the room for this.
        Some(handler) => Box::pin(drive(exchange, handler)).await,
        None => Ok(()),
    }
}

async fn drive(exchange: &mut Exchange, handler: Handler) -> Result<(), Halt> {
    let lua = exchange.worker.lua();
    let mut step = lua.run(&mut exchange.scope(), handler).await;
    while matches!(step, Step::Flush | Step::Eof) {
        take_output(exchange);
        exchange.judge_by_status();
        let sent = if step == Step::Eof { end_reply(exchange).await } else { output::flush(exchange).await.map(drop) };
        header_filter::refuse_on_error(exchange, sent);
        // A script whose client has left runs on, as in nginx.
        if sent.is_err_and(|refusal| refusal != Refusal::Abandoned) {
            return Err(Halt::Answered);
        }
        step = lua.resume(&mut exchange.scope(), sent.is_ok()).await;
    }

    let has_output = exchange.scope().context.has_output;
    match step {
        Step::Redirected => return Err(Halt::Redirected),
        Step::Failed => return Err(Halt::Failed),
        Step::Refused(refusal) => return Err(refusal.into()),
        Step::Exit(-1 | 408 | 444 | 499) => exchange.hang_up(),
        Step::Exit(status @ 201..) if !has_output => {
            exchange.reply.set_status_page(status);
            take_output(exchange);
        }
        Step::Done | Step::Exit(..=199) if !has_output && handler.phase != Phase::Content => return Ok(()),
        _ => take_output(exchange),
    }
    exchange.judge_by_status();
    Err(Halt::Answered)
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

/// `ngx.eof()`: the records so far are committed, because the reply is about to be complete.
async fn end_reply(exchange: &mut Exchange) -> Result<(), Refusal> {
    output::complete(exchange)?;
    log::commit(exchange, log::Extent::All).await?;
    output::finish(exchange);
    Ok(())
}
