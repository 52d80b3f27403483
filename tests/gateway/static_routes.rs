//! `content = "static"`, and `allow`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use tempfile::TempDir;

use crate::harness::{Config, Gateway, Request, beacongate};

const FILES: &[&str] = &[
    "www/a.txt",
    "www/index.html",
    "www/about.html",
    "www/docs/index.html",
    "www/bare/b.txt",
    "www/100%.txt",
    "www/.env",
    "www/a.php",
    "www/a.php.bak",
    "www/app/index.php",
    "media/c.txt",
    "secret.txt",
];

/// Each file holds its own name.
fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    for name in FILES {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, name).unwrap();
    }
    folder
}

fn with(config: Config, routes: &[&str]) -> Config {
    routes.iter().fold(config, |config, keys| config.route(&format!("content = 'static'\n{keys}")))
}

#[track_caller]
fn assert_sends(gateway: &Gateway, cases: &[(&str, &str)]) {
    cases.iter().for_each(|(target, text)| assert_eq!(gateway.get(target).ok(), *text, "{target}"));
}

#[track_caller]
fn assert_status(gateway: &Gateway, status: u16, targets: &[&str]) {
    targets.iter().for_each(|target| assert_eq!(gateway.get(target).status, status, "{target}"));
}

#[test]
fn a_root_takes_the_whole_path_and_an_alias_what_follows_the_prefix() {
    let routes = [
        "prefix = '/'\nroot = 'www'",
        "prefix = '/img'\nalias = 'media'",
        "path = '/robots.txt'\nalias = 'media/c.txt'",
    ];
    let gateway = with(Config::new(), &routes).start_in(folder());
    assert_sends(&gateway, &[("/a.txt", "www/a.txt"), ("/", "www/index.html"), ("/docs/", "www/docs/index.html")]);
    assert_sends(&gateway, &[("/img/c.txt", "media/c.txt"), ("/robots.txt", "media/c.txt")]);
    assert_eq!(gateway.get("/docs?a=1").header("Location"), Some("/docs/?a=1"));
    assert_status(
        &gateway,
        404,
        &["/none", "/bare/", "/.env", "/a.php", "/a.php.bak", "/img../secret.txt", "/imgc.txt"],
    );
    assert_eq!(gateway.send(&Request::post("/a.txt", "x")).status, 405);
}

#[test]
fn a_link_out_of_the_folder_leads_only_to_what_anyone_could_read() {
    let gateway = with(Config::new(), &["prefix = '/'\nroot = 'www'"]).start_in(folder());
    symlink("../media", gateway.path("www/media")).unwrap();
    symlink("../secret.txt", gateway.path("www/link.txt")).unwrap();
    assert_sends(&gateway, &[("/media/c.txt", "media/c.txt"), ("/link.txt", "secret.txt")]);
    for (name, mode) in [("media", 0o750), ("secret.txt", 0o640)] {
        fs::set_permissions(gateway.path(name), Permissions::from_mode(mode)).unwrap();
    }
    assert_status(&gateway, 404, &["/media/c.txt", "/link.txt"]);
}

#[test]
fn a_file_that_changes_is_sent_with_its_new_length_and_validator() {
    let gateway = with(Config::new(), &["prefix = '/'\nroot = 'www'"]).start_in(folder());
    let old = gateway.get("/a.txt");
    fs::write(gateway.path("www/a.txt"), "new").unwrap();
    let new = gateway.get("/a.txt");
    assert_eq!(new.ok(), "new");
    assert_ne!(new.header("ETag"), old.header("ETag"));
}

#[test]
fn ranges_and_validators_are_served() {
    let gateway = with(Config::new(), &["prefix = '/'\nroot = 'www'"]).start_in(folder());
    let part = gateway.send(&Request::get("/a.txt").header("Range", "bytes=4-"));
    assert_eq!((part.status, &*part.text(), part.header("Content-Type")), (206, "a.txt", Some("text/plain")));
    let again = Request::get("/a.txt").header("If-None-Match", part.header("ETag").unwrap());
    assert_eq!(gateway.send(&again).status, 304);
}

#[test]
fn try_files_takes_the_first_that_exists_or_else_its_fallback() {
    let echo =
        "content = 'lua'\nlua = { content = 'ngx.print(ngx.req.get_method(), ngx.var.uri, \"?\", ngx.var.args)' }";
    let config = Config::new().route(&format!("regex = '[.]php$'\n{echo}")).route(&format!("path = '@app'\n{echo}"));
    let routes = [
        "prefix = '/'\nroot = 'www'\nindex = ['index.html', 'index.php']\n\
         try_files = ['$uri', '$uri.html', '$uri/', '/index.php$is_args$args']",
        "prefix = '/spa/'\nroot = 'www'\ntry_files = ['$uri', '/index.html']",
        "prefix = '/named/'\nroot = 'www'\ntry_files = ['$uri', '@app']",
        "path = '/pick'\nroot = 'www'\ntry_files = ['/bare/$arg_name', '=410']",
    ];
    let gateway = with(config, &routes).start_in(folder());
    assert_sends(&gateway, &[("/100%25.txt", "www/100%.txt"), ("/about", "www/about.html"), ("/", "www/index.html")]);
    assert_sends(&gateway, &[("/spa/a/b", "www/index.html"), ("/pick?name=b.txt", "www/bare/b.txt")]);
    assert_sends(&gateway, &[("/named/a?b", "GET/named/a?b"), ("/app/?b", "GET/app/index.php?b")]);
    assert_eq!(gateway.send(&Request::post("/none?a=1", "x")).ok(), "POST/index.php?a=1");
    assert_eq!(gateway.get("/docs").header("Location"), Some("/docs/"));
    assert_status(&gateway, 410, &["/pick?name=none", "/pick?name=../a.txt", "/pick?name=../../secret.txt"]);
    assert_status(&gateway, 404, &["/.env"]);
}

#[test]
fn a_setting_that_cannot_work_is_named() {
    let folder = folder();
    for (keys, expected) in [
        ("", "exactly one of `root` and `alias`"),
        ("root = 'www'\nalias = 'www'", "exactly one of `root` and `alias`"),
        ("root = 'none'", "is not a folder"),
        ("root = 'www'\ntry_files = ['$uri']", "try_files"),
        ("root = 'www'\ntry_files = ['$uri', '=99']", "try_files"),
        ("root = 'www'\ntry_files = ['$unknown', '=404']", "$unknown"),
        ("root = 'www'\nallow = ['office']", "is not an address"),
    ] {
        let file = folder.path().join("site.toml");
        fs::write(&file, with(Config::new(), &[&format!("prefix = '/'\n{keys}")]).text()).unwrap();
        let output = beacongate().args(["check", "--config"]).arg(file).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && message.contains(expected), "{keys}: {message}");
    }
}

#[test]
fn allow_keeps_other_clients_from_any_route() {
    let routes = [
        "prefix = '/'\nroot = 'www'\nallow = ['10.0.0.0/8']",
        "prefix = '/docs/'\nroot = 'www'\nallow = '127.0.0.1'",
        "prefix = '/bare/'\nroot = 'www'\nallow = []",
    ];
    let forwarded = |target| Request::get(target).header("X-Forwarded-For", "10.1.2.3");
    for (server, expected) in [("", [403; 4]), ("trusted_proxies = ['127.0.0.1']", [200, 403, 403, 200])] {
        let config = Config::new().server(server).beacon("allow = ['10.0.0.0/8']");
        let gateway = with(config, &routes).start_in(folder());
        let statuses =
            ["/a.txt", "/docs/", "/bare/b.txt", "/t.gif?a=1"].map(|target| gateway.send(&forwarded(target)).status);
        assert_eq!(statuses, expected, "{server}");
        assert_eq!(gateway.get("/docs/").status, 200);
    }
}

/// `tests/run` goes by this module's name.
mod as_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_server_that_reads_files_itself_keeps_the_same_guards_behind_a_root_that_is_a_link() {
        let folder = folder();
        symlink("www", folder.path().join("current")).unwrap();
        symlink(".env", folder.path().join("www/env.txt")).unwrap();
        let routes = ["prefix = '/'\nroot = 'current'", "prefix = '/plain/'\nalias = 'www'"];
        let gateway = with(Config::new().server("user = 'nobody'"), &routes).start_in(folder);
        for prefix in ["", "/plain"] {
            assert_eq!(gateway.get(&format!("{prefix}/a.txt")).ok(), "www/a.txt");
            let statuses = [".env", "env.txt", "a.php", "a.php.bak", "docs"]
                .map(|name| gateway.get(&format!("{prefix}/{name}")).status);
            assert_eq!(statuses, [404, 404, 404, 404, 301], "{prefix}");
        }
    }

    #[test]
    #[ignore = "needs root"]
    fn a_server_that_runs_as_root_sends_only_what_nobody_could_read() {
        assert!(rustix::process::geteuid().is_root(), "this test needs root");
        let mut gateway = with(Config::new(), &["prefix = '/'\nroot = 'www'"]).start_in(folder());
        for (name, mode) in [("www/a.txt", 0o640), ("www/docs", 0o750), ("secret.txt", 0o600)] {
            fs::set_permissions(gateway.path(name), Permissions::from_mode(mode)).unwrap();
        }
        symlink("../secret.txt", gateway.path("www/link.txt")).unwrap();
        for _ in 0..2 {
            assert_status(&gateway, 404, &["/a.txt", "/docs/", "/link.txt"]);
            assert_sends(&gateway, &[("/", "www/index.html")]);
            gateway.reload();
        }
    }
}
