//! Serves a connection that has opened with HTTP/2's preface, over TLS or in the clear.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use super::Settings;
use super::connections::{Order, Watch};
use super::socket::Socket;
use super::worker::Host;
use crate::pipeline;
use crate::request::{Activity, Link, Request};
use crate::units::KIB;

/// What a client may send ahead of the pipeline, which counts it against `max_buffered` as it reads.
const WINDOW: u32 = 256 * KIB as u32;
/// Streams that a client resets before they are served, or makes us reset, until the connection is closed.
const MAX_RESETS: usize = 128;
const TIME_FOR_GOAWAY: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct OnWorker;

impl<F: Future + 'static> hyper::rt::Executor<F> for OnWorker {
    fn execute(&self, future: F) {
        tokio::task::spawn_local(future);
    }
}

pub type Protocol = http2::Builder<OnWorker>;

pub fn protocol(settings: &Settings) -> Protocol {
    let mut builder = http2::Builder::new(OnWorker);
    builder.max_concurrent_streams(settings.max_streams).max_header_list_size(settings.max_head as u32);
    builder.max_pending_accept_reset_streams(MAX_RESETS).max_local_error_reset_streams(MAX_RESETS);
    builder.initial_connection_window_size(WINDOW).initial_stream_window_size(WINDOW).max_send_buf_size(64 * KIB);
    builder
}

/// Keeps the connection busy until a request's reply has its head. From then on only writes do, so that a client
/// that takes none of its replies is as good as idle.
struct Turn(Rc<(Rc<Watch>, Cell<usize>)>);

impl Turn {
    fn take(connection: &Rc<(Rc<Watch>, Cell<usize>)>) -> Self {
        connection.1.set(connection.1.get() + 1);
        connection.0.link.enter(Activity::Busy);
        Self(connection.clone())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let (watch, open) = &*self.0;
        open.set(open.get() - 1);
        if open.get() == 0 {
            watch.link.enter(Activity::Idle);
        }
    }
}

pub async fn serve(host: &'static Host, socket: &mut Socket, watch: &Rc<Watch>) {
    let (worker, turns) = (&host.pipeline, Rc::new((watch.clone(), Cell::new(0))));
    let service = service_fn(move |mut request: hyper::Request<Incoming>| {
        // Scripts and PHP look for the header that HTTP/2 has replaced.
        if let Some(Ok(authority)) =
            request.uri().authority().map(|authority| HeaderValue::from_str(authority.as_str()))
        {
            request.headers_mut().insert(HOST, authority);
        }
        let (turn, link) = (Turn::take(&turns), Rc::new(Link::beside(&turns.0.link)));
        let response = pipeline::respond(worker, Request::new(request, link, &worker.site.proxies), None);
        async move {
            let _turn = turn;
            response.await
        }
    });
    watch.head_hold.take();
    watch.link.enter(Activity::Idle);
    watch.multiplex();
    let mut connection = pin!(host.http2.serve_connection(TokioIo::new(socket), service));
    while let Err(order) = watch.unless_ordered(connection.as_mut()).await {
        connection.as_mut().graceful_shutdown();
        if order != Order::GoAway {
            return drop(tokio::time::timeout(TIME_FOR_GOAWAY, connection).await);
        }
    }
}
