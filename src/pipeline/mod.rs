//! The life of a request: a route is chosen, and the phases run in order.

mod access;
mod body_filter;
mod content;
mod exchange;
mod gzip;
mod header_filter;
mod life;
mod log;
mod outlet;
mod output;
mod report;
mod rewrite;
mod route;
mod router;
mod script;
mod settings;
mod subrequest;
#[cfg(test)]
mod tests;
mod worker;

use std::io;

use hyper::Response;

pub use route::Route;
pub use router::Router;
pub use settings::Settings as RouteSettings;
pub use worker::{Site, Worker};

use crate::request::{Refusal, ReplyBody, Request};
use exchange::{Exchange, Halt};

/// nginx's limit.
const MAX_REDIRECTS: usize = 10;

/// Runs a request until its reply's head is ready. An error means that there is to be no reply.
/// After `produce`, however that ends, `life` runs the two filters and the log phase, and sends the reply.
pub fn respond(worker: &'static Worker, request: Request) -> impl Future<Output = io::Result<Response<ReplyBody>>> {
    life::run(Exchange::new(worker, request), produce)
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
            Err(Halt::Redirected) => exchange.request.restart(),
            Err(Halt::Failed) => return Box::pin(content::answer_after_failure(exchange)).await,
        }
    }
    Err(Refusal::RedirectLoop)
}
