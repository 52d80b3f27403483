//! The manual's table and sink, with Debian's real ClickHouse.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::{Config, Connection, Load, Process, Request, Traffic, own_address, wait_until};

fn example(language: &str) -> &'static str {
    let (_, section) = include_str!("../../../docs/sinks.md").split_once("### ClickHouse").unwrap();
    section.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

#[test]
#[ignore = "needs clickhouse-server"]
fn rows_arrive_by_the_manuals_example_and_one_that_does_not_fit_is_set_aside_alone() {
    let (folder, address) = (TempDir::new().unwrap(), own_address());
    let settings = format!(
        "<yandex><logger><console>1</console><level>warning</level></logger><listen_host>{}</listen_host>\
         <http_port>{}</http_port><path>./data/</path><mark_cache_size>1000000</mark_cache_size>\
         <profiles><default/></profiles><quotas><default/></quotas><users><default><password>secret</password>\
         <networks><ip>::/0</ip></networks><profile>default</profile><quota>default</quota></default></users></yandex>",
        address.ip(),
        address.port()
    );
    fs::write(folder.path().join("config.xml"), settings).unwrap();
    let mut command = Command::new("/usr/sbin/clickhouse-server");
    let _server =
        Process::spawn("clickhouse", command.arg("--config-file=config.xml").current_dir(&folder), folder.path());
    wait_until("ClickHouse to listen", || Connection::open(address).is_ok());
    let query = |sql: &str| Connection::open(address).unwrap().send(&Request::post("/?password=secret", sql)).ok();
    query(example("sql"));

    let sink = example("toml").replace("localhost:8123", &address.to_string());
    let config =
        Config::new().without_record_file().env("CLICKHOUSE_PASSWORD", "secret").beacon("event_name_field = 'name'");
    let config = config.table("[lua]", "topics = 'beacon'").table("", &sink);
    let gateway = config.route("path = '/odd'\ncontent = 'lua'\nlua.content = 'require([[beacongate]]).emit([[beacon]], ngx.unescape_uri(ngx.var.args))'").start();
    let load = Load::start(&gateway, Traffic::of(1000));
    gateway.send(&Request::pixel(r#"{"name":"it's \"ü\"","deep":{"list":[1,{"a":null}]}}"#)).assert_gif();
    gateway.get("/odd?%7B%22index%22:%22many%22%7D").ok();
    let ledger = load.finish();
    ledger.assert_all_accepted();
    wait_until("the odd row to be set aside", || gateway.set_aside("clickhouse").len() == 1);
    let rows = gateway.metric("events_accepted_total") - 1;
    wait_until("all rows", || query("SELECT count() FROM events").trim() == rows.to_string());
    let named =
        query("SELECT event_name, topic, day = toDate(now(), 'UTC') FROM events WHERE event_name != '' FORMAT CSV");
    assert_eq!(named, "\"it's \"\"ü\"\"\",\"beacon\",1\n");
}
