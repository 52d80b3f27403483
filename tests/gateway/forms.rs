//! Queries, forms, codings and charsets as real clients send them, and input that is only partly bad.

use std::io::Write;

use serde_json::json;

use crate::harness::{Config, Gateway, Request, events, gzip, percent, zlib};

const E: &str = r#"{"e":1}"#;

fn bare_deflate(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(bytes.as_ref(), 3).unwrap()
}

fn multipart(fields: &[(&str, &str)]) -> Request {
    let part = |(name, value): &(&str, &str)| {
        format!("--b0\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
    };
    let body = fields.iter().map(part).collect::<String>() + "--b0--\r\n";
    Request::batch(body).header("Content-Type", "multipart/form-data; boundary=b0")
}

#[test]
fn an_ampersand_from_html_mail_separates_parameters() {
    let click = "path = '/click'\ncontent = 'redirect'\ntopic = 'beacon'\nredirect_hosts = 'example.com'";
    let mut gateway = Config::new().route(click).start();
    for separator in ["&amp;", "&amp%3B", "&amp%3b", "&amp;amp;"] {
        let record =
            gateway.accept_one(&Request::get(&format!("/t.gif?r=1{separator}d={}{separator}amp=2", percent(E))));
        assert_eq!(
            json!([record["event"], record["params"]]),
            json!([{"e": 1}, {"r": "1", "amp": "2"}]),
            "{separator}"
        );
        let reply = gateway.send(&Request::get(&format!("/click?c=1{separator}url=https://example.com/")));
        assert_eq!(reply.header("Location"), Some("https://example.com/"));
        assert_eq!(gateway.record()["params"], json!({"c": "1", "url": "https://example.com/"}));
    }
}

#[test]
fn a_parameter_that_is_not_utf_8_follows_its_event_as_a_rejected_record() {
    let mut gateway = Config::new().route("path = '/page'\ncontent = 'gif'\ntopic = 'beacon'").start();
    for bad in ["cb=%%CACHEBUSTER%%", "q=%EE%EA"] {
        let form = format!("d={}&r=1&{bad}", percent(E));
        for request in [Request::get(&format!("/t.gif?{form}")), Request::batch(&form)] {
            let records = gateway.accept(&request);
            assert_eq!(
                json!([records.len(), records[0]["event"], records[0]["params"]]),
                json!([2, {"e": 1}, {"r": "1"}])
            );
            records[1].assert_rejected("invalid_utf8", format!("r=1&{bad}"));
        }
        for path in ["/t.gif", "/page"] {
            let records = gateway.accept(&Request::get(&format!("{path}?r=1&{bad}")));
            assert_eq!(
                json!([records.len(), records[0]["topic"], records[0]["params"]]),
                json!([2, "beacon", {"r": "1"}])
            );
            records[1].assert_rejected("invalid_utf8", format!("r=1&{bad}"));
        }
    }
}

#[test]
fn form_data_is_read_as_a_form() {
    let mut gateway = Gateway::start();
    let event = r#"{"text":"a+b %41 & é"}"#;
    let record = gateway.accept_one(&multipart(&[("r", "1 &2"), ("d", event)]));
    assert_eq!((record.source("event"), &record["params"]), (event, &json!({"r": "1 &2"})));
    assert_eq!(
        events(&gateway.accept(&multipart(&[("list", "[{\"e\":1},\r\n{\"e\":2}]")]))),
        json!([{"e": 1}, {"e": 2}])
    );
    assert_eq!(gateway.accept_one(&multipart(&[("a", "1")]))["params"], json!({"a": "1"}));

    let cut = "--b0\r\nContent-Disposition: form-data; name=\"d\"\r\n\r\n{\"e\":1}";
    let request = Request::batch(cut).header("Content-Type", "multipart/form-data; boundary=b0");
    gateway.accept_one(&request).assert_rejected("invalid_multipart", cut);
}

#[test]
fn a_form_with_no_payload_is_one_record_with_params() {
    let mut gateway = Gateway::start();
    let record = gateway.accept_one(&Request::post("/batch?r=0", "a=1&b%5B%5D=two+words"));
    assert_eq!(record["params"], json!({"r": "0", "a": "1", "b[]": "two words"}));
    assert!(!record.has("event") && !record.has("error"));
    for not_a_form in ["eyJlIjoxfQ==", "just words", "<a href=x>"] {
        gateway.accept_one(&Request::batch(not_a_form)).assert_rejected("invalid_json", not_a_form);
    }
}

type Compress = fn(&[u8]) -> Vec<u8>;

const CODINGS: [(&str, Compress); 7] = [
    ("deflate", |text| bare_deflate(text)),
    ("gzip, gzip", |text| gzip(gzip(text))),
    ("deflate, gzip", |text| gzip(bare_deflate(text))),
    ("zstd", |text| zstd(text)),
    ("gzip", |text| [gzip(text), b"\r\n".into()].concat()),
    ("gzip", |text| [gzip(text), vec![0; 300]].concat()),
    ("deflate", |text| [zlib(text), b"\n".into()].concat()),
];

#[test]
fn each_coding_is_taken_off_up_to_max_inflated_and_not_one_byte_more() {
    let mut gateway = Config::new().beacon("max_inflated = 1000").start();
    for (coding, compress) in CODINGS {
        let of_size =
            |size: usize| Request::batch(compress(format!("{E:size$}").as_bytes())).header("Content-Encoding", coding);
        assert_eq!(gateway.accept_one(&of_size(1000))["event"], json!({"e": 1}), "{coding}");
        gateway.send(&of_size(1001)).assert_refused(413, "max_inflated");
    }
}

#[test]
fn bytes_under_a_coding_that_is_not_known_are_rejected_under_its_name() {
    let mut gateway = Gateway::start();
    let brotli = b"\x1b\x06\x00\xf8\xa5\xc3\xff\x01";
    let record = gateway.accept_one(&Request::batch(brotli).header("Content-Encoding", "br"));
    record.assert_rejected("unsupported_encoding", brotli);
    assert!(record.text("detail").ends_with("br"));
    let cut = &zstd(E.repeat(20))[..15];
    gateway.accept_one(&Request::batch(cut)).assert_rejected("invalid_zstd", cut);
    for wrong in ["br", "deflate", "UTF-8"] {
        assert_eq!(gateway.accept_one(&Request::batch(E).header("Content-Encoding", wrong))["event"], json!({"e": 1}));
    }
}

#[test]
fn bytes_that_are_not_utf_8_are_decoded_as_declared_and_never_by_a_guess() {
    let mut gateway = Gateway::start();
    let utf_16: Vec<u8> = r#"{"e":"Jón"}"#.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (charset, body) in [
        ("iso-8859-1", &b"{\"e\":\"J\xf3n\"}"[..]),
        ("\"ISO-8859-1\"", &gzip(b"{\"e\":\"J\xf3n\"}")),
        ("windows-1252", b"d=%7B%22e%22%3A%22J%F3n%22%7D"),
        ("GBK", b"{\"e\":\"J\xa8\xaen\"}"),
        ("utf-16le", &utf_16),
        ("iso-8859-1", r#"{"e":"Jón"}"#.as_bytes()),
    ] {
        let request = Request::batch(body).header("Content-Type", format!("text/plain; charset={charset}"));
        assert_eq!(gateway.accept_one(&request)["event"], json!({"e": "Jón"}), "{charset}");
    }
    let form = Request::batch("name=J%F3n").header("Content-Type", "application/x-www-form-urlencoded;charset=latin1");
    assert_eq!(gateway.accept_one(&form)["params"], json!({"name": "Jón"}));
    for media_type in ["application/json", "application/json; charset=utf-8", "text/plain; charset=unheard-of"] {
        let request = Request::batch(b"{\"e\":\"J\xf3n\"}").header("Content-Type", media_type);
        gateway.accept_one(&request).assert_rejected("invalid_utf8", b"{\"e\":\"J\xf3n\"}");
    }
}

#[test]
fn a_bad_line_or_element_is_rejected_by_itself_and_in_its_place() {
    let mut gateway = Gateway::start();
    for (before, bad, after, error) in [
        ("E\n", &b"{\"e\":"[..], "\nE", "invalid_json"),
        ("E\r\n\r\n", b"{\"e\":\"cut\r\nwords", "\r\nE\r\n", "invalid_json"),
        ("E\n", b"{\"e\":\"J\xf3n\"}", "\nE", "invalid_utf8"),
        ("E\n", b"{\"a\":1},\"b\":2}", "\nE", "invalid_json"),
        ("[E,", b"{\"e\":\"J\xf3n\"}", ",E]", "invalid_utf8"),
        ("[E, ", b"{\"e\":undefined,\"n\":{\"s\":\"}\\\"\"}}", " ,E]", "invalid_json"),
        ("{\"list\":[E,", b"{\"e\":\"a\tb\"}", ",E]}", "invalid_json"),
    ] {
        let records = gateway.accept(&Request::batch(
            [before.replace('E', E).as_bytes(), bad, after.replace('E', E).as_bytes()].concat(),
        ));
        assert_eq!(events(&records), json!([{"e": 1}, null, {"e": 1}]), "{}", bad.escape_ascii());
        records[1].assert_rejected(error, bad);
    }
}

#[test]
fn no_event_is_taken_from_a_batch_whose_common_is_unknown() {
    let mut gateway = Gateway::start();
    for (body, error) in [
        (&b"{\"list\":[{\"e\":1},{\"e\":2}],\"app\":"[..], "invalid_json"),
        (b"{\"app\":1,\"list\":[\n{\"e\":1},\n{\"e\":2}\n", "invalid_json"),
        (b"{\n  \"a\": [\n    {\"inner\":1}\n", "invalid_json"),
        (b"{\n\"list\":[\n{\"e\":1},\n{\"e\":2,\"items\":[\n{\"sku\":1}\n", "invalid_json"),
        (b"{\"app\":1,\"list\":[{\"e\":1},\n{\"e\":2}\n],}", "invalid_json"),
        (b"{\n\"a\":undefined,\n\"b\":\n{\"inner\":1}\n}", "invalid_json"),
        (b"{\"app\":\"J\xf3n\",\"list\":[{\"e\":1}]}", "invalid_utf8"),
    ] {
        gateway.accept_one(&Request::batch(body)).assert_rejected(error, body);
    }
}

#[test]
fn a_list_that_holds_no_object_is_the_events_own_and_an_empty_one_is_kept_as_in_doubt() {
    let mut gateway = Gateway::start();
    for event in [r#"{"name":"v","list":["a","b"]}"#, r#"{"list":[1,[{}]],"name":"v"}"#] {
        assert_eq!(gateway.accept_one(&Request::batch(event)).source("event"), event);
    }
    let doubtful = r#"{"evt":"search","list":[]}"#;
    gateway.accept_one(&Request::batch(doubtful)).assert_rejected("ambiguous_list", doubtful);
    assert_eq!(gateway.accept(&Request::batch(r#"{"list":[]}"#)).len(), 0);
}

#[test]
fn a_route_can_name_another_list_field_or_none() {
    let body = r#"{"list":[{"a":1}],"events":[{"b":2}]}"#;
    let record = Config::new().beacon("list_field = 'events'").start().accept_one(&Request::batch(body));
    assert_eq!(json!([record["event"], record["common"]]), json!([{"b": 2}, {"list": [{"a": 1}]}]));
    let mut gateway = Config::new().beacon("list_field = ''").start();
    for event in [body, r#"{"evt":"search","list":[]}"#] {
        assert_eq!(gateway.accept_one(&Request::batch(event)).source("event"), event);
    }
}

#[test]
fn a_batch_is_not_refused_for_compressing_well() {
    let body = json!({"app": "x".repeat(2000), "list": vec![json!({"evt": "heartbeat", "page": "/", "n": 10}); 1000]});
    assert_eq!(Gateway::start().accept(&Request::batch(gzip(body.to_string()))).len(), 1000);
}
