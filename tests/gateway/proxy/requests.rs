//! What an upstream is sent, and what its client gets back.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::process::Command;

use super::{OK, Upstream, proxying};
use crate::harness::{Config, Request};
use crate::https;

#[test]
fn a_request_goes_on_as_it_was_spelled_with_forwarded_headers_and_none_about_its_connection() {
    let upstream = Upstream::new();
    let gateway = upstream.behind("");
    let request =
        Request::post("/a%2Fb//c?x=%20&y", "hi").header("X-Forwarded-For", "10.1.1.1").header("X_Real_IP", "1");
    let mut client =
        gateway.ask(&request.header("X-Forwarded-Proto", "https").header("Upgrade", "h2c").header("TE", "x"));
    let mut peer = upstream.accept();
    let mut head = peer.head();
    head.sort();
    let headers = [
        "content-length: 2",
        "host: dig.example.com",
        "x-forwarded-for: 10.1.1.1, 127.0.0.1",
        "x-forwarded-proto: http",
    ];
    assert_eq!(
        (&*head[0], &head[1..], &*peer.read(2)),
        ("POST /a%2Fb//c?x=%20&y HTTP/1.1", &headers.map(String::from)[..], "hi")
    );
    peer.write(
        "HTTP/1.1 418 Tea\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nKeep-Alive: x\r\nContent-Length: 3\r\n\r\ntea",
    );
    let reply = client.reply();
    assert_eq!((reply.status, &*reply.text(), reply.header("Keep-Alive")), (418, "tea", None));
    assert_eq!(reply.headers("Set-Cookie"), ["a=1", "b=2"]);
}

#[test]
fn a_query_goes_on_as_it_was_sent_unless_no_url_can_hold_it() {
    for (sent, passed) in [("/a?", "/a?"), ("/a?b={c}|%zz?#d", "/a?b={c}|%zz?"), ("/a?b=<\"c>", "/a?b=%3C%22c%3E")] {
        let upstream = Upstream::new();
        let gateway = upstream.behind("");
        let _client = gateway.ask(&Request::get(sent));
        assert_eq!(upstream.accept().head()[0], format!("GET {passed} HTTP/1.1"));
    }
}

#[test]
fn a_request_that_has_lost_its_key_goes_on_with_the_path_that_a_script_gave_it() {
    let upstream = Upstream::new();
    let keyed = "prefix = '/s'\ncontent = 'beacon'\ndialect = 'segment'\ntopic = 'beacon'\n\
        lua.rewrite = \"ngx.req.set_uri('/', true)\"";
    let gateway = proxying(Config::new().route(keyed), &format!("upstream = '{}'", upstream.url())).start();
    let _client = gateway.ask(&Request::post("/s/v1/t?writeKey=secret-key&a=1", "{}"));
    assert_eq!(upstream.accept().head()[0], "POST /?a=1 HTTP/1.1");
}

#[test]
fn one_connection_carries_request_after_request() {
    let upstream = Upstream::new();
    let gateway = upstream.behind("");
    let mut peer = None;
    for (reply, status, body) in [
        (OK, 200, "ok"),
        ("HTTP/1.1 204 No Content\r\n\r\n", 204, ""),
        (
            "HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n",
            200,
            "ab",
        ),
        (OK, 200, "ok"),
    ] {
        let mut client = gateway.ask(&Request::get("/"));
        peer.get_or_insert_with(|| upstream.accept()).answer(reply);
        let reply = client.reply();
        assert_eq!((reply.status, &*reply.text()), (status, body));
    }
}

#[test]
fn an_upstreams_path_replaces_the_prefix_both_ways() {
    let upstream = Upstream::new();
    let gateway = Config::new()
        .route(&format!("prefix = '/api/'\ncontent = 'proxy'\nupstream = '{}/v2/'", upstream.url()))
        .start();
    let mut client = gateway.ask(&Request::get("/api/x/../a%20b%3F%0D:c?q"));
    let redirect = format!("HTTP/1.1 302 Found\r\nLocation: {}/v2/next\r\nContent-Length: 0\r\n\r\n", upstream.url());
    assert_eq!(upstream.accept().answer(&redirect)[0], "GET /v2/a%20b%3F%0D:c?q HTTP/1.1");
    assert_eq!(client.reply().header("Location"), Some("/api/next"));
}

#[test]
fn headers_and_formats_have_variables_and_scripts_see_the_body() {
    let upstream = Upstream::new();
    let mut gateway = upstream.behind(
        "proxy_headers = { Host = '$proxy_host', X-Path = '$uri', Cookie = '' }\n\
         lua.rewrite = 'ngx.req.set_uri_args({ n = #ngx.req.get_body_data() })'\n\
         topic = 'passed'\nformat = '$upstream_addr $upstream_status $request_body'",
    );
    let mut client = gateway.ask(&Request::post("/a%0Ab", "x".repeat(20_000)).header("Cookie", "a=b").chunked());
    let (mut peer, address) = (upstream.accept(), upstream.0.local_addr().unwrap());
    let head = peer.head();
    for line in ["POST /a%0Ab?n=20000 HTTP/1.1", &format!("host: {address}"), "x-path: /a%0Ab", "content-length: 20000"]
    {
        assert!(head.iter().any(|sent| sent == line), "{line} in {head:?}");
    }
    assert!(!head.iter().any(|line| line.starts_with("cookie")));
    let body = peer.read(20_000);
    peer.write(OK);
    assert_eq!(client.reply().ok(), "ok");
    assert_eq!(gateway.tail().next_lines(1), [format!("{address} 200 {body}")]);
}

#[test]
fn an_upstream_may_be_a_unix_socket() {
    let gateway = proxying(Config::new(), "upstream = 'unix:app.sock'").start();
    let listener = UnixListener::bind(gateway.path("app.sock")).unwrap();
    let mut client = gateway.ask(&Request::get("/"));
    let (mut peer, mut start) = (listener.accept().unwrap().0, [0; 5]);
    peer.read_exact(&mut start).and_then(|()| peer.write_all(OK.as_bytes())).unwrap();
    assert_eq!((&start, &*client.reply().ok()), (b"GET /", "ok"));
}

#[test]
#[ignore = "needs openssl"]
fn an_https_upstream_must_have_a_certificate_that_is_trusted() {
    let upstream = https::start(Config::new().route("path = '/hello'\ncontent = 'return'\nbody = '$scheme'"));
    let ca_file = format!("ca_file = {:?}", upstream.path("site.pem"));
    for (keys, status) in [(&*ca_file, 200), ("verify = false", 200), ("", 502)] {
        let keys = format!("upstream = 'https://{}'\n{keys}", https::address(&upstream, "TLS "));
        let gateway = proxying(Config::new(), &keys).start();
        let reply = gateway.get("/hello");
        assert_eq!((reply.status, reply.text() == "https"), (status, status == 200), "{keys}");
        assert_eq!(gateway.logged("certificate") > 0, status == 502);
    }
    let by_name = https::address(&upstream, "TLS ").replace("127.0.0.1", "localhost");
    let gateway = proxying(Config::new(), &format!("upstream = 'https://{by_name}'\n{ca_file}")).start();
    assert_eq!(gateway.get("/hello").status, 502);
    gateway.wait_for_log("not valid for name");
}

#[test]
#[ignore = "needs curl"]
fn an_upload_over_http_2_reaches_an_http_1_upstream_whole() {
    let upstream = Config::new()
        .route(
            "path = '/size'\ncontent = 'lua'\nlua.content = 'ngx.print(#ngx.req.get_body_data(), ngx.var.http_cookie)'",
        )
        .start();
    let gateway = proxying(Config::new(), &format!("upstream = '{}'", upstream.url())).start();
    std::fs::write(gateway.path("body"), vec![b'x'; 900_000]).unwrap();
    let options = "-s --noproxy * --http2-prior-knowledge -H Cookie:a=1 -H Cookie:b=2 --data-binary @body";
    let mut curl = Command::new("curl");
    let output =
        curl.args(options.split(' ')).arg(gateway.url() + "/size").current_dir(gateway.path("")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "900000a=1; b=2");
}

#[test]
fn an_upstream_gets_no_path_host_or_coding_that_it_could_read_otherwise_than_the_route_did() {
    let upstream = Upstream::new();
    let config =
        Config::new().route(&format!("prefix = '/api'\ncontent = 'proxy'\nupstream = '{}/public/'", upstream.url()));
    let gateway = proxying(config, &format!("upstream = '{}'", upstream.url())).start();
    let coded = Request::new("POST", "/").header("Transfer-Encoding", "gzip, chunked");
    let refused =
        [Request::get("/api../admin"), Request::get("/").header("Host", "b"), Request::get("/").host("a@b"), coded];
    assert_eq!(refused.map(|request| gateway.send(&request).status), [404, 400, 400, 400]);
    let _client = gateway.ask(&Request::get("/admin/..%2Fx"));
    assert_eq!(upstream.accept().head()[0], "GET /x HTTP/1.1");
}

#[test]
fn a_kept_connection_that_its_upstream_closes_is_let_go() {
    let upstream = Upstream::new();
    let gateway = upstream.behind("");
    let mut client = gateway.ask(&Request::get("/"));
    let mut peer = upstream.accept();
    peer.answer(OK);
    client.reply().ok();
    peer.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(peer.0.read(&mut [0]).unwrap(), 0);
}
