//! Roots that are links, or are reached by `..`.

use std::fs;
use std::os::unix::fs::symlink;

use crate::harness::{Site, wait_until};

#[test]
#[ignore = "needs php-cgi"]
fn the_request_after_a_switch_sees_the_new_release_whole_with_admin_values_locked() {
    let code = "ini_set('memory_limit', '1G'); echo require __DIR__ . '/../name.php', ' ', ini_get('memory_limit');";
    let site = ["one", "two"].iter().fold(Site::with_workers(1), |site, release| {
        site.script(&format!("../{release}/public/index.php"), code)
            .file(&format!("../{release}/name.php"), format!("<?php return '{release}';"))
            .file(&format!("../{release}/public/a.css"), release)
    });
    let site = site.link("../current", "one").root("current/public").pool("front_controller = 'index.php'");
    let gateway = site.pool("admin_ini = { memory_limit = '77M' }").start();
    for release in ["one", "two", "one"] {
        symlink(release, gateway.path("next")).unwrap();
        fs::rename(gateway.path("next"), gateway.path("current")).unwrap();
        assert_eq!([gateway.get("/page").ok(), gateway.get("/a.css").ok()], [format!("{release} 77M"), release.into()]);
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn a_root_may_be_named_through_a_parent_folder() {
    let site = Site::with_workers(1).root("marks/../www").pool("admin_ini = { precision = 5 }");
    let gateway = site.script("a.php", "ini_set('precision', '9'); echo ini_get('precision');").start();
    assert_eq!(gateway.get("/a.php").ok(), "5");
}

#[test]
#[ignore = "needs php-cgi"]
fn a_root_that_becomes_a_link_keeps_its_guards_at_once_and_soon_runs_by_its_real_path() {
    let site =
        Site::with_workers(1).script("a.php", "echo $_SERVER['DOCUMENT_ROOT'];").script("up/b.php", "echo 'ran';");
    let gateway = site.link("b.php", "up/b.php").pool("no_exec = ['up']\nfollow_symlinks = true").start();
    assert!(gateway.get("/a.php").ok().ends_with("/www"));
    fs::rename(gateway.path("www"), gateway.path("release")).unwrap();
    symlink("release", gateway.path("www")).unwrap();
    assert_eq!(gateway.get("/b.php").status, 404);
    wait_until("the real path", || gateway.get("/a.php").ok().ends_with("/release"));
}
