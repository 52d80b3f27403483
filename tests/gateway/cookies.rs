//! Visitors, sessions and users.

use cookie::{Cookie, SameSite};
use jiff::Timestamp;
use uuid::Uuid;

use crate::harness::{Config, Gateway, Record, Reply, Request};

const DAY: i64 = 24 * 60 * 60;

fn with_cookies(cookies: impl AsRef<[u8]>) -> Request {
    Request::get("/t.gif").header("Cookie", cookies)
}

fn visit(gateway: &mut Gateway, request: &Request) -> (Reply, Record) {
    let reply = gateway.send(request);
    reply.assert_gif();
    (reply, gateway.record())
}

#[track_caller]
fn max_age(cookie: Option<Cookie>) -> i64 {
    cookie.expect("a cookie").max_age().expect("Max-Age").whole_seconds()
}

/// Settings for a zone where it is now about noon, so that midnight cuts no session short.
fn at_noon() -> Config {
    let hour = Timestamp::now().as_second() % DAY / 3600;
    Config::new().identity(&format!("timezone = 'Etc/GMT{:+}'", hour - 12))
}

#[test]
fn a_new_visitor_gets_both_cookies_and_the_record_holds_their_values() {
    let mut gateway = at_noon().start();
    let (reply, record) = visit(&mut gateway, &Request::get("/t.gif"));
    assert!(record["new_visitor"] == true && record["new_session"] == true, "{record:?}");
    for (name, lifetime) in [("uuid", 400 * DAY), ("ssid", 1800)] {
        let cookie = reply.cookie(name).unwrap();
        assert_eq!(cookie.value(), record.text(name));
        assert!(Uuid::parse_str(cookie.value()).is_ok(), "{cookie}");
        assert_eq!((cookie.path(), cookie.same_site()), (Some("/"), Some(SameSite::Lax)));
        assert_eq!((cookie.http_only(), cookie.secure(), cookie.domain()), (None, None, None));
        assert_eq!(max_age(Some(cookie)), lifetime);
    }
    assert_ne!(record["uuid"], record["ssid"]);
    assert_ne!(gateway.accept_one(&Request::get("/t.gif"))["uuid"], record["uuid"]);
}

#[test]
fn a_session_slides_and_leaves_the_visitor_cookie_alone() {
    let (reply, record) = visit(&mut at_noon().start(), &with_cookies("uuid=X; ssid=S"));
    assert_eq!((record.text("uuid"), record.text("ssid")), ("X", "S"));
    assert!(record["new_visitor"] == false && record["new_session"] == false, "{record:?}");
    assert_eq!(reply.cookie("ssid").unwrap().value(), "S");
    assert_eq!(max_age(reply.cookie("ssid")), 1800);
    assert_eq!(reply.cookie("uuid"), None);
}

#[test]
fn a_new_session_renews_the_visitor_cookie() {
    let (reply, record) = visit(&mut Gateway::start(), &with_cookies("uuid=X"));
    assert!(record["new_visitor"] == false && record["new_session"] == true, "{record:?}");
    assert_eq!(reply.cookie("uuid").unwrap().value(), "X");
    assert_eq!(max_age(reply.cookie("uuid")), 400 * DAY);
}

#[test]
fn a_session_ends_at_midnight_in_the_configured_zone_or_else_the_systems() {
    let long = Config::new().identity("session_timeout = '48h'").env("TZ", "America/New_York");
    let shanghai = long.clone().identity("timezone = 'Asia/Shanghai'");
    for (config, zone) in [(shanghai, "Asia/Shanghai"), (long, "America/New_York")] {
        let (reply, record) = visit(&mut config.start(), &Request::get("/t.gif"));
        let midnight = record.time().in_tz(zone).unwrap().tomorrow().unwrap().start_of_day().unwrap();
        let left = midnight.timestamp().as_second() - record.time().as_second();
        assert!((left - 1..=left).contains(&max_age(reply.cookie("ssid"))), "{left} s left in {zone}: {reply:?}");
    }
}

#[test]
fn names_lifetimes_and_attributes_are_settings() {
    let mut gateway = at_noon()
        .identity("visitor_cookie = 'vid'\nsession_cookie = 'sid'\nvisitor_lifetime = '30d'\nsession_timeout = '5m'")
        .identity("domain = 'example.com'\nsame_site = 'none'\nsecure = true\nhttp_only = true")
        .start();
    let (reply, record) = visit(&mut gateway, &with_cookies("uuid=other; vid=X"));
    assert_eq!(record["uuid"], "X");
    for (name, lifetime) in [("vid", 30 * DAY), ("sid", 300)] {
        let cookie = reply.cookie(name).unwrap();
        assert_eq!((cookie.domain(), cookie.same_site()), (Some("example.com"), Some(SameSite::None)));
        assert_eq!((cookie.secure(), cookie.http_only()), (Some(true), Some(true)));
        assert_eq!(max_age(Some(cookie)), lifetime);
    }
    let strict = Config::new().identity("same_site = 'strict'").start().send(&Request::get("/t.gif"));
    assert_eq!(strict.cookie("uuid").unwrap().same_site(), Some(SameSite::Strict));
}

#[test]
fn the_user_id_is_an_exact_string_and_is_read_only_where_configured() {
    let request = with_cookies("ucid=10000000200001234567");
    let (reply, record) = visit(&mut Config::new().identity("user_cookie = 'ucid'").start(), &request);
    assert_eq!(record["ucid"], "10000000200001234567");
    assert_eq!(reply.cookie("ucid"), None);
    assert!(!Gateway::start().accept_one(&request).has("ucid"));
}

#[test]
fn the_visitor_is_found_among_untidy_neighbours() {
    let mut gateway = Gateway::start();
    for cookies in [
        &br#"prefs={"a":1, "b":2}; uuid=X"#[..],
        b"bare; uuid=X",
        b"a=1 ; uuid=X",
        b"a=1;uuid=X ; b=2;",
        br#"uuid="X""#,
        "city=北京; uuid=X".as_bytes(),
        b"city=\xb1\xb1\xbe\xa9; uuid=X",
        b"myuuid=Y; uuid2=Y; a=uuid=Y; uuid=X",
    ] {
        assert_eq!(gateway.accept_one(&with_cookies(cookies))["uuid"], "X", "{}", cookies.escape_ascii());
    }
}

#[test]
fn the_visitor_is_found_in_any_of_several_cookie_headers() {
    let request = with_cookies("a=1").header("Cookie", "uuid=X").header("Cookie", "ssid=S");
    let record = Gateway::start().accept_one(&request);
    assert_eq!((record.text("uuid"), record.text("ssid")), ("X", "S"));
}

#[test]
fn the_visitor_is_found_after_30_kb_of_other_cookies() {
    let others: String = (0..300).map(|n| format!("c{n}={}; ", "x".repeat(100))).collect();
    assert_eq!(Gateway::start().accept_one(&with_cookies(others + "uuid=X"))["uuid"], "X");
}

#[test]
fn the_first_valid_visitor_cookie_wins() {
    let mut gateway = Gateway::start();
    for cookies in ["uuid=X; uuid=Y", "uuid=undefined; uuid=X; uuid=Y", "uuid=; uuid=a b; uuid=X"] {
        assert_eq!(gateway.accept_one(&with_cookies(cookies))["uuid"], "X", "{cookies}");
    }
}

#[test]
fn an_id_of_1_to_64_safe_characters_is_kept_as_it_is() {
    let mut gateway = Gateway::start();
    for id in ["7", "GA1.2.Ab_c-9", "0B5F3C1E-7D9E-4A6B-8C2D-1234567890AB", &"a".repeat(64)] {
        let record = gateway.accept_one(&with_cookies(format!("uuid={id}; ssid={id}")));
        assert_eq!((record.text("uuid"), record.text("ssid")), (id, id));
    }
}

#[test]
fn any_other_id_is_replaced() {
    let mut gateway = Gateway::start();
    for id in ["", "undefined", "null", "a b", "a%20b", "a\"b", "北京", &"a".repeat(65)] {
        let (reply, record) = visit(&mut gateway, &with_cookies(format!("uuid={id}; ssid={id}")));
        assert!(record["new_visitor"] == true && record["new_session"] == true, "{id} gave {record:?}");
        assert!(Uuid::parse_str(record.text("uuid")).is_ok(), "{id} gave {record:?}");
        assert_eq!(reply.cookie("uuid").unwrap().value(), record.text("uuid"));
    }
}

#[test]
fn all_the_records_of_a_batch_share_one_new_visitor() {
    let records = Gateway::start().accept(&Request::batch("[{},{}]"));
    assert_eq!((records[0].text("uuid"), records[0].text("ssid")), (records[1].text("uuid"), records[1].text("ssid")));
}

#[test]
fn identity_read_records_cookies_but_sets_none() {
    let mut gateway = Config::new().beacon("identity = 'read'").start();
    let (reply, record) = visit(&mut gateway, &with_cookies("uuid=X; ssid=S"));
    assert_eq!((record.text("uuid"), record.text("ssid"), reply.header("Set-Cookie")), ("X", "S", None));
    let (reply, record) = visit(&mut gateway, &Request::get("/t.gif"));
    assert_eq!((record.has("uuid"), record.has("ssid"), reply.header("Set-Cookie")), (false, false, None));
}

#[test]
fn identity_off_neither_reads_nor_sets_cookies() {
    let mut gateway = Config::new().identity("user_cookie = 'ucid'").beacon("identity = 'off'").start();
    let (reply, record) = visit(&mut gateway, &with_cookies("uuid=X; ssid=S; ucid=1"));
    assert_eq!(reply.header("Set-Cookie"), None);
    for field in ["uuid", "ssid", "ucid", "new_visitor", "new_session"] {
        assert!(!record.has(field), "{field} in {record:?}");
    }
}

#[test]
fn visitor_field_names_the_visitor_from_the_event_and_then_from_common() {
    let mut gateway = Config::new().beacon("visitor_field = 'device_id'").start();
    let reply = gateway.send(&Request::batch(r#"{"device_id":"shared","list":[{"device_id":"own"},{"evt":"7"}]}"#));
    reply.assert_gif();
    assert_eq!(reply.cookie("uuid"), None);
    let records = gateway.records();
    assert_eq!(records.iter().map(|record| record.text("uuid")).collect::<Vec<_>>(), ["own", "shared"]);
    assert!(records.iter().all(|record| !record.has("new_visitor")), "{records:#?}");
}

#[test]
fn visitor_field_wins_over_the_cookie_and_may_be_absent() {
    let mut gateway = Config::new().beacon("visitor_field = 'device_id'").start();
    let record = gateway.accept_one(&Request::pixel(r#"{"device_id":"own"}"#).header("Cookie", "uuid=X"));
    assert_eq!(record["uuid"], "own");

    let (reply, record) = visit(&mut gateway, &Request::pixel(r#"{"nested":{"device_id":"own"}}"#));
    assert_eq!(record["new_visitor"], true);
    assert_eq!(reply.cookie("uuid").unwrap().value(), record.text("uuid"));
}
