//! Click tracking.

use crate::harness::{Config, Gateway, Request, percent};

fn start() -> Gateway {
    let keys =
        "path = '/click'\ncontent = 'redirect'\ntopic = 'clicks'\nredirect_hosts = ['example.com', '*.example.org']";
    Config::new().route(keys).start()
}

fn click(target: &str) -> Request {
    Request::get(&format!("/click?campaign=7&url={}", percent(target)))
}

#[test]
fn a_click_is_recorded_and_sent_on() {
    let mut gateway = start();
    for (target, location) in [
        ("https://example.com", "https://example.com"),
        ("HTTP://Shop.Example.org:8080/a?b=%20#c", "HTTP://Shop.Example.org:8080/a?b=%20#c"),
        (" https://example.com/é b\r\nSet-Cookie: x ", "https://example.com/%C3%A9%20b%0D%0ASet-Cookie:%20x"),
    ] {
        let reply = gateway.send(&click(target));
        assert_eq!((reply.status, reply.header("Location")), (302, Some(location)));
        let record = gateway.record();
        assert_eq!((record.text("topic"), &record["params"]["url"]), ("clicks", &target.into()));
        assert_eq!(reply.cookie("uuid").unwrap().value(), record.text("uuid"));
    }
}

#[test]
fn no_click_leads_to_a_host_that_is_not_listed() {
    let mut gateway = start();
    for target in [
        "https://evil.test/",
        "https://example.com.evil.test/",
        "https://example.com@evil.test/",
        "https://example.com:1@evil.test/",
        "https://evil.test\\.example.org/",
        "https://evil.test#.example.org/",
        "https://evil.test%2f.example.org/",
        "https:///evil.test/example.com",
        "//example.com/",
        "javascript://example.com/%0Aalert(1)",
        "",
    ] {
        gateway.send(&click(target)).assert_refused(400, "redirect_hosts");
    }
    gateway.send(&Request::get("/click")).assert_refused(400, "redirect_hosts");
    gateway.assert_no_records();
}
