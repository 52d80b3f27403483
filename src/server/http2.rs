//! Serves a connection that has opened with HTTP/2's preface, over TLS or in the clear.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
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
use crate::request::{Activity, Hold, Request, Spelling, headers_size};
use crate::units::KIB;

/// What a client may send ahead of the pipeline, which counts it against `max_buffered` as it reads.
const WINDOW: u32 = 256 * KIB as u32;
/// Streams that a client resets before they are served, or makes us reset, until the connection is closed.
const MAX_RESETS: usize = 128;
/// A stream's places in h2's tables, which never shrink.
const STREAM: usize = KIB;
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

/// What h2 holds for a connection's streams.
struct Streams {
    watch: Rc<Watch>,
    tables: RefCell<Hold>,
    unwritten_heads: RefCell<Hold>,
}

/// Keeps the connection busy until a request's reply has its head. From then on only writes do, so that a client
/// that takes none of its replies is as good as idle.
struct Turn(Rc<Streams>);

impl Turn {
    fn take(streams: &Rc<Streams>) -> Self {
        let Watch { link, unanswered, .. } = &*streams.watch;
        unanswered.update(|count| count + 1);
        link.enter(Activity::Busy);
        streams.tables.borrow_mut().raise_to(STREAM * (unanswered.get() + link.backlogs.get()));
        Self(streams.clone())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Watch { link, unanswered, .. } = &*self.0.watch;
        unanswered.update(|count| count - 1);
        if unanswered.get() == 0 {
            link.enter(Activity::Idle);
        }
    }
}

pub async fn serve(host: &'static Host, socket: &mut Socket, watch: &Rc<Watch>) {
    let [tables, unwritten_heads] = [(); 2].map(|()| RefCell::new(Hold::on(&watch.link)));
    let (worker, streams) = (&host.pipeline, Rc::new(Streams { watch: watch.clone(), tables, unwritten_heads }));
    let service = service_fn(|mut request: hyper::Request<Incoming>| {
        // Scripts and PHP look for the header that HTTP/2 has replaced.
        if let Some(Ok(authority)) =
            request.uri().authority().map(|authority| HeaderValue::from_str(authority.as_str()))
        {
            request.headers_mut().insert(HOST, authority);
        }
        let turn = Turn::take(&streams);
        // hyper accepts all the streams that have come before it runs the first.
        let mut request =
            Request::new(request, Spelling::default(), Rc::new(watch.link.stream()), &worker.gateway.proxies);
        request.hold.set(request.size());
        pipeline::respond(worker, request).inspect(move |response| {
            let size = response.as_ref().map_or(0, |response| headers_size(response.headers()));
            turn.0.unwritten_heads.borrow_mut().try_grow(size, true);
        })
    });
    watch.link.enter(Activity::Idle);
    watch.multiplex();
    let mut connection = pin!(host.http2.serve_connection(TokioIo::new(socket), service));
    loop {
        let serving = poll_fn(|context| {
            let served = connection.as_mut().poll(context);
            if !watch.is_about_to_write.get() {
                streams.unwritten_heads.borrow_mut().set(0);
            }
            served
        });
        let Err(order) = watch.unless_ordered(pin!(serving)).await else { return };
        connection.as_mut().graceful_shutdown();
        match order {
            Order::GoAway => {}
            Order::Evict => {
                // There is no time to wait for the socket, nor for the turn that a write begins with.
                watch.is_about_to_write.set(true);
                return drop(connection.now_or_never());
            }
            _ => return drop(tokio::time::timeout(TIME_FOR_GOAWAY, connection).await),
        }
    }
}
