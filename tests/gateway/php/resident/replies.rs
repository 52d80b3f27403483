//! What a resident worker's client gets.

use super::site;
use crate::harness::Request;

#[test]
#[ignore = "needs php-cli"]
fn the_status_and_headers_pass_but_no_interim_reply_line_break_or_false_length() {
    let reply = site().start().get("/headers");
    assert_eq!((reply.status, reply.text().as_str()), (201, "made"));
    assert_eq!(reply.headers("Set-Cookie"), ["a=1", "b=2"]);
    let headers = ["X-Number", "X-Bare", "X-Split", "Link", "Content-Length"].map(|name| reply.header(name));
    assert_eq!(headers, [Some("7"), Some("a  X-Split: b"), None, None, Some("4")]);
}

#[test]
#[ignore = "needs php-cli"]
fn a_stream_reaches_the_client_as_it_comes() {
    let gateway = site().start();
    let mut download = gateway.download(&Request::get("/stream"));
    assert_eq!(download.take_text(6), "first,");
    gateway.open_gate("streaming");
    assert_eq!(download.rest(), b"last");
    assert_eq!(gateway.get("/served").ok(), "2");
}

#[test]
#[ignore = "needs php-cli"]
fn a_stream_that_fails_halfway_breaks_off() {
    let gateway = site().start();
    for how in ["exception", "exit"] {
        let request = Request::get(&format!("/stream?fail={how}"));
        gateway.open_gate("streaming");
        // If the failure has arrived with the head, there is still time for a status.
        assert!(gateway.connect().try_send(&request).map_or(true, |reply| reply.status == 502), "{how}");
        gateway.worker();
    }
}

#[test]
#[ignore = "needs php-cli"]
fn a_stream_whose_client_leaves_is_stopped_and_its_worker_kept() {
    let gateway = site().start();
    drop(gateway.download(&Request::get("/endless")));
    assert_eq!(gateway.wait_for_mark("stopped"), gateway.worker());
}

#[test]
#[ignore = "needs php-cli"]
fn a_worker_that_will_not_stop_its_stream_is_killed() {
    let gateway = site().start();
    let worker = gateway.worker();
    drop(gateway.download(&Request::get("/deaf")));
    gateway.wait_for_log("streams on though its client has left");
    assert_ne!(gateway.worker(), worker);
}

#[test]
#[ignore = "needs php-cli"]
fn a_silent_app_gives_504_and_its_late_reply_goes_to_nobody() {
    let gateway = site().pool("read_timeout = '2s'").start();
    gateway.hold("silent").reply().assert_refused(504, "read_timeout");
    let mut next = gateway.enqueue("/served");
    gateway.open_gate("silent");
    assert_eq!(next.reply().ok(), "2");
}

#[test]
#[ignore = "needs php-cli"]
fn a_second_reply_to_one_request_never_reaches_the_next_client() {
    let gateway = site().start();
    assert_eq!(gateway.get("/twice").ok(), "first");
    let mut next = gateway.enqueue("/served");
    gateway.open_gate("twice");
    assert_eq!(next.reply().ok(), "1");
    gateway.wait_for_log("a frame that no request asked for");
}
