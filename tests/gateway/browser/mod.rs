//! Real Chromium, on a page whose origin is not the gateway's. The pages are the snippets in the manual.

mod live_page;
mod pixel;
mod sdks;
mod tracker;
mod tracker_delivery;

use crate::harness::{Browser, Config, Fetch, Gateway, Record, wait_until};

/// New timers of a second or more never fire, so only the page's end can deliver a batch. `stopped` counts them.
const STOP_TIMERS: &str = "window.stopped = 0; const start = setTimeout;
                           setTimeout = (run, ms, ...rest) => ms >= 1000 ? 1e9 + ++stopped : start(run, ms, ...rest);";

/// The first block of `language` under a heading of a page of the manual.
#[track_caller]
fn snippet<'a>(page: &'a str, heading: &str, language: &str) -> &'a str {
    let (_, section) = page.split_once(&format!("\n## {heading}\n")).expect("the heading");
    let section = section.split("\n## ").next().unwrap();
    let (_, rest) = section.split_once(&format!("```{language}\n")).expect("a block of code");
    rest.split_once("```").unwrap().0
}

struct Visit {
    browser: Browser,
    gateway: Gateway,
    /// The origin of the pages.
    site: String,
}

impl Visit {
    /// Serves `html`, with the gateway in place of the manual's `dig.example.com`.
    fn prepare(config: Config, html: &str) -> Self {
        let mut visit = Self { browser: Browser::start(), gateway: config.start(), site: String::new() };
        visit.serve(html);
        visit
    }

    fn serve(&mut self, html: &str) {
        let html = html.replace("https://dig.example.com", &self.gateway.browser_origin());
        self.site = self.browser.serve(&format!("<!doctype html><title>Tea</title><body>{html}"));
    }

    #[track_caller]
    fn open(&mut self, path: &str) {
        self.browser.open(&format!("{}{path}", self.site));
    }

    #[track_caller]
    fn next_records(&mut self, count: usize) -> Vec<Record> {
        self.gateway.tail().next_records(count)
    }

    #[track_caller]
    fn next_record(&mut self) -> Record {
        self.next_records(1).remove(0)
    }

    /// A record can be seen before the browser has the reply, and with it the cookies.
    fn wait_for_replies(&mut self) {
        let is_over = |request: &Fetch| request.status.is_some() || request.failure.is_some();
        wait_until("the browser's replies", || self.browser.requests().iter().all(is_over));
    }

    /// Closes the tab, and checks that no page complained and that nothing more has arrived.
    #[track_caller]
    fn finish(mut self) {
        self.browser.close_tab();
        assert_eq!(self.browser.complaints(), [""; 0]);
        self.gateway.assert_no_records();
    }
}

/// Checks that the cookies set with `first` came back with `later`.
#[track_caller]
fn assert_returning(first: &Record, later: &Record) {
    for (id, is_new) in [("uuid", "new_visitor"), ("ssid", "new_session")] {
        assert!(first[is_new] == true && later[is_new] == false, "{first:?}\n{later:?}");
        assert_eq!(first.text(id), later.text(id));
    }
}

/// A config in whose time zone it is about noon, so that no session ends at midnight during a test.
fn steady_sessions() -> Config {
    let hour = jiff::Timestamp::now().as_second() / 3600 % 24;
    Config::new().identity(&format!("timezone = 'Etc/GMT{:+}'", hour - 12))
}
