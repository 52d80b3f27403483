//! The admin listener's live page.

use serde_json::json;

use crate::harness::{
    Browser, Config, Gateway, Load, Outlet, Request, Signal, Site, Traffic, gzip, percent, wait_until,
};

struct Page(Browser);

impl Page {
    fn open(gateway: &Gateway) -> Self {
        Self::open_at(&format!("http://{}/", gateway.admin_address()))
    }

    fn open_at(url: &str) -> Self {
        let mut page = Self(Browser::start());
        page.0.open(url);
        page.wait_for("#readiness", "Ready");
        page.wait_for("#flow", "Live");
        page
    }

    /// Of each element that matches and is not hidden.
    fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts = self.0.evaluate(&format!("{all}.filter(e => !e.closest('[hidden]')).map(e => e.textContent)"));
        serde_json::from_value(texts).unwrap()
    }

    #[track_caller]
    fn wait_for(&mut self, selector: &str, part: &str) {
        wait_until(&format!("{part} in {selector}"), || self.texts(selector).iter().any(|text| text.contains(part)));
    }

    #[track_caller]
    fn wait_for_all(&mut self, selector: &str, expected: &[&str]) {
        wait_until(&format!("{expected:?} in {selector}"), || self.texts(selector) == expected);
    }

    #[track_caller]
    fn finish(mut self) {
        assert_eq!(self.0.complaints(), [""; 0]);
    }
}

fn send(gateway: &Gateway, event: &str) {
    gateway.send(&Request::pixel(event)).assert_gif();
}

#[test]
#[ignore = "needs Chromium"]
fn the_figures_and_charts_follow_the_traffic_and_a_sinks_outage() {
    let outlet = Outlet::down();
    let gateway = Config::new().without_record_file().sink("out", &outlet.sink()).start();
    let mut page = Page::open(&gateway);
    page.wait_for("#empty", "curl");
    assert_eq!(page.texts("#pools, #no-match"), [""; 0]);
    assert_eq!(page.texts("#facts dt"), ["Requests/s", "Connections"]);
    page.wait_for_all("#events dd", &["0", "0", "0"]);

    gateway.send(&Request::batch(json!(vec![json!({}); 30]).to_string())).assert_gif();
    page.0.wait_until("parseFloat(document.querySelector('#events .accepted dd').textContent) > 0");
    page.wait_for("#latency dd", "s");
    page.wait_for_all("#backlog dd", &["30"]);
    page.wait_for("#readiness", "Ready, but out is down");
    assert_eq!(page.texts("#sinks td")[..3], ["down", "0", "30"]);
    for chart in ["events", "backlog"] {
        page.0.wait_until(&format!(
            "[...document.querySelectorAll('#{chart} .line')].some(l => l.getBBox().height > 20)"
        ));
    }
    page.wait_for_all("#empty", &[]);

    outlet.set_up(true);
    page.wait_for_all("#backlog dd", &["0"]);
    page.wait_for_all("#readiness, #sinks .state", &["Ready", "up"]);
    page.finish();
}

#[test]
#[ignore = "needs Chromium and php-cgi"]
fn php_pools_and_lua_figures_are_shown() {
    let config = Config::new().route("path = '/fails'\ncontent = 'lua'\nlua = { content = 'error(\"no\")' }");
    let gateway = Site::with_workers(1).on(config).start();
    let mut page = Page::open(&gateway);
    let _held = gateway.hold("first");
    page.wait_for("#pools tbody tr", "wwwfull");
    assert_eq!(page.texts("#pools td")[2], "1 of 1");
    assert_eq!(gateway.send(&Request::get("/fails")).status, 500);
    page.wait_for("#facts div", "Lua errors1");
    gateway.open_gate("first");
    page.wait_for("#pools td", "0 of 1");
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn the_tail_gives_reasons_and_is_filtered_and_paused() {
    let gateway = Gateway::start();
    send(&gateway, r#"{"n":"a+b &c"}"#);
    let mut page = Page::open(&gateway);
    send(&gateway, r#"{"cut":"#);
    assert_eq!(gateway.send(&Request::get("/t.png")).status, 404);
    page.wait_for_all("#rows .kind", &["refused", "rejected", "accepted"]);
    assert_eq!(page.texts("#rows .reason"), ["not_found", "invalid_json"]);
    page.wait_for_all("#reasons button", &["invalid_jsonrejected1", "not_foundrefused1"]);

    page.0.click("#reasons button:has-text('not_found')");
    page.wait_for_all("#rows .request", &["GET /t.png"]);
    page.0.fill("#topic", "beacon.rejected");
    page.0.click("#clear");
    page.0.fill("#topic", "beacon.rejected");
    page.wait_for_all("#rows .kind", &["rejected"]);
    page.0.fill("#topic", "");
    page.0.click("label:has-text('Refused')");
    page.wait_for_all("#rows .kind", &["refused"]);
    page.0.click("label:has-text('All')");
    page.0.fill("#text", "a+b &c");
    page.wait_for_all("#rows .kind", &["accepted"]);

    page.0.click("#pause");
    send(&gateway, r#"{"n":"other"}"#);
    send(&gateway, r#"{"m":"a+b &c"}"#);
    page.wait_for("#flow", "Paused · 1 new");
    assert_eq!(page.texts("#rows .gist"), [r#"{"n":"a+b &c"}"#]);
    page.0.click("#pause");
    page.wait_for_all("#rows .gist", &[r#"{"m":"a+b &c"}"#, r#"{"n":"a+b &c"}"#]);

    // By keyboard: to the search, past the pause button, into the first row.
    ["/", "Tab", "Tab", "Enter"].into_iter().for_each(|key| page.0.press(key));
    page.wait_for("#rows .body", r#""m": "a+b &c""#);
    page.wait_for("#flow", "Paused");
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn a_rejected_record_opens_to_its_input_decoded_within_a_bound() {
    let gateway = Gateway::start();
    let mut page = Page::open(&gateway);
    let whole = gzip(r#"{"tea":"绿茶","unfinished"#);
    let long = format!("{{{}", "x".repeat(100_000));
    for (request, title, text) in [
        (Request::pixel(r#"{"a b":"#), "Percent-decoded", r#"d={"a b":"#),
        (Request::batch(b"{\"gbk\":\"\xb2\xe8\"}"), "As received", r#"{"gbk":"\xb2\xe8"}"#),
        (Request::batch(&whole), "Gunzipped", r#"{"tea":"绿茶","unfinished"#),
        (Request::batch(&whole[..whole.len() - 4]), "as far as it could be read", r#"{"tea":"绿茶","#),
        (Request::batch(gzip(&long)), "Gunzipped · 64 KiB · the start only", &long[..65_536]),
        (Request::batch(&long), "the start only", &long[..20_000]),
    ] {
        let rows = page.texts("#rows summary").len();
        gateway.send(&request).assert_gif();
        wait_until("the row", || page.texts("#rows summary").len() > rows);
        page.0.click("#rows summary");
        page.wait_for("#rows > :first-child .input > :first-child h3", title);
        let shown = page.texts("#rows > :first-child .input pre").remove(0);
        assert!(shown.contains(text) && shown.len() <= 65_536, "{title}: {shown}");
        page.0.click("#pause");
    }
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn a_clients_markup_stays_text_and_its_numbers_keep_their_digits() {
    const MARKUP: &str = "<img src=x onerror=window.ran=1><script>window.ran=1</script><b>";
    let gateway = Gateway::start();
    let mut page = Page::open(&gateway);
    let event = format!(r#"{{"id":12345678901234567890123,"price":1.10,"{MARKUP}":"{MARKUP}"}}"#);
    gateway.send(&Request::pixel(&event).header("User-Agent", MARKUP)).assert_gif();
    gateway.send(&Request::batch(format!("{{{MARKUP}"))).assert_gif();
    assert_eq!(gateway.send(&Request::get(&format!("/{}", percent(MARKUP)))).status, 404);
    page.wait_for_all("#rows .kind", &["refused", "rejected", "accepted"]);
    for kind in ["accepted", "rejected", "refused"] {
        page.0.click(&format!("details.{kind} summary"));
    }

    assert_eq!(page.texts("details.accepted .gist"), [event]);
    assert_eq!(page.texts("details.refused .request"), [format!("GET /{MARKUP}")]);
    page.wait_for("details.rejected .input pre", MARKUP);
    for part in [r#""id": 12345678901234567890123,"#, r#""price": 1.10,"#, &format!(r#""ua": "{MARKUP}""#)] {
        page.wait_for("details.accepted .body", part);
    }
    assert_eq!(page.texts("body :is(img, script, b)"), [""; 0]);
    assert_eq!(page.0.evaluate("'ran' in window"), false);
    let own = format!("http://{}/", gateway.admin_address());
    assert!(page.0.requests().iter().all(|request| request.url.starts_with(&own) && !request.url.ends_with("/x")));
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn in_a_flood_the_rows_are_bounded_and_one_beacon_can_be_found() {
    let gateway = Gateway::start();
    let mut page = Page::open(&gateway);
    send(&gateway, "{broken");
    page.wait_for("#rows .reason", "invalid_json");
    let load = Load::start(&gateway, Traffic::steady());
    load.wait_for_more(1000);
    page.0.wait_until("document.querySelectorAll('#rows > .accepted').length === 100");
    assert_eq!(page.texts("#rows .reason"), ["invalid_json"]);

    page.0.fill("#text", "needle");
    page.wait_for("#no-match", "Nothing matches");
    send(&gateway, r#"{"evt":"needle"}"#);
    load.wait_for_more(200);
    page.wait_for_all("#rows .gist", &[r#"{"evt":"needle"}"#]);
    load.stop().assert_all_accepted();
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn behind_a_token_the_page_outlives_a_reload_and_tells_of_a_stop() {
    let config = Config::new();
    let text = config.text().replace("[admin]\n", "[admin]\ntoken = 'secret'\nstop_delay = '10m'\n");
    let mut gateway = Gateway::start_from(&text, config);
    let mut page = Page::open_at(&format!("http://any:secret@{}/", gateway.admin_address()));
    gateway.send(&Request::batch(r#"[{"n":1},{"n":2}]"#)).assert_gif();
    page.0.wait_until("parseFloat(document.querySelector('#events .accepted dd').textContent) > 0");
    page.wait_for("#rows .gist", r#"{"n":2}"#);

    gateway.reload();
    page.wait_for("#events svg", "new server");
    assert!(page.texts("#events dd").iter().all(|rate| !rate.starts_with('-')));
    send(&gateway, r#"{"n":3}"#);
    page.wait_for_all("#rows .gist", &[r#"{"n":3}"#, r#"{"n":2}"#, r#"{"n":1}"#]);

    gateway.process.signal(Signal::TERM);
    page.wait_for("#readiness", "Not ready: stopping");
    gateway.kill();
    page.wait_for("#readiness", "The gateway is unreachable");
    page.wait_for("#flow", "The gateway is unreachable");
    let complaints = page.0.complaints();
    assert!(complaints.iter().all(|text| text.starts_with("Failed to load resource: net::")), "{complaints:?}");
}
