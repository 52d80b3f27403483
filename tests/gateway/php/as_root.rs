//! Pools with a user of their own, which takes root.

use std::os::unix::fs::MetadataExt;

use nix::unistd::{Group, Uid, User};
use rustix::process::kill_process;
use serde_json::json;

use crate::harness::{Config, Signal, Site, has_ended, status, wait_until};

const IDS: &str = "echo json_encode([posix_getuid(), posix_getgid(), in_array(0, posix_getgroups())]);";

fn site() -> Site {
    assert!(Uid::effective().is_root(), "this test needs root");
    Site::with_workers(1).pool("user = 'www-data'\ngroup = 'daemon'").script("ids.php", IDS)
}

fn user(name: &str) -> User {
    User::from_name(name).unwrap().unwrap()
}

#[test]
#[ignore = "needs root and php-cgi"]
fn each_pool_runs_as_its_own_user_or_else_as_the_servers() {
    let config = Config::new().server("user = 'nobody'").route("prefix = '/other/'\ncontent = 'php'\npool = 'other'");
    let mut gateway = site().on(config.table("[php.other]", "root = 'www'")).script("other/ids.php", IDS).start();
    let (own, nobody, group) = (user("www-data"), user("nobody"), Group::from_name("daemon").unwrap().unwrap());
    for _ in 0..2 {
        assert_eq!(gateway.get("/ids.php").json(), json!([own.uid.as_raw(), group.gid.as_raw(), false]));
        assert_eq!(gateway.get("/other/ids.php").json(), json!([nobody.uid.as_raw(), nobody.gid.as_raw(), false]));
        assert_eq!(gateway.pool_folder().metadata().unwrap().uid(), own.uid.as_raw());
        let variables = gateway.get("/server.php").json();
        assert_eq!(json!([variables["USER"], variables["HOME"]]), json!([own.name, own.dir]));
        gateway.reload();
    }
}

#[test]
#[ignore = "needs root and php-cgi"]
fn a_server_without_root_still_traces_kills_and_replaces_the_workers_of_another_user() {
    let site = site().on(Config::new().server("user = 'nobody'"));
    let mut gateway = site.pool("request_slowlog_timeout = '500ms'\nrequest_terminate_timeout = '2s'").start();
    assert_eq!(gateway.hold("stuck").reply().status, 502);
    assert!(gateway.wait_for_log("is slow").contains("gate()"));
    let uid = user("www-data").uid.to_string();
    assert!(status(gateway.worker(), "Uid").unwrap().starts_with(&uid));

    // Only a new server, which starts as root, can bring a new warden.
    let (server, folder) = (gateway.server(), gateway.pool_folder());
    kill_process(gateway.warden(), Signal::KILL).unwrap();
    wait_until("the server to give up", || has_ended(server));
    assert!(status(gateway.worker(), "Uid").unwrap().starts_with(&uid));
    assert!(!folder.exists());

    let processes = gateway.php_processes();
    gateway.kill();
    wait_until("PHP to end", || processes.iter().copied().all(has_ended));
}

#[test]
#[ignore = "needs root and php-cgi"]
fn where_a_workers_memory_cannot_be_read_the_slow_log_has_no_trace() {
    let site = site().pool("binary = './php-cgi'\nrequest_slowlog_timeout = '500ms'");
    // The memory of a program that its user may run but not read is closed to that user.
    let mut install = std::process::Command::new("install");
    assert!(install.args(["--mode=711", "/usr/bin/php-cgi"]).arg(site.path("php-cgi")).status().unwrap().success());
    let gateway = site.start();
    let mut client = gateway.hold("slow");
    let line = gateway.wait_for_log("is slow in");
    assert!(line.ends_with("/hold.php"), "{line}");
    gateway.open_gate("slow");
    client.reply().pid();
}
