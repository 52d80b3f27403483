//! The PROXY protocol.

use crate::harness::{Config, Gateway, Request};

const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

fn start(trusted: &str) -> Gateway {
    let route = "path = '/who'\ncontent = 'lua'\nlua.content = 'ngx.print(ngx.var.remote_addr, [[ ]], ngx.var.scheme)'";
    Config::new().server(&format!("proxy_protocol = true\ntrusted_proxies = '{trusted}'")).route(route).start()
}

#[test]
fn a_trusted_proxy_names_the_client_in_either_version() {
    let gateway = start("127.0.0.1");
    let ends = [203, 0, 113, 7, 10, 0, 0, 1, 0x30, 0x39, 1, 187];
    for (header, client) in [
        (b"PROXY TCP4 203.0.113.7 10.0.0.1 12345 443\r\n".to_vec(), "203.0.113.7 http"),
        (b"PROXY TCP6 2001:db8::7 2001:db8::1 12345 443\r\n".to_vec(), "2001:db8::7 http"),
        ([SIGNATURE, &[0x21, 0x11, 0, 12], &ends].concat(), "203.0.113.7 http"),
        ([SIGNATURE, &[0x21, 0x11, 0, 20], &ends, &[0x20, 0, 5, 1, 0, 0, 0, 0]].concat(), "203.0.113.7 https"),
        // With no client named, the proxy's own header is believed.
        (b"PROXY UNKNOWN\r\n".to_vec(), "198.51.100.1 http"),
        ([SIGNATURE, &[0x20, 0, 0, 0]].concat(), "198.51.100.1 http"),
    ] {
        let request = Request::get("/who").header("X-Forwarded-For", "198.51.100.1").bytes();
        for piece in [1, 1000] {
            let mut connection = gateway.connect();
            [&header[..], &request].concat().chunks(piece).for_each(|bytes| connection.write(bytes));
            assert_eq!(connection.reply().text(), client);
        }
    }
}

#[test]
fn a_proxy_without_the_header_is_closed_and_a_stranger_cannot_use_it() {
    let gateway = start("127.0.0.1");
    drop(gateway.connect());
    assert!(gateway.connect().try_send(&Request::get("/who")).is_err());
    gateway.assert_refusals("bad_proxy_header", 1);

    let gateway = start("10.0.0.1");
    assert_eq!(gateway.send(&Request::get("/who")).text(), "127.0.0.1 http");
    let mut connection = gateway.connect();
    connection.write(&[b"PROXY TCP4 203.0.113.7 10.0.0.1 1 2\r\n", &Request::get("/who").bytes()[..]].concat());
    assert_eq!(connection.reply().status, 400);
}
