//! Sees a request through to its end, even if a phase panics or the client leaves.

use std::future::poll_fn;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::task::Poll;

use hyper::{Response, Version};

use super::exchange::Exchange;
use super::worker::Worker;
use super::{header_filter, log, output, report};
use crate::request::{Rank, Refusal, ReplyBody};

/// With more requests than this in a worker, scripts do not run on for an HTTP/2 client that has left.
const MAX_UNATTENDED: usize = 4096;

async fn live(exchange: &mut Exchange, produce: impl AsyncFnOnce(&mut Exchange) -> Result<(), Refusal>) {
    let link = exchange.request.link.clone();
    let produced = {
        let mut phases = pin!(produce(exchange));
        // Pauses while evicted clients have yet to free the memory that others have taken.
        contain(poll_fn(|context| {
            if link.account.buffers.must_pause(Rank::Request) && !link.is_leaving() {
                return link.account.buffers.pause(Rank::Request, context);
            }
            phases.as_mut().poll(context)
        }))
        .await
    };
    header_filter::refuse_on_error(exchange, produced);
    let completed = contain(async { output::complete(exchange) }).await;
    header_filter::refuse_on_error(exchange, completed);
    let logged = contain(log::run(exchange)).await;
    header_filter::refuse_on_error(exchange, logged);
    output::finish(exchange);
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

/// Is ready when the reply's head is. If the reply is streamed, the rest goes on as a task.
pub fn run(
    exchange: Box<Exchange>,
    produce: impl AsyncFnOnce(&mut Exchange) -> Result<(), Refusal> + 'static,
) -> impl Future<Output = io::Result<Response<ReplyBody>>> {
    let (worker, request, head) = (exchange.worker, &exchange.request, exchange.outlet.head());
    let survives_disconnect =
        request.head.version == Version::HTTP_2 && request.depth == 0 && worker.lua.get().is_some();
    let mut guard = Guard::new(exchange);
    let future = Box::into_pin(Box::write(Box::new_uninit(), async move { live(guard.exchange(), produce).await }));
    let mut task = Task { future: Some(future), worker: survives_disconnect.then_some(worker) };
    poll_fn(move |context| {
        let future = task.future();
        future.take_if(|future| future.as_mut().poll(context).is_ready());
        match head.take() {
            Some(response) => {
                future.take().map(tokio::task::spawn_local);
                Poll::Ready(Ok(response))
            }
            None if future.is_some() => Poll::Pending,
            None => Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into())),
        }
    })
}

/// Logs and counts the request when it is dropped, as hyper does to it when its connection goes.
struct Guard(Box<Exchange>);

impl Guard {
    fn new(exchange: Box<Exchange>) -> Self {
        exchange.worker.in_flight.update(|count| count + 1);
        Self(exchange)
    }

    /// A method, so that a closure captures the whole guard and drops it.
    fn exchange(&mut self) -> &mut Exchange {
        &mut self.0
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let exchange = &mut *self.0;
        let _ = catch_unwind(AssertUnwindSafe(|| log::run_if_abandoned(exchange)));
        if exchange.request.depth == 0 {
            report::run(exchange);
        }
        exchange.worker.in_flight.update(|count| count - 1);
        exchange.worker.recycle(&mut exchange.request.head.headers);
    }
}

/// hyper drops a request's future when an HTTP/2 client leaves. Scripts then run on, as they do on HTTP/1.
struct Task<F: Future<Output = ()> + 'static> {
    future: Option<Pin<Box<F>>>,
    /// Present if it is to run on.
    worker: Option<&'static Worker>,
}

impl<F: Future<Output = ()>> Task<F> {
    /// A method, so that a closure captures the whole task and drops it.
    fn future(&mut self) -> &mut Option<Pin<Box<F>>> {
        &mut self.future
    }
}

impl<F: Future<Output = ()>> Drop for Task<F> {
    fn drop(&mut self) {
        if self.worker.is_some_and(|worker| !worker.is_draining.get() && worker.in_flight.get() < MAX_UNATTENDED) {
            self.future.take().map(tokio::task::spawn_local);
        }
    }
}
