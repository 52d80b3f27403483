//! Starting, reporting and stopping.

use serde_json::json;

use crate::harness::{Config, Gateway, Load, Peer, Request, Signal, Traffic, events, wait_until};

#[test]
fn the_admin_listener_reports_health_and_counts() {
    let gateway = Gateway::start();
    assert_eq!(gateway.admin("/healthz").status, 200);
    assert_eq!(gateway.admin("/t.gif").status, 404);

    gateway.send(&Request::batch("[{},{},7]")).assert_gif();
    gateway.send(&Request::pixel("{}")).assert_gif();
    assert_eq!(gateway.send(&Request::get("/absent")).status, 404);
    gateway.assert_metric("requests_total{status=\"2xx\"}", 2);
    gateway.assert_metric("requests_total{status=\"4xx\"}", 1);
    gateway.assert_metric("events_accepted_total", 3);
    gateway.assert_metric("events_rejected_total{reason=\"not_an_object\"}", 1);
    gateway.assert_metric("sink_delivered_total{sink=\"harness\"}", 4);
}

#[test]
fn term_int_and_quit_each_deliver_what_was_accepted_and_exit_0() {
    for signal in [Signal::TERM, Signal::INT, Signal::QUIT] {
        let mut gateway = Gateway::start();
        gateway.send(&Request::batch(r#"[{"id":0},{"id":1}]"#)).assert_gif();
        gateway.process.signal(signal);
        assert!(gateway.wait().success(), "{signal:?}");
        assert_eq!(events(&gateway.tail().records()), json!([{"id": 0}, {"id": 1}]), "{signal:?}");
    }
}

#[test]
fn term_under_load_delivers_every_acknowledged_event_once() {
    let mut gateway = Config::new().workers(2).start();
    let load = Load::start(&gateway, Traffic::default());
    load.wait_for_more(2000);
    gateway.stop();
    let ledger = load.stop();
    let records = gateway.tail().records();
    let duplicates = ledger.assert_delivered(records.iter().map(|record| record["event"]["id"].as_u64().unwrap()));
    assert_eq!(duplicates, 0);
}

#[test]
fn term_tells_busy_connections_to_close_and_lets_an_upload_finish() {
    let mut gateway = Gateway::start();
    let request = Request::batch(r#"{"evt":"late"}"#);
    let [mut upload, mut busy, mut idle] = [(); 3].map(|()| gateway.connect());
    upload.start_upload(&request);
    for connection in [&mut busy, &mut idle] {
        connection.send(&Request::pixel("{}")).assert_gif();
    }

    gateway.process.signal(Signal::TERM);
    wait_until("Connection: close", || busy.send(&Request::pixel("{}")).lists("Connection", "close"));
    idle.assert_closes_silently();
    upload.write(&request.body());
    upload.reply().assert_gif();
    drop((upload, busy, idle));
    assert!(gateway.wait().success());
    assert_eq!(gateway.tail().records().last().unwrap()["event"], json!({"evt": "late"}));
}

#[test]
fn drain_timeout_bounds_the_wait_for_a_stalled_upload_and_a_dead_sink() {
    let peer = Peer::unix();
    let config = Config::new().server("drain_timeout = '300ms'\nbody_timeout = '10m'");
    let mut gateway = config.sink("syslog", &peer.sink()).start();
    gateway.send(&Request::pixel(r#"{"evt":"7"}"#)).assert_gif();
    let mut stalled = gateway.connect();
    stalled.start_upload(&Request::batch("{}"));
    gateway.stop();
    assert_eq!(events(&gateway.tail().records()), json!([{"evt": "7"}]));
}

#[test]
fn the_gateway_starts_again_on_the_same_folders_after_kill_9() {
    let mut gateway = Gateway::start();
    gateway.accept_one(&Request::pixel(r#"{"id":0}"#));
    gateway.kill();
    gateway.restart();
    gateway.send(&Request::pixel(r#"{"id":1}"#)).assert_gif();
    // Records from before the kill may be delivered again.
    wait_until("the new record", || gateway.tail().records().iter().any(|record| record["event"]["id"] == 1));
}
