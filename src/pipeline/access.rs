//! The access phase: a script may turn the request down.

use super::exchange::{Exchange, Halt};
use super::script;
use crate::request::Edit;

pub async fn run(exchange: &mut Exchange) -> Result<(), Halt> {
    let route = exchange.route();
    if exchange.request.edit != Edit::None && route.content.rules().is_some() {
        let Exchange { worker, request, identity, intake, .. } = exchange;
        Box::pin(intake.read(request, identity, worker.gateway.treatment(), true)).await?;
    }
    // As in nginx, a subrequest is not asked again whether it may pass.
    script::run(exchange, route.lua.access.filter(|_| exchange.request.depth == 0)).await?;
    exchange.intake.let_pass();
    Ok(())
}
