//! The life of a request: a route is chosen, and the phases run in order.

mod access;
mod content;
mod exchange;
mod gzip;
mod header_filter;
mod log;
mod route;
mod router;
#[cfg(test)]
mod tests;
mod worker;

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use hyper::Response;

pub use route::{Route, Settings as RouteSettings};
pub use router::Router;
pub use worker::{Site, Worker};

use crate::request::{Refusal, ReplyBody, Request};
use exchange::Exchange;

/// However this ends, even by being dropped, the exchange runs the log phase exactly once.
async fn live(exchange: &mut Exchange) {
    let outcome = contain(async {
        exchange.choose_route()?;
        access::run(exchange).await?;
        content::run(exchange).await
    });
    if let Err(refusal) = outcome.await {
        exchange.refuse(refusal);
    }
    if let Err(refusal) = contain(async { header_filter::run(exchange, true) }).await {
        exchange.refuse(refusal);
    }
    if let Err(refusal) = contain(async { log::run(exchange) }).await {
        exchange.refuse(refusal);
    }
    exchange.finish();
}

/// Keeps a panic to its request.
async fn contain(phases: impl Future<Output = Result<(), Refusal>>) -> Result<(), Refusal> {
    let mut phases = pin!(phases);
    poll_fn(|context| {
        catch_unwind(AssertUnwindSafe(|| phases.as_mut().poll(context)))
            .unwrap_or(Poll::Ready(Err(Refusal::InternalError)))
    })
    .await
}

/// Runs a request until its reply's head is ready. If the reply is streamed, the rest goes on as a task.
pub fn respond(worker: &'static Worker, request: Request) -> impl Future<Output = Response<ReplyBody>> {
    let head = Rc::new(Cell::new(None));
    let mut exchange = Exchange::new(worker, request, head.clone());
    let mut life = Some(Box::pin(async move { live(&mut exchange).await }));
    poll_fn(move |context| {
        life.take_if(|life| life.as_mut().poll(context).is_ready());
        let Some(response) = head.take() else { return Poll::Pending };
        life.take().map(tokio::task::spawn_local);
        Poll::Ready(response)
    })
}
