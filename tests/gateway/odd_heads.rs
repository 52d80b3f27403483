//! Request heads that nginx takes though they are not valid HTTP, and those that stay refused.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::harness::{Config, Connection, Gateway, Nginx, PATIENCE, Request, Site, events};

const ECHO: &str = "ngx.req.read_body() local var = ngx.var \
    ngx.print(ngx.encode_base64(table.concat({var.request, var.request_uri, var.uri, var.args or '', \
    var.cookie_uuid or '', ngx.req.get_body_data() or ''}, '|')))";
/// Text that must stay as it is when it is part of a body.
const DECOY: &[u8] = b"\r\n\r\nGET /decoy?a=\"<\xe9>\" HTTP/1.1\r\nHost: a\r\nx[y]: \x01\r\n\r\n\n\n0\r\n\r\n";

fn head(method: &str, target: &[u8], headers: &[u8]) -> Vec<u8> {
    [method.as_bytes(), b" ", target, b" HTTP/1.1\r\nHost: a\r\n", headers, b"\r\n"].concat()
}

fn with_echo() -> Gateway {
    Config::new().route(&format!("prefix = '/'\ncontent = 'lua'\nlua.content = \"{ECHO}\"")).start()
}

/// Each kind of head with each kind of body, and what `ECHO` answers to it.
fn conversation() -> Vec<(Vec<u8>, Vec<u8>)> {
    let heads: [(&[u8], &[u8]); 5] = [
        (b"a=%22", b""),
        (b"d={\"e\":1}&b=<i>", b""),
        (b"a=\xe9", b""),
        (b"a=1", b"Cookie: waf=a\x01b\x7f\r\n"),
        (b"a=\"", b"x-app[v]: 1\r\n"),
    ];
    let chunk = [format!("{:x};a=b\r\n", DECOY.len()).as_bytes(), DECOY, b"\r\n"].concat();
    let bodies = [
        (String::new(), Vec::new(), Vec::new()),
        (format!("Content-Length: {}\r\n", DECOY.len()), DECOY.to_vec(), DECOY.to_vec()),
        ("Content-Length: 3\r\n".into(), b"GET\r\n".to_vec(), b"GET".to_vec()),
        ("Content-Length: 3\r\n".into(), b"GET".to_vec(), b"GET".to_vec()),
        ("Transfer-Encoding: chunked\r\n".into(), [&chunk[..], &chunk, b"0\r\n\r\n"].concat(), DECOY.repeat(2)),
        ("Transfer-Encoding: chunked\r\n".into(), [&chunk[..], b"0\r\nA: b\r\n\r\n"].concat(), DECOY.to_vec()),
    ];
    let mut all = Vec::new();
    for (framing, wire, body) in &bodies {
        for (query, header) in heads.iter().chain(&heads[..2]) {
            let target = [b"/echo?", *query].concat();
            let request = head("POST", &target, &[header, framing.as_bytes(), b"Cookie: uuid=v1\r\n"].concat());
            let line = [b"POST ", &target[..], b" HTTP/1.1"].concat();
            let echo = [&line[..], &target, b"/echo", query, b"v1", body].join(&b'|');
            all.push(([request, wire.clone()].concat(), echo));
        }
    }
    all
}

/// Pipelines the conversation, in writes of several sizes.
fn assert_converses(connect: impl Fn() -> Connection) {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let (requests, echoes): (Vec<_>, Vec<_>) = conversation().into_iter().unzip();
    for size in [usize::MAX, 1000, 61, 7, 2, 1] {
        let mut connection = connect();
        requests.concat().chunks(size).for_each(|part| connection.write(part));
        connection.finish_writing();
        for echo in &echoes {
            let reply = connection.reply();
            assert_eq!(reply.status, 200, "in writes of {size}: {}", echo.escape_ascii());
            let answer = BASE64_STANDARD.decode(reply.body).unwrap();
            assert_eq!(answer.escape_ascii().to_string(), echo.escape_ascii().to_string(), "in writes of {size}");
        }
        connection.assert_closes_silently();
    }
}

#[test]
fn pipelined_odd_requests_end_where_their_framing_says_and_scripts_see_their_own_bytes() {
    let gateway = with_echo();
    assert_converses(|| gateway.connect());
    gateway.assert_refusals("malformed", 0);
}

#[test]
#[ignore = "needs nginx"]
fn nginx_reads_the_same_requests_from_the_same_bytes() {
    let nginx = Nginx::with_lua("", &format!("location / {{ content_by_lua_block {{ {ECHO} }} }}"));
    assert_converses(|| nginx.connect());
}

#[test]
fn raw_bytes_in_the_target_are_recorded_as_if_percent_encoded_on_a_kept_connection() {
    let mut gateway = Gateway::start();
    let mut connection = gateway.connect();
    let pairs: [(&[u8], &str); 4] = [
        (br#"d={"e":1}"#, "d=%7B%22e%22:1%7D"),
        (b"a=<b>&c=`^|\\", "a=%3Cb%3E&c=%60%5E%7C%5C"),
        (r#"d={"e":"é"}#top"#.as_bytes(), "d=%7B%22e%22:%22%C3%A9%22%7D"),
        (b"a=\xe9", "a=%E9"),
    ];
    for (raw, encoded) in pairs {
        let [raw, encoded] = [raw, encoded.as_bytes()].map(|query| {
            connection.write(&head("GET", &[b"/t.gif?", query].concat(), b""));
            connection.reply().assert_gif();
            let fields = ["event", "params", "error"];
            let records = gateway.records();
            records.iter().map(|r| fields.map(|name| r.has(name).then(|| r[name].clone()))).collect::<Vec<_>>()
        });
        assert!(!raw.is_empty());
        assert_eq!(raw, encoded);
    }
}

#[test]
fn raw_bytes_in_the_path_or_in_an_absolute_target_find_their_route() {
    let gateway = Config::new().route("path = '/<a>`'\ncontent = 'gif'").start();
    for target in ["/<a>`", "http://a/<a>`?b=\""] {
        gateway.send(&Request::get(target)).assert_gif();
    }
}

#[test]
fn a_control_byte_in_a_value_or_an_odd_name_does_not_lose_the_request() {
    let mut gateway = Gateway::start();
    for request in [
        Request::batch(r#"{"e":1}"#).header("Cookie", "waf=a\x01b; uuid=v1"),
        Request::batch(r#"{"e":1}"#).chunked().header("x-app[v]", "1").header("Cookie", "uuid=v1"),
        Request::pixel(r#"{"e":1}"#).http_1_0().header("Größe", "\x1b").header("Cookie", "uuid=v1"),
    ] {
        let records = gateway.accept(&request);
        assert_eq!((events(&records), records[0].text("uuid")), (json!([{"e": 1}]), "v1"));
    }
}

#[test]
fn an_odd_head_may_wait_for_100_continue() {
    let mut gateway = Gateway::start();
    let (request, mut connection) = (Request::post("/batch?a=\"", "{}"), gateway.connect());
    connection.start_upload(&request);
    connection.write(&request.body());
    connection.reply().assert_gif();
    assert_eq!(gateway.record()["event"], json!({}));
}

#[test]
fn what_could_be_taken_for_framing_is_refused_and_nothing_after_it_is_served() {
    let mut gateway = Gateway::start();
    let headers: [&[u8]; 16] = [
        b"Content-Length: 2\x01",
        b"Content-Length: \x0b2",
        b"Content-Length : 2",
        b"Content-Length\x01: 2",
        b"Content-Length\xa0: 2",
        b"[Content_Length]: 2",
        b"Content-Length: 2\r\nContent-Length: 3",
        b"Transfer-Encoding: \x0cchunked",
        b"Transfer-Encoding\t: chunked",
        "Tranſfer-Encoding: chunked".as_bytes(),
        b"A: b\r\n Transfer-Encoding: chunked",
        b"A: b\rContent-Length: 2",
        b"a[]: b\rContent-Length: 2",
        b"A: b\0",
        b"Host: a\x01",
        b"no-colon",
    ];
    for header in headers {
        for target in [&b"/batch"[..], b"/batch?a=\""] {
            let (mut connection, clean) = (gateway.connect(), Request::get("/t.gif").bytes());
            connection.write(&[&clean[..], &head("POST", target, &[header, b"\r\n"].concat()), &clean].concat());
            connection.reply().assert_gif();
            assert_eq!(connection.reply().status, 400, "{}", header.escape_ascii());
            connection.assert_closes_silently();
        }
    }
    assert_eq!(gateway.records().len(), 2 * headers.len());
}

#[test]
fn a_body_that_is_left_unread_is_never_taken_for_a_request() {
    let mut gateway = Gateway::start();
    let inner = head("GET", br#"/t.gif?d={"e":1}"#, b"");
    for request in [Request::post("/absent?a=\"", &inner), Request::post("/absent?a=\"", &inner).chunked()] {
        let mut connection = gateway.connect();
        assert_eq!(connection.send(&request).status, 404);
        connection.assert_closes_silently();
    }
    gateway.assert_no_records();
}

#[test]
fn a_raw_target_counts_against_max_head_as_if_percent_encoded() {
    let gateway = Config::new().server("max_head = 1000").start();
    let request = |padding| Request::get(&format!("/t.gif?a={}{}", "\"".repeat(300), "a".repeat(padding)));
    let room = 1000 - 2 * 300 - request(0).bytes().len();
    gateway.send(&request(room)).assert_gif();
    gateway.send(&request(room + 1)).assert_refused(431, "max_head");
}

#[test]
#[ignore = "needs php-cgi"]
fn php_gets_the_raw_target_and_the_cookie_as_it_was_sent() {
    let code = r#"echo "$_SERVER[REQUEST_URI] $_SERVER[QUERY_STRING] $_COOKIE[waf]";"#;
    let gateway = Site::new().script("a.php", code).start();
    let reply = gateway.send(&Request::get("/a.php?a=\"<b>\"").header("Cookie", "waf=a\x01b"));
    assert_eq!(reply.ok(), "/a.php?a=\"<b>\" a=\"<b>\" a\x01b");
}

#[test]
fn a_malformed_request_shows_in_the_tail_with_its_cause_and_nothing_that_it_sent() {
    let gateway = Gateway::start();
    let mut viewer = TcpStream::connect(gateway.admin_address()).unwrap();
    viewer.set_read_timeout(Some(PATIENCE)).unwrap();
    viewer.write_all(b"GET /tail?kind=refused HTTP/1.0\r\n\r\n").unwrap();
    let mut lines = BufReader::new(viewer).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "HTTP/1.0 200 OK");
    let mut items = lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok());
    for (request, cause) in [
        (head("GET", b"/secret?k=\x01", b""), "invalid URI"),
        (head("GET", b"/secret", b"Cookie: secret\0\r\n"), "invalid HTTP header parsed"),
        (head("POST", b"/secret", b"Content-Length: secret\r\n"), "invalid content-length parsed"),
        (b"\x16\x03\x01 secret".to_vec(), "invalid HTTP method parsed"),
        (b"top secret\r\n".to_vec(), "invalid URI"),
    ] {
        let mut connection = gateway.connect();
        connection.write(&request);
        connection.reply().assert_refused(400, "not valid HTTP");
        let shown: Value = serde_json::from_str(items.next().unwrap()["text"].as_str().unwrap()).unwrap();
        let detail = format!("The request is not valid HTTP. Cause: {cause}.");
        assert_eq!(shown, json!({"status": 400, "error": "malformed", "detail": detail}));
    }
}
