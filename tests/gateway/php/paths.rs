//! Which script a path names, and what must never run or be sent.

use crate::harness::{Gateway, Site};

const WHO: &str = "echo 'ran ', $_SERVER['SCRIPT_NAME'], '|', $_SERVER['PATH_INFO'] ?? '';";

fn site() -> Site {
    let scripts = ["index.php", "a.php", "blog/index.php", "lib.php/b.php", "uploads/evil.jpg", "uploads/evil.php"];
    scripts.iter().fold(Site::with_workers(1), |site, name| site.script(name, WHO))
}

#[track_caller]
fn assert_runs(gateway: &Gateway, cases: &[(&str, &str)]) {
    for (target, expected) in cases {
        assert_eq!(gateway.get(target).text(), format!("ran {expected}"), "{target}");
    }
}

#[track_caller]
fn assert_status(gateway: &Gateway, status: u16, targets: &[&str]) {
    for target in targets {
        assert_eq!(gateway.get(target).status, status, "{target}");
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn a_path_names_a_script_its_path_info_or_an_index() {
    let gateway = site().file("docs/index.html", "manual").file("bare/a.txt", "").script("é x/index.php", WHO).start();
    let cases = [
        ("/", "/index.php|"),
        ("/a.php", "/a.php|"),
        ("/a.php/x/b.php", "/a.php|/x/b.php"),
        ("//blog/../%61.php/", "/a.php|/"),
        ("/blog/", "/blog/index.php|"),
        ("/lib.php/b.php/c", "/lib.php/b.php|/c"),
        ("/%C3%A9%20x/", "/é x/index.php|"),
    ];
    assert_runs(&gateway, &cases);
    assert_eq!(gateway.get("/docs/").ok(), "manual");
    for (target, location) in [("/blog?a=1", "/blog/?a=1"), ("//blog", "/blog/"), ("/%C3%A9%20x", "/%C3%A9%20x/")] {
        let reply = gateway.get(target);
        assert_eq!((reply.status, reply.header("Location")), (301, Some(location)));
    }
    assert_status(&gateway, 404, &["/none", "/none.php", "/bare/", "/bare/a.txt/"]);
}

#[test]
#[ignore = "needs php-cgi"]
fn the_front_controller_takes_what_names_no_file_but_not_a_missing_script() {
    let gateway = site()
        .pool("front_controller = 'index.php'")
        .file("a.txt", "text")
        .file(".env", "")
        .file(".git/config", "")
        .start();
    assert_runs(&gateway, &[("/shop/item/7?a=1", "/index.php|"), ("/uploads/", "/index.php|"), ("/a.php", "/a.php|")]);
    assert_eq!(gateway.get("/a.txt").ok(), "text");
    assert_status(&gateway, 404, &["/none.php", "/uploads/evil.jpg/x.php", "/.env", "/.git/config", "/.git/none"]);
}

#[test]
#[ignore = "needs php-cgi"]
fn only_an_existing_file_with_an_allowed_extension_runs() {
    let gateway =
        site().pool("extensions = ['php', 'cgi']").script("b.cgi", WHO).link("photo.php", "uploads/evil.jpg").start();
    assert_runs(&gateway, &[("/b.cgi/x", "/b.cgi|/x")]);
    assert_status(
        &gateway,
        404,
        &["/uploads/evil.jpg/x.php", "/uploads/evil.jpg/.php", "/uploads/evil.jpg%20.php", "/photo.php"],
    );
    assert_status(&gateway, 400, &["/uploads/evil.jpg%00.php"]);
    assert!(gateway.get("/uploads/evil.jpg").ok().starts_with("<?php"));
    assert_eq!(gateway.pool_figure("accepted conn"), 1);
}

#[test]
#[ignore = "needs php-cgi"]
fn nothing_runs_in_no_exec_by_any_of_its_names() {
    let gateway = site()
        .pool("no_exec = ['uploads', '/media']")
        .script("uploads/index.php", WHO)
        .script("uploads-tool/a.php", WHO)
        .script("storage/evil.php", WHO)
        .link("alias", "uploads")
        .link("media", "storage")
        .start();
    let names =
        ["/uploads/evil.php", "/uploads/evil.php/x", "/uploads/", "//uploads/evil.php", "/%75ploads%2Fevil.php"];
    assert_status(&gateway, 404, &names);
    assert_status(
        &gateway,
        404,
        &["/blog/../uploads/evil.php", "/alias/evil.php", "/media/evil.php", "/storage/evil.php"],
    );
    assert_runs(&gateway, &[("/uploads-tool/a.php", "/uploads-tool/a.php|")]);
    assert_eq!(gateway.get("/uploads/evil.jpg").status, 200);
}

#[test]
#[ignore = "needs php-cgi"]
fn neither_source_nor_dotfiles_are_served() {
    let secrets = ["b.PHP", "b.php5", "b.phtml", "b.phar", "b.inc", "b.php.bak", "b.php~", ".env", ".git/config"];
    let secrets = [
        &secrets[..],
        &[
            "b.png.php~",
            "b.php.txt",
            "b.php.html",
            "b.inc.gz",
            "blog/.user.ini",
            ".well-known/.key",
            "blog/.well-known/a.txt",
            ".a/b.php",
        ],
    ]
    .concat();
    let site = secrets.iter().fold(site(), |site, name| site.file(name, "secret"));
    let gateway = site.file(".well-known/a.txt", "public").link("source.txt", "a.php").link("env.txt", ".env").start();
    for name in secrets.iter().chain(&["source.txt", "env.txt", "%2Eenv", "a.php.", "a.php%20"]) {
        assert_status(&gateway, 404, &[&format!("/{name}")]);
    }
    assert_eq!(gateway.get("/.well-known/a.txt").ok(), "public");
}

#[test]
#[ignore = "needs php-cgi"]
fn no_path_leads_out_of_the_root_and_links_do_as_far_as_they_are_allowed() {
    let site = || site().file("../outside/a.txt", "outside").script("../outside/b.php", WHO).link("out", "../outside");
    let secrets = ["../outside/b.php.bak", "../outside/.env", "../.git/config"];
    let linked = secrets.iter().fold(site(), |site, name| site.file(name, "secret"));
    let gateway = linked.link("near.php", "a.php").link("git", "../.git").link("b.png", "../outside/b.php").start();
    assert_status(&gateway, 400, &["/../outside/a.txt", "/%2e%2e/outside/a.txt", "/blog/..%2F..%2Foutside/b.php"]);
    assert_eq!(gateway.get("/out/a.txt").ok(), "outside");
    assert_status(&gateway, 404, &["/out/b.php", "/out/b.php.bak", "/out/.env", "/git/config", "/b.png"]);
    gateway.wait_for_log("follow_symlinks");
    assert_runs(&gateway, &[("/near.php", "/near.php|")]);

    assert_status(&site().pool("follow_symlinks = false").start(), 404, &["/out/a.txt", "/out/b.php"]);

    let gateway = site().pool("follow_symlinks = true").start();
    assert_eq!(gateway.get("/out/a.txt").ok(), "outside");
    assert_runs(&gateway, &[("/out/b.php", "/out/b.php|")]);
}

#[test]
#[ignore = "needs php-cgi"]
fn with_front_controller_only_no_other_script_runs() {
    let site = site().pool("front_controller = 'index.php'\nfront_controller_only = true");
    let gateway = site.file("a.txt", "text").start();
    assert_runs(
        &gateway,
        &[
            ("/", "/index.php|"),
            ("/index.php/a", "/index.php|/a"),
            ("/blog/", "/index.php|"),
            ("/old.php", "/index.php|"),
        ],
    );
    assert_status(&gateway, 404, &["/a.php", "/a.php/x", "/blog/index.php"]);
    assert_eq!(gateway.get("/a.txt").ok(), "text");
}
