//! The master: its hold on the folders, and what it does when a process dies.

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use crate::harness::{
    BINARY, CONFIG_FILE, Config, Gateway, Load, Process, Request, Signal, Traffic, beacongate, has_ended, wait_until,
};

#[test]
fn a_second_master_on_either_of_the_same_folders_refuses_to_start() {
    let mut gateway = Gateway::start();
    for shared in [&["memory", "spill"][..], &["memory"], &["spill"]] {
        let folder = TempDir::new().unwrap();
        let text = shared.iter().fold(Config::new().text(), |text, name| {
            text.replace(&format!("'{name}'"), &format!("'{}'", gateway.path(name).display()))
        });
        let file = folder.path().join(CONFIG_FILE);
        fs::write(&file, text).unwrap();
        let mut second = Process::spawn("second", beacongate().args(["serve", "--config"]).arg(file), folder.path());
        assert_eq!(second.wait().code(), Some(1), "{shared:?}");
        assert!(second.log().contains("in use by another gateway"), "{shared:?}");
        gateway.accept_one(&Request::pixel("{}"));
    }
}

#[test]
fn a_server_that_keeps_dying_is_restarted_ever_later_while_connections_wait() {
    let gateway = Gateway::start();
    for _ in 0..4 {
        gateway.kill_server();
        gateway.send(&Request::pixel("{}")).assert_gif();
    }
    let delay = |line: &String| {
        let text = line.split_once("restarting in ").unwrap().1;
        text.trim().parse::<jiff::SignedDuration>().unwrap_or_else(|error| panic!("{error} in {line}"))
    };
    let delays: Vec<_> = gateway.log_lines("restarting in").iter().map(delay).collect();
    assert!(delays.len() == 4 && delays.is_sorted() && delays[0] < delays[3], "{delays:?}");
}

#[test]
fn a_dead_server_is_restarted_from_the_last_config_that_worked() {
    let mut gateway = Gateway::start();
    gateway.configure(&Config::new().route("path = '/new.gif'\ncontent = 'gif'").text());
    gateway.reload();
    gateway.configure("[server");
    gateway.fail_to_reload();
    gateway.kill_server();
    gateway.send(&Request::get("/new.gif")).assert_gif();
}

#[test]
fn a_failed_reload_leaves_no_zombie() {
    let mut gateway = Gateway::start();
    gateway.configure("[server");
    gateway.fail_to_reload();
    wait_until("the master to reap the server that failed", || gateway.process.family().len() == 2);
}

#[test]
fn a_server_whose_master_is_killed_drains_and_exits() {
    let mut gateway = Gateway::start();
    let (load, server) = (Load::start(&gateway, Traffic::steady()), gateway.server());
    load.wait_for_more(1000);
    gateway.process.signal(Signal::KILL);
    gateway.wait();
    wait_until("the server to exit", || has_ended(server));
    assert_eq!(load.stop().wait_for_all(|| gateway.tail().lines()), 0);
    gateway.restart();
    gateway.accept_one(&Request::pixel("{}"));
}

#[test]
fn usr1_to_the_master_reopens_a_rotated_file() {
    let mut gateway = Gateway::start();
    gateway.accept_one(&Request::pixel("{}"));
    let file = gateway.path("records.jsonl");
    fs::rename(&file, gateway.path("rotated.jsonl")).unwrap();
    gateway.process.signal(Signal::USR1);
    wait_until("a record in a new file", || {
        gateway.send(&Request::pixel("{}")).assert_gif();
        file.metadata().is_ok_and(|metadata| metadata.len() > 0)
    });
}

#[test]
fn a_dead_server_is_restarted_from_the_last_binary_that_worked() {
    let folder = TempDir::new().unwrap();
    let link = folder.path().join("beacongate");
    symlink(BINARY, &link).unwrap();
    let mut gateway = Config::new().program(&link).start();
    fs::remove_file(&link).unwrap();
    symlink("/bin/false", &link).unwrap();
    gateway.fail_to_reload();
    gateway.kill_server();
    gateway.accept_one(&Request::pixel("{}"));
}
