//! Bodies and WebSockets pass as they come, in bounded memory.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::{OK, Peer, Upstream, proxying};
use crate::harness::{Config, Gateway, PATIENCE, Request, wait_until};

const MIB: usize = 1 << 20;

fn connect(gateway: &Gateway) -> Peer {
    let stream = TcpStream::connect(gateway.url().trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    Peer(std::io::BufReader::new(stream))
}

#[test]
fn both_bodies_pass_before_either_has_ended() {
    let upstream = Upstream::new();
    let gateway = upstream.behind("");
    let mut client = connect(&gateway);
    client.write("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nup\r\n");
    let mut peer = upstream.accept();
    peer.answer("HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\ndown");
    assert_eq!((&*client.head()[0], &*client.read(4), &*peer.read(7)), ("HTTP/1.1 200 OK", "down", "2\r\nup\r\n"));
    client.write("0\r\n\r\n");
    assert_eq!(peer.read(5), "0\r\n\r\n");
    peer.write("more");
    assert_eq!(client.read(4), "more");
}

#[test]
fn a_streamed_body_may_reach_max_body_but_never_ends_past_it() {
    let upstream = Upstream::new();
    let gateway = upstream.behind("max_body = 20000");
    let mut client = gateway.ask(&Request::post("/", "x".repeat(20_000)));
    let mut peer = upstream.accept();
    peer.head();
    peer.read(20_000);
    peer.write(OK);
    assert_eq!(client.reply().header("Connection"), None);
    gateway.send(&Request::post("/", "x".repeat(20_001))).assert_refused(413, "max_body");
    gateway.send(&Request::post("/", "x".repeat(20_001)).chunked()).assert_refused(413, "max_body");
    let mut passed = String::new();
    let _ = peer.0.read_to_string(&mut passed);
    assert!(!passed.ends_with("\r\n0\r\n\r\n"), "the upstream took part of a body for the whole");
}

#[test]
fn a_slow_upload_is_not_the_upstreams_silence() {
    let upstream = Upstream::new();
    let keys = format!("upstream = '{}'\nread_timeout = '50ms'", upstream.url());
    let gateway = proxying(Config::new().server("body_timeout = '500ms'"), &keys).start();
    let mut client = gateway.connect();
    client.write(&Request::post("/", "x".repeat(20_000)).head());
    client.assert_closes_silently();
    gateway.assert_refusals("body_timeout", 1);
}

/// Writes 16 MiB, or until the other side has stopped taking any more.
fn flood(stream: &mut TcpStream) {
    stream.set_write_timeout(Some(Duration::from_millis(30))).unwrap();
    let _ = (0..256).try_for_each(|_| stream.write_all(&[b'x'; 64 * 1024]));
}

#[test]
fn readers_and_upstreams_that_stall_stay_within_max_buffered() {
    let upstream = Upstream::new();
    let config = Config::new().server("max_buffered = '8MiB'").journal("memory_limit = '8MiB'");
    let gateway = proxying(config, &format!("upstream = '{}'\nmax_body = '1GiB'", upstream.url())).start();
    let (before, mut open) = (gateway.process.peak_memory(), Vec::new());
    for round in 0..120 {
        let (mut client, is_upload) = (connect(&gateway), round >= 60);
        let length = if is_upload { 1 << 30 } else { 0 };
        client.write(&format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n"));
        if is_upload {
            flood(client.0.get_mut());
        } else {
            let mut peer = upstream.accept();
            peer.answer("HTTP/1.1 200 OK\r\nContent-Length: 1073741824\r\n\r\n");
            flood(peer.0.get_mut());
            open.push(peer);
        }
        open.push(client);
        gateway.send(&Request::pixel("{}")).assert_gif();
    }
    wait_until("the count to be within the limit", || gateway.metric("buffered_bytes") <= 8 * MIB as u64);
    assert!(gateway.metric("buffers_evicted_total") > 0);
    let growth = gateway.process.peak_memory() - before;
    assert!(growth < 32 * MIB, "it grew by {} MiB", growth / MIB);
}

#[test]
fn a_websocket_carries_bytes_both_ways_until_one_side_closes() {
    let upstream = Upstream::new();
    let gateway = upstream.behind("");
    let mut client = connect(&gateway);
    client.write("GET /ws HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: WebSocket\r\n\r\nearly");
    let mut peer = upstream.accept();
    let head = peer
        .answer("HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: k\r\n\r\nhello");
    assert!(head.contains(&"upgrade: websocket".into()) && head.contains(&"connection: upgrade".into()), "{head:?}");
    let head = client.head();
    assert!(head[0].starts_with("HTTP/1.1 101") && head.contains(&"sec-websocket-accept: k".into()), "{head:?}");
    assert_eq!((&*client.read(5), &*peer.read(5)), ("hello", "early"));
    client.write("ping");
    peer.write("pong");
    assert_eq!((&*peer.read(4), &*client.read(4)), ("ping", "pong"));
    drop(peer);
    assert_eq!(client.0.read(&mut [0]).unwrap(), 0);

    let mut client = gateway.ask(&Request::get("/"));
    upstream.accept().answer("HTTP/1.1 101 Unasked\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n");
    assert_eq!(client.reply().status, 502);
}

#[test]
fn a_websocket_that_a_filter_turns_down_gets_no_tunnel() {
    let upstream = Upstream::new();
    let gateway = upstream.behind("lua.header_filter = 'ngx.exit(403)'");
    let mut client = gateway.ask(&Request::get("/").header("Connection", "upgrade").header("Upgrade", "websocket"));
    let mut peer = upstream.accept();
    peer.answer("HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n");
    let reply = client.reply();
    assert_eq!((reply.status, reply.header("Upgrade")), (403, None));
    assert_eq!(peer.0.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_websocket_stays_open_behind_a_proxy_that_passes_on_only_its_upgrade_header() {
    let upstream = Upstream::new();
    let gateway = upstream.behind("");
    let mut client = connect(&gateway);
    client.write("GET /ws HTTP/1.1\r\nHost: a\r\nConnection: close\r\nUpgrade: websocket\r\n\r\n");
    let mut peer = upstream.accept();
    peer.answer("HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nhello");
    assert!(client.head()[0].starts_with("HTTP/1.1 101"));
    assert_eq!(client.read(5), "hello");
}
