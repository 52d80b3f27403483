//! Upstreams that are down, silent or cut off.

use super::{OK, Upstream, proxying};
use crate::harness::{Config, Gateway, Request};

/// Nothing listens on this socket.
const DOWN: &str = "unix:down.sock";

fn before(first: &str, backup: &str, keys: &str) -> Gateway {
    proxying(Config::new(), &format!("upstream = '{first}'\nbackup = '{backup}'\n{keys}")).start()
}

#[test]
fn upstreams_take_turns_and_a_backup_waits() {
    let [a, b, backup] = [(); 3].map(|()| Upstream::new());
    let keys = format!("upstream = ['{}', '{}']\nbackup = '{}'", a.url(), b.url(), backup.url());
    let gateway = proxying(Config::new(), &keys).start();
    for upstream in [&a, &b, &a, &b] {
        let mut client = gateway.ask(&Request::get("/"));
        upstream.accept().answer("HTTP/1.1 500 Oh\r\nConnection: close\r\n\r\n");
        assert_eq!(client.reply().status, 500);
    }
    assert!(!backup.has_caller());
}

#[test]
fn any_request_moves_on_from_an_upstream_that_cannot_be_reached() {
    let (backup, body) = (Upstream::new(), "x".repeat(20_000));
    let gateway = before(DOWN, &backup.url(), "");
    let mut client = gateway.ask(&Request::post("/", &body));
    let mut peer = backup.accept();
    peer.head();
    assert_eq!(peer.read(body.len()), body);
    peer.write(OK);
    assert_eq!(client.reply().ok(), "ok");
    gateway.wait_for_log("down.sock: cannot connect");
    before(DOWN, DOWN, "").get("/").assert_refused(502, "upstream");
}

#[test]
fn a_request_that_an_upstream_has_seen_is_sent_again_only_if_that_is_safe() {
    let [first, backup] = [(); 2].map(|()| Upstream::new());
    let gateway = before(&first.url(), &backup.url(), "");
    let mut client = gateway.ask(&Request::get("/once"));
    first.accept().head();
    let mut kept = backup.accept();
    assert_eq!(kept.answer(OK)[0], "GET /once HTTP/1.1");
    assert_eq!(client.reply().ok(), "ok");

    // The one that failed is now tried last.
    client.write(&Request::post("/pay", "").bytes());
    assert_eq!(kept.head()[0], "POST /pay HTTP/1.1");
    drop(kept);
    client.reply().assert_refused(502, "upstream");
    assert!(!first.has_caller() && !backup.has_caller());
}

#[test]
fn a_kept_connection_that_closes_as_it_is_used_costs_no_get() {
    let upstream = Upstream::new();
    let gateway = upstream.behind("");
    let mut client = gateway.ask(&Request::get("/"));
    let mut peer = upstream.accept();
    peer.answer(OK);
    client.reply().ok();
    client.write(&Request::get("/").bytes());
    peer.head();
    drop(peer);
    upstream.accept().answer(OK);
    assert_eq!(client.reply().ok(), "ok");
}

#[test]
fn silence_gives_504_and_a_reply_that_is_cut_off_is_seen_to_be() {
    let upstream = Upstream::new();
    let gateway = upstream.behind("read_timeout = '300ms'");
    gateway.get("/").assert_refused(504, "read_timeout");
    upstream.accept();
    std::thread::scope(|scope| {
        let stalled = scope.spawn(|| {
            let mut peer = upstream.accept();
            peer.answer("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n");
            peer
        });
        gateway.connect().assert_breaks_off_after_200(&Request::get("/"));
        stalled.join().unwrap();
    });
}

#[test]
fn a_setting_that_cannot_work_is_named() {
    for (keys, expected) in [
        ("", "needs an `upstream`"),
        ("upstream = '127.0.0.1:9'", "http://host:port"),
        ("upstream = 'http://user:secret@localhost'", "no user"),
        ("upstream = 'http://localhost:99999'", "http://host:port"),
        ("upstream = 'https://localhost'\nca_file = 'none.pem'", "none.pem"),
        ("upstream = 'http://localhost'\nproxy_headers = { Connection = '' }", "the gateway's to set"),
    ] {
        let message = proxying(Config::new(), keys).complaint();
        assert!(message.contains(expected), "{keys}: {message}");
    }
}
