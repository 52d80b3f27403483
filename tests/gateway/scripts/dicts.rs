//! How long shared dictionaries live. `tests/lua/shared.toml` has what they do.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::harness::{CONFIG_FILE, Config, Gateway, Load, Request, Signal, Traffic, beacongate, tree, wait_until};

fn with_dicts(dicts: &str) -> Config {
    Config::new().runner("").table("[lua]", &format!("max_run_time = '60s'\nshared_dicts = {{ {dicts} }}"))
}

fn show(gateway: &Gateway, values: &str) -> String {
    let print = format!("for _, value in ipairs {{ {values} }} do ngx.print(value, ' ') end");
    gateway.run(&format!("local a, b = ngx.shared.a, ngx.shared.b {print}")).text().trim_end().into()
}

/// The dictionaries' folders and files.
fn kept(gateway: &Gateway) -> Vec<PathBuf> {
    tree(&gateway.path("memory")).into_iter().filter(|path| path.to_string_lossy().contains("/dicts-")).collect()
}

#[test]
fn pushes_and_increments_under_load_lose_and_double_nothing_through_reloads() {
    let count = "local a = ngx.shared.a
        for _, event in ipairs(require('beacongate').events()) do
            assert(a:incr('count', 1, 0)) assert(a:rpush('ids', event.data.id))
        end";
    let mut gateway = with_dicts("a = '32MiB'").workers(2).handler("access", count).start();
    let load = Load::start(&gateway, Traffic { events: 400_000, ..Traffic::steady() });
    for _ in 0..5 {
        load.wait_for_more(500);
        gateway.reload();
    }
    load.wait_for_more(500);
    let ledger = load.stop();
    ledger.assert_all_accepted();
    let ids = gateway.run("local a = ngx.shared.a for _ = 1, a:llen('ids') do ngx.say(a:lpop('ids')) end").text();
    assert_eq!(ledger.assert_delivered(ids.lines().map(|id| id.parse().unwrap())), 0);
    assert_eq!(show(&gateway, "a:get('count')"), ledger.acknowledged.len().to_string());
}

#[test]
fn a_server_that_drains_and_its_successor_see_each_others_writes() {
    let gateway = &mut with_dicts("a = '8KiB'").start();
    let mut old = gateway.connect();
    let wait = "local a = ngx.shared.a a:set('pid', ngx.var.pid)
        repeat ngx.sleep(0.01) until a:get('new') a:set('answer', 42)";
    old.write(&Request::post("/run", wait).bytes());
    wait_until("the old server's write", || show(gateway, "#a:get_keys()") == "1");
    gateway.process.signal(Signal::HUP);
    wait_until("the new server", || gateway.logged("reloaded") == 1);
    let set = "if ngx.var.pid ~= ngx.shared.a:get('pid') then ngx.print((ngx.shared.a:set('new', 1))) end";
    wait_until("the new server's write", || gateway.run(set).text() == "true");
    assert_eq!(old.reply().status, 200);
    assert_eq!(show(gateway, "a:get('answer')"), "42");
}

#[test]
fn a_reload_keeps_values_with_their_lifetimes_but_not_a_dictionary_that_is_resized_or_removed() {
    let mut gateway = with_dicts("a = '8KiB', b = '8KiB'").start();
    for b in [", b = '16KiB'", ""] {
        gateway.run("ngx.shared.a:set('k', 'v', 1000, 7) ngx.shared.b:set('k', 'v')");
        for dicts in [format!("a = '8KiB'{b}"), "b = '8KiB', a = '8KiB'".into()] {
            gateway.configure(&with_dicts(&dicts).text());
            gateway.reload();
            assert_eq!(show(&gateway, "b and #b:get_keys() or 0, a:ttl('k') > 500, a:get('k')"), "0 true v 7");
            assert_eq!(kept(&gateway).len(), 1 + dicts.split(',').count());
        }
    }
}

#[test]
fn a_reload_that_fails_leaves_the_dictionaries_as_they_were() {
    let mut gateway = with_dicts("a = '8KiB'").start();
    gateway.run("ngx.shared.a:set('k', 'v')");
    let before = kept(&gateway);
    gateway.configure(&with_dicts("a = '16KiB'").text().replace("[lua]", "[lua]\ninit = 'error([[no]])'"));
    gateway.fail_to_reload();
    wait_until("the new file to go", || kept(&gateway) == before);

    gateway.configure(&with_dicts("a = '16KiB'").journal("memory_limit = '1000000GiB'").text());
    assert!(gateway.fail_to_reload().contains("beside journal.memory_limit"));
    gateway.configure(&with_dicts("a = '8KiB'").text());
    gateway.reload();
    assert_eq!(show(&gateway, "a:get('k')"), "v");
}

#[test]
fn they_outlive_a_crash_of_the_server_but_not_the_end_of_the_master() {
    let mut gateway = with_dicts("a = '8KiB'").start();
    let count = |gateway: &Gateway| show(gateway, "(a:incr('k', 1, 0))");
    assert_eq!(count(&gateway), "1");
    gateway.kill_server();
    assert_eq!(count(&gateway), "2");
    gateway.kill();
    gateway.restart();
    assert_eq!((count(&gateway), kept(&gateway).len()), ("1".into(), 2));
    gateway.stop();
    assert_eq!(kept(&gateway), [] as [PathBuf; 0]);
    gateway.restart();
    assert_eq!(count(&gateway), "1");
}

#[test]
fn a_dictionary_whose_user_is_killed_is_emptied_and_works_on_and_the_others_are_untouched() {
    let gateway = with_dicts("a = '8MiB', b = '8KiB'").start();
    // It holds the lock nearly all the time, but a kill may still miss that.
    let busy = "ngx.shared.b:set('k', 'v') local a, long = ngx.shared.a, ('x'):rep(4e6) a:set('k', 'v')
        ngx.log(ngx.ERR, 'busy') while true do a:set('long', long) end";
    wait_until("a kill under the lock", || {
        let (mut client, runs) = (gateway.connect(), gateway.logged("busy"));
        client.write(&Request::post("/run", busy).bytes());
        wait_until("the script to run", || gateway.logged("busy") > runs);
        gateway.kill_server();
        show(&gateway, "#a:get_keys()") == "0"
    });
    assert_eq!(gateway.logged(r#"the shared dictionary "a" has been emptied"#), 1);
    assert_eq!(show(&gateway, "a:rpush('l', 'x'), a:lpop('l'), b:get('k')"), "1 x v");
}

#[test]
fn check_and_replay_create_none() {
    let folder = TempDir::new().unwrap();
    let config = with_dicts("a = '8KiB'").sink("out", "type = 'file'\npath = '-'");
    fs::write(folder.path().join(CONFIG_FILE), config.text()).unwrap();
    for command in [&["check"][..], &["replay", "--sink", "out", "/dev/null"]] {
        let output = beacongate().current_dir(&folder).args(command).args(["-c", CONFIG_FILE]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}
