//! Resident workers with a user of their own, which takes root.

use nix::unistd::User;
use rustix::process::Pid;

use super::site;
use crate::harness::{Config, Form, status};
use crate::php::md5;

#[test]
#[ignore = "needs root and php-cli"]
fn a_worker_of_another_user_reads_its_uploads_and_is_held_to_its_memory_limit() {
    let site = site().user("www-data").on(Config::new().server("user = 'nobody'"));
    let gateway = site.pool("max_worker_memory = '100MiB'").start();
    let seen = gateway.send(&Form::default().file("f", "a.txt", b"content").post("/")).json();
    assert_eq!(seen["uploads"]["f"]["md5"], md5(b"content"));
    let worker = Pid::from_raw(seen["pid"].as_i64().unwrap() as i32).unwrap();
    let user = User::from_name("www-data").unwrap().unwrap().uid.to_string();
    assert_eq!(status(worker, "Uid").unwrap().split_whitespace().next(), Some(user.as_str()));
    assert_eq!(gateway.get("/grow?mib=100").pid(), worker);
    assert_ne!(gateway.worker(), worker);
}
