//! Reading and editing a beacon's events.

use serde_json::json;

use crate::harness::{Config, Record, Request, events, wait_until};

fn example(name: &str) -> String {
    format!("lua.access = {{ file = '{}/lua-compat/examples/{name}' }}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn the_enriching_example_drops_routes_and_labels_events() {
    let mut gateway = Config::new().beacon(&example("enrich.lua")).table("[lua]", "topics = ['orders']").start();
    let body = r#"[{"evt":"view"},{"debug":true},{"evt":"purchase","price":1.10},7]"#;
    let records = gateway.accept(&Request::batch(body).header("Cookie", "city=a\"b/c"));
    let summary: Vec<_> = records.iter().map(|r| json!([r["index"], r["topic"], r["extra"]])).collect();
    let city = json!({"city": "a\"b/c"});
    let order = json!([2, "orders", {"city": "a\"b/c", "cents": 110}]);
    assert_eq!(summary, [json!([0, "beacon", city]), order, json!([3, "beacon.rejected", city])]);
    assert_eq!(records[1].source("event"), r#"{"evt":"purchase","price":1.10}"#);

    assert_eq!(gateway.send(&Request::pixel("{}").header("User-Agent", "a Spider")).status, 403);
    gateway.assert_no_records();
}

#[test]
fn the_rate_limit_example_counts_across_workers() {
    let config = Config::new().workers(2).beacon(&example("rate_limit.lua"));
    let mut gateway = config.table("[lua]", "shared_dicts = { requests = '1MiB' }").start();
    let mut connections = [gateway.connect(), gateway.connect()];
    let statuses: Vec<_> = (0..102).map(|n| connections[n % 2].send(&Request::pixel("{}")).status).collect();
    assert_eq!(statuses, [vec![200; 100], vec![503; 2]].concat());
    assert_eq!(gateway.tail().next_records(100).len(), 100);
}

#[test]
fn the_log_handler_still_edits_the_record_and_the_user_stays_exact() {
    let code = "local b = require 'beacongate'
        local event = b.events()[1]
        event:set('seen', { event.common.app, event.params.r, event.json, ngx.status })
        b.set_ucid('10000000200001234567')";
    let mut gateway = Config::new().handler("log", code).start();
    let record = gateway.accept_one(&Request::post("/batch?r=1", r#"{"app":"ios","list":[{"a":1}]}"#));
    assert_eq!(record["extra"], json!({"seen": ["ios", "1", r#"{"a":1}"#, 200]}));
    assert_eq!(record["ucid"], "10000000200001234567");
}

#[test]
fn a_topic_that_is_not_listed_cannot_be_chosen() {
    let code = "require('beacongate').events()[1]:set_topic(ngx.var.arg_t)";
    let record = Config::new().handler("access", code).start().accept_one(&Request::get("/t.gif?t=secret"));
    record.assert_rejected("script_error", "t=secret");
    assert!(record.text("detail").contains("\"secret\" is not listed"), "{}", record.line);
}

#[test]
fn a_beacon_that_a_script_ends_with_success_is_recorded() {
    for (phase, code) in [
        ("rewrite", "ngx.exit(200)"),
        ("rewrite", "ngx.exec('/empty')"),
        ("access", "ngx.exit(204)"),
        ("access", "ngx.redirect('/elsewhere')"),
        ("access", "ngx.exec('@named')"),
        ("access", "ngx.say('early') ngx.eof() ngx.sleep(0.01)"),
        ("content", "ngx.say('mine')"),
    ] {
        let config = Config::new().handler(phase, code).route("path = '@named'\ncontent = 'gif'");
        let mut gateway = config.route("path = '/empty'\ncontent = 'gif'\ninternal = true").start();
        assert!(gateway.send(&Request::batch(r#"[{"a":1},{"a":2}]"#)).status < 400, "{code}");
        assert_eq!(events(&gateway.records()), json!([{"a": 1}, {"a": 2}]), "{code}");
        assert_eq!(gateway.send(&Request::get("/empty")).status, 404);
    }
}

#[test]
fn a_body_that_rewrite_replaces_is_decoded_anew() {
    let mut gateway =
        Config::new().handler("rewrite", "ngx.req.set_body_data(ngx.req.get_body_data():reverse())").start();
    assert_eq!(gateway.accept_one(&Request::batch(r#"}1:"a"{"#))["event"], json!({"a": 1}));
}

#[test]
fn events_sent_on_to_another_beacon_route_keep_their_edits_and_take_its_topic() {
    let code = "local b = require 'beacongate'
        for _, event in ipairs(b.events()) do if event.data.a == 2 then event:drop() else event:set('x', 1) end end
        b.set_ucid('42') ngx.exec('/other')";
    let config = Config::new().beacon("identity = 'read'").handler("access", code);
    let mut gateway = config.route("path = '/other'\ncontent = 'beacon'\ntopic = 'other'").start();
    for request in [Request::pixel(r#"{"a":1}"#), Request::batch(r#"[{"a":1},{"a":2}]"#)] {
        let record = gateway.accept_one(&request);
        let fields = json!([record["topic"], record["event"], record["extra"], record["ucid"]]);
        assert_eq!(fields, json!(["other", {"a": 1}, {"x": 1}, "42"]));
    }
}

#[test]
fn a_subrequest_has_the_visitor_that_its_caller_was_given() {
    let mut gateway = Config::new().runner("identity = 'set'").start();
    let reply = gateway.run("ngx.location.capture('/t.gif')");
    assert_eq!(reply.cookie("uuid").unwrap().value(), gateway.record().text("uuid"));
}

#[test]
fn a_beacon_whose_reply_breaks_off_after_a_200_is_recorded() {
    let code =
        "require('beacongate').emit('beacon', 'sent') ngx.say('x') ngx.flush(true) ngx.sleep(0.05) ngx.exit(ngx.ERROR)";
    for phase in ["access", "content"] {
        let mut gateway = Config::new().handler(phase, code).table("[lua]", "topics = 'beacon'").start();
        gateway.connect().assert_breaks_off_after_200(&Request::pixel(r#"{"a":1}"#));
        let lines = gateway.tail().next_lines(2);
        assert_eq!((Record::parse(&lines[0]).source("event"), &*lines[1]), (r#"{"a":1}"#, "sent"));
    }
}

#[test]
fn a_beacon_whose_script_runs_on_after_a_flush_is_in_the_journal_already_and_cannot_be_edited() {
    let code = "ngx.say('x') ngx.flush(true)
        ngx.log(ngx.ERR, select(2, pcall(function() require('beacongate').events()[1]:drop() end))) ngx.sleep(100)";
    let mut gateway = Config::new().handler("content", code).start();
    let mut connection = gateway.connect();
    connection.write(&Request::pixel(r#"{"a":1}"#).bytes());
    assert_eq!(gateway.tail().next_records(1)[0]["event"], json!({"a": 1}));
    wait_until("the script's error", || gateway.logged("the event has been committed") == 1);
}

#[test]
fn an_error_status_from_a_header_filter_makes_no_record() {
    for code in ["ngx.exit(503)", "ngx.status = 503"] {
        let mut gateway = Config::new().handler("header_filter", &format!("if ngx.var.arg_no then {code} end")).start();
        assert_eq!(gateway.send(&Request::get("/t.gif?no=1")).status, 503, "{code}");
        gateway.assert_no_records();
    }
}

#[test]
fn after_exec_an_event_takes_the_new_routes_topic_unless_a_script_chose_one() {
    let first = "topic_field = 'kind'\ntopic_map = { sale = 'sales' }";
    let code = "require('beacongate').events()[2]:set_topic('sales') ngx.exec('/second')";
    let config = Config::new().beacon(first).handler("access", code);
    let mut gateway = config.route("path = '/second'\ncontent = 'beacon'\ntopic = 'second'").start();
    let records = gateway.accept(&Request::batch(r#"[{"kind":"sale"},{"kind":"sale"}]"#));
    assert_eq!(records.iter().map(|record| record["topic"].clone()).collect::<Vec<_>>(), ["second", "sales"]);
}
