//! The content phase: what the reply says.

use hyper::header::CONTENT_TYPE;
use hyper::{Method, StatusCode};

use super::Exchange;
use super::route::Content;
use crate::request::Refusal;

pub async fn run(exchange: &mut Exchange) -> Result<(), Refusal> {
    let content = &exchange.route().content;
    let reply = &mut exchange.reply;
    match content {
        Content::Beacon(_) if exchange.request.head.method == Method::OPTIONS => reply.status = StatusCode::NO_CONTENT,
        Content::Beacon(_) | Content::Gif => reply.set_gif(),
        Content::Return { status, body } => {
            (reply.status, reply.body) = (*status, body.clone());
            if !body.is_empty() {
                reply.set(CONTENT_TYPE, "text/plain; charset=utf-8");
            }
        }
        #[cfg(test)]
        Content::Test => super::tests::handle(exchange).await?,
    }
    Ok(())
}
