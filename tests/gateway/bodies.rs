//! Every shape and wrapping of a batch gives the same records.

use serde_json::json;

use crate::harness::{Gateway, Request, events, gzip, percent, zlib};

const LIST: &str = r#"{"list":[{"evt":"7"},{"evt":"8"}]}"#;

/// Each shape, with how many of `LIST`'s events it holds.
const SHAPES: [(&str, usize); 4] =
    [(LIST, 2), (r#"[{"evt":"7"},{"evt":"8"}]"#, 2), (r#"{"evt":"7"}"#, 1), ("{\"evt\":\"7\"}\n{\"evt\":\"8\"}\n", 2)];

fn encodings(json: &str) -> [String; 4] {
    [json.into(), percent(json), format!("d={}", percent(json)), format!("list={}", percent(json))]
}

#[track_caller]
fn assert_gives(gateway: &mut Gateway, request: &Request, count: usize) {
    let records = gateway.accept(request);
    let sent = request.bytes().escape_ascii().to_string();
    assert_eq!(records.len(), count, "{sent} gave {records:#?}");
    for (index, (record, event)) in records.iter().zip([r#"{"evt":"7"}"#, r#"{"evt":"8"}"#]).enumerate() {
        assert_eq!(record.source("event"), event, "{sent}");
        assert_eq!(record["index"], index);
        assert_eq!(record["topic"], "beacon");
        assert_eq!(record["request_id"], records[0]["request_id"]);
        assert!(!record.has("params") && !record.has("common"), "{sent} gave {record:?}");
    }
}

#[test]
fn a_list_an_array_an_object_and_lines_give_one_record_per_event() {
    let mut gateway = Gateway::start();
    for (shape, count) in SHAPES {
        assert_gives(&mut gateway, &Request::batch(shape), count);
    }
}

#[test]
fn each_shape_may_be_percent_encoded_whole_or_as_a_form_field() {
    let mut gateway = Gateway::start();
    for (shape, count) in SHAPES {
        for body in encodings(shape) {
            assert_gives(&mut gateway, &Request::batch(body), count);
        }
    }
}

#[test]
fn other_form_fields_join_the_query_in_params() {
    let mut gateway = Gateway::start();
    let body = format!("app=my+app&d={}&v=%E4%B8%AD", percent(LIST));
    let records = gateway.accept(&Request::post("/batch?r=1", body));
    assert_eq!(events(&records), json!([{"evt": "7"}, {"evt": "8"}]));
    for record in records {
        assert_eq!(record["params"], json!({"r": "1", "app": "my app", "v": "中"}));
    }
}

#[test]
fn gzip_is_known_by_its_first_bytes_with_or_without_the_header() {
    let mut gateway = Gateway::start();
    for (shape, count) in SHAPES {
        for body in encodings(shape) {
            let request = Request::batch(gzip(body));
            assert_gives(&mut gateway, &request, count);
            assert_gives(&mut gateway, &request.header("Content-Encoding", "gzip"), count);
        }
    }
}

#[test]
fn a_body_that_a_proxy_already_inflated_is_read_despite_its_header() {
    let mut gateway = Gateway::start();
    for body in encodings(LIST) {
        assert_gives(&mut gateway, &Request::batch(body).header("Content-Encoding", "gzip"), 2);
    }
}

#[test]
fn several_gzip_members_are_one_body() {
    let (front, back) = LIST.split_at(12);
    assert_gives(&mut Gateway::start(), &Request::batch([gzip(front), gzip(""), gzip(back)].concat()), 2);
}

#[test]
fn deflate_is_read_as_zlib() {
    let mut gateway = Gateway::start();
    for body in encodings(LIST) {
        assert_gives(&mut gateway, &Request::batch(zlib(body)).header("Content-Encoding", "deflate"), 2);
    }
}

#[test]
fn the_content_type_makes_no_difference() {
    let mut gateway = Gateway::start();
    for kind in ["text/plain;charset=UTF-8", "application/json", "application/x-www-form-urlencoded", "image/png", ""] {
        for body in [LIST.into(), format!("d={}", percent(LIST))] {
            assert_gives(&mut gateway, &Request::batch(body).header("Content-Type", kind), 2);
        }
    }
}

#[test]
fn a_chunked_body_is_read() {
    let mut gateway = Gateway::start();
    assert_gives(&mut gateway, &Request::batch(LIST).chunked(), 2);
    assert_gives(&mut gateway, &Request::batch(gzip(LIST)).chunked(), 2);
}

#[test]
fn a_client_that_expects_100_continue_gets_it() {
    let mut gateway = Gateway::start();
    let (mut connection, request) = (gateway.connect(), Request::batch(LIST));
    connection.start_upload(&request);
    connection.write(&request.body());
    connection.reply().assert_gif();
    assert_eq!(events(&gateway.records()), json!([{"evt": "7"}, {"evt": "8"}]));
}

#[test]
fn http_1_0_is_served_even_without_a_host() {
    let mut gateway = Gateway::start();
    assert_gives(&mut gateway, &Request::batch(LIST).http_1_0(), 2);

    let mut connection = gateway.connect();
    connection.write(b"GET /t.gif?a=1 HTTP/1.0\r\n\r\n");
    connection.reply().assert_gif();
    connection.assert_closes_silently();
    assert!(!gateway.record().has("host"));
}

#[test]
fn pretty_printing_crlf_blank_lines_and_a_bom_change_nothing() {
    let mut gateway = Gateway::start();
    let pretty = "{\n  \"list\": [\n    {\n      \"evt\": \"7\"\n    },\n\t{ \"evt\" : \"8\" }\n  ]\n}\n";
    let lines = "\n{\"evt\":\"7\"}\r\n\r\n  \r\n{\"evt\":\"8\"}\r\n\n";
    for body in [pretty.into(), pretty.replace('\n', "\r\n"), lines.into(), format!("\u{feff}{LIST}")] {
        for body in [body.clone().into_bytes(), gzip(&body), format!("d={}", percent(&body)).into_bytes()] {
            let records = gateway.accept(&Request::batch(body));
            assert_eq!(events(&records), json!([{"evt": "7"}, {"evt": "8"}]), "{records:#?}");
        }
    }
}

#[test]
fn the_other_keys_of_a_batch_are_common_to_its_records() {
    let mut gateway = Gateway::start();
    let records = gateway.accept(&Request::batch(r#"{"app":"ios","list":[{"evt":"7"},{"evt":"8"}],"a":{"b":[1]}}"#));
    assert_eq!(events(&records), json!([{"evt": "7"}, {"evt": "8"}]));
    for record in records {
        assert_eq!(record.source("common"), r#"{"app":"ios","a":{"b":[1]}}"#);
    }
}

#[test]
fn an_element_that_is_not_an_object_is_rejected_alone() {
    let mut gateway = Gateway::start();
    let records = gateway.accept(&Request::batch(gzip(r#"{"list":[{"evt":"7"},7,{"evt":"8"}]}"#)));
    assert_eq!(events(&records), json!([{"evt": "7"}, null, {"evt": "8"}]));
    records[1].assert_rejected("not_an_object", "7");
    for (index, record) in records.iter().enumerate() {
        assert_eq!(record["index"], index);
    }
}

#[test]
fn an_empty_list_gets_200_and_no_record() {
    let mut gateway = Gateway::start();
    for body in [r#"{"list":[]}"#, "[]"] {
        gateway.send(&Request::batch(body)).assert_gif();
        gateway.assert_no_records();
    }
}

#[test]
fn a_post_with_an_empty_body_is_treated_as_the_get_would_be() {
    let mut gateway = Gateway::start();
    let target = format!("/t.gif?r=1&d={}", percent(r#"{"evt":"7"}"#));
    for request in [Request::post(&target, ""), Request::new("POST", &target)] {
        let record = gateway.accept_one(&request);
        assert_eq!((&record["event"], &record["params"]), (&json!({"evt": "7"}), &json!({"r": "1"})));
        assert_eq!(record["method"], "POST");
    }
    let record = gateway.accept_one(&Request::post("/t.gif?r=1", ""));
    assert_eq!((&record["event"], &record["params"]), (&json!(null), &json!({"r": "1"})));
}

#[track_caller]
fn assert_each_rejected(error: &str, bodies: &[Vec<u8>]) {
    let mut gateway = Gateway::start();
    for body in bodies {
        let record = gateway.accept_one(&Request::post("/batch?r=1", body).header("Cookie", "uuid=X"));
        record.assert_rejected(error, body);
        assert_eq!((record.text("uuid"), record.text("path")), ("X", "/batch"));
        assert_eq!(record["params"], json!({"r": "1"}));
    }
    gateway.assert_metric(&format!("events_rejected_total{{reason=\"{error}\"}}"), bodies.len() as u64);
}

#[test]
fn truncated_or_corrupt_gzip_is_kept_as_invalid_gzip() {
    let whole = gzip(LIST);
    let mut wrong_checksum = whole.clone();
    wrong_checksum[whole.len() - 8] ^= 1;
    let cut = |length: usize| whole[..length].to_vec();
    assert_each_rejected("invalid_gzip", &[cut(2), cut(20), cut(whole.len() - 1), wrong_checksum]);
}

#[test]
fn broken_json_is_kept_as_invalid_json() {
    let cut = &LIST[..LIST.len() - 5];
    let bodies = [cut.into(), gzip(cut), format!("d={}", percent(cut)).into(), "{'evt':7}".into(), "[{},]".into()];
    assert_each_rejected("invalid_json", &bodies);
}

#[test]
fn gbk_is_kept_as_invalid_utf8() {
    let gbk = b"{\"list\":[{\"city\":\"\xb1\xb1\xbe\xa9\"}]}";
    assert_each_rejected("invalid_utf8", &[gbk.into(), gzip(gbk), format!("d={}", percent(gbk)).into()]);
}

#[test]
fn an_abandoned_upload_is_counted_and_leaves_no_record() {
    let mut gateway = Gateway::start();
    // What arrives is a whole event, so only the framing shows that more was to come.
    let request = Request::batch("{\"evt\":\"7\"}\n{\"evt\":\"8\"}\n");
    for (count, request) in (1..).zip([request.clone(), request.chunked()]) {
        let mut connection = gateway.connect();
        connection.start_upload(&request);
        let body = request.body();
        connection.write(&body[..=body.iter().position(|&byte| byte == b'}').unwrap()]);
        drop(connection);
        gateway.assert_refusals("abandoned", count);
    }
    gateway.assert_no_records();
}
