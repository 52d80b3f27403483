//! Serves one connection, from its first byte to a close that lets the client read the last reply.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::connections::{Order, Watch};
use super::socket::Socket;
use super::stream::Stream;
use super::worker::Host;
use super::{Settings, http2};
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

pub async fn serve(host: &'static Host, stream: Stream, watch: &Rc<Watch>) {
    let worker = &host.pipeline;
    let mut socket = Socket::new(stream, watch.clone(), host.settings.max_head);
    let service = service_fn(|request| {
        watch.link.mark_busy();
        pipeline::respond(worker, Request::new(request, watch.link.clone(), &worker.site.proxies))
    });

    let ending = loop {
        // hyper takes its buffers before it reads.
        if watch.unless_ordered(pin!(poll_fn(|context| socket.poll_may_read(context)))).await.is_err() {
            return socket.stream.say_last(b"");
        }
        watch.is_parked.set(false);
        let mut http = host.http1.serve_connection(TokioIo::new(&mut socket), &service);
        match watch.unless_ordered(Pin::new(&mut http)).await {
            Err(Order::Park) => {
                let unread = bytes::Bytes::copy_from_slice(&http.into_parts().read_buf);
                socket.release_buffers(unread);
            }
            Ok(Err(error)) if error.is_parse_version_h2() && host.settings.http2 => {
                let unread = http.into_parts().read_buf;
                socket.release_buffers(unread);
                Box::pin(http2::serve(host, &mut socket, watch)).await;
                return socket.stream.say_last(b"");
            }
            ending => break ending,
        }
        watch.is_parked.set(true);
        if socket.unread.is_empty() && watch.unless_ordered(pin!(socket.stream.tcp().readable())).await.is_err() {
            return socket.stream.say_last(b"");
        }
    };

    socket.release_buffers(bytes::Bytes::new());
    match (ending, socket.refusal) {
        (Err(Order::Refuse(refusal)), _) | (_, Some(refusal)) => refuse(host, &mut socket.stream, refusal),
        // hyper has answered these itself.
        (Ok(Err(error)), _) if error.is_parse_too_large() => count(host, Refusal::HeadTooLarge),
        (Ok(Err(error)), _) if error.is_parse() => count(host, Refusal::Malformed),
        (Ok(Err(_)), _) if watch.link.activity().0 == Activity::Head => return count(host, Refusal::Abandoned),
        (Ok(Ok(())), _) if watch.link.has_unread_input.get() => {}
        // Only a clean end gets TLS's `close_notify`, so that a reply that broke off is seen to.
        (Ok(Ok(())), _) => return socket.stream.say_last(b""),
        _ if watch.link.ends_replies_by_closing.get() => {
            return drop(SockRef::from(&*socket.stream.tcp()).set_linger(Some(Duration::ZERO)));
        }
        _ => return,
    }
    socket.stream.say_last(b"");
    if !host.is_over_capacity() {
        watch.link.enter(Activity::Idle);
        watch.is_parked.set(true);
        let _ = watch.unless_ordered(pin!(tokio::time::timeout(LINGER, discard_input(socket.stream.tcp())))).await;
    }
}

pub fn count(host: &Host, refusal: Refusal) {
    host.pipeline.count(refusal.status(), Some(refusal));
}

/// Answers a client whose request never reached hyper's hands.
pub fn refuse(host: &Host, stream: &mut Stream, refusal: Refusal) {
    count(host, refusal);
    let Reply { status, headers, body } = refusal.into();
    let mut text = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n", body.len()).into_bytes();
    for (name, value) in &headers {
        text.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
    }
    stream.say_last(&[&text, &b"\r\n"[..], &body].concat());
}

async fn discard_input(stream: &mut TcpStream) -> std::io::Result<()> {
    stream.shutdown().await?;
    loop {
        stream.readable().await?;
        // Not kept across the wait, so that a closing connection has no buffer.
        let read = stream.try_read(&mut [0; 16 * KIB]);
        match read {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() != std::io::ErrorKind::WouldBlock => return Err(error),
            _ => tokio::task::coop::consume_budget().await,
        }
    }
}
