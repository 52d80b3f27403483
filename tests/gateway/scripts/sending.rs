//! What scripts send: through the journal, or over a socket of their own.

use std::io::Read;
use std::net::TcpListener;

use crate::harness::{Broker, Config, Outlet, Request, kafka_sink};

const SEND: &str = "local producer = require('resty.kafka.producer'):new({}, { producer_type = 'async' })";

#[test]
fn what_any_handler_or_timer_emits_is_delivered() {
    let config = Config::new().runner("lua.log = 'require([[beacongate]]).emit([[own]], [[log]])'");
    let mut gateway = config.table("[lua]", "topics = 'own'").start();
    gateway.run(
        "local b = require 'beacongate' b.emit('own', { a = 1 }) ngx.timer.at(0.05, function() b.emit('own', 7) end)",
    );
    let mut lines = gateway.tail().next_lines(3);
    lines.sort();
    assert_eq!(lines, ["7", "log", r#"{"a":1}"#]);
}

#[test]
fn a_full_journal_is_503_for_the_request_that_sent_and_for_its_parent() {
    let outlet = Outlet::down();
    let config = Config::new().journal("memory_limit = '256KiB'\nspill_limit = '4KiB'").without_record_file();
    let config = config.sink("down", &outlet.sink()).table("[lua]", "topics = 'own'");
    let gateway = config.runner("").start();
    let emit = "require([[beacongate]]).emit([[own]], ([[x]]):rep(5000))";
    assert_eq!((0..100).map(|_| gateway.run(emit).status).find(|&status| status != 200), Some(503));
    let parent = format!("for _ = 1, 9 do ngx.location.capture('/run', {{ body = '{emit}' }}) end ngx.say('fine')");
    assert_eq!(gateway.run(&parent).status, 503);
}

#[test]
#[ignore = "needs Kafka"]
fn a_resty_kafka_script_loses_nothing_to_kill_9() {
    let broker = Broker::start();
    let mut topic = broker.create("legacy");
    let code = format!(
        "assert(require('resty.kafka.client'):new({{}}):fetch_metadata('legacy'))
        {SEND} assert(producer:send('legacy', 'k' .. ngx.var.arg_n, ngx.var.arg_n))"
    );
    let config = Config::new().route(&format!("path = '/log'\ncontent = 'gif'\nlua.log = \"\"\"{code}\"\"\""));
    let config = config.sink("kafka", &(kafka_sink(&broker.address()) + "topics = 'legacy'"));
    let mut gateway = config.table("[lua]", "topics = 'legacy'").start();
    (0..200).for_each(|n| gateway.send(&Request::get(&format!("/log?n={n}"))).assert_gif());
    gateway.kill();
    gateway.restart();
    let mut seen = std::collections::BTreeSet::new();
    crate::harness::wait_until("every message", || {
        for message in topic.messages() {
            assert_eq!(message.key, Some(format!("k{}", message.value)));
            seen.insert(message.value);
        }
        seen.len() == 200
    });
}

#[test]
fn the_socket_logger_sends_when_its_buffer_fills_and_at_a_stop() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let init = format!(
        "init = 'assert(require([[resty.logger.socket]]).init {{ host = [[127.0.0.1]], port = {port}, flush_limit = 8 }})'"
    );
    let config = Config::new().handler("log", "require('resty.logger.socket').log(ngx.var.args .. ';')");
    let mut gateway = config.table("[lua]", &init).start();
    ["one", "two"].iter().for_each(|query| gateway.send(&Request::get(&format!("/t.gif?{query}"))).assert_gif());
    let (mut peer, mut text) = (listener.accept().unwrap().0, String::new());
    gateway.send(&Request::get("/t.gif?last")).assert_gif();
    gateway.stop();
    peer.read_to_string(&mut text).unwrap();
    assert_eq!(text, "one;two;last;");
}
