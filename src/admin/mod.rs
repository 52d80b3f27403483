//! The admin listener: health, metrics, status, the tail and the live page. It has a thread of its own, so that no
//! viewer holds up the accepting of clients.

mod access;
mod status;
mod tail;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, net, thread};

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::{LocalSet, spawn_local};

pub use access::Settings;

use crate::{journal, metrics, php};
use status::Monitor;

const MAX_CONNECTIONS: usize = 256;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// A peer that reads nothing for this long is dropped, to free its connection slot.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);
const TEXT: &str = "text/plain; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
/// Whatever a client's text holds, the page can run and load nothing but its own files.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

/// Dropping it closes the listeners and their connections.
pub struct Admin {
    monitor: Arc<Monitor>,
    _running: oneshot::Sender<()>,
}

impl Admin {
    pub fn start(
        settings: Settings,
        listeners: Vec<net::TcpListener>,
        pools: &[&'static php::Pool],
        journal: journal::Health,
    ) -> io::Result<Self> {
        let (monitor, (running, stopped)) = (Arc::new(Monitor::new(pools, journal)), oneshot::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listeners = {
            let _inside = runtime.enter();
            listeners.into_iter().map(TcpListener::from_std).collect::<io::Result<Vec<_>>>()?
        };
        let shared = Arc::new((settings, monitor.clone()));
        thread::Builder::new().name("admin".into()).spawn(move || {
            let tasks = LocalSet::new();
            listeners.into_iter().for_each(|listener| drop(tasks.spawn_local(serve(listener, shared.clone()))));
            let _ = tasks.block_on(&runtime, stopped);
        })?;
        Ok(Self { monitor, _running: running })
    }

    /// Makes `/readyz` fail.
    pub fn announce_stop(&self) {
        self.monitor.is_stopping.store(true, Relaxed);
    }
}

async fn serve(listener: TcpListener, shared: Arc<(Settings, Arc<Monitor>)>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(SEND_TIMEOUT));
        let shared = shared.clone();
        let service =
            service_fn(move |request| std::future::ready(Ok::<_, Infallible>(answer(&request, &shared.0, &shared.1))));
        let mut builder = http1::Builder::new();
        let connection = builder
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .serve_connection(TokioIo::new(stream), service);
        spawn_local(async move {
            let _ = connection.await;
            drop(place);
        });
    }
}

fn answer(request: &Request<Incoming>, settings: &Settings, monitor: &Monitor) -> Response {
    let ok = |content_type, body: &'static str| whole(StatusCode::OK, content_type, body);
    let mut response = match (request.uri().path(), settings.admit(request.headers())) {
        // Load balancers have no token, and these two reveal no data.
        ("/healthz", _) => ok(TEXT, "ok\n"),
        ("/readyz", _) => match monitor.measure() {
            Ok(()) => ok(TEXT, "ready\n"),
            Err(reason) => whole(StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{reason}\n")),
        },
        (_, Err((status, reason))) => whole(status, TEXT, reason),
        ("/metrics", _) => {
            let _ = monitor.measure();
            whole(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", metrics::exposition())
        }
        ("/status.json", _) => whole(StatusCode::OK, "application/json", monitor.status().to_string()),
        ("/tail", _) => tail::answer(request.uri().query().unwrap_or_default()),
        ("/", _) => ok("text/html; charset=utf-8", include_str!("page/index.html")),
        ("/page.css", _) => ok("text/css; charset=utf-8", include_str!("page/page.css")),
        ("/page.js", _) => ok(SCRIPT, include_str!("page/page.js")),
        ("/chart.js", _) => ok(SCRIPT, include_str!("page/chart.js")),
        ("/dom.js", _) => ok(SCRIPT, include_str!("page/dom.js")),
        ("/figures.js", _) => ok(SCRIPT, include_str!("page/figures.js")),
        ("/format.js", _) => ok(SCRIPT, include_str!("page/format.js")),
        ("/gateway.js", _) => ok(SCRIPT, include_str!("page/gateway.js")),
        ("/history.js", _) => ok(SCRIPT, include_str!("page/history.js")),
        ("/json.js", _) => ok(SCRIPT, include_str!("page/json.js")),
        ("/raw.js", _) => ok(SCRIPT, include_str!("page/raw.js")),
        ("/row.js", _) => ok(SCRIPT, include_str!("page/row.js")),
        ("/tail.js", _) => ok(SCRIPT, include_str!("page/tail.js")),
        _ => whole(StatusCode::NOT_FOUND, TEXT, "Not found.\n"),
    };
    let asks_for_token = (response.status() == StatusCode::UNAUTHORIZED)
        .then_some((header::WWW_AUTHENTICATE, "Basic realm=\"beacongate\""));
    let guards = [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
    ];
    response
        .headers_mut()
        .extend(guards.into_iter().chain(asks_for_token).map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn whole(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
