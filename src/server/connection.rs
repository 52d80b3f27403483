//! Serves one connection, from its first byte to a close that lets the client read the last reply.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::Duration;

use hyper::Version;
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, UPGRADE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::connections::{Expected, Order, Watch};
use super::socket::Socket;
use super::stream::Stream;
use super::worker::Host;
use super::{Settings, http2, mend, tunnel};
use crate::pipeline;
use crate::request::{Activity, Refusal, Reply, Request, Spelling};
use crate::tail::Kind;
use crate::units::KIB;

/// Closing a socket with unread input resets it, which can destroy the reply on its way.
const LINGER: Duration = Duration::from_secs(2);
/// How HTTP/2's preface starts. hyper refuses it as a head.
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";

pub fn protocol(settings: &Settings) -> http1::Builder {
    let mut builder = http1::Builder::new();
    // A browser that is leaving a page sends its beacon and closes. Without this, hyper would drop that request.
    builder.half_close(true);
    builder.writev(false).max_header_size(settings.max_head + 1).max_buf_size(settings.max_head + 64 * KIB);
    builder
}

pub async fn serve(host: &'static Host, stream: Stream, watch: &Rc<Watch>) {
    let worker = &host.pipeline;
    let mut socket = Socket::new(stream, watch.clone(), &host.replies, host.settings.max_head);
    let (unmended, is_first) = (Cell::new(None), Cell::new(true));
    let service = service_fn(|request: hyper::Request<Incoming>| {
        watch.link.mark_busy();
        watch.expected.set(request.body().size_hint().exact().map_or(Expected::Chunks, Expected::Bytes));
        watch.closes_after_reply.set(is_first.replace(false) && asks_to_close(&request));
        let as_parsed = watch.head.take();
        let spelling = Spelling::new(unmended.take().unwrap_or(as_parsed));
        pipeline::respond(worker, Request::new(request, spelling, watch.link.clone(), &worker.gateway.proxies))
    });

    let ending = loop {
        // hyper allocates its buffers before it reads, so this waits until `max_buffered` has room.
        if watch.unless_ordered(pin!(poll_fn(|context| socket.poll_may_read(context)))).await.is_err() {
            return socket.stream.say_last(b"");
        }
        watch.is_parked.set(false);
        let mut http = host.http1.serve_connection(TokioIo::new(&mut socket), &service);
        let outcome = watch.unless_ordered(Pin::new(&mut http)).await;
        drop(http);
        match outcome {
            Err(Order::Park) => socket.release_buffers(b""),
            Ok(Err(error)) if error.is_parse() && socket.head().starts_with(HTTP2_PREFACE) && host.settings.http2 => {
                let start = watch.head.take();
                socket.release_buffers(&start);
                Box::pin(http2::serve(host, &mut socket, watch)).await;
                return socket.stream.say_last(b"");
            }
            Ok(Err(error)) if error.is_parse() && mend::target(&socket.head()).is_some() => {
                match watch.unless_ordered(pin!(poll_fn(|context| socket.poll_rest_of_head(context)))).await {
                    Ok(Ok(())) => {}
                    Ok(Err(_)) => break Ok(Err(error)),
                    Err(order) => break Err(order),
                }
                let Some(mended) = mend::head(&socket.head()) else { break Ok(Err(error)) };
                unmended.set(Some(watch.head.take()));
                socket.release_buffers(&mended);
            }
            Ok(Ok(())) => {
                // hyper counts a queued reply as sent, so this waits until the kernel has it.
                let sent = watch.unless_ordered(pin!(poll_fn(|context| socket.poll_unsent(context)))).await;
                break sent.map(|_| Ok(()));
            }
            ending => break ending,
        }
        watch.is_parked.set(true);
        if socket.unread.is_empty() && watch.unless_ordered(pin!(socket.stream.tcp().readable())).await.is_err() {
            return socket.stream.say_last(b"");
        }
    };

    if let (Ok(Ok(())), Some(tunnel)) = (&ending, watch.link.tunnel.take()) {
        return Box::pin(tunnel::serve(&mut socket, *tunnel, watch)).await;
    }
    // hyper has a limit of its own on the target.
    let is_long = |text: &[u8]| text.len() >= u16::MAX.into();
    let has_long_target = is_long(&socket.head()) && mend::target(&socket.head()).is_some_and(is_long);
    let too_large = if has_long_target { Refusal::UriTooLong } else { Refusal::HeadTooLarge };
    socket.unread.clear();
    socket.release_buffers(b"");
    match (ending, socket.refusal) {
        (Err(Order::Refuse(refusal)), _) | (_, Some(refusal)) => refuse(host, &mut socket.stream, refusal, None),
        (Ok(Err(error)), _) if error.is_parse_too_large() => refuse(host, &mut socket.stream, too_large, None),
        (Ok(Err(error)), _) if error.is_parse() => refuse(host, &mut socket.stream, Refusal::Malformed, Some(error)),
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

/// Whether the reply will end the connection, as it does behind a proxy without keep-alive. A request for an upgrade
/// may instead turn it into a tunnel.
fn asks_to_close(request: &hyper::Request<Incoming>) -> bool {
    let wish = request.headers().get(CONNECTION);
    wish.map_or(request.version() == Version::HTTP_10, |wish| wish.as_bytes().eq_ignore_ascii_case(b"close"))
        && !request.headers().contains_key(UPGRADE)
}

pub fn count(host: &Host, refusal: Refusal) {
    host.pipeline.count(refusal.status(), Some(refusal));
}

/// Answers a client whose request never reached the pipeline. The tail is shown nothing that it sent, since no route
/// has said where its keys are, nor whether it has opted out. hyper's causes are fixed phrases.
pub fn refuse(host: &Host, stream: &mut Stream, refusal: Refusal, cause: Option<hyper::Error>) {
    count(host, refusal);
    let Reply { status, headers, body, .. } = refusal.into();
    let message = refusal.message().trim_end();
    let detail = cause.map_or(message.into(), |cause| format!("{message} Cause: {cause}."));
    let summary = json!({"status": status.as_u16(), "error": refusal.label(), "detail": detail}).to_string();
    let now = jiff::Timestamp::now().as_millisecond();
    host.pipeline.store.tap.borrow_mut().offer(Kind::Refused, now, "", &[summary.as_bytes()]);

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
