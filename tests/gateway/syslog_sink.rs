//! The syslog sink, against a mock peer on a unix socket and on TCP.

use std::time::Instant;

use jiff::Timestamp;
use serde_json::json;

use crate::harness::{Config, Gateway, Peer, Record, Request, wait_for};

fn sending_to(peer: &Peer, keys: &str) -> Gateway {
    Config::new().env("TZ", "UTC").sink("syslog", &(peer.sink() + keys)).start()
}

fn with_text(length: usize) -> Request {
    Request::batch(json!({"text": "x".repeat(length)}).to_string())
}

#[test]
fn each_record_is_one_octet_counted_frame_tagged_with_its_topic() {
    for peer in [Peer::unix().listening(), Peer::tcp().listening()] {
        let mut gateway = sending_to(&peer, "hostname = 'edge-1.example.com'");
        let records = gateway.accept(&Request::batch(r#"[{"a":"中文 😀\n"},7,{}]"#));
        let mut link = peer.accept();
        for (record, topic) in records.iter().zip(["beacon", "beacon.rejected", "beacon"]) {
            let frame = link.frame();
            assert_eq!((&*frame.host, &*frame.topic, &frame.record.line), ("edge-1.example.com", topic, &record.line));
            let mut seconds = record.time().as_second()..=Timestamp::now().as_second();
            let stamp = |second| Timestamp::from_second(second).unwrap().strftime("%b %e %H:%M:%S").to_string();
            assert!(seconds.any(|second| stamp(second) == frame.stamp), "{} for {record:?}", frame.stamp);
        }
        gateway.assert_metric("sink_delivered_total{sink=\"syslog\"}", 3);
    }
}

#[test]
fn the_default_hostname_is_one_that_rsyslog_does_not_take_for_the_tag() {
    let peer = Peer::unix().listening();
    let gateway = sending_to(&peer, "");
    gateway.send(&Request::pixel("{}")).assert_gif();
    let host = peer.accept().frame().host;
    assert!(!host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)), "{host:?}");
}

#[test]
fn records_wait_for_a_peer_that_starts_late_while_other_sinks_go_on() {
    for peer in [Peer::unix(), Peer::tcp()] {
        let mut gateway = sending_to(&peer, "");
        let records = gateway.accept(&Request::batch(r#"[{"id":0},{"id":1}]"#));
        let mut link = peer.accept();
        assert_eq!([link.frame().record.line, link.frame().record.line], [&*records[0].line, &*records[1].line]);
    }
}

#[test]
fn the_sink_reconnects_and_does_not_resend_what_was_confirmed() {
    for peer in [Peer::unix().listening(), Peer::tcp().listening()] {
        let gateway = sending_to(&peer, "");
        gateway.send(&Request::pixel(r#"{"id":0}"#)).assert_gif();
        let mut link = peer.accept();
        assert_eq!(link.frame().record["event"]["id"], 0);
        gateway.assert_metric("sink_delivered_total{sink=\"syslog\"}", 1);
        drop(link);

        gateway.send(&Request::pixel(r#"{"id":1}"#)).assert_gif();
        assert_eq!(peer.accept().frame().record["event"]["id"], 1);
    }
}

#[test]
fn a_frame_that_the_peer_never_read_is_sent_again() {
    let peer = Peer::unix().listening();
    let gateway = sending_to(&peer, "");
    gateway.send(&Request::pixel(r#"{"id":0}"#)).assert_gif();
    peer.accept().wait_for_data();
    assert_eq!(peer.accept().frame().record["event"]["id"], 0);
}

#[test]
fn an_oversize_record_goes_to_the_rejected_topic_in_parts_that_join_to_it() {
    let small = "max_message_size = 1024";
    for (peer, keys, limit) in [(Peer::unix().listening(), "", 8096), (Peer::tcp().listening(), small, 1024)] {
        let mut gateway = sending_to(&peer, keys);
        let records = gateway.accept(&Request::batch(json!([{"text": "中😀".repeat(5000)}, {"id": 1}]).to_string()));
        let mut link = peer.accept();
        let mut frames = vec![link.frame()];
        let (id, parts) = (frames[0].record["id"].clone(), frames[0].record["parts"].as_u64().unwrap());
        frames.extend((1..parts).map(|_| link.frame()));

        for (number, frame) in (1..).zip(&frames) {
            assert!(frame.length <= limit, "a frame of {} bytes", frame.length);
            assert_eq!(frame.topic, "beacon.rejected");
            let part = json!({
                "v": 1, "topic": "beacon", "error": "oversize", "id": id, "part": number, "parts": parts,
                "raw": frame.record["raw"],
            });
            assert_eq!(serde_json::from_str::<serde_json::Value>(&frame.record.line).unwrap(), part);
        }
        let joined: Vec<u8> = frames.iter().flat_map(|frame| frame.record.raw()).collect();
        assert_eq!(Record::parse(str::from_utf8(&joined).unwrap()).line, records[0].line);
        assert_eq!(link.frame().record.line, records[1].line);
        assert_eq!(
            (gateway.metric("sink_split_total{sink=\"syslog\"}"), gateway.logged("beacon.rejected in parts")),
            (1, 1)
        );
    }
}

#[test]
fn a_frame_may_be_max_message_size_long() {
    let peer = Peer::unix().listening();
    let gateway = sending_to(&peer, "");
    gateway.send(&with_text(0)).assert_gif();
    let mut link = peer.accept();
    let room = 8096 - link.frame().length;

    gateway.send(&with_text(room)).assert_gif();
    let frame = link.frame();
    assert_eq!((frame.length, &*frame.topic), (8096, "beacon"));
    gateway.send(&with_text(room + 1)).assert_gif();
    assert_eq!(link.frame().record["error"], "oversize");
}

#[test]
fn a_frame_that_the_peer_read_just_before_it_closed_is_sent_again() {
    for make_peer in [Peer::unix, Peer::tcp] {
        // A peer that stays up 2 s confirms the frame, so a try that took that long shows nothing.
        let (peer, _gateway, line) = wait_for("a peer that closes within 2 s", || {
            let peer = make_peer().listening();
            let (gateway, start) = (sending_to(&peer, ""), Instant::now());
            gateway.send(&Request::pixel("{}")).assert_gif();
            let line = peer.accept().frame().record.line;
            (start.elapsed().as_secs() < 2).then_some((peer, gateway, line))
        });
        assert_eq!(peer.accept().frame().record.line, line);
    }
}

#[test]
fn the_parts_of_an_oversize_rejected_record_stay_on_a_custom_rejected_topic() {
    let peer = Peer::unix().listening();
    let gateway = Config::new().beacon("rejected_topic = 'junk'").sink("syslog", &peer.sink()).start();
    gateway.send(&Request::batch(json!(["x".repeat(10_000)]).to_string())).assert_gif();
    let frame = peer.accept().frame();
    assert_eq!((&*frame.topic, frame.record.text("topic"), frame.record.text("error")), ("junk", "junk", "oversize"));
}
