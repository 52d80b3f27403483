//! Replacing the server, its config and its binary while clients go on.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::path::Path;

use tempfile::TempDir;

use crate::harness::{
    BINARY, Broker, Config, Connection, Gateway, Load, Request, Rsyslog, Signal, Traffic, kafka_sink, wait_until,
};

const NEW_ROUTE: &str = "path = '/new.gif'\ncontent = 'gif'";

/// Ends the load, and checks that every request got a 200 and left exactly one record.
#[track_caller]
fn assert_undisturbed(gateway: &mut Gateway, load: Load) {
    load.wait_for_more(200);
    let ledger = load.stop();
    ledger.assert_all_accepted();
    gateway.stop();
    assert_eq!(ledger.wait_for_all(|| gateway.tail().lines()), 0);
}

fn reload_twenty_times(requests_per_connection: u64) {
    let mut gateway = Config::new().workers(2).start();
    let load = Load::start(&gateway, Traffic { clients: 8, requests_per_connection, ..Traffic::steady() });
    for signal in [Signal::HUP, Signal::USR2].repeat(10) {
        load.wait_for_more(200);
        let old = gateway.server();
        gateway.reload_with(signal);
        assert_ne!(gateway.server(), old);
    }
    assert_undisturbed(&mut gateway, load);
}

#[test]
fn twenty_reloads_fail_no_request_on_kept_connections() {
    reload_twenty_times(u64::MAX);
}

#[test]
fn twenty_reloads_fail_no_request_on_fresh_connections() {
    reload_twenty_times(1);
}

#[test]
#[ignore = "needs Kafka"]
fn reloads_send_nothing_twice_to_kafka() {
    let broker = Broker::shared();
    let mut topic = broker.create("reloads");
    let config = Config::new().topic("reloads").without_record_file();
    let mut gateway = config.sink("kafka", &kafka_sink(&broker.address())).start();
    let load = Load::start(&gateway, Traffic::steady());
    for _ in 0..3 {
        load.wait_for_more(500);
        gateway.reload();
    }
    let ledger = load.stop();
    ledger.assert_all_accepted();
    gateway.stop();
    assert_eq!(ledger.wait_for_all(|| topic.lines()), 0);
}

#[test]
#[ignore = "needs rsyslog"]
fn a_reload_sends_nothing_twice_to_rsyslog() {
    let mut rsyslog = Rsyslog::start();
    let mut gateway = Config::new().without_record_file().sink("rsyslog", &rsyslog.sink()).start();
    let load = Load::start(&gateway, Traffic::steady());
    load.wait_for_more(500);
    gateway.reload();
    let ledger = load.stop();
    ledger.assert_all_accepted();
    gateway.stop();
    rsyslog.stop();
    let records = || rsyslog.output.lines().iter().map(|line| line.replacen("beacon ", "", 1)).collect();
    assert_eq!(ledger.wait_for_all(records), 0);
}

#[test]
fn a_bad_config_keeps_the_old_server_and_a_mended_one_takes_effect() {
    let mut gateway = Gateway::start();
    let (load, server) = (Load::start(&gateway, Traffic::steady()), gateway.server());
    let good = Config::new().route(NEW_ROUTE).text();
    for (text, blamed) in [
        (Config::new().server("wokers = 2").text(), "wokers"),
        ("[server".into(), "gateway.toml"),
        (good.replace("memory_dir = 'memory'", "memory_dir = 'elsewhere'"), "takes a restart"),
        (good.replace("spill_dir = 'spill'", "spill_dir = 'elsewhere'"), "takes a restart"),
    ] {
        gateway.configure(&text);
        let log = gateway.fail_to_reload();
        assert!(log.contains(blamed), "{blamed} is not in: {log}");
        assert_eq!(gateway.server(), server);
        assert_eq!(gateway.send(&Request::get("/new.gif")).status, 404);
    }

    gateway.configure(&good);
    gateway.reload();
    gateway.send(&Request::get("/new.gif")).assert_gif();
    assert_undisturbed(&mut gateway, load);
}

#[test]
fn a_reload_runs_the_binary_now_on_disk_unless_it_is_broken() {
    let folder = TempDir::new().unwrap();
    let (link, release) = (folder.path().join("beacongate"), folder.path().join("release-2"));
    let install = |target: &Path| {
        symlink(target, link.with_extension("new")).unwrap();
        fs::rename(link.with_extension("new"), &link).unwrap();
    };
    let running = |gateway: &Gateway| fs::read_link(format!("/proc/{}/exe", gateway.server().as_raw_pid())).unwrap();
    // Copied by another process: a descriptor of ours could leak into a child and make the file "busy".
    assert!(std::process::Command::new("cp").arg(BINARY).arg(&release).status().unwrap().success());
    install(BINARY.as_ref());
    let mut gateway = Config::new().program(&link).start();
    let (load, server) = (Load::start(&gateway, Traffic::steady()), gateway.server());

    for broken in ["/bin/false".as_ref(), &*folder.path().join("absent")] {
        install(broken);
        gateway.fail_to_reload();
        assert_eq!(gateway.server(), server);
    }
    install(&release);
    gateway.reload();
    assert_eq!(running(&gateway), release.canonicalize().unwrap());
    assert_undisturbed(&mut gateway, load);
}

#[test]
fn a_reload_opens_an_added_address_and_closes_a_removed_one() {
    let mut gateway = Gateway::start();
    let load = Load::start(&gateway, Traffic::steady());
    let one = Config::new().route(NEW_ROUTE).text();
    gateway.configure(&one.replacen("'127.0.0.1:0'", "['127.0.0.1:0', '127.0.0.2:0']", 1));
    gateway.reload();
    let line = gateway.log_lines("listening on 127.0.0.2:").pop().expect("the new address in the log");
    let added: SocketAddr = line.split(' ').find_map(|word| word.parse().ok()).unwrap();
    Connection::open(added).unwrap().send(&Request::get("/new.gif")).assert_gif();

    gateway.configure(&one);
    gateway.reload();
    wait_until("the removed address to close", || Connection::open(added).is_err());
    assert_undisturbed(&mut gateway, load);
}

#[test]
fn an_address_that_is_taken_fails_the_reload_and_keeps_the_old_server() {
    let mut gateway = Gateway::start();
    let (load, server) = (Load::start(&gateway, Traffic::steady()), gateway.server());
    let squatter = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = squatter.local_addr().unwrap().to_string();
    gateway.configure(&Config::new().text().replacen("'127.0.0.1:0'", &format!("['127.0.0.1:0', '{taken}']"), 1));
    assert!(gateway.fail_to_reload().contains(&taken));
    assert_eq!(gateway.server(), server);
    assert_undisturbed(&mut gateway, load);
}

#[test]
fn an_upload_finishes_on_the_old_server_and_a_second_reload_waits_for_it() {
    let mut gateway = Gateway::start();
    let (request, mut upload) = (Request::batch(r#"{"evt":"late"}"#), gateway.connect());
    upload.start_upload(&request);
    gateway.process.signal(Signal::HUP);
    wait_until("the first reload", || gateway.logged("reloaded") == 1);

    gateway.configure(&Config::new().route(NEW_ROUTE).text());
    gateway.process.signal(Signal::HUP);
    for _ in 0..50 {
        assert_eq!(gateway.send(&Request::get("/new.gif")).status, 404);
        assert_eq!(gateway.process.family().len(), 3, "the master and two servers");
    }
    upload.write(&request.body());
    upload.reply().assert_gif();
    drop(upload);
    wait_until("the second reload", || gateway.send(&Request::get("/new.gif")).status == 200);
    assert_eq!(gateway.tail().next_records(1)[0]["event"]["evt"], "late");
}
