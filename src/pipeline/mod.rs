//! The life of a request: a route is chosen, and the phases run in order.

mod access;
mod body_filter;
mod content;
mod exchange;
mod gzip;
mod header_filter;
mod log;
mod rewrite;
mod route;
mod router;
mod script;
mod sdk;
mod settings;
#[cfg(test)]
mod tests;
mod worker;

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use hyper::Response;

pub use route::Route;
pub use router::Router;
pub use settings::Settings as RouteSettings;
pub use worker::{Site, Worker};

use crate::lua::Context;
use crate::request::{Refusal, ReplyBody, Request};
use exchange::Exchange;

/// nginx's limit.
const MAX_REDIRECTS: usize = 10;

/// Why a phase keeps the later ones from running.
enum Halt {
    Refused(Refusal),
    /// A script has made the reply.
    Answered,
    /// A script has sent the request to another route.
    Redirected,
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// However this ends, even by being dropped, the exchange runs the log phase exactly once.
async fn live(exchange: &mut Exchange) {
    if let Err(refusal) = contain(produce(exchange)).await {
        exchange.refuse(refusal);
    }
    if let Err(refusal) = contain(async { exchange.complete() }).await {
        exchange.refuse(refusal);
    }
    if let Err(refusal) = contain(async { log::run(exchange) }).await {
        exchange.refuse(refusal);
    }
    exchange.finish();
}

async fn produce(exchange: &mut Exchange) -> Result<(), Refusal> {
    for _ in 0..=MAX_REDIRECTS {
        let phases = async {
            exchange.choose_route()?;
            access::admit(exchange).await?;
            rewrite::run(exchange).await?;
            access::run(exchange).await?;
            content::run(exchange).await
        };
        match phases.await {
            Ok(()) | Err(Halt::Answered) => return Ok(()),
            Err(Halt::Refused(refusal)) => return Err(refusal),
            Err(Halt::Redirected) => exchange.request.is_internal = true,
        }
    }
    Err(Refusal::RedirectLoop)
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
/// An error means that there is to be no reply.
pub fn respond(
    worker: &'static Worker,
    request: Request,
    context: Option<Box<Context>>,
) -> impl Future<Output = io::Result<Response<ReplyBody>>> {
    let head = Rc::new(Cell::new(None));
    let mut exchange = Exchange::new(worker, request, context, head.clone());
    let mut life = Some(Box::pin(async move { live(&mut exchange).await }));
    poll_fn(move |context| {
        life.take_if(|life| life.as_mut().poll(context).is_ready());
        match head.take() {
            Some(response) => {
                life.take().map(tokio::task::spawn_local);
                Poll::Ready(Ok(response))
            }
            None if life.is_some() => Poll::Pending,
            None => Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into())),
        }
    })
}
