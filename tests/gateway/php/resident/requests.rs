//! What a resident worker is sent.

use std::path::Path;

use serde_json::json;

use super::site;
use crate::harness::{Form, Request, wait_until};
use crate::php::{md5, noise};

fn encoded(target: &str, body: &str) -> Request {
    Request::post(target, body).header("Content-Type", "application/x-www-form-urlencoded")
}

#[test]
#[ignore = "needs php-cli"]
fn the_app_stays_booted_and_each_request_makes_a_record() {
    let mut gateway = site().route("topic = 'pages'").start();
    assert_eq!([(); 3].map(|()| gateway.get("/served").ok()), ["1", "2", "3"]);
    assert!(gateway.tail().next_records(3).iter().all(|record| record["status"] == 200));
}

#[test]
#[ignore = "needs php-cli"]
fn the_context_describes_the_request_and_nothing_of_the_one_before() {
    let gateway = site().start();
    let request = Request::post("/a%20b?x=1&y[]=2", "{}").host("shop.example:8443");
    let request = request.header("x-twice", "1").header("x-twice", "2").header("X_Twice", "3").header("Proxy", "p");
    let seen = gateway.send(&request.header("Cookie", "a=b%20c+d; a=later").header("Cookie", "e=f")).json();
    let expected = json!({
        "remoteAddr": "127.0.0.1", "protocol": "HTTP/1.1", "method": "POST", "rawQuery": "x=1&y[]=2", "parsed": false,
        "uri": "http://shop.example:8443/a%20b?x=1&y[]=2", "cookies": { "a": "b c+d", "e": "f" }, "body": "{}",
    });
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&seen[key], value, "{key}"));
    assert_eq!(seen["headers"]["X-Twice"], json!(["1", "2"]));
    assert_eq!(seen["headers"]["Cookie"], json!(["a=b%20c+d; a=later; e=f"]));
    assert_eq!([&seen["headers"]["Proxy"], &seen["headers"]["X_twice"]], [&json!(null); 2]);

    let next = gateway.get("/").json();
    assert_eq!((&next["pid"], &next["cookies"], &next["body"]), (&seen["pid"], &json!([]), &json!("")));
    assert_ne!(next["attributes"]["BEACONGATE_REQUEST_ID"], seen["attributes"]["BEACONGATE_REQUEST_ID"]);
}

#[test]
#[ignore = "needs php-cli"]
fn no_odd_head_costs_a_worker() {
    let gateway = site().start();
    let worker = gateway.worker();
    let get = || Request::get("/");
    let served = [
        get().header("X-Odd", b"\xff\xfe"),
        get().header("123", "a").header("-1", "b"),
        get().header("Cookie", b"\xff=%ff%00; =a; 1=2"),
        get().host("a.example:99999"),
        get().host("a.example:"),
        get().host("[::1]:80"),
        Request::get("/\u{e9}?\u{e9}=%ff"),
        Request::get("//a:99999/b"),
        Request::get(&format!("/?{}", "a[]&".repeat(1500))),
        Request::get(&format!("/?a{}=1", "[]".repeat(64))),
        Request::get(&format!("/?a{}=1", "%5B]".repeat(65))),
        encoded("/", ""),
    ];
    for request in served {
        assert_eq!(gateway.send(&request).status, 200, "{}", request.head().escape_ascii());
    }
    // The server refuses some of these itself.
    let doubtful = [get().header("X-Odd", b"a\x7fb"), get().host(""), get().host("").http_1_0(), get().host("a b@:/")];
    for request in doubtful.into_iter().chain([Form::default().file("u[name]", "a.txt", b"a").post("/")]) {
        assert!(matches!(gateway.send(&request).status, 200 | 400), "{}", request.head().escape_ascii());
    }
    assert_eq!(gateway.worker(), worker);
}

#[test]
#[ignore = "needs php-cli"]
fn forms_are_parsed_and_their_files_are_deleted_afterwards() {
    let (gateway, content) = (site().start(), noise(300_000));
    assert_eq!(
        gateway.send(&encoded("/", "a[b][]=1&c=d+e")).json()["fields"],
        json!({ "a": { "b": ["1"] }, "c": "d e" })
    );
    let seen = gateway.send(&Form::default().field("a", "b").file("f[x]", "n.bin", &content).post("/")).json();
    let file = &seen["uploads"]["f"]["x"];
    assert_eq!((&seen["fields"], &file["name"]), (&json!({ "a": "b" }), &json!("n.bin")));
    assert_eq!(file["md5"], md5(&content));
    wait_until("the upload to be deleted", || !Path::new(file["tmpName"].as_str().unwrap()).exists());
}

#[test]
#[ignore = "needs php-cli"]
fn with_raw_body_a_form_goes_as_it_is() {
    let seen = site().pool("raw_body = true").start().send(&encoded("/", "a=b")).json();
    assert_eq!((&seen["parsed"], &seen["body"]), (&json!(false), &json!("a=b")));
}

#[test]
#[ignore = "needs php-cli"]
fn bodies_of_any_size_up_to_max_body_go_in_and_come_out_whole() {
    let gateway = site().route("max_body = '4MiB'").start();
    for body in [0, 1, 100_000, 4 << 20].map(noise) {
        let reply = gateway.send(&Request::post("/mirror", &body).chunked());
        assert_eq!((reply.status, md5(&reply.body)), (200, md5(&body)));
    }
    let too_long = Request::new("POST", "/mirror").header("Content-Length", ((4 << 20) + 1).to_string());
    gateway.send(&too_long).assert_refused(413, "max_body");
}

#[test]
#[ignore = "needs php-cli"]
fn files_are_sent_and_every_other_path_goes_to_the_app() {
    let gateway = site().file("a.css", "b{}").file(".env", "secret").script("other.php", "mark('ran');").start();
    assert_eq!(gateway.get("/a.css").ok(), "b{}");
    for path in ["/", "/none.css", "/.env", "/other.php"] {
        assert!(gateway.get(path).json()["uri"].as_str().unwrap().ends_with(path));
    }
    assert_eq!(gateway.mark("ran"), None);
}
