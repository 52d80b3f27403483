//! The http sink, before a server that answers as each test says.

use std::time::Duration;

use super::{calm_run, config, drill};
use crate::harness::{Config, Load, Request, Traffic, Webhook, event_id, wait_until};
use crate::https;

#[test]
fn kills_reloads_and_a_long_outage_lose_nothing() {
    let hook = Webhook::start();
    let mut gateway = config().sink("hook", &hook.sink("max_age = '100ms'\ncompression = 'gzip'")).start();
    drill(&mut gateway, |is_up| hook.set_up(is_up)).wait_for_all(|| hook.lines());
}

#[test]
fn with_no_fault_nothing_comes_twice_and_no_body_passes_max_size() {
    let hook = Webhook::start();
    let ledger = calm_run(&mut config().sink("hook", &hook.sink("max_size = '8KiB'")).start());
    assert_eq!(ledger.assert_delivered(hook.lines().iter().map(|line| event_id(line))), 0);
    assert!(hook.received.lock().unwrap().requests.iter().all(|(_, _, length)| *length <= 8192));
}

#[test]
fn a_post_has_its_length_its_headers_and_the_urls_credentials_which_no_log_shows() {
    let hook = Webhook::start();
    hook.answer(|_| Some("401 No".into()));
    let keys = format!(
        "type = 'http'\nurl = 'http://me:p%40ss@{}/hidden?hidden'\nheaders.X-Key = \"hidden\\n\"\nmax_age = '0s'",
        hook.address
    );
    let gateway = Config::new().sink("hook", &keys).start();
    gateway.send(&Request::pixel("{}")).assert_gif();
    gateway.wait_for_log("answers 401 Unauthorized");
    let (_, head, length) = hook.received.lock().unwrap().requests[0].clone();
    let expected = [
        "post /hidden?hidden http/1.1",
        "x-key: hidden",
        "content-type: application/x-ndjson",
        "authorization: basic bwu6cebzcw==",
    ];
    for line in expected.into_iter().chain([&*format!("content-length: {length}")]) {
        assert!(head.lines().any(|sent| sent == line), "{line} in {head}");
    }
    assert_eq!(["hidden", "p%40ss"].map(|secret| gateway.logged(secret)), [0; 2]);
}

#[test]
fn what_an_operator_or_time_can_mend_is_tried_again_and_the_sink_is_down_meanwhile() {
    let hook = Webhook::start();
    let gateway = Config::new().sink("hook", &hook.sink("max_age = '0s'")).start();
    for answer in ["408 A", "429 B", "500 C", "503 D", "401 E", "403 F", "404 G", "405 H", "302 I\r\nLocation: /in"] {
        hook.answer(move |_| Some(answer.into()));
        gateway.send(&Request::pixel("{}")).assert_gif();
        gateway.wait_for_log(&format!("answers {}", &answer[..3]));
        wait_until("the sink to be down", || gateway.metric("sink_up{sink=\"hook\"}") == 0);
        hook.set_up(true);
        wait_until("the record", || hook.lines().len() == 1);
    }
    wait_until("the sink to be up", || gateway.metric("sink_up{sink=\"hook\"}") == 1);
    assert_eq!(gateway.set_aside("hook").len(), 0);
}

#[test]
fn retry_after_is_heeded() {
    let (hook, mut answers) = (Webhook::start(), ["429 Slow\r\nRetry-After: 1", "200 OK"].into_iter());
    hook.answer(move |_| answers.next().map(String::from));
    let gateway = Config::new().sink("hook", &hook.sink("max_age = '0s'")).start();
    gateway.send(&Request::pixel("{}")).assert_gif();
    wait_until("the record", || hook.lines().len() == 1);
    let requests = &hook.received.lock().unwrap().requests;
    assert!(requests[1].0 - requests[0].0 >= Duration::from_secs(1));
}

#[test]
fn only_the_culprits_of_a_refused_batch_are_set_aside() {
    let (hook, mut requests) = (Webhook::start(), 0);
    hook.answer(move |body| {
        requests += 1;
        Some(match () {
            () if requests == 5 => "503 Busy".into(),
            () if body.len() > 100_000 => "413 Large".into(),
            () if body.contains("poison") => "400 Bad".into(),
            () => "200 OK".into(),
        })
    });
    let gateway = Config::new().without_record_file().sink("hook", &hook.sink("")).start();
    let load = Load::start(&gateway, Traffic::of(2000));
    gateway.send(&Request::batch(r#"[{"poison":1},{"poison":2}]"#)).assert_gif();
    assert_eq!(load.finish().wait_for_all(|| hook.lines()), 0);
    wait_until("the culprits", || gateway.set_aside("hook").len() >= 2);
    assert_eq!(gateway.set_aside("hook").iter().map(|line| line.contains("poison")).collect::<Vec<_>>(), [true; 2]);
}

#[test]
#[ignore = "needs openssl"]
fn over_tls_records_go_only_to_a_server_that_is_trusted() {
    let mut far = https::start(Config::new());
    let url = format!("type = 'http'\nurl = 'https://{}/batch'\nmax_age = '0s'", https::address(&far, "TLS "));
    let trusting = format!("{url}\nca_file = {:?}", far.path("site.pem"));
    let gateway = Config::new().sink("wary", &url).sink("trusting", &trusting).start();
    gateway.send(&Request::pixel(r#"{"a":1}"#)).assert_gif();
    assert!(gateway.wait_for_log("sink wary").contains("certificate"));
    gateway.assert_metric("sink_delivered_total{sink=\"trusting\"}", 1);
    assert_eq!(far.record()["event"]["event"]["a"], 1);
}

#[test]
fn a_setting_that_cannot_work_is_named() {
    for (keys, expected) in [
        ("", "sink.hook.url"),
        ("url = 'http://localhost:81234'", "sink.hook.url"),
        ("url = 'http://me:pa/ss@localhost'", "%2F"),
        ("url = 'http://localhost/?query=INSERT INTO a'", "any space as %20"),
        ("url = 'http://localhost'\nheaders.Content-Length = '1'", "the gateway's to set"),
        ("url = 'https://localhost'\nca_file = 'none.pem'", "none.pem"),
    ] {
        let message = Config::new().sink("hook", &format!("type = 'http'\n{keys}")).complaint();
        assert!(message.contains(expected), "{keys}: {message}");
    }
}

#[test]
fn a_stop_in_the_middle_of_a_backlog_of_small_requests_doubles_none() {
    let hook = Webhook::start();
    hook.answer(|_| {
        std::thread::sleep(Duration::from_millis(100));
        Some("200 OK".into())
    });
    let mut gateway = config().server("drain_timeout = '1s'").sink("hook", &hook.sink("max_size = '1KiB'")).start();
    let ledger = Load::start(&gateway, Traffic::of(500)).finish();
    gateway.stop();
    hook.set_up(true);
    gateway.restart();
    assert_eq!(ledger.wait_for_all(|| hook.lines()), 0);
}

#[test]
fn an_answer_that_quotes_the_request_is_not_logged_and_a_2xx_needs_no_whole_body() {
    let answers = [
        "502 A\r\nContent-Length: 7\r\nConnection: close\r\n\r\n/hidden",
        "400 B\r\nContent-Length: 7\r\nConnection: close\r\n\r\n/hidden",
        "200 C\r\nContent-Length: 999\r\n\r\n",
    ];
    let (hook, mut answers) = (Webhook::start(), answers.into_iter());
    hook.answer(move |_| answers.next().map(String::from));
    let gateway = Config::new().sink("hook", &hook.sink("max_age = '0s'").replace("/in", "/hidden")).start();
    gateway.send(&Request::pixel("{}")).assert_gif();
    gateway.wait_for_log("its text quotes the request");
    gateway.send(&Request::pixel("{}")).assert_gif();
    wait_until("the backlog to be confirmed", || {
        hook.received.lock().unwrap().lines.len() == 1 && gateway.metric("sink_delivered_total{sink=\"hook\"}") == 2
    });
    assert_eq!(gateway.logged("hidden"), 0);
}
