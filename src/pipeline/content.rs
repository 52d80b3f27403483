//! The content phase: a script or the route's content says what the reply is.

use futures_util::StreamExt;

use super::exchange::{Exchange, Halt};
use super::output::{self, Flushed};
use super::route::Route;
use super::script;
use crate::content::{Answer, Rest, Visit};
use crate::request::{Refusal, Reply};

pub async fn run(exchange: &mut Exchange) -> Result<(), Halt> {
    let route = exchange.route();
    script::run(exchange, route.lua.content).await?;
    respond(exchange, route).await
}

/// A request whose events have been read still gets its usual reply: its input is kept, and a retry would fail alike.
pub async fn answer_after_failure(exchange: &mut Exchange) -> Result<(), Refusal> {
    exchange.intake.let_pass();
    let home = exchange.home.filter(|_| exchange.intake.has_read_events() && exchange.outlet.is_unsent());
    let home = home.ok_or(Refusal::ScriptFailed)?;
    (exchange.reply, exchange.scope().context.output_ends) = (Reply::default(), Vec::new());
    respond(exchange, home)
        .await
        .map_err(|halt| if let Halt::Refused(refusal) = halt { refusal } else { Refusal::ScriptFailed })
}

async fn respond(exchange: &mut Exchange, route: &'static Route) -> Result<(), Halt> {
    let Exchange { worker, request, reply, identity, intake, values, .. } = exchange;
    let (body_limits, default_type) = (route.body_limits(worker.gateway.body_timeout), route.default_type.as_ref());
    let visit =
        Visit { request, reply, identity, intake, values, body_limits, default_type, is_scripted: route.is_scripted };
    match route.content.respond(visit).await? {
        Answer::Whole => Ok(()),
        Answer::Streamed(rest) => Ok(Box::pin(stream(exchange, rest)).await?),
        Answer::Redirected => Err(Halt::Redirected),
    }
}

/// A content that has sent all that its `Content-Length` promised is not waited for.
async fn stream(exchange: &mut Exchange, mut rest: Rest) -> Result<(), Refusal> {
    while output::flush(exchange).await? == Flushed::WantsMore
        && let Some(part) = rest.next().await
    {
        let is_last;
        (exchange.reply.body, is_last) = part?;
        if is_last {
            break;
        }
    }
    Ok(())
}
