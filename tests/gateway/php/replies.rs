//! A script's reply: its head, streaming, compression, and clients that read slowly.

use std::io::Read;

use flate2::read::GzDecoder;

use crate::harness::{Request, Site};

/// Prints 32 MB, which is more than the sockets on the way can hold, in numbered lines.
const FLOOD: &str = "mark('began'); for ($i = 0; $i < 32000; $i++) printf(\"%0999d\\n\", $i); mark('printed');";

#[track_caller]
fn assert_flood(body: &[u8]) {
    assert_eq!(body.len(), 32_000_000);
    let is_in_place = |(index, line): (usize, &[u8])| line.ends_with(format!("{index:05}\n").as_bytes());
    assert!(body.chunks(1000).enumerate().all(is_in_place));
}

#[test]
#[ignore = "needs php-cgi"]
fn the_status_and_headers_of_a_script_reach_the_client() {
    let gateway = Site::with_workers(1)
        .script("teapot.php", "header('Status: 418 Teapot'); setcookie('a', '1'); setcookie('b', '2'); echo 'tea';")
        .script("away.php", "header('Location: /there');")
        .script("made.php", "header('Location: /new', true, 201);")
        .script("own.php", "header('X-Accel-Expires: 5'); header('Transfer-Encoding: chunked'); echo 'plain';")
        .script("large.php", "foreach (range(1, 5) as $i) header(\"X-$i: \" . str_repeat($i, 30000)); echo 'body';")
        .start();
    let reply = gateway.get("/teapot.php");
    assert_eq!((reply.status, reply.header("Status"), &*reply.text()), (418, None, "tea"));
    assert_eq!(reply.headers("Set-Cookie"), ["a=1", "b=2"]);
    for (target, status, location) in [("/away.php", 302, "/there"), ("/made.php", 201, "/new")] {
        let reply = gateway.get(target);
        assert_eq!((reply.status, reply.header("Location")), (status, Some(location)));
    }
    let reply = gateway.get("/own.php");
    assert_eq!((&*reply.ok(), reply.header("X-Accel-Expires")), ("plain", None));
    let reply = gateway.get("/large.php");
    assert_eq!(reply.ok(), "body");
    assert!((1..=5).all(|i| reply.header(&format!("X-{i}")) == Some(&i.to_string().repeat(30_000))));
}

#[test]
#[ignore = "needs php-cgi"]
fn a_head_that_is_not_http_gets_502_and_a_log_line_and_its_script_is_not_killed() {
    let gateway = Site::with_workers(1)
        .script("bad.php", "header('Two Words: x'); send('a'); gate('sent'); mark('ended');")
        .script("huge.php", "header('X-Huge: ' . str_repeat('x', 400000));")
        .start();
    assert_eq!(gateway.get("/bad.php").status, 502);
    gateway.wait_for_log("bad header: Two Words: x");
    gateway.open_gate("sent");
    gateway.wait_for_mark("ended");
    assert_eq!(gateway.get("/huge.php").status, 502);
    gateway.wait_for_log("no complete header block");
    gateway.worker();
}

#[test]
#[ignore = "needs php-cgi"]
fn replies_without_a_body_or_with_a_wrong_length_leave_the_connection_in_step() {
    let gateway = Site::with_workers(1)
        .script("empty.php", "http_response_code((int) $_GET['status']); echo 'stray';")
        .script("length.php", "header('Content-Length: ' . $_GET['n']); echo '12345';")
        .start();
    let mut connection = gateway.connect();
    for status in [204, 304] {
        assert_eq!(connection.send(&Request::get(&format!("/empty.php?status={status}"))).status, status);
    }
    assert_eq!(connection.send(&Request::new("HEAD", "/length.php?n=5")).header("Content-Length"), Some("5"));
    assert_eq!(connection.send(&Request::get("/length.php?n=3")).ok(), "123");
    connection.send(&Request::get("/pid.php")).pid();
}

#[test]
#[ignore = "needs php-cgi"]
fn output_is_sent_as_it_comes_also_when_gzipped() {
    let site = Site::with_workers(1).route("gzip = true");
    let gateway = site.script("parts.php", "send('first'); gate($_GET['gate']); echo 'second';").start();
    let mut plain = gateway.download(&Request::get("/parts.php?gate=a"));
    assert_eq!(plain.take_text(5), "first");
    gateway.open_gate("a");
    assert_eq!(plain.rest(), b"second");

    let packed = gateway.download(&Request::get("/parts.php?gate=b").header("Accept-Encoding", "gzip"));
    assert!(packed.head.to_lowercase().contains("content-encoding: gzip"), "{}", packed.head);
    let (mut decoder, mut first, mut rest) = (GzDecoder::new(packed.stream), [0; 5], String::new());
    decoder.read_exact(&mut first).unwrap();
    gateway.open_gate("b");
    decoder.read_to_string(&mut rest).unwrap();
    assert_eq!((&first, &*rest), (b"first", "second"));
}

#[test]
#[ignore = "needs php-cgi"]
fn only_text_is_gzipped_and_only_for_clients_and_routes_that_ask() {
    let site = || {
        Site::with_workers(1)
            .script("page.php", "header('Content-Length: 500000'); echo str_repeat('text ', 100000);")
            .script("image.php", "header('Content-Type: image/png'); echo str_repeat('text ', 100000);")
            .file("a.css", "text ".repeat(100_000))
    };
    let (gateway, text) = (site().route("gzip = true").start(), "text ".repeat(100_000));
    let ask = |target, accepted| Request::get(target).header("Accept-Encoding", accepted);
    for target in ["/page.php", "/a.css"] {
        let (reply, mut unpacked) = (gateway.send(&ask(target, "br, gzip")), String::new());
        assert!(reply.header("Content-Encoding") == Some("gzip") && reply.lists("Vary", "Accept-Encoding"));
        GzDecoder::new(&reply.body[..]).read_to_string(&mut unpacked).unwrap();
        assert!(unpacked == text && reply.body.len() < text.len() / 10);
    }
    for request in [ask("/page.php", "br"), ask("/page.php", "gzip;q=0"), ask("/image.php", "gzip")] {
        assert!(gateway.send(&request).ok() == text);
    }
    assert!(site().start().send(&ask("/page.php", "gzip")).ok() == text);
}

#[test]
#[ignore = "needs php-cgi"]
fn a_slow_client_holds_neither_a_worker_nor_the_gateways_memory() {
    let gateway = Site::with_workers(1).script("flood.php", FLOOD).start();
    let before = gateway.process.peak_memory();
    let unread = gateway.download(&Request::get("/flood.php"));
    assert_eq!(gateway.worker(), gateway.mark("printed").unwrap());
    let growth = gateway.process.peak_memory() - before;
    assert!(growth < 16 << 20, "the gateway grew by {growth} bytes");
    assert_flood(&unread.rest());
}

#[test]
#[ignore = "needs php-cgi"]
fn beyond_max_reply_buffer_the_script_waits_for_its_client() {
    let site = Site::with_workers(1).pool("max_reply_buffer = '1MiB'\nqueue_timeout = '2s'");
    let gateway = site.script("flood.php", FLOOD).start();
    let unread = gateway.download(&Request::get("/flood.php"));
    gateway.get("/pid.php").assert_refused(503, "queue_timeout");
    assert_eq!(gateway.mark("printed"), None);
    assert_flood(&unread.rest());
}

#[test]
#[ignore = "needs php-cgi"]
fn a_length_that_cannot_be_used_is_dropped_and_a_control_byte_becomes_a_space() {
    let code =
        r#"foreach ($_GET['n'] as $n) header("Content-Length: $n", false); header("X-Odd: a\x01b"); echo 'page';"#;
    let gateway = Site::with_workers(1).script("odd.php", code).start();
    for query in ["n[]=", "n[]=-1", "n[]=many", "n[]=1&n[]=2", "n[]=4&n[]=4"] {
        let reply = gateway.get(&format!("/odd.php?{query}"));
        assert_eq!((&*reply.ok(), reply.header("X-Odd")), ("page", Some("a b")), "{query}");
    }
}
