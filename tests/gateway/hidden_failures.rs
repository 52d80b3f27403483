//! A script that fails where its client cannot be told leaves the reply as it is, and its request is kept.

use crate::harness::{Config, Request};

const FAILURES: [&str; 3] = [
    "lua.content = 'ngx.print(1)'\nlua.log = 'error(\"planned\")'",
    "lua.content = 'ngx.thread.spawn(function() ngx.sleep(0.001) error(\"planned\") end) ngx.print(1)'",
    "lua.content = 'ngx.thread.spawn(error, \"planned\") ngx.print(1) ngx.exit(200)'",
];

#[test]
fn the_request_is_kept_beside_its_own_record_on_a_route_with_a_topic() {
    for handlers in FAILURES {
        let mut gateway =
            Config::new().route(&format!("path = '/'\ncontent = 'lua'\ntopic = 'beacon'\n{handlers}")).start();
        assert_eq!(gateway.send(&Request::post("/?a=1", "the body")).ok(), "1");
        let records = gateway.records();
        assert_eq!((records.len(), &records[0]["status"]), (2, &200.into()), "{handlers}");
        records[1].assert_rejected("script_error", "the body");
        gateway.wait_for_log("planned");
    }
}

#[test]
fn the_request_is_kept_on_any_route_if_scripts_may_send() {
    for handlers in FAILURES {
        let config = Config::new().table("[lua]", "topics = 'own'\nrejected_topic = 'beacon.rejected'");
        let mut gateway = config.route(&format!("path = '/'\ncontent = 'lua'\n{handlers}")).start();
        assert_eq!(gateway.get("/?a=1").ok(), "1");
        gateway.record().assert_rejected("script_error", "a=1");
    }
}

#[test]
fn a_failure_that_was_waited_for_or_that_the_client_is_told_of_keeps_nothing() {
    let config = Config::new().table("[lua]", "topics = 'own'\nrejected_topic = 'beacon.rejected'");
    let script = "lua.content = 'ngx.thread.wait(ngx.thread.spawn(error)) assert(ngx.var.args)'";
    let mut gateway = config.route(&format!("path = '/'\ncontent = 'lua'\n{script}")).start();
    assert_eq!(["/?a", "/"].map(|target| gateway.get(target).status), [200, 500]);
    gateway.assert_no_records();
}

#[test]
fn a_body_that_was_meant_for_an_upstream_is_not_kept() {
    let config = Config::new()
        .route("path = '/'\ncontent = 'proxy'\nupstream = 'unix:down'\nerror_pages = { 502 = '=200 @down' }");
    let mut gateway = config.route("path = '@down'\ncontent = 'gif'\ntopic = 'beacon'\nlua.log = 'error()'").start();
    gateway.accept(&Request::post("/?a=1", "password=1"))[1].assert_rejected("script_error", "a=1");
}
