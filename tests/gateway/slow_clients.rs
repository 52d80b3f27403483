//! Slow and idle clients are timed out or evicted, and never keep others waiting.

use std::thread;
use std::time::{Duration, Instant};

use crate::harness::{Config, Connection, Gateway, Request, wait_until};

const TIMEOUT: Duration = Duration::from_millis(500);
const EVICTED: &str = "connections_evicted_total";

fn with_timeout(setting: &str) -> Gateway {
    Config::new().server(&format!("{setting} = '{}ms'", TIMEOUT.as_millis())).start()
}

fn upload(length: usize) -> Request {
    Request::batch(format!("{{}}{}", " ".repeat(length - 2)))
}

/// Sends a space every 50 ms until the gateway reacts. A timer that each byte reset would never fire.
fn trickle(connection: &mut Connection) {
    wait_until("the gateway to give up", || {
        thread::sleep(TIMEOUT / 10);
        connection.has_news() || connection.try_write(b" ").is_err()
    });
}

#[test]
fn others_are_served_while_slow_senders_wait_and_those_may_still_finish() {
    let mut gateway = Config::new().server("head_timeout = '5m'\nbody_timeout = '5m'").start();
    let bytes = upload(1000).bytes();
    let mut slow = [10, bytes.len() - 10].map(|sent| (gateway.connect(), sent));
    for (connection, sent) in &mut slow {
        connection.write(&bytes[..*sent]);
    }
    assert_eq!(gateway.accept(&Request::batch("[{},{},{}]")).len(), 3);
    for (connection, sent) in &mut slow {
        connection.write(&bytes[*sent..]);
        connection.reply().assert_gif();
    }
    assert_eq!(gateway.records().len(), 2);
}

#[test]
fn a_head_that_trickles_gets_408_on_a_new_or_a_kept_connection() {
    let gateway = with_timeout("head_timeout");
    for earlier_requests in [0, 1] {
        let start = Instant::now();
        let mut connection = gateway.connect();
        for _ in 0..earlier_requests {
            connection.send(&Request::get("/t.gif")).assert_gif();
        }
        connection.write(b"GET /t.gif HTTP/1.1\r\nX-Slow: a");
        trickle(&mut connection);
        connection.reply().assert_refused(408, "head_timeout");
        assert!(start.elapsed() >= TIMEOUT, "refused early");
        connection.assert_closes_silently();
    }
    gateway.assert_refusals("head_timeout", 2);
}

#[test]
fn a_body_that_stalls_or_only_trickles_is_closed_with_no_reply_and_leaves_no_record() {
    let mut gateway = with_timeout("body_timeout");
    for (sent, trickles) in [(90_000, false), (2, true)] {
        let (start, request, mut connection) = (Instant::now(), upload(100_000), gateway.connect());
        connection.start_upload(&request);
        connection.write(&request.body()[..sent]);
        if trickles {
            trickle(&mut connection);
        }
        connection.assert_closes_silently();
        assert!(start.elapsed() >= TIMEOUT, "closed early");
    }
    gateway.assert_refusals("body_timeout", 2);
    gateway.assert_no_records();
}

#[test]
fn a_body_that_keeps_moving_may_take_longer_than_body_timeout() {
    let mut gateway = Config::new().server("body_timeout = '2s'").start();
    let (request, mut connection) = (upload(1500), gateway.connect());
    connection.start_upload(&request);
    for part in request.body().chunks(50) {
        thread::sleep(Duration::from_millis(100));
        connection.write(part);
    }
    connection.reply().assert_gif();
    assert_eq!(gateway.records().len(), 1);
}

#[test]
fn head_timeout_closes_a_silent_new_connection_but_not_an_idle_kept_one() {
    let gateway = with_timeout("head_timeout");
    let mut kept = gateway.connect();
    kept.send(&Request::get("/t.gif")).assert_gif();
    // Two in a row, so that the kept connection is idle for twice the timeout.
    for _ in 0..2 {
        gateway.connect().assert_closes_silently();
    }
    kept.send(&Request::get("/t.gif")).assert_gif();
}

#[test]
fn an_idle_kept_connection_is_closed_silently_after_idle_timeout() {
    let gateway = with_timeout("idle_timeout");
    let start = Instant::now();
    let mut connection = gateway.connect();
    connection.send(&Request::get("/t.gif")).assert_gif();
    connection.assert_closes_silently();
    assert!(start.elapsed() >= TIMEOUT, "closed early");
}

#[test]
fn at_max_connections_the_longest_idle_one_makes_room() {
    let gateway = Config::new().server("max_connections = 4").start();
    let pixel = Request::get("/t.gif");
    let mut connections = [(); 4].map(|()| gateway.connect());
    for index in [0, 1, 2, 3, 0] {
        connections[index].send(&pixel).assert_gif();
        // Keeps the order of idleness clear to a coarse clock.
        thread::sleep(Duration::from_millis(20));
    }
    gateway.assert_metric(EVICTED, 0);

    let mut newcomer = gateway.connect();
    newcomer.send(&pixel).assert_gif();
    connections[1].assert_closes_silently();
    for index in [0, 2, 3] {
        connections[index].send(&pixel).assert_gif();
    }
    gateway.assert_metric(EVICTED, 1);
}

#[test]
fn at_max_connections_with_none_idle_the_slowest_upload_gets_503() {
    let gateway = Config::new().server("max_connections = 2").start();
    let (request, body) = (upload(1000), upload(1000).body());
    let [mut stalled, mut moving] = [(); 2].map(|()| gateway.connect());
    stalled.start_upload(&request);
    moving.start_upload(&request);
    moving.write(&body[..999]);

    gateway.send(&Request::get("/t.gif")).assert_gif();
    stalled.reply().assert_refused(503, "max_connections");
    moving.write(&body[999..]);
    moving.reply().assert_gif();
    gateway.assert_refusals("connections_full", 1);
}

#[test]
fn at_max_buffered_the_slowest_upload_gets_503() {
    let mut gateway = Config::new().server("max_buffered = '2MiB'").start();
    let (request, body) = (upload(1000 << 10), upload(1000 << 10).body());
    let (most, rest) = body.split_at(body.len() - 1);
    let [mut stalled, mut moving] = [(); 2].map(|()| gateway.connect());
    stalled.start_upload(&request);
    stalled.write(most);
    // Only time passing makes an upload slow.
    thread::sleep(TIMEOUT);
    moving.start_upload(&request);
    moving.write(most);

    let reply = stalled.reply();
    reply.assert_refused(503, "max_buffered");
    assert!(reply.header("Retry-After").is_some(), "{reply:?}");
    moving.write(rest);
    moving.reply().assert_gif();
    gateway.assert_refusals("buffers_full", 1);
    assert_eq!(gateway.records().len(), 1);
}

#[test]
fn uploads_that_end_in_any_way_give_their_buffers_back() {
    let gateway = Config::new().server("max_buffered = '1MiB'").beacon("max_body = '100KiB'").start();
    for round in 1..=5 {
        gateway.send(&upload(100 << 10)).assert_gif();
        gateway.send(&upload(101 << 10).chunked()).assert_refused(413, "max_body");
        gateway.connect().write(&upload(100 << 10).bytes()[..90 << 10]);
        gateway.assert_refusals("abandoned", round);
    }
    gateway.assert_refusals("buffers_full", 0);
    wait_until("an empty budget", || gateway.metric("buffered_bytes") == 0);
}

fn with_echo(server: &str) -> Gateway {
    let route = format!("path = '/echo'\ncontent = 'return'\nbody = '$args {}'", "-".repeat(1500));
    Config::new().server(server).route(&route).start()
}

/// Asks for more short replies than the sockets hold, and returns when the gateway has stopped answering.
fn fill_the_socket(gateway: &Gateway) -> (Connection, usize) {
    let (mut connection, mut asked) = (gateway.connect(), 0);
    loop {
        // One at a time, so that each reply is queued for the worker to send.
        connection.write(&Request::get(&format!("/echo?{asked}")).bytes());
        asked += 1;
        if asked % 500 == 0 {
            let answered = || gateway.metric(r#"requests_total{status="2xx"}"#) as usize;
            let before = answered();
            thread::sleep(Duration::from_millis(50));
            if answered() == before && before < asked {
                return (connection, asked);
            }
        }
    }
}

#[test]
fn short_replies_that_fill_the_socket_all_arrive_whole_and_in_order_once_the_client_reads() {
    let gateway = with_echo("");
    let (mut connection, asked) = fill_the_socket(&gateway);
    gateway.send(&Request::get("/t.gif")).assert_gif();
    connection.write(b"GET /echo?last HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
    for expected in (0..asked).map(|number| number.to_string()).chain(["last".into()]) {
        assert_eq!(connection.reply().text(), format!("{expected} {}", "-".repeat(1500)));
    }
    connection.assert_closes_silently();
}

#[test]
fn a_client_that_takes_none_of_its_short_replies_is_closed_after_send_timeout() {
    let gateway = with_echo("send_timeout = '2s'");
    let _connection = fill_the_socket(&gateway);
    wait_until("the connection to close", || gateway.metric("connections") == 0);
}

#[test]
fn a_short_reply_is_sent_before_whatever_ends_its_connection() {
    let (gateway, first) = (with_echo(""), Request::get("/echo?first").bytes());
    let mut connection = gateway.connect();
    connection.write(&[&first[..], b"not a request\r\n\r\n"].concat());
    assert_eq!([connection.reply().status, connection.reply().status], [200, 400]);

    for headers in ["Connection: close", "Connection: close, upgrade\r\nUpgrade: websocket"] {
        let mut connection = gateway.connect();
        connection.write(&first);
        connection.reply();
        connection.write(format!("GET /echo?last HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n").as_bytes());
        assert!(connection.reply().text().starts_with("last "));
        connection.assert_closes_silently();
    }
}
