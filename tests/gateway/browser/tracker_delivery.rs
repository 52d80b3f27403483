//! How /beacon.js gets its events through closing tabs and outages.

use super::tracker::{arrive, config};
use super::{STOP_TIMERS, Visit};
use crate::harness::{Outlet, Record, Request, wait_for, wait_until};

/// Playwright keeps every tab visible, so a switch to another one is acted out.
const HIDE: &str = "Object.defineProperty(document, 'hidden', {value: true, configurable: true});
                    document.dispatchEvent(new Event('visibilitychange'));";

/// Notes the delay of each timer, and runs it `speed` times faster.
const NOTE_TIMERS: &str = "var delays = [], speed = 1, start = setTimeout;
                           setTimeout = (run, ms) => (delays.push(ms), start(run, ms / speed));";

/// The waits before retries, in seconds. Exactly a second is the wait for a batch to fill.
fn back_offs(visit: &mut Visit) -> Vec<f64> {
    let delays = visit.browser.evaluate("delays.filter((ms) => ms !== 1000).map((ms) => ms / 1000)");
    serde_json::from_value(delays).unwrap()
}

/// Tracks events named 0 to `count - 1`, each with `padding` characters of three bytes.
fn burst(count: usize, padding: usize) -> String {
    format!("for (let n = 0; n < {count}; n++) beacongate.track(n, {{text: '茶'.repeat({padding})}});")
}

#[track_caller]
fn assert_burst(records: &[Record]) {
    let mut names: Vec<_> = records.iter().map(|record| record["event"]["name"].as_u64().unwrap()).collect();
    names.sort();
    assert_eq!(names, Vec::from_iter(0..records.len() as u64));
}

fn has_failed(visit: &mut Visit, kind: &str) -> bool {
    visit.browser.requests().iter().any(|request| request.kind == kind && request.failure.is_some())
}

#[test]
#[ignore = "needs Chromium"]
fn events_queued_when_the_tab_closes_arrive_and_so_do_those_tracked_as_it_closes() {
    let mut visit = arrive(config());
    let last_words =
        "for (const name of ['pagehide', 'visibilitychange']) addEventListener(name, () => beacongate.track(name));";
    visit.browser.evaluate(&format!("{STOP_TIMERS} {} {last_words}", burst(50, 300)));
    visit.browser.close_tab();
    let mut records = visit.next_records(52);
    assert!(records.iter().all(|record| record["new_visitor"] == false));
    let last: Vec<_> = records.extract_if(.., |record| record["event"]["name"].is_string()).collect();
    assert!(last.len() == 2 && last[0]["event"]["name"] != last[1]["event"]["name"], "{last:?}");
    assert_burst(&records);
}

#[test]
#[ignore = "needs Chromium"]
fn a_hidden_page_sends_what_fits_in_64_kib_at_once_and_the_rest_later() {
    let mut visit = arrive(config());
    visit.browser.evaluate(&format!("{} {HIDE}", burst(200, 300)));
    assert_burst(&visit.next_records(200));
    wait_until("four full beacons to be answered", || {
        let requests = visit.browser.requests();
        requests.iter().filter(|request| request.kind == "ping" && request.status == Some(200)).count() >= 4
    });
}

#[test]
#[ignore = "needs Chromium"]
fn batches_that_have_been_answered_take_none_of_the_64_kib() {
    let mut visit = arrive(config());
    visit.browser.evaluate(&format!("delete window.CompressionStream; {}", burst(200, 300)));
    assert_burst(&visit.next_records(200));
    visit.wait_for_replies();
    assert!(!has_failed(&mut visit, "fetch"));
    visit.browser.evaluate(&format!("{STOP_TIMERS} {}", burst(40, 300)));
    visit.browser.close_tab();
    assert_burst(&visit.next_records(40));
}

#[test]
#[ignore = "needs Chromium"]
fn a_batch_that_is_being_compressed_when_the_page_is_hidden_arrives_once() {
    let mut visit = arrive(config());
    visit.browser.evaluate(
        "const real = CompressionStream;
         CompressionStream = function (format) {
           CompressionStream = real;
           const gate = new TransformStream({start: () => new Promise((open) => window.resume = open)});
           return {writable: gate.writable, readable: gate.readable.pipeThrough(new real(format))};
         };
         beacongate.track('held');",
    );
    visit.browser.wait_until("'resume' in window");
    visit.browser.evaluate(HIDE);
    assert_eq!(visit.next_record()["event"]["name"], "held");
    visit.browser.evaluate("resume(); setTimeout(() => beacongate.track('next'), 1500)");
    assert_eq!(visit.next_record()["event"]["name"], "next");
    visit.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn a_batch_in_flight_when_the_tab_closes_arrives_once() {
    // It holds a batch until `/release`, then redirects it, so only a request that outlived its page is recorded.
    let detour = r#"path = ['/detour', '/release']
        content = 'lua'
        lua.content = """
            if ngx.var.uri == '/release' then ngx.shared.gate:set('open', true) return ngx.exit(204) end
            while not ngx.shared.gate:get('open') do ngx.sleep(0.01) end
            ngx.header['Access-Control-Allow-Origin'] = ngx.var.http_origin
            ngx.header['Access-Control-Allow-Credentials'] = 'true'
            return ngx.redirect('/batch', 307)""""#;
    let config = config().route(detour).table("[lua]", "shared_dicts = { gate = '64KiB' }");
    let tag =
        "<script src='https://dig.example.com/beacon.js' data-endpoint='https://dig.example.com/detour'></script>";
    let mut visit = Visit::prepare(config, tag);
    visit.open("/");
    wait_until("the batch to leave", || visit.browser.requests().iter().any(|request| request.method == "POST"));
    visit.browser.close_tab();
    assert_eq!(visit.gateway.send(&Request::get("/release")).status, 204);
    assert_eq!(visit.next_record()["event"]["name"], "page_view");
    visit.gateway.assert_no_records();
}

#[test]
#[ignore = "needs Chromium"]
fn a_batch_that_meets_a_full_journal_is_sent_again_after_retry_after() {
    let outlet = Outlet::down();
    let config = config().journal("memory_limit = '256KiB'\nspill_limit = '4KiB'").sink("out", &outlet.sink());
    let mut visit = arrive(config);
    let filler = Request::batch(format!(r#"{{"text":"{}"}}"#, "x".repeat(500)));
    let (accepted, refusal) =
        (0..1000).map(|count| (count, visit.gateway.send(&filler))).find(|(_, reply)| reply.status == 503).unwrap();
    visit.next_records(accepted);

    visit.browser.evaluate(&format!("{NOTE_TIMERS} {}", burst(10, 300)));
    wait_until("a 503", || visit.browser.requests().iter().any(|request| request.status == Some(503)));
    outlet.set_up(true);
    let records = visit.next_records(10);
    assert_burst(&records);
    let asked: f64 = refusal.header("Retry-After").unwrap().parse().unwrap();
    let delay = back_offs(&mut visit)[0];
    assert!(asked >= 2.0 && (asked..asked * 1.5).contains(&delay), "waited {delay} s for {asked}");
    visit.gateway.assert_no_records();
}

#[test]
#[ignore = "needs Chromium"]
fn offline_it_backs_off_to_a_minute_and_keeps_the_first_thousand_events() {
    let mut visit = arrive(config());
    visit.browser.set_offline(true);
    visit.browser.evaluate(&format!("{NOTE_TIMERS} speed = 1000; {}", burst(1200, 0)));
    let delays = wait_for("eight retries", || Some(back_offs(&mut visit)).filter(|delays| delays.len() >= 8));
    for (delay, least) in delays.iter().zip([1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 60.0, 60.0]) {
        assert!((least..least * 1.5).contains(delay), "{delays:?}");
    }

    visit.browser.set_offline(false);
    assert_burst(&visit.next_records(1000));
    visit.browser.evaluate("beacongate.track('after')");
    let record = visit.next_record();
    assert!(record["event"]["id"].as_str().unwrap().ends_with("-1201"), "{record:?}");
}

#[test]
#[ignore = "needs Chromium"]
fn a_page_hidden_during_an_outage_does_not_trust_its_beacon() {
    let mut visit = arrive(config());
    visit.browser.set_offline(true);
    visit.browser.evaluate("beacongate.track('kept')");
    wait_until("a fetch to fail", || has_failed(&mut visit, "fetch"));
    // While a retry is in flight, there is nothing to put in a beacon.
    wait_until("a beacon to fail", || {
        visit.browser.evaluate(HIDE);
        has_failed(&mut visit, "ping")
    });
    visit.browser.set_offline(false);
    assert_eq!(visit.next_record()["event"]["name"], "kept");
}

#[test]
#[ignore = "needs Chromium"]
fn a_batch_that_is_refused_for_good_does_not_block_the_next() {
    let mut visit = arrive(config().beacon("max_events = 1"));
    visit.browser.evaluate(&burst(2, 0));
    visit.gateway.assert_refusals("too_many_events", 1);
    visit.browser.evaluate("beacongate.track('next')");
    assert_eq!(visit.next_record()["event"]["name"], "next");
}

#[test]
#[ignore = "needs Chromium"]
fn a_403_or_a_404_from_another_origin_is_not_retried() {
    let mut visit = Visit::prepare(config().table("[privacy]", "allowed_origins = 'https://example.com'"), "");
    for (path, status) in [("/batch", 403), ("/nowhere", 404)] {
        let tag = format!("src='https://dig.example.com/beacon.js' data-endpoint='https://dig.example.com{path}'");
        visit.serve(&format!("<script>{NOTE_TIMERS} speed = 100;</script><script {tag}></script>"));
        visit.open("/");
        let statuses = |visit: &mut Visit| -> Vec<_> {
            visit.wait_for_replies();
            let posts = visit.browser.requests().into_iter().filter(|request| request.url.ends_with(path));
            posts.map(|request| request.status).collect()
        };
        wait_until("the first batch", || !statuses(&mut visit).is_empty());
        // Batches go one at a time, so by the second the tracker has decided about the first.
        visit.browser.evaluate("beacongate.track('next')");
        wait_until("the second batch", || statuses(&mut visit).len() > 1);
        assert_eq!(back_offs(&mut visit), [0.0; 0]);
        assert_eq!(statuses(&mut visit), [Some(status); 2]);
    }
    visit.gateway.assert_no_records();
}
