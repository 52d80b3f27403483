//! Serves one connection, from its first byte to a close that lets the client read the last reply.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::Settings;
use super::connections::{Order, Watch};
use super::socket::Socket;
use super::worker::Host;
use crate::pipeline;
use crate::request::{Activity, Refusal, Reply, Request};
use crate::units::KIB;

/// Closing a socket with unread input resets it, which can destroy the reply on its way.
const LINGER: Duration = Duration::from_secs(2);

pub fn protocol(settings: &Settings) -> http1::Builder {
    let mut builder = http1::Builder::new();
    // A browser that is leaving a page sends its beacon and closes. Without this, hyper would drop that request.
    builder.half_close(true);
    builder.writev(false).max_header_size(settings.max_head + 1).max_buf_size(settings.max_head + 64 * KIB);
    builder
}

pub async fn serve(host: &'static Host, stream: TcpStream, watch: &Rc<Watch>) {
    let worker = &host.pipeline;
    let mut socket = Socket::new(stream, watch.clone(), worker.buffers.clone(), host.settings.max_head);
    let service = service_fn(|request| {
        watch.head_hold.take();
        watch.link.mark_busy();
        pipeline::respond(worker, Request::new(request, watch.link.clone(), &worker.site.proxies), None)
    });

    let ending = loop {
        let mut http = host.protocol.serve_connection(TokioIo::new(&mut socket), &service);
        match unless_ordered(watch, Pin::new(&mut http)).await {
            Err(Order::Park) => socket.unread = bytes::Bytes::copy_from_slice(&http.into_parts().read_buf),
            ending => break ending,
        }
        watch.is_parked.set(true);
        if socket.unread.is_empty() && unless_ordered(watch, pin!(socket.stream.readable())).await.is_err() {
            return;
        }
        watch.is_parked.set(false);
    };

    watch.head_hold.take();
    match (ending, socket.refusal) {
        (Err(Order::Refuse(refusal)), _) | (_, Some(refusal)) => refuse(host, &mut socket.stream, refusal),
        // hyper has answered these itself.
        (Ok(Err(error)), _) if error.is_parse_too_large() => count(host, Refusal::HeadTooLarge),
        (Ok(Err(error)), _) if error.is_parse() => count(host, Refusal::Malformed),
        (Ok(Err(_)), _) if watch.link.activity().0 == Activity::Head => return count(host, Refusal::Abandoned),
        (Ok(Ok(())), _) if watch.link.has_unread_input.get() => {}
        _ => return,
    }
    if !host.is_over_capacity() {
        watch.link.enter(Activity::Idle);
        watch.is_parked.set(true);
        let _ = unless_ordered(watch, pin!(tokio::time::timeout(LINGER, discard_input(&mut socket.stream)))).await;
    }
}

async fn unless_ordered<T>(watch: &Watch, mut work: Pin<&mut impl Future<Output = T>>) -> Result<T, Order> {
    poll_fn(|context| match watch.poll_order(context) {
        Poll::Ready(order) => Poll::Ready(Err(order)),
        Poll::Pending => work.as_mut().poll(context).map(Ok),
    })
    .await
}

fn count(host: &Host, refusal: Refusal) {
    host.pipeline.count(refusal.status(), Some(refusal));
}

/// Answers a client whose request never reached hyper's hands.
pub fn refuse(host: &Host, stream: &mut TcpStream, refusal: Refusal) {
    count(host, refusal);
    let Reply { status, headers, body } = refusal.into();
    let mut text = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n", body.len()).into_bytes();
    for (name, value) in &headers {
        text.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
    }
    let _ = socket2::SockRef::from(&*stream).send(&[&text, &b"\r\n"[..], &body].concat());
}

async fn discard_input(stream: &mut TcpStream) -> std::io::Result<u64> {
    stream.shutdown().await?;
    tokio::io::copy(stream, &mut tokio::io::sink()).await
}
