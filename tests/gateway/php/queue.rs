//! Requests that wait for a worker.

use std::time::{Duration, Instant};

use crate::harness::{Request, Site, events};

#[test]
#[ignore = "needs php-cgi"]
fn two_workers_serve_six_requests_of_a_second_in_three_waves() {
    // The gate holds the first wave until all six have arrived.
    let code = "gate('all'); $start = hrtime(true); sleep(1); echo json_encode([$start, hrtime(true)]);";
    let gateway = Site::with_workers(2).script("second.php", code).start();
    let mut clients = [(); 6].map(|()| gateway.ask(&Request::get("/second.php")));
    gateway.wait_for_figure("listen queue", 4);
    gateway.open_gate("all");
    let spans = clients.each_mut().map(|client| serde_json::from_value::<(u64, u64)>(client.reply().json()).unwrap());

    // A request's wave is the length of the longest chain of requests that ran one after another up to it.
    fn wave(spans: &[(u64, u64)], start: u64) -> usize {
        1 + spans.iter().filter(|span| span.1 <= start).map(|span| wave(spans, span.0)).max().unwrap_or(0)
    }
    let mut waves = spans.map(|span| wave(&spans, span.0));
    waves.sort();
    assert_eq!(waves, [1, 1, 2, 2, 3, 3], "{spans:?}");
    let figures = ["max listen queue", "listen queue", "max active processes", "accepted conn"];
    assert_eq!(figures.map(|field| gateway.pool_figure(field)), [4, 0, 2, 6]);
}

#[test]
#[ignore = "needs php-cgi"]
fn the_queue_is_first_come_first_served_and_refuses_when_full() {
    let gateway = Site::with_workers(1).pool("max_queue = 5").script("time.php", "echo hrtime(true);").start();
    let _busy = gateway.hold("busy");
    let waiting = [(); 5].map(|()| gateway.enqueue("/time.php"));
    gateway.get("/time.php").assert_refused(503, "max_queue");
    gateway.assert_refusals("php_queue_full", 1);
    gateway.open_gate("busy");
    let times = waiting.map(|mut client| client.reply().json().as_u64().unwrap());
    assert!(times.is_sorted(), "{times:?}");
}

#[test]
#[ignore = "needs php-cgi"]
fn a_request_that_waits_past_queue_timeout_gets_503_and_never_runs() {
    let gateway = Site::with_workers(1).pool("queue_timeout = '300ms'").start();
    let (mut busy, start) = (gateway.hold("busy"), Instant::now());
    gateway.get("/hold.php?late").assert_refused(503, "queue_timeout");
    assert!(start.elapsed() >= Duration::from_millis(300));
    assert_eq!(gateway.pool_figure("listen queue"), 0);
    gateway.open_gate("busy");
    assert_eq!(busy.reply().pid(), gateway.worker());
    assert_eq!(gateway.mark("late"), None);
}

#[test]
#[ignore = "needs php-cgi"]
fn with_every_worker_stuck_and_the_queue_full_pixels_are_answered_and_recorded() {
    let mut gateway = Site::with_workers(2).pool("max_queue = 20\nqueue_timeout = '120s'").start();
    let mut stuck = vec![gateway.hold("a"), gateway.hold("b")];
    stuck.extend([(); 20].map(|()| gateway.enqueue("/pid.php")));
    gateway.get("/pid.php").assert_refused(503, "max_queue");

    let sent: Vec<_> = (0..500).map(|id| serde_json::json!({"id": id})).collect();
    let mut connection = gateway.connect();
    sent.iter().for_each(|event| connection.send(&Request::pixel(event.to_string())).assert_gif());
    assert_eq!(events(&gateway.records()), serde_json::Value::from(sent));
    assert!(!stuck.iter_mut().any(|client| client.has_news()));
}
