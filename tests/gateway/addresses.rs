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
