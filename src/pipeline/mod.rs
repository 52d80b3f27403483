//! The life of a request: a route is chosen, and the phases run in order.

mod access;
mod account;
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
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;

use hyper::{Response, Version};

pub use route::Route;
pub use router::Router;
pub use settings::Settings as RouteSettings;
pub use worker::{Site, Worker};

use crate::lua::Context;
use crate::request::{Link, Rank, Refusal, ReplyBody, Request};
use exchange::Exchange;

/// nginx's limit.
const MAX_REDIRECTS: usize = 10;

/// With more requests than this in a worker, one whose client has left is dropped.
const MAX_UNATTENDED: usize = 4096;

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
    let link = exchange.request.link.clone();
    let produced = contain(in_turn(&link, pin!(produce(exchange)))).await;
    if let Err(refusal) = produced {
        exchange.refuse(refusal);
    }
    if let Err(refusal) = contain(async { exchange.complete() }).await {
        exchange.refuse(refusal);
    }
    log::wait_for_room(exchange).await;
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
            // The query that comes with a new route is that route's, and says nothing of the events.
            Err(Halt::Redirected) => {
                (exchange.request.is_internal, exchange.request.is_edited) = (true, exchange.request.has_new_body)
            }
        }
    }
    Err(Refusal::RedirectLoop)
}

/// Pauses while evicted clients have yet to free the memory that others have taken.
fn in_turn<T>(link: &Link, mut phases: Pin<&mut impl Future<Output = T>>) -> impl Future<Output = T> {
    poll_fn(move |context| {
        if link.account.buffers.must_pause(Rank::Request) && !link.is_leaving() {
            return link.account.buffers.pause(Rank::Request, context);
        }
        phases.as_mut().poll(context)
    })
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
    let runs_on = request.head.version == Version::HTTP_2 && request.depth == 0 && worker.lua.get().is_some();
    let mut exchange = Exchange::new(worker, request, context, head.clone());
    let mut life =
        Life { future: Some(Box::pin(async move { live(&mut exchange).await })), worker: runs_on.then_some(worker) };
    poll_fn(move |context| {
        let life = life.future();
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

/// hyper drops a request's future when an HTTP/2 client leaves. Scripts then run on, as they do on HTTP/1.
struct Life<F: Future<Output = ()> + 'static> {
    future: Option<Pin<Box<F>>>,
    /// Present if it is to run on.
    worker: Option<&'static Worker>,
}

impl<F: Future<Output = ()>> Life<F> {
    fn future(&mut self) -> &mut Option<Pin<Box<F>>> {
        &mut self.future
    }
}

impl<F: Future<Output = ()>> Drop for Life<F> {
    fn drop(&mut self) {
        if self.worker.is_some_and(|worker| !worker.is_draining.get() && worker.in_flight.get() < MAX_UNATTENDED) {
            self.future.take().map(tokio::task::spawn_local);
        }
    }
}
