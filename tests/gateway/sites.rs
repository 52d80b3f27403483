//! Sites, nginx's order of routes, and `deny`.

use crate::harness::{Config, Connection, Gateway, Request, own_address};

fn saying(config: Config, keys: &str, text: &str) -> Config {
    config.route(&format!("{keys}\ncontent = 'return'\nbody = '{text}'"))
}

#[test]
fn a_site_is_chosen_by_exact_name_then_longest_wildcard_and_keeps_its_requests() {
    let mut config = Config::new();
    for (site, keys, pattern) in [
        ("exact", "host = ['Shop.example.com', 'a.b.example.com']", "prefix = '/'"),
        ("long", "host = '*.b.example.com'", "prefix = '/'"),
        ("short", "host = '*.example.com'", "path = '/x'"),
    ] {
        config = saying(
            config.table(&format!("[site.{site}]"), keys),
            &format!("site = '{site}'\n{pattern}"),
            "$server_name",
        );
    }
    let gateway = saying(config, "prefix = '/'", "none:$server_name").start();
    let ask = |host, path| gateway.send(&Request::get(path).host(host));
    let names =
        ["A.b.example.com:80", "c.b.example.com", "b.example.com", "example.com"].map(|host| ask(host, "/x").ok());
    assert_eq!(names, ["shop.example.com", "*.b.example.com", "*.example.com", "none:"]);
    assert_eq!(ask("b.example.com", "/t.gif").status, 404);
}

#[test]
fn sites_on_other_listeners_stay_apart_whatever_host_is_named() {
    let private = own_address();
    let config =
        Config::new().table("[site.private]", &format!("listen = '{private}'\nhost = 'inside'\ndefault = true"));
    let config = saying(saying(config, "site = 'private'\nprefix = '/'", "private"), "prefix = '/'", "public");
    let text = config.text().replacen("listen = '127.0.0.1:0'", &format!("listen = ['127.0.0.1:0', '{private}']"), 1);
    let gateway = Gateway::start_from(&text, config);
    assert_eq!(gateway.send(&Request::get("/").host("inside")).ok(), "public");
    assert_eq!(Connection::open(private).unwrap().send(&Request::get("/")).ok(), "private");
}

#[test]
fn without_merge_slashes_a_path_keeps_them_but_reaches_no_file_by_them() {
    let config = Config::new().table("[site.all]", "merge_slashes = false");
    let config = config.route("site = 'all'\nprefix = '/'\ncontent = 'static'\nroot = '.'");
    let gateway = saying(config, "site = 'all'\nprefix = '/r/'", "$uri").start();
    assert_eq!(gateway.get("/r/http://a//b/../c/").ok(), "/r/http://a//c/");
    assert_eq!(gateway.get("//gateway.toml").status, 404);
}

#[test]
fn only_the_longest_prefix_can_come_before_the_regexes() {
    let config = saying(Config::new(), "regex = '[.]png$'", "regex");
    let gateway = saying(saying(config, "prefix = '/a/'\nbefore_regex = true", "a"), "prefix = '/a/b/'", "b").start();
    assert_eq!(["/a/x.png", "/a/b/x.png", "/a/b/x"].map(|path| gateway.get(path).ok()), ["a", "regex", "b"]);
}

#[test]
fn of_allow_and_deny_the_smallest_network_decides() {
    let config = Config::new().server("trusted_proxies = '127.0.0.1'");
    let config = saying(config, "path = '/both'\nallow = ['10.0.0.0/8', '10.1.1.1']\ndeny = '10.1.0.0/16'", "in");
    let gateway = saying(config, "path = '/deny'\ndeny = '10.1.0.0/16'", "in").start();
    let statuses = |path| {
        ["10.2.0.0", "10.1.0.0", "10.1.1.1", "192.0.2.1"]
            .map(|client| gateway.send(&Request::get(path).header("X-Forwarded-For", client)).status)
    };
    assert_eq!([statuses("/both"), statuses("/deny")], [[200, 403, 200, 403], [200, 403, 403, 200]]);
}

#[test]
fn a_site_that_cannot_work_is_named() {
    for (config, expected) in [
        (Config::new().table("[site.a]", "").table("[site.b]", "host = 'b'\ndefault = true"), "[site.a]"),
        (Config::new().table("[site.a]", "listen = '127.0.0.1:81'"), "does not listen on 127.0.0.1:81"),
        (Config::new().beacon("site = 'none'"), "there is no [site.none]"),
        (Config::new().beacon("before_regex = true"), "needs a `prefix`"),
    ] {
        let message = config.complaint();
        assert!(message.contains(expected), "{message}");
    }
}
