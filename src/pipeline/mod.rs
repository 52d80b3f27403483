//! The life of a request: a route is chosen, and the phases run in order.

mod access;
mod admit;
mod body_filter;
mod content;
mod detour;
mod error_pages;
mod exchange;
mod gzip;
mod header_filter;
mod life;
mod log;
mod outlet;
mod output;
mod reply_headers;
mod report;
mod rewrite;
mod route;
mod router;
mod script;
mod settings;
mod sites;
mod subrequest;
#[cfg(test)]
mod tests;
mod worker;

use std::io;

use hyper::Response;

pub use route::Route;
pub use router::Router;
pub use settings::{Settings as RouteSettings, Shared};
pub use sites::{Settings as SiteSettings, Sites};
pub use worker::{Gateway, Worker};

use crate::request::{Refusal, ReplyBody, Request};
use exchange::{Exchange, Halt};

/// nginx's limit.
const MAX_REDIRECTS: usize = 10;

/// Runs a request until its reply's head is ready. An error means that there is to be no reply.
/// After `produce`, however that ends, `life` runs the two filters and the log phase, and sends the reply.
#[inline(always)]
pub fn respond(worker: &'static Worker, request: Request) -> impl Future<Output = io::Result<Response<ReplyBody>>> {
    life::run(Exchange::new(worker, request), produce)
}

async fn produce(exchange: &mut Exchange) -> Result<(), Refusal> {
    for _ in 0..=MAX_REDIRECTS {
        let phases = async {
            exchange.choose_route()?;
            admit::run(exchange).await?;
            rewrite::run(exchange).await?;
            access::run(exchange).await?;
            content::run(exchange).await
        };
        let outcome = match phases.await {
            Ok(()) | Err(Halt::Answered) => Some(Ok(())),
            Err(Halt::Refused(refusal)) => Some(Err(refusal)),
            Err(Halt::Failed) => Some(Box::pin(content::answer_after_failure(exchange)).await),
            Err(Halt::Redirected) => None,
        };
        match outcome {
            Some(outcome) if !detour::take(exchange, outcome) => return outcome,
            _ => exchange.request.restart(),
        }
    }
    Err(Refusal::RedirectLoop)
}
