//! The admin listener: who may read it, readiness, and the figures.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;

use serde_json::{Value, json};

use crate::harness::{Config, Connection, Gateway, Load, PATIENCE, Peer, Request, Signal, Site, Traffic, wait_until};

fn start_with(keys: &str, config: Config) -> Gateway {
    Gateway::start_from(&config.text().replace("[admin]\n", &format!("[admin]\n{keys}\n")), config)
}

fn status_of(gateway: &Gateway, request: Request) -> u16 {
    Connection::open(gateway.admin_address()).unwrap().send(&request).status
}

#[test]
fn without_a_token_only_a_loopback_host_is_answered() {
    let gateway = Gateway::start();
    for (host, status) in [
        ("localhost:1", 200),
        ("127.0.0.1", 200),
        ("[::1]:8081", 200),
        ("evil.test", 403),
        ("127.0.0.1.evil.test", 403),
    ] {
        for path in ["/", "/status.json", "/metrics"] {
            assert_eq!(status_of(&gateway, Request::get(path).host(host)), status, "{host}{path}");
        }
    }
    assert_eq!(status_of(&gateway, Request::get("/tail").host("evil.test")), 403);
}

#[test]
fn a_token_is_needed_for_all_but_the_health_checks() {
    let gateway = start_with("token = 's3:cret'", Config::new());
    for (authorization, status) in [
        ("Bearer s3:cret", 200),
        ("Basic YW55OnMzOmNyZXQ=", 200),
        ("Bearer s3:cre", 401),
        ("Bearer ", 401),
        ("Basic Og==", 401),
    ] {
        assert_eq!(status_of(&gateway, Request::get("/status.json").header("Authorization", authorization)), status);
    }
    let statuses = ["/", "/metrics", "/tail", "/healthz", "/readyz"].map(|path| gateway.admin(path).status);
    assert_eq!(statuses, [401, 401, 401, 200, 200]);
}

#[test]
fn an_admin_listener_off_loopback_needs_a_token() {
    let mut gateway = Gateway::start();
    gateway
        .configure(&Config::new().text().replace("[admin]\nlisten = '127.0.0.1:0'", "[admin]\nlisten = '0.0.0.0:0'"));
    assert!(gateway.fail_to_reload().contains("admin.listen: off loopback it needs a `token`"));
}

#[test]
fn readiness_fails_before_a_stop_while_clients_are_still_served() {
    let mut gateway = start_with("stop_delay = '3s'", Config::new());
    gateway.process.signal(Signal::TERM);
    wait_until("readiness to fail", || gateway.admin("/readyz").status == 503);
    gateway.send(&Request::pixel("{}")).assert_gif();
    assert_eq!((gateway.admin("/readyz").text(), gateway.admin("/healthz").status), ("stopping\n".into(), 200));
    assert!(gateway.wait().success());
    assert_eq!(gateway.tail().lines().len(), 1);
}

#[test]
fn readiness_fails_before_the_journal_is_full_and_returns_with_the_sink() {
    let peer = Peer::unix();
    let config = Config::new().journal("memory_limit = '1MiB'\nspill_limit = '1MiB'");
    let gateway = config.without_record_file().sink("syslog", &peer.sink()).start();
    let (mut connection, mut sent) = (gateway.connect(), 0);
    wait_until("readiness to fail", || {
        connection.send(&Request::batch(json!({"text": "x".repeat(3000)}).to_string())).assert_gif();
        sent += 1;
        gateway.admin("/readyz").status == 503
    });
    assert_eq!(gateway.metric("ready"), 0);
    let mut link = peer.accept();
    (0..sent).for_each(|_| drop(link.frame()));
    wait_until("readiness to return", || gateway.admin("/readyz").status == 200);
}

#[test]
#[ignore = "needs php-cgi"]
fn the_status_has_the_figures_of_requests_sinks_and_pools() {
    let gateway = Site::with_workers(2).script("a.php", "echo 1;").start();
    gateway.get("/a.php").ok();
    gateway.send(&Request::batch("[{},7]")).assert_gif();
    gateway.assert_metric("sink_delivered_total{sink=\"harness\"}", 2);
    let status = gateway.admin("/status.json").json();
    assert_eq!(
        (&status["events_accepted_total"], &status["events_rejected_total"]["not_an_object"]),
        (&json!(1), &json!(1))
    );
    let pool = status["pools"].as_object().unwrap().values().next().unwrap();
    assert_eq!(
        [&pool["requests_total"], &pool["workers_limit"], &status["sinks"]["harness"]["delivered_total"]],
        [1, 2, 2]
    );
    assert_eq!(status["request_duration_seconds"].as_array().unwrap().last().unwrap(), &json!([null, 2]));
    assert_eq!(gateway.metric("request_duration_seconds_count"), 2);
}

#[test]
fn a_viewer_that_reads_nothing_costs_no_request_and_is_told_what_it_missed() {
    let gateway = Gateway::start();
    let mut viewer = TcpStream::connect(gateway.admin_address()).unwrap();
    viewer.set_read_timeout(Some(PATIENCE)).unwrap();
    viewer.write_all(b"GET /tail HTTP/1.0\r\n\r\n").unwrap();
    let mut lines = BufReader::new(viewer).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "HTTP/1.0 200 OK");
    Load::start(&gateway, Traffic { padding: 1000, ..Traffic::of(20_000) }).finish().assert_all_accepted();

    let (mut shown, mut skipped) = (0, 0);
    let mut objects = lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok());
    while shown + skipped < 20_000 {
        match objects.next().unwrap()["skipped"].as_u64() {
            Some(count) => skipped += count,
            None => shown += 1,
        }
    }
    assert!(skipped > 0 && shown + skipped == 20_000, "{shown} shown and {skipped} skipped");
}

#[test]
fn a_named_viewer_goes_on_where_it_stopped_and_viewers_are_limited() {
    let gateway = Gateway::start();
    let poll = |query: &str| gateway.admin(&format!("/tail?once=true&{query}"));
    assert_eq!(poll("viewer=a").text(), "{\"opened\":true}\n");
    gateway.send(&Request::pixel("{}")).assert_gif();
    assert_eq!(poll("viewer=a").json()["kind"], "accepted");
    assert_eq!(poll("viewer=a").text(), "");
    assert_eq!(poll("viewer=a&kind=refused").text(), "{\"opened\":true}\n");

    assert_eq!(poll(&format!("text={}", "x".repeat(4097))).text(), "text: must be at most 4096 bytes\n");
    (2..=16).for_each(|name| assert_eq!(poll(&format!("viewer={name}")).status, 200));
    assert_eq!([poll("viewer=17").status, poll("viewer=16").status], [503, 200]);
    wait_until("an abandoned view to close", || poll("viewer=17").status == 200);
}

#[test]
fn systemd_hears_of_readiness_reloads_and_the_stop() {
    let folder = tempfile::TempDir::new().unwrap();
    let path = folder.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut gateway = Config::new().env("NOTIFY_SOCKET", path.to_str().unwrap()).start();
    gateway.reload();
    gateway.stop();
    for expected in ["READY=1", "RELOADING=1", "READY=1", "STOPPING=1"] {
        let mut message = [0; 100];
        systemd.recv(&mut message).unwrap();
        assert!(message.starts_with(expected.as_bytes()), "{}", message.escape_ascii());
    }
}
