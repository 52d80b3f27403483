//! An image pixel.

use serde_json::json;

use super::{Visit, assert_returning, snippet, steady_sessions};
use crate::harness::Browser;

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

/// Checks the harness. `localhost` stands for a maker's host, and does not resolve in this browser.
#[test]
#[ignore = "needs Chromium"]
#[should_panic = "a page asked for another host"]
fn a_page_that_asks_for_a_host_outside_its_site_fails_its_test() {
    let mut browser = Browser::start();
    let site = browser.serve("<script>new Image().src = `//localhost:${location.port}/`</script>");
    browser.open(&site);
}
