//! The body_filter phase: a script sees each part of the body on its way out, and may replace it.

use std::mem;

use bytes::Bytes;

use super::exchange::Exchange;
use crate::lua::Handler;
use crate::request::Refusal;

/// Filters what the reply holds. Each call that printed is a part of its own, as in nginx.
#[inline]
pub fn run(exchange: &mut Exchange, is_last: bool) -> Result<(), Refusal> {
    let handler = exchange.route.and_then(|route| route.lua.body_filter).filter(|_| exchange.refusal.is_none());
    handler.map_or(Ok(()), |handler| filter(exchange, handler, is_last))
}

#[inline(never)]
fn filter(exchange: &mut Exchange, handler: Handler, is_last: bool) -> Result<(), Refusal> {
    let (mut rest, mut start) = (mem::take(&mut exchange.reply.body), 0);
    let ends = mem::take(&mut exchange.scope().context.output_ends);
    let mut parts: Vec<(Bytes, bool)> = ends
        .into_iter()
        .map(|end| (rest.split_to((end - mem::replace(&mut start, end)).min(rest.len())), false))
        .collect();
    parts.extend((is_last || !rest.is_empty()).then_some((rest, is_last)));

    let mut filtered = Vec::new();
    for part in parts {
        let context = exchange.scope().context;
        // A filter that says a part is the last has cut the body short.
        if context.chunk.1 {
            break;
        }
        context.chunk = part.clone();
        let is_filtered = exchange.run_now(Some(handler))?;
        filtered.extend_from_slice(if is_filtered { &exchange.scope().context.chunk.0 } else { &part.0 });
    }
    exchange.reply.body = filtered.into();
    Ok(())
}
