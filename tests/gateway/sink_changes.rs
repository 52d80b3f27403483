//! Sinks that are added, removed or renamed while the journal holds a backlog.

use crate::harness::{Config, Load, Outlet, Request, Traffic, wait_until};

fn base() -> Config {
    Config::new().workers(2).without_record_file()
}

#[test]
fn an_added_sink_starts_at_the_oldest_record_kept() {
    let (mut old, mut new) = (Outlet::down(), Outlet::up());
    let config = base().sink("old", &old.sink());
    let mut gateway = config.clone().start();
    let ledger = Load::start(&gateway, Traffic::of(3000)).finish();
    gateway.stop();

    gateway.configure(&config.sink("new", &new.sink()).text());
    gateway.restart();
    assert_eq!(ledger.wait_for_all(|| new.lines()), 0);
    old.set_up(true);
    assert_eq!(ledger.wait_for_all(|| old.lines()), 0);
}

#[test]
fn a_removed_sinks_backlog_is_set_aside_for_replay_and_frees_the_journal() {
    let (mut kept, mut removed) = (Outlet::up(), Outlet::down());
    let after = base().route("path = '/app'\ncontent = 'beacon'\ntopic = 'app'").sink("kept", &kept.sink());
    let before = after.clone().sink("removed", &(removed.sink() + "topics = ['app']"));
    let mut gateway = before.clone().start();
    let ledger = Load::start(&gateway, Traffic { paths: &["/t.gif", "/app"], ..Traffic::of(3000) }).finish();
    gateway.stop();

    gateway.configure(&after.text());
    gateway.restart();
    let owed = ledger.only("/app");
    gateway.assert_metric("sink_set_aside_total{sink=\"removed\"}", owed.acknowledged.len() as u64);
    wait_until("the journal to be freed", || gateway.segments("spill").is_empty());
    assert!(gateway.log_lines("set aside").iter().any(|line| line.contains("removed")));
    gateway.stop();
    assert_eq!(ledger.wait_for_all(|| kept.lines()), 0);

    removed.set_up(true);
    gateway.configure(&before.text());
    let replay = gateway.replay("removed").args(gateway.files("spill/aside/removed")).output().unwrap();
    assert!(replay.status.success(), "{replay:?}");
    assert_eq!(owed.wait_for_all(|| removed.lines()), 0);
}

#[test]
fn swapping_a_dead_sink_for_another_in_a_reload_loses_nothing() {
    let (dead, mut new) = (Outlet::down(), Outlet::up());
    let mut gateway = base().sink("dead", &dead.sink()).start();
    let load = Load::start(&gateway, Traffic::steady());
    load.wait_for_more(1000);
    gateway.configure(&base().sink("new", &new.sink()).text());
    gateway.reload();
    load.wait_for_more(1000);
    let ledger = load.stop();
    ledger.assert_all_accepted();
    assert_eq!(ledger.wait_for_all(|| new.lines()), 0);
    gateway.stop();
    assert_eq!([gateway.set_aside("dead"), new.lines()].concat(), [""; 0]);
}

#[test]
fn a_renamed_sink_gets_its_backlog_once_and_nothing_that_it_had_confirmed() {
    let (mut renamed, behind) = (Outlet::up(), Outlet::down());
    let config = |name: &str| base().sink("behind", &behind.sink()).sink(name, &renamed.sink());
    let (before, after) = (config("before"), config("after"));
    let mut gateway = before.start();
    gateway.send(&Request::pixel(r#"{"id":1000000}"#)).assert_gif();
    gateway.assert_metric("sink_delivered_total{sink=\"before\"}", 1);
    renamed.set_up(false);
    gateway.reload();
    let mut ledger = Load::start(&gateway, Traffic::of(2000)).finish();
    ledger.acknowledged.push((1_000_000, "/t.gif"));

    gateway.configure(&after.text());
    gateway.reload();
    gateway.assert_metric("sink_adopted_total{sink=\"after\"}", 2000);
    renamed.set_up(true);
    gateway.reload();
    assert_eq!(ledger.wait_for_all(|| renamed.lines()), 0);
    gateway.stop();
    assert_eq!([gateway.set_aside("before"), renamed.lines()].concat(), [""; 0]);
}

#[test]
fn a_backlog_goes_where_it_was_due_after_two_sinks_swap_their_topics() {
    let (mut first, mut second) = (Outlet::down(), Outlet::down());
    let config = |topic_of_first: &str, topic_of_second: &str| {
        base()
            .route("path = '/app'\ncontent = 'beacon'\ntopic = 'app'")
            .sink("first", &format!("{}topics = ['{topic_of_first}']", first.sink()))
            .sink("second", &format!("{}topics = ['{topic_of_second}']", second.sink()))
    };
    let mut gateway = config("beacon", "app").start();
    let ledger = Load::start(&gateway, Traffic { paths: &["/t.gif", "/app"], ..Traffic::of(2000) }).finish();
    gateway.stop();

    gateway.configure(&config("app", "beacon").text());
    first.set_up(true);
    second.set_up(true);
    gateway.restart();
    assert_eq!(ledger.only("/t.gif").wait_for_all(|| first.lines()), 0);
    assert_eq!(ledger.only("/app").wait_for_all(|| second.lines()), 0);
}
