//! Whatever clients make the gateway hold stays near `max_buffered`, and pixels are answered meanwhile.

use std::io::Write;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::harness::{Config, Connection, Gateway, PATIENCE, Request, Site, gzip, wait_until};
use crate::https::{self, BATCH, HEADERS, PREFACE, SETTINGS, frame};

const MIB: usize = 1 << 20;
const BUDGET: usize = 16 * MIB;
/// For the allocator, the journal, Lua's heap, and code that runs for the first time.
const MARGIN: usize = 48 * MIB;
const EVICTED: &str = "buffers_evicted_total";
const REFUSED: &str = "requests_refused_total{reason=\"buffers_full\"}";
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

/// No time limit frees anything.
fn config() -> Config {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let timeouts = "head_timeout = '5m'\nbody_timeout = '5m'\nsend_timeout = '5m'";
    Config::new().server(&format!("max_buffered = {BUDGET}\n{timeouts}")).journal("memory_limit = '16MiB'")
}

fn pixel() -> Request {
    Request::get("/t.gif")
}

/// Opens `count` connections that each send `bytes` and read nothing. They all stay open while it checks.
#[track_caller]
fn assert_bounded_at(gateway: &Gateway, address: &str, count: usize, bytes: &[u8]) {
    gateway.send(&pixel()).assert_gif();
    let before = gateway.process.peak_memory();
    let open = |number: usize| {
        if number.is_multiple_of(100) {
            gateway.send(&pixel()).assert_gif();
        }
        let mut client = TcpStream::connect(address).unwrap();
        client.set_write_timeout(Some(PATIENCE)).unwrap();
        // It may be evicted before it has sent everything.
        let _ = client.write_all(bytes);
        client
    };
    let clients: Vec<_> = (0..count).map(open).collect();

    let (mut peak, mut since) = (before, Instant::now());
    wait_until("memory to stop growing", || {
        gateway.send(&pixel()).assert_gif();
        let now = gateway.process.peak_memory();
        assert!(now - before < BUDGET + MARGIN, "{count} clients made memory grow by {} MiB", (now - before) / MIB);
        if now > std::mem::replace(&mut peak, now) {
            since = Instant::now();
        }
        since.elapsed() > Duration::from_millis(300) && gateway.metric(EVICTED) + gateway.metric(REFUSED) > 0
    });
    drop(clients);
}

/// Also checks that every byte is given back once the clients have left.
#[track_caller]
fn assert_bounded(gateway: &Gateway, count: usize, bytes: &[u8]) {
    assert_bounded_at(gateway, &https::address(gateway, ""), count, bytes);
    wait_until("an empty budget", || gateway.metric("buffered_bytes") == 0);
}

/// An HTTP/2 client that gives its replies no window, and opens so many streams with the same head.
fn streams(count: u32, flags: u8, head: &[u8]) -> Vec<u8> {
    let heads = (0..count).flat_map(|number| frame(HEADERS, flags, 2 * number + 1, head));
    [PREFACE, &frame(SETTINGS, 0, 0, &[0, 4, 0, 0, 0, 0]), &heads.collect::<Vec<_>>()].concat()
}

/// A GET that accepts gzip, in HPACK.
fn get(path: &str) -> Vec<u8> {
    [b"\x82\x86\x04", &[path.len() as u8][..], path.as_bytes(), b"\x01\x01a\x90"].concat()
}

/// A POST that repeats one header 1,500 times, at a byte each.
fn crowded_head() -> Vec<u8> {
    [BATCH, b"\x40\x01x\x01y", &[0xbe; 1500]].concat()
}

#[test]
fn http2_streams_that_send_no_body_are_bounded() {
    assert_bounded(&config().start(), 300, &streams(128, END_HEADERS, BATCH));
    assert_bounded(&config().start(), 10, &streams(128, END_HEADERS, &crowded_head()));
}

#[test]
fn unfinished_heads_are_bounded() {
    let head = format!("GET /t.gif HTTP/1.1\r\nX-Padding: {}", "x".repeat(60_000));
    assert_bounded(&config().start(), 1500, head.as_bytes());
    assert_bounded(&config().start(), 1500, &streams(1, 0, &crowded_head()));
}

#[test]
#[ignore = "needs openssl"]
fn unfinished_tls_handshakes_are_bounded() {
    let gateway = https::start(config());
    // Three records of a ClientHello that is to be 65,000 bytes long.
    let mut hello = [&[22, 3, 1, 0x40, 0][..], &[0; 0x4000]].concat().repeat(3);
    hello[5..9].copy_from_slice(&[1, 0, 0xfd, 0xe8]);
    assert_bounded_at(&gateway, &https::address(&gateway, "TLS "), 2000, &hello);
}

#[test]
fn idle_connections_and_slow_uploads_are_bounded() {
    let upload = Request::batch(vec![b' '; 500_000]);
    assert_bounded(&config().start(), 3000, &upload.bytes()[..9000]);
    assert_bounded(&config().start(), 300, &upload.bytes()[..300_000]);
    assert_bounded(&config().start(), 2500, &streams(20, END_HEADERS | END_STREAM, &get("/absent")));
}

#[test]
fn lua_output_that_is_left_unread_is_bounded() {
    let flood = "local part = ('x'):rep(1e5) while ngx.print(part) do end";
    let drip = "while ngx.print(('x'):rep(300)) and ngx.flush() do end";
    for (script, keys) in [(flood, ""), ("ngx.print(('x'):rep(2e5))", ""), (drip, "gzip = true")] {
        let route = format!("path = '/lua'\ncontent = 'lua'\nlua.content = \"{script}\"\n{keys}");
        assert_bounded(&config().route(&route).start(), 30, &streams(32, END_HEADERS | END_STREAM, &get("/lua")));
    }
    let route = "path = '/lua'\ncontent = 'lua'\nlua.content = \"ngx.print(('x'):rep(1e6))\"";
    assert_bounded(&config().route(route).start(), 150, &Request::get("/lua").bytes());
}

#[test]
#[ignore = "needs php-cgi"]
fn static_files_that_are_left_unread_are_bounded() {
    let gateway = Site::with_workers(1).on(config()).file("large.bin", vec![0; 4 * MIB]).start();
    assert_bounded(&gateway, 10, &streams(128, END_HEADERS | END_STREAM, &get("/large.bin")));
}

/// Requests with `?wait` run `first`, and then wait until `/open` has been asked for.
fn gated(first: &str) -> Config {
    let script = format!(
        "if ngx.var.args == 'wait' then {first} while not ngx.shared.gate:get('open') do ngx.sleep(0.05) end end \
         ngx.sleep(0.001)"
    );
    let open = "path = '/open'\ncontent = 'lua'\nlua.content = \"ngx.shared.gate:set('open', 1)\"";
    let lua = "shared_dicts = { gate = '64KiB' }\ntopics = ['sent']";
    config().beacon(&format!("lua.access = \"{script}\"")).route(open).table("[lua]", lua)
}

fn empty_events(count: usize) -> String {
    format!("[{}{{}}]", "{},".repeat(count - 1))
}

#[test]
fn what_requests_hold_while_a_script_waits_is_bounded() {
    let batch = Request::post("/batch?wait", gzip(empty_events(10_000))).bytes();
    let wait = Request::get("/t.gif?wait").bytes();
    let emit = "require('beacongate').emit('sent', ('x'):rep(1e6))";
    for (first, count, bytes) in [("", 150, &batch), (emit, 150, &wait), ("ngx.print(('x'):rep(2e5))", 600, &wait)] {
        let gateway = gated(first).start();
        assert_bounded_at(&gateway, &https::address(&gateway, ""), count, bytes);
    }
}

/// Sends more than fits, each request on a connection of its own, and waits until some are refused.
fn fill(gateway: &Gateway, request: &Request) -> Vec<Connection> {
    let send = |_| {
        let mut client = gateway.connect();
        client.write(&request.bytes());
        // Lets the worker catch up, so that the room goes to requests that stay.
        assert_eq!(gateway.get("/absent").status, 404);
        client
    };
    let clients: Vec<_> = (0..50).map(send).collect();
    wait_until("refusals", || gateway.metric(REFUSED) >= 10);
    clients
}

#[test]
fn a_batch_with_no_room_to_wait_gets_503_and_no_record_and_the_others_are_delivered() {
    let mut gateway = gated("").start();
    let event = format!(r#"{{"pad":"{}"}}"#, "x".repeat(250_000));
    let mut clients = fill(&gateway, &Request::post("/batch?wait", event));
    gateway.send(&Request::get("/open"));
    let (taken, refused): (Vec<_>, Vec<_>) = clients.iter_mut().map(Connection::reply).partition(|r| r.status == 200);
    assert!(taken.len() >= 10 && refused.len() >= 3, "{} taken, {} refused", taken.len(), refused.len());
    refused.iter().for_each(|reply| reply.assert_refused(503, "max_buffered"));
    assert_eq!(gateway.records().len(), taken.len());
}

#[test]
fn with_no_room_left_nothing_that_got_200_is_lost() {
    let emit = "require('beacongate').emit('sent', '{}' .. (' '):rep(8e6))";
    let route = |path: &str, script: &str| format!("path = '{path}'\ncontent = 'lua'\nlua.content = \"{script}\"");
    let capture = "ngx.say(ngx.location.capture('/inner', { method = ngx.HTTP_POST, body = (' '):rep(8e6) }).status)";
    let gateway = gated("")
        .route(&route("/after", &format!("ngx.eof() {emit} ngx.sleep(0.001) ngx.log(ngx.ERR, 'ran on')")))
        .route(&(route("/inner", "ngx.sleep(0.001)") + "\nmax_body = '8MiB'"))
        .route(&route("/outer", capture))
        .start();
    let _waiting = fill(&gateway, &Request::post("/batch?wait", empty_events(10_000)));

    assert_eq!(gateway.get("/after").status, 200);
    wait_until("the script to end", || gateway.logged("ran on") == 1);
    gateway.get("/outer").assert_refused(503, "max_buffered");
}

#[test]
fn a_reply_larger_than_the_budget_is_sent_whole_when_it_is_alone() {
    let route = "path = '/lua'\ncontent = 'lua'\nlua.content = \"ngx.print(('x'):rep(3e7))\"";
    assert_eq!(config().route(route).start().get("/lua").body.len(), 30_000_000);
}
