//! The content phase: what the reply says.

use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, LOCATION};
use hyper::{Method, StatusCode};

use super::exchange::Flushed;
use super::route::{Beacon, Content};
use super::{Exchange, Halt, gzip, script};
use crate::beacon::tracker;
use crate::php::Pool;
use crate::request::Refusal;

pub async fn run(exchange: &mut Exchange) -> Result<(), Halt> {
    let route = exchange.route();
    script::run(exchange, route.lua.content).await?;
    let reply = &mut exchange.reply;
    match &route.content {
        Content::Lua => return Err(Refusal::NotFound.into()),
        Content::Beacon(_) if exchange.request.head.method == Method::OPTIONS => reply.status = StatusCode::NO_CONTENT,
        Content::Beacon(beacon) => answer_beacon(beacon, exchange)?,
        Content::Gif => reply.set_gif(),
        Content::Tracker => tracker::serve(gzip::accepts_gzip(&exchange.request), reply),
        Content::Return { status, body } => {
            (reply.status, reply.body) = (*status, body.clone());
            if !body.is_empty() {
                reply.set(CONTENT_TYPE, "text/plain; charset=utf-8");
            }
        }
        Content::Php(pool) => Box::pin(php(exchange, pool)).await?,
        #[cfg(test)]
        Content::Test => super::tests::handle(exchange).await?,
    }
    Ok(())
}

pub fn answer_beacon(beacon: &Beacon, exchange: &mut Exchange) -> Result<(), Refusal> {
    let Exchange { request, call, batch, reply, .. } = exchange;
    let Some(redirect) = &beacon.redirect else {
        match call {
            Some(call) => call.answer(request, batch, reply),
            None => reply.set_gif(),
        }
        return Ok(());
    };
    reply.headers.insert(LOCATION, redirect.location(request.query())?);
    reply.status = redirect.status;
    reply.set(CACHE_CONTROL, "no-store");
    Ok(())
}

async fn php(exchange: &mut Exchange, pool: &'static Pool) -> Result<(), Refusal> {
    // The call keeps a copy of the request.
    exchange.request.hold.resize(exchange.size() + exchange.request.size())?;
    let Exchange { worker, request, identity, reply, .. } = exchange;
    let ids = [
        ("BEACONGATE_UUID", identity.visitor.as_bytes()),
        ("BEACONGATE_SSID", identity.session.as_bytes()),
        ("BEACONGATE_UCID", &identity.user[..]),
    ];
    let Some(mut rest) = pool.respond(request, &ids, reply, &worker.buffers).await? else { return Ok(()) };
    // A script that has sent all that its `Content-Length` promised may run on without its client.
    while exchange.flush().await? == Flushed::WantsMore {
        let (part, is_last) = rest.next().await?;
        exchange.reply.body = part;
        if is_last {
            break;
        }
    }
    Ok(())
}
