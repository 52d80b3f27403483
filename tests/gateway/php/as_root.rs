//! Pools with a user of their own, which takes root.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;
use std::process::Command;

use nix::unistd::{Group, Uid, User};
use rustix::process::kill_process;
use serde_json::json;

use super::settings::complaint;
use crate::harness::{Config, Request, Signal, Site, has_ended, status, wait_until};

const IDS: &str = "echo json_encode([posix_getuid(), posix_getgid(), in_array(0, posix_getgroups())]);";

fn site() -> Site {
    assert!(Uid::effective().is_root(), "this test needs root");
    Site::with_workers(1).user("www-data").pool("group = 'daemon'").script("ids.php", IDS)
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
    let mut install = Command::new("install");
    assert!(install.args(["--mode=711", "/usr/bin/php-cgi"]).arg(site.path("php-cgi")).status().unwrap().success());
    let gateway = site.start();
    let mut client = gateway.hold("slow");
    let line = gateway.wait_for_log("is slow in");
    assert!(line.ends_with("/hold.php"), "{line}");
    gateway.open_gate("slow");
    client.reply().pid();
}

#[test]
#[ignore = "needs root and php-cgi"]
fn a_pool_runs_as_root_only_if_it_says_so_itself() {
    for (server, pool) in
        [("", ""), ("user = 'root'", ""), ("", "group = 'daemon'"), ("", "fastcgi_pass = 'unix:fpm.sock'")]
    {
        for command in ["check", "serve"] {
            let site = Site::new().without_user().on(Config::new().server(server));
            let message = complaint(command, site.pool("binary = '/usr/bin/php-cgi'").pool(pool));
            assert!(message.contains("php.www") && message.contains("user = \"root\""), "{server}{pool}: {message}");
        }
    }
    let gateway = Site::with_workers(1).user("root").script("ids.php", IDS).start();
    assert_eq!(gateway.get("/ids.php").json()[0], 0);
}

fn restrict(path: &Path, user: u32, group: u32, mode: u32) {
    chown(path, Some(user), Some(group)).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Gives a file of root's the ACL that `setfacl -m u:USER:RIGHTS,o:OTHERS` would.
fn set_acl(path: &Path, user: u32, rights: u16, others: u16) {
    let entries = [(0x01, 6, !0), (0x02, rights, user), (0x04, 0, !0), (0x10, 4, !0), (0x20, others, !0)];
    let mut acl = 2_u32.to_le_bytes().to_vec();
    for (tag, rights, id) in entries {
        acl.extend([&u16::to_le_bytes(tag)[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    rustix::fs::setxattr(path, "system.posix_acl_access", &acl, rustix::fs::XattrFlags::empty()).unwrap();
}

#[test]
#[ignore = "needs root and php-cgi"]
fn a_file_is_sent_only_if_the_pools_user_and_the_servers_could_both_read_it() {
    let (own, nobody) = (user("www-data").uid.as_raw(), user("nobody").uid.as_raw());
    let group = Group::from_name("daemon").unwrap().unwrap().gid.as_raw();
    let private = ["own.txt", "group.txt", "granted.txt"];
    let closed = ["dump.sql", "servers.txt", "roots-group.txt", "denied.txt", "closed/a.txt", "closed/index.html"];
    for (server, pool) in [("", ""), ("user = 'nobody'", ""), ("", "fastcgi_pass = 'unix:fpm.sock'")] {
        let names = ["open.txt", "../outside.txt"].iter().chain(&private).chain(&closed);
        let site = names.fold(site(), |site, name| site.file(name, name));
        let site = site.link("to-open", "open.txt").link("to-dump", "dump.sql").link("to-closed", "closed/a.txt");
        let site = site.link("to-outside", "../outside.txt").pool("follow_symlinks = true");
        let path = |name: &str| site.path("www").join(name);
        restrict(&path("own.txt"), own, 0, 0o600);
        restrict(&path("group.txt"), 0, group, 0o640);
        set_acl(&path("granted.txt"), own, 4, 0);
        restrict(&path("dump.sql"), 0, 0, 0o600);
        restrict(&path("servers.txt"), nobody, 0, 0o600);
        restrict(&path("roots-group.txt"), 0, 0, 0o640);
        set_acl(&path("denied.txt"), own, 0, 4);
        restrict(&path("closed"), nobody, 0, 0o700);
        restrict(&path("../outside.txt"), nobody, 0, 0o600);
        let gateway = site.on(Config::new().server(server)).pool(pool).start();

        for name in closed.iter().chain(&["closed/", "to-dump", "to-closed", "to-outside"]) {
            for method in ["GET", "HEAD"] {
                let reply = gateway.send(&Request::new(method, &format!("/{name}")));
                assert_eq!((reply.status, reply.header("ETag")), (404, None), "{server}{pool}: {method} {name}");
            }
        }
        assert!(gateway.wait_for_log("dump.sql").contains("Permission denied"));
        assert_eq!(["/open.txt", "/to-open"].map(|name| gateway.get(name).ok()), ["open.txt"; 2]);
        let status = if server.is_empty() { 200 } else { 404 };
        assert_eq!(private.map(|name| gateway.get(&format!("/{name}")).status), [status; 3], "{server}{pool}");
    }
}

#[test]
#[ignore = "needs root and php-cgi"]
fn the_supplementary_groups_of_the_pools_user_count() {
    let site = site().file("member.txt", "member").file("other.txt", "other");
    restrict(&site.path("www/member.txt"), 0, 54321, 0o640);
    restrict(&site.path("www/other.txt"), 0, 54322, 0o640);
    // The gateway sees a list of groups of its own.
    let (groups, program) = (site.path("group"), site.path("gateway"));
    fs::write(&groups, fs::read_to_string("/etc/group").unwrap() + "uploads:x:54321:www-data\n").unwrap();
    let inner = format!("mount --bind {} /etc/group && exec {} \"$@\"", groups.display(), crate::harness::BINARY);
    fs::write(&program, format!("#!/bin/sh\nexec unshare --mount sh -c '{inner}' sh \"$@\"\n")).unwrap();
    restrict(&program, 0, 0, 0o755);
    let gateway = site.on(Config::new().program(&program)).start();
    assert_eq!(["/member.txt", "/other.txt"].map(|name| gateway.get(name).status), [200, 404]);
}

#[test]
#[ignore = "needs root and php-cgi"]
fn a_dead_file_opener_is_replaced_and_none_outlives_the_server() {
    for server in ["", "user = 'nobody'"] {
        let mut gateway = site().on(Config::new().server(server)).file("a.txt", "text").start();
        let (first, first_server) = (gateway.opener(), gateway.server());
        kill_process(first, Signal::KILL).unwrap();
        gateway.wait_for_log("the file opener died");
        // Only a new server, which starts as root, can bring a new opener.
        wait_until("a server without root to give up", || server.is_empty() || has_ended(first_server));
        assert_eq!(gateway.get("/a.txt").ok(), "text");
        let second = gateway.opener();
        assert!(status(second, "Uid").unwrap().starts_with(&user("www-data").uid.to_string()));
        gateway.kill();
        wait_until("the opener to end", || has_ended(second));
    }
}
