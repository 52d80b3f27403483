//! The s3 sink, with a real MinIO.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use super::{calm_run, config, drill};
use crate::harness::{
    CONFIG_FILE, CREDENTIALS, Config, Gateway, Load, Minio, Record, Request, Traffic, Webhook, beacongate, event_id,
    wait_until,
};

fn is_up(gateway: &Gateway) -> bool {
    gateway.metric("sink_up{sink=\"lake\"}") == 1
}

#[test]
#[ignore = "needs MinIO and curl"]
fn kills_reloads_and_a_long_outage_lose_nothing() {
    let mut minio = Minio::start();
    let mut gateway = minio.sink(config(), "max_age = '300ms'").start();
    let ledger = drill(&mut gateway, |is_up| if is_up { minio.restart() } else { minio.kill() });
    wait_until("the backlog to be stored", || gateway.segments("spill").is_empty());
    gateway.stop();
    ledger.assert_delivered(minio.lines("").iter().map(|line| event_id(line)));
}

#[test]
#[ignore = "needs MinIO and curl"]
fn a_reload_or_a_stop_uploads_what_is_open_and_nothing_comes_twice() {
    for keys in ["max_age = '1h'", "compression = 'zstd'\nmax_size = '16KiB'"] {
        let minio = Minio::start();
        let ledger = calm_run(&mut minio.sink(config(), keys).start());
        assert_eq!(ledger.assert_delivered(minio.lines("").iter().map(|line| event_id(line))), 0);
        assert_eq!(minio.keys().len() > 6, keys.contains("max_size"), "{:?}", minio.keys());
    }
}

#[test]
#[ignore = "needs MinIO and curl"]
fn objects_close_by_age_and_are_named_by_topic_date_and_hour_apart_from_another_gateways() {
    let minio = Minio::start();
    let config =
        minio.sink(Config::new().without_record_file(), "url = 's3://events/raw/dt={date}/{hour}'\nmax_age = '200ms'");
    let gateways = [config.clone().start(), config.start()];
    gateways.iter().for_each(|gateway| gateway.send(&Request::pixel("{}")).assert_gif());
    wait_until("both objects", || minio.keys().len() == 2);
    for key in minio.keys() {
        let time = Record::parse(&minio.lines(&key)[0]).time();
        let start = time.strftime("raw/dt=%F/%H/beacon-%FT%H-").to_string();
        assert!(key.starts_with(&start) && key.ends_with(".jsonl.gz"), "{key}");
    }
}

#[test]
#[ignore = "needs MinIO and curl"]
fn records_that_wait_for_their_object_outlive_the_machine_and_the_sink_reads_as_up() {
    let minio = Minio::start();
    let mut gateway = minio.sink(config(), "max_age = '1h'").start();
    let ledger = Load::start(&gateway, Traffic::of(300)).finish();
    wait_until("memory to hold nothing", || {
        !gateway.segments("spill").is_empty() && gateway.segments("memory").is_empty()
    });
    // Longer than a sink that does not gather may confirm nothing.
    for _ in 0..60 {
        assert!(is_up(&gateway));
        std::thread::sleep(Duration::from_millis(100));
    }
    assert_eq!(minio.keys().len(), 0);
    gateway.kill();
    fs::remove_dir_all(gateway.path("memory")).unwrap();
    gateway.restart();
    wait_until("the backlog to be adopted", || gateway.metric("sink_backlog_records{sink=\"lake\"}") > 0);
    gateway.stop();
    assert_eq!(ledger.assert_delivered(minio.lines("").iter().map(|line| event_id(line))), 0);
}

#[test]
#[ignore = "needs MinIO and curl"]
fn a_batch_never_keeps_so_much_waiting_that_beacons_are_refused() {
    let minio = Minio::start();
    let config = Config::new().journal("memory_limit = '8MiB'\nspill_limit = '8MiB'").without_record_file();
    let gateway = minio.sink(config, "max_age = '1h'").start();
    let traffic = Traffic { padding: 2048, pause: Duration::from_millis(10), ..Traffic::of(10_000) };
    Load::start(&gateway, traffic).finish().assert_all_accepted();
}

#[test]
#[ignore = "needs MinIO and curl"]
fn a_thousand_topics_take_no_compressor_each() {
    let minio = Minio::start();
    let script = "local emit = require('beacongate').emit for n = 1, 1000 do emit('t' .. n, ('x'):rep(2000)) end";
    let config = Config::new()
        .without_record_file()
        .journal("memory_limit = '16MiB'")
        .table("[lua]", "topics = 't*'\nmax_topics = 1000\nrejected_topic = 'r'");
    let config = config.route(&format!("path = '/send'\ncontent = 'lua'\nlua.content = \"{script}\""));
    let mut gateway = minio.sink(config, "max_age = '1h'").start();
    let before = gateway.process.peak_memory();
    for _ in 0..60 {
        wait_until("room for the messages", || gateway.get("/send").status == 200);
    }
    let growth = (gateway.process.peak_memory() - before) >> 20;
    assert!(growth < 100, "120 MB of records took {growth} MiB");
    gateway.stop();
    assert_eq!(minio.keys().iter().map(|key| key.split('/').next()).collect::<BTreeSet<_>>().len(), 1000);
}

#[test]
#[ignore = "needs MinIO and curl"]
fn a_topic_that_a_policy_denies_waits_while_the_others_go_on() {
    let minio = Minio::start();
    minio.let_anyone_write("beacon/*");
    let config =
        config().route("path = '/denied'\ncontent = 'beacon'\ntopic = 'denied'").env("AWS_SKIP_SIGNATURE", "true");
    let gateway = minio.sink(config, "max_age = '100ms'").start();
    let ledger = Load::start(&gateway, Traffic { paths: &["/t.gif", "/denied"], ..Traffic::of(2000) }).finish();
    ledger.only("/t.gif").wait_for_all(|| minio.lines("beacon/"));
    gateway.wait_for_log("AccessDenied; its records wait, and the rest go on");
    minio.let_anyone_write("*");
    ledger.only("/denied").wait_for_all(|| minio.lines("denied/"));
    wait_until("the sink to be up", || is_up(&gateway));
}

#[test]
fn a_refusal_is_logged_with_its_code_and_with_no_credential() {
    let store = Webhook::start();
    let body = format!("<Error><Code>SignatureDoesNotMatch</Code><Quoted>{CREDENTIALS:?} the-token</Quoted></Error>");
    store.answer(move |_| Some(format!("403 No\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())));
    let config = CREDENTIALS.iter().fold(Config::new(), |config, (name, value)| config.env(name, value));
    let keys = format!(
        "type = 's3'\nurl = 's3://events'\nendpoint = 'http://{}'\ncompression = 'none'\nmax_age = '0s'",
        store.address
    );
    let gateway =
        config.env("AWS_SESSION_TOKEN", "the-token").table("[log]", "level = 'debug'").sink("lake", &keys).start();
    gateway.send(&Request::pixel("{}")).assert_gif();
    gateway.wait_for_log("SignatureDoesNotMatch");
    wait_until("the sink to be down", || !is_up(&gateway));
    assert_eq!([CREDENTIALS[0].1, CREDENTIALS[1].1, "the-token"].map(|secret| gateway.logged(secret)), [0; 3]);
}

#[test]
#[ignore = "needs MinIO and curl"]
fn replay_writes_a_bucket_and_reads_it_back() {
    for compression in ["gzip", "zstd"] {
        let (minio, hook) = (Minio::start(), Webhook::start());
        let mut gateway = Config::new().start();
        let ledger = Load::start(&gateway, Traffic { padding: 1000, ..Traffic::of(3000) }).finish();
        gateway.stop();
        let config = minio.sink(Config::new().sink("hook", &hook.sink("")), &format!("compression = '{compression}'"));
        gateway.configure(&config.text());
        for (sink, input) in [("lake", gateway.path("records.jsonl")), ("hook", "s3://events/beacon/20".into())] {
            let output = gateway.replay(sink).arg(input).envs(CREDENTIALS).output().unwrap();
            assert!(output.status.success(), "{output:?}");
        }
        assert_eq!(ledger.assert_delivered(hook.lines().iter().map(|line| event_id(line))), 0);
        assert!(!gateway.replay("hook").arg("s3://events/none").envs(CREDENTIALS).output().unwrap().status.success());
    }
}

#[test]
fn a_setting_that_cannot_work_is_named() {
    for (keys, expected) in [
        ("url = 'https://events'", "sink.lake.url"),
        ("url = 's3://{topic}/'", "sink.lake.url"),
        ("url = 's3://events/{day}/'", "only {topic}, {date} and {hour}"),
        ("url = 's3://events/a//b'", "sink.lake.url"),
        ("url = 's3://events'\nendpoint = '127.0.0.1:9000'", "sink.lake.endpoint"),
    ] {
        let message = Config::new().sink("lake", &format!("type = 's3'\n{keys}")).complaint();
        assert!(message.contains(expected), "{keys}: {message}");
    }
}

#[test]
#[ignore = "needs MinIO and curl"]
fn drain_fails_while_the_store_is_down_and_then_does_not_wait_for_max_age() {
    let (mut minio, hook) = (Minio::start(), Webhook::start());
    let mut gateway = minio.sink(config().sink("hook", &hook.sink("max_age = '1h'")), "max_age = '1h'").start();
    let ledger = Load::start(&gateway, Traffic::of(3000)).finish();
    gateway.kill();
    let drain = |timeout: &str| {
        let mut command = beacongate();
        command.args(["drain", "--timeout", timeout, "--config"]).arg(gateway.path(CONFIG_FILE)).envs(CREDENTIALS);
        command.output().unwrap().status.code()
    };
    minio.kill();
    assert_eq!(drain("1s"), Some(1));
    minio.restart();
    assert_eq!(drain("50s"), Some(0));
    for lines in [minio.lines(""), hook.lines()] {
        assert_eq!(ledger.assert_delivered(lines.iter().map(|line| event_id(line))), 0);
    }
}

#[test]
#[ignore = "needs MinIO and curl"]
fn the_longest_topic_has_objects_too() {
    let minio = Minio::start();
    let mut gateway = minio.sink(Config::new().without_record_file().topic(&"t".repeat(240)), "").start();
    gateway.send(&Request::pixel("{}")).assert_gif();
    gateway.stop();
    assert_eq!(minio.lines("").len(), 1);
}
