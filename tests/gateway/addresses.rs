//! Whose address a record holds.

use crate::harness::{Config, Gateway, Request};

fn behind_proxies() -> Gateway {
    Config::new().server("trusted_proxies = ['127.0.0.0/8', '10.0.0.0/8', 'fd00::/8']").start()
}

fn ip(gateway: &mut Gateway, forwarded: &[&str]) -> String {
    let request = forwarded.iter().fold(Request::get("/t.gif"), |sent, value| sent.header("X-Forwarded-For", value));
    gateway.accept_one(&request).text("ip").into()
}

#[test]
fn a_forwarded_address_may_have_a_port_brackets_or_a_v4_mapping() {
    let mut gateway = behind_proxies();
    for (forwarded, expected) in [
        ("203.0.113.7", "203.0.113.7"),
        ("203.0.113.7:51234", "203.0.113.7"),
        ("2001:db8::7", "2001:db8::7"),
        ("[2001:db8::7]", "2001:db8::7"),
        ("[2001:DB8:0::7]:51234", "2001:db8::7"),
        ("::ffff:203.0.113.7", "203.0.113.7"),
    ] {
        assert_eq!(ip(&mut gateway, &[forwarded]), expected, "{forwarded}");
    }
}

#[test]
fn the_rightmost_address_that_is_not_a_trusted_proxy_is_the_client() {
    let mut gateway = behind_proxies();
    for forwarded in [
        &["198.51.100.1, 203.0.113.7"][..],
        &["198.51.100.1,203.0.113.7 , 10.0.0.1:80, fd00::1, ::ffff:10.0.0.2"],
        &["unknown, 203.0.113.7"],
        &["198.51.100.1", "203.0.113.7"],
        &["198.51.100.1, 203.0.113.7", "10.0.0.1", "10.0.0.2"],
    ] {
        assert_eq!(ip(&mut gateway, forwarded), "203.0.113.7", "{forwarded:?}");
    }
}

#[test]
fn a_forwarded_value_that_is_no_address_gives_the_peer() {
    let mut gateway = behind_proxies();
    for forwarded in [&["unknown"][..], &[""], &["198.51.100.1, unknown"], &[]] {
        assert_eq!(ip(&mut gateway, forwarded), "127.0.0.1", "{forwarded:?}");
    }
}

#[test]
fn a_peer_that_is_not_trusted_cannot_name_the_client() {
    for config in [Config::new(), Config::new().server("trusted_proxies = ['10.0.0.0/8']")] {
        assert_eq!(ip(&mut config.start(), &["203.0.113.7, 10.0.0.1"]), "127.0.0.1");
    }
}

fn assert_clients(header: &str, cases: &[(&str, &str)]) {
    let keys = format!("trusted_proxies = ['127.0.0.0/8', '10.0.0.0/8']\nclient_address_header = '{header}'");
    let mut gateway = Config::new().server(&keys).start();
    for (value, expected) in cases {
        assert_eq!(gateway.accept_one(&Request::get("/t.gif").header(header, value)).text("ip"), *expected, "{value}");
    }
}

#[test]
fn forwarded_is_read_as_rfc_7239_says() {
    let (client, peer) = ("198.51.100.9", "127.0.0.1");
    let cases = [
        ("for=198.51.100.9", client),
        ("proto=https;For=\"198.51.100.9:4711\";by=203.0.113.1", client),
        ("for=\"198.51.100.9:_hidden\"", client),
        ("for=\"[2001:db8::9]\"", "2001:db8::9"),
        ("for=\"[2001:db8::9]:4711\"", "2001:db8::9"),
        ("for=203.0.113.1, for=198.51.100.9;proto=http, for=10.0.0.1", client),
        (r#"for=198.51.100.9;host="a\",for=203.0.113.1;b""#, client),
        ("for=\"203.0.113.1, for=198.51.100.9", client),
        ("for=203.0.113.1, for=unknown", peer),
        ("for=203.0.113.1, for=_hidden", peer),
        ("for=203.0.113.1, proto=https", peer),
    ];
    assert_clients("Forwarded", &cases);
}

#[test]
fn cloudfronts_viewer_address_always_ends_in_a_port() {
    let cases = [
        ("2001:db8::9:9985", "2001:db8::9"),
        ("2001:db8:0:0:0:0:0:9:46532", "2001:db8::9"),
        ("[2001:db8::9]:443", "2001:db8::9"),
        ("198.51.100.9:46532", "198.51.100.9"),
    ];
    assert_clients("CloudFront-Viewer-Address", &cases);
}
