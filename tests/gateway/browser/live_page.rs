//! The admin listener's live page.

use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::harness::{
    Browser, Config, Connection, Gateway, Load, Outlet, Request, Signal, Site, Traffic, gzip, percent, wait_until,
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

    fn accepted_rate(&mut self) -> f64 {
        self.texts("#events .accepted dd")[0].replace(',', "").parse().unwrap_or(f64::NAN)
    }

    /// Waits until the gateway searches for `text` on the page's behalf.
    fn search(&mut self, text: &str) {
        let known = self.0.requests().len();
        let query = self.0.evaluate(&format!("String(new URLSearchParams({}))", json!({"text": text})));
        self.0.fill("#text", text);
        wait_until("the search", || {
            self.0.requests()[known..]
                .iter()
                .any(|request| request.url.ends_with(query.as_str().unwrap()) && request.status.is_some())
        });
    }

    fn clipboard(&mut self) -> serde_json::Value {
        self.0.evaluate(
            "window.pasted = null; document.onpaste = e => { pasted = e.clipboardData.getData('text'); return false }",
        );
        self.0.click("#topic");
        self.0.press("Control+V");
        self.0.wait_until("pasted !== null");
        self.0.evaluate("pasted")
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
    page.wait_for("#empty", &format!("curl -G {}/t.gif ", gateway.url()));
    assert_eq!(page.texts("#pools, #no-match"), [""; 0]);
    assert_eq!(page.texts("#facts dt"), ["Requests/s", "Connections"]);
    page.wait_for_all("#events dd", &["0", "0", "0"]);

    gateway.send(&Request::batch(json!(vec![json!({}); 30]).to_string())).assert_gif();
    page.0.wait_until("parseFloat(document.querySelector('#events .accepted dd').textContent) > 0");
    page.wait_for("#latency dd", "s");
    page.wait_for_all("#backlog dd", &["30"]);
    page.wait_for("#readiness", "Ready, but out is down");
    assert_eq!(page.texts("#sinks td")[..3], ["down", "0", "30"]);
    page.wait_for("#causes li", &format!("out is down: cannot write {}", outlet.path().display()));
    for chart in ["events", "backlog"] {
        page.0.wait_until(&format!(
            "[...document.querySelectorAll('#{chart} .line')].some(l => l.getBBox().height > 20)"
        ));
    }
    page.wait_for_all("#empty", &[]);

    outlet.set_up(true);
    page.wait_for_all("#backlog dd", &["0"]);
    page.wait_for_all("#readiness, #sinks .state, #causes li", &["Ready", "up"]);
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
    assert_eq!(page.texts("#flow"), ["Live"]);

    gateway.kill_server();
    page.wait_for("#flow", "Live · gap before");

    gateway.process.signal(Signal::TERM);
    page.wait_for("#readiness", "Not ready: stopping");
    gateway.kill();
    page.wait_for("#readiness", "The gateway is unreachable");
    page.wait_for("#flow", "The gateway is unreachable");
    let complaints = page.0.complaints();
    assert!(complaints.iter().all(|text| text.starts_with("Failed to load resource: net::")), "{complaints:?}");
}

#[test]
#[ignore = "needs Chromium"]
fn the_rate_and_the_backlog_hold_through_a_reload() {
    let outlet = Outlet::down();
    let mut gateway = Config::new().without_record_file().sink("out", &outlet.sink()).start();
    let mut page = Page::open(&gateway);
    gateway.send(&Request::batch(json!(vec![json!({}); 3544]).to_string())).assert_gif();
    page.wait_for_all("#backlog dd", &["3,544"]);
    wait_until("the rate to fall", || page.accepted_rate() == 0.0);
    page.0.evaluate(
        "window.seen = [new Set(), new Set()];
         setInterval(() => ['#backlog dd', '#events .accepted dd'].forEach((s, i) => seen[i].add(document.querySelector(s).textContent)), 20)",
    );

    let overlap = gateway.begin_overlap(&json!(vec![json!({}); 400]).to_string());
    page.wait_for("#events svg", "new server");
    wait_until("later readings", || !["up 0s", "up 1s"].iter().any(|age| page.texts("#server")[0].ends_with(age)));
    assert_eq!(page.0.evaluate("seen.map(set => [...set])"), json!([["3,544"], ["0"]]));

    // The old server takes these. A rate covers five intervals of at least a second.
    overlap.finish(&gateway);
    wait_until("the rate to rise", || page.accepted_rate() > 0.0);
    page.wait_for_all("#backlog dd", &["3,944"]);
    wait_until("the rate to fall", || page.accepted_rate() == 0.0);
    assert_eq!(
        page.0.evaluate("[[...seen[0]], [...seen[1]].every(rate => rate <= 80)]"),
        json!([["3,544", "3,944"], true])
    );
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn a_filtered_tail_misses_no_row_of_either_server_in_a_reload() {
    let mut gateway = Gateway::start();
    let mut page = Page::open(&gateway);
    page.search("needle");
    // Each comes after more hay than the sample takes.
    let batch = |n: usize| json!([vec![json!({}); 120], vec![json!({"needle": n})]].concat()).to_string();
    let address = gateway.url().replace("http://", "").parse().unwrap();
    let overlap = thread::scope(|scope| {
        scope.spawn(|| {
            for n in 1..=60 {
                Connection::open(address).unwrap().send(&Request::batch(batch(n))).assert_gif();
                thread::sleep(Duration::from_millis(15));
            }
        });
        gateway.begin_overlap(&batch(61))
    });
    overlap.finish(&gateway);
    let mut expected: Vec<_> = (1..=61).map(|n| json!({"needle": n}).to_string()).collect();
    expected.sort();
    wait_until("61 rows", || page.texts("#rows .gist").len() >= 61);
    let mut shown = page.texts("#rows .gist");
    shown.sort();
    assert_eq!(shown, expected);
    assert_eq!(page.texts("#flow"), ["Live"]);
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn a_record_is_copied_exactly_and_found_by_the_text_that_it_shows() {
    let mut gateway = Gateway::start();
    let mut page = Page::open(&gateway);
    send(&gateway, r#"{"id":12345678901234567890123, "tea":{"绿":[1.10,"a  b"]}}"#);
    let line = gateway.tail().next_lines(1).remove(0);
    page.0.click("#rows summary");
    page.0.click(".copy");
    page.wait_for(".copy", "Copied");
    assert_eq!(page.clipboard(), line);

    // As a page that is served over plain HTTP, off loopback.
    page.0.evaluate("navigator.clipboard.writeText('other').then(() => delete Navigator.prototype.clipboard)");
    page.0.click(".copy");
    assert_eq!(page.clipboard(), line);

    let shown = page.texts("#rows .body pre").remove(0);
    let (start, end) = (shown.find(r#""id": "#).unwrap(), shown.find("a  b").unwrap());
    page.search(&shown[start..end + 4].replace('\n', " "));
    send(&gateway, r#"{"id":12345678901234567890123,"tea":{"绿":[1.10,"a b"]}}"#);
    send(&gateway, r#"{"id":12345678901234567890123,"tea":{"绿":[1.10,"a  bc"]}}"#);
    page.wait_for("#rows .gist", "a  bc");
    assert_eq!(page.texts("#rows .gist").len(), 2);

    page.search(r#"{"cut short":"#);
    send(&gateway, r#"{"cut short":"#);
    gateway.send(&Request::batch(gzip(r#"{"cut short":"#))).assert_gif();
    page.wait_for_all("#rows .kind", &["rejected", "rejected"]);
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn a_change_of_filter_keeps_the_rows_that_match_though_the_gateway_has_forgotten_them() {
    let gateway = Gateway::start();
    let mut page = Page::open(&gateway);
    page.search("needle");
    let needles = [json!({"needle": "red"}), json!({"needle": "blue"})];
    gateway.send(&Request::batch(json!([&vec![json!({}); 200][..], &needles].concat()).to_string())).assert_gif();
    let [red, blue] = [r#"{"needle":"red"}"#, r#"{"needle":"blue"}"#];
    page.wait_for_all("#rows .gist", &[blue, red]);
    assert!(!gateway.admin("/tail?once=true&recent=300").text().contains("needle"));

    for (text, rows) in [(r#""needle": "red"#, &[red][..]), ("needle-", &[]), ("needle", &[blue, red])] {
        page.search(text);
        page.wait_for_all("#rows .gist", rows);
    }
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn every_reason_is_in_sight_and_leads_to_an_example_at_any_width() {
    let gateway = Config::new().beacon("max_body = '1KiB'\nmax_events = 2\nmax_depth = 2").start();
    let bodies: [&[u8]; 6] = [b"{", b"7", b"[{},{},{}]", b"{\"a\":[[[1]]]}", b"\x1f\x8bx", &[b' '; 2000]];
    let others = [Request::get("/none"), Request::new("PUT", "/t.gif"), Request::get("/%00")];
    bodies.map(Request::batch).iter().chain(&others).for_each(|request| drop(gateway.send(request)));
    // A common reason must not push out the others' examples.
    wait_until("the recent refusals to turn over", || {
        gateway.send(&Request::get("/common"));
        gateway.admin("/tail?once=true&recent=300&text=/none").text().is_empty()
    });
    let mut page = Page::open(&gateway);
    let reasons = page.texts("#reasons code");
    assert!(reasons.len() >= 8, "{reasons:?}");
    for width in [1280, 320] {
        page.0.set_width(width);
        let clipped = "[...document.querySelectorAll('html, #reasons, #reasons code, #tail > header')]
            .filter(e => e.scrollWidth > e.clientWidth || e.id && e.scrollHeight > e.clientHeight).map(e => e.tagName + e.id)";
        assert_eq!(page.0.evaluate(clipped), json!([]), "at {width} px");
        for reason in &reasons {
            page.0.click(&format!("#reasons button:has(code:text-is('{reason}'))"));
            wait_until(reason, || {
                let shown = page.texts("#rows .reason");
                !shown.is_empty() && shown.iter().all(|shown| shown == reason)
            });
        }
    }
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn the_empty_state_names_a_route_with_its_host_or_else_only_the_address() {
    let config = Config::new();
    let text = config.text().replace("path = ['/t.gif', '/batch']", "path = '/p.gif'\nhost = ['*.a.test', 'a.test']");
    let mut gateway = Gateway::start_from(&text, config);
    let mut page = Page::open(&gateway);
    page.wait_for("#example", &format!("curl -G {}/p.gif -H 'Host: a.test' ", gateway.url()));
    gateway.configure(&text.replace("path = '/p.gif'", "prefix = '/'\ndialect = 'segment'"));
    gateway.reload();
    page.wait_for_all("#origins, #example", &[&gateway.url()]);
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn a_seventh_tab_is_live_beside_six_that_each_follow_a_filter() {
    let gateway = Gateway::start();
    let mut page = Page::open(&gateway);
    for _ in 0..6 {
        page.search("needle");
        page.0.open_another(&format!("http://{}/", gateway.admin_address()));
        page.wait_for_all("#readiness, #flow", &["Ready", "Live"]);
    }
    send(&gateway, r#"{"needle":1}"#);
    page.wait_for("#rows .gist", "needle");
    assert!(page.0.requests().iter().all(|request| request.failure.is_none()));
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn each_source_has_a_row_with_its_rate_its_limit_and_the_use_of_its_keys() {
    let config = Config::new().table("[source.shop]", "keys = ['new-key', 'old-key']\nrate_limit = 1");
    let route = "prefix = '/'\ncontent = 'beacon'\ndialect = 'segment'\ntopic = 'segment'\nsources = ['shop', 'blog']";
    let gateway = config.table("[source.blog]", "keys = 'blog-key'").route(route).start();
    let mut page = Page::open(&gateway);
    page.wait_for_all("#sources tbody tr", &["blogok0none00not yet", "shopok0100not yet, not yet"]);

    let post = |batch| Request::post("/v1/batch", json!({"writeKey": "old-key", "batch": batch}).to_string());
    assert_eq!(gateway.send(&post([vec![json!({}); 500], vec![json!(7)]].concat())).status, 200);
    assert_eq!(gateway.send(&post(vec![json!({}); 3])).status, 503);
    page.wait_for("#sources .state", "limited");
    let cells = page.texts("#sources tr:last-child td");
    assert!(cells[1].parse::<f64>().unwrap() > 0.0 && cells[2..5] == ["1", "3", "1"], "{cells:?}");
    assert!(cells[5].starts_with("not yet, ") && cells[5].ends_with("s ago"), "{cells:?}");
    assert_eq!(page.texts("#sources tbody tr")[0], "blogok0none00not yet");
    page.finish();
}
