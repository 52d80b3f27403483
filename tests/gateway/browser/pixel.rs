//! An image pixel.

use serde_json::json;

use super::{Visit, assert_returning, snippet, steady_sessions};
use crate::harness::Browser;
use crate::https;

#[test]
#[ignore = "needs Chromium"]
fn a_pixel_is_an_image_that_is_never_cached_and_whose_cookies_persist() {
    let html = snippet(include_str!("../../../docs/browsers.md"), "An image pixel", "html");
    let mut visit = Visit::prepare(steady_sessions(), html);
    visit.open("/");
    let first = visit.next_record();
    assert_eq!(first["event"], json!({"evt": "view"}));
    assert_eq!(first["referer"], format!("{}/", visit.site));
    assert_eq!(visit.browser.evaluate("document.images[0].naturalWidth"), 1);
    assert_eq!(visit.browser.evaluate("document.cookie"), "", "the cookies are another host's");

    visit.open("/next");
    assert_returning(&first, &visit.next_record());
    visit.finish();
}

#[test]
#[ignore = "needs Chromium and openssl"]
fn over_https_each_other_site_keeps_a_visitor_of_its_own() {
    let (mut browser, mut gateway) = (Browser::start(), https::start(steady_sessions()));
    let host = https::address(&gateway, "TLS ").replace("127.0.0.1", "dig.shop.localhost");
    let html = snippet(include_str!("../../../docs/browsers.md"), "An image pixel", "html");
    // Its scheme makes this another site than the gateway's.
    let second_site = browser.serve(&html.replace("dig.example.com", &host));
    let first_site = second_site.replace("www.shop.localhost", "127.0.0.1");
    let mut view = |site: &str, path: &str| {
        browser.open(&format!("{site}{path}"));
        gateway.record()
    };
    let first = view(&first_site, "/");
    assert_returning(&first, &view(&first_site, "/tea"));
    let second = view(&second_site, "/");
    assert_returning(&second, &view(&second_site, "/tea"));
    assert_ne!(first.text("uuid"), second.text("uuid"));
    assert_returning(&first, &view(&first_site, "/again"));
}

/// Checks the harness. `localhost` stands for a maker's host, and does not resolve in this browser.
#[test]
#[ignore = "needs Chromium"]
#[should_panic = "a page asked for another host"]
fn a_page_that_asks_for_a_host_outside_its_site_fails_its_test() {
    let mut browser = Browser::start();
    let site = browser.serve("<script>new Image().src = `//localhost:${location.port}/`</script>");
    browser.open(&site);
}
