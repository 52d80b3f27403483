//! Seeded property tests of decoding, from the bytes sent to the records written.

use std::io::Write;

use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value, json};

use super::*;
use crate::record::{Envelope, Frame};
use crate::request::percent;

const LIMITS: Limits = Limits { max_inflated: 1 << 20, max_events: 100, max_depth: 20 };

const BOUNDARY: &str = "boundary-7";

fn config() -> ProptestConfig {
    ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

fn value() -> impl Strategy<Value = Value> {
    let text = prop_oneof![any::<String>(), r#"[ +%&="\\\n\x00a-f2-5é😀]{0,12}"#].prop_map(Value::from);
    let leaf =
        prop_oneof![Just(Value::Null), any::<bool>().prop_map(Value::from), any::<i64>().prop_map(Value::from), text];
    leaf.prop_recursive(3, 12, 4, |inner| {
        prop_oneof![prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from), object(inner)]
    })
}

fn object(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    prop::collection::vec(("\\PC{0,3}", values), 0..4).prop_map(|members| Map::from_iter(members).into())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn encode(events: &[Value], [shape, layout, wrapping, compression]: [u8; 4]) -> Vec<u8> {
    let print = |value: &Value| match layout % 3 {
        0 => value.to_string(),
        1 => format!("{value:#}"),
        _ => format!("{value:#}\n\n").replace('\n', "\r\n"),
    };
    let text = match shape % 3 {
        0 => print(&json!({ "list": events })),
        1 => print(&json!(events)),
        _ => events.iter().map(print).collect::<Vec<_>>().join("\n"),
    };
    let text = if layout % 2 == 0 { text } else { format!("\u{feff}{text}") };
    let encoded = percent_encode(text.as_bytes(), NON_ALPHANUMERIC).to_string();
    let body = match wrapping % 7 {
        0 => text,
        1 => encoded,
        2 => encoded.replace("%20", "+"),
        3 => format!("d={encoded}"),
        4 => format!("r=1&amp;d={encoded}"),
        5 => format!("--{BOUNDARY}\r\nContent-Disposition: form-data; name=\"d\"\r\n\r\n{text}\r\n--{BOUNDARY}--"),
        _ => format!("r=1&list={}&s=2", encoded.replace("%20", "+")),
    }
    .into_bytes();
    match compression % 9 {
        0 => body,
        1 => gzip(&body),
        2 => body.chunks(body.len() / 2 + 1).flat_map(gzip).collect(),
        3 => gzip(&gzip(&body)),
        4 => [gzip(&body), b"\0\0\r\n".into()].concat(),
        5 => zstd::encode_all(&body[..], 1).unwrap(),
        6 => [
            &b"\xff\xfe"[..],
            &String::from_utf8(body).unwrap().encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
        ]
        .concat(),
        7 => {
            let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&body).unwrap();
            encoder.finish().unwrap()
        }
        _ => {
            let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&body).unwrap();
            encoder.finish().unwrap()
        }
    }
}

/// The records of a request whose every header holds `header`, or `None` if it is refused.
fn records(query: &[u8], body: &[u8], header: &[u8]) -> Option<Vec<Vec<u8>>> {
    let media_type = format!("multipart/form-data; boundary={BOUNDARY}; charset=utf-16");
    let is_utf_16 = body.starts_with(b"\xff\xfe");
    let media_type = if is_utf_16 { &media_type } else { media_type.trim_end_matches("; charset=utf-16") };
    let declared = Declared { media_type: media_type.as_bytes(), codings: b"deflate" };
    let (input, mut batch) = (Input { query, body, declared }, Batch::default());
    Decoder::new(dialect::NATIVE, LIMITS).decode(input, &mut batch, &mut Keys::default()).ok()?;
    let mut frame = Frame::default();
    frame.set(&Envelope {
        request_id: uuid::Uuid::nil(),
        time: jiff::Timestamp::UNIX_EPOCH,
        ip: None,
        method: "POST",
        host: header,
        path: header,
        ua: header,
        referer: header,
        uuid: header,
        ssid: header,
        ucid: header,
        new_visitor: None,
        new_session: Some(true),
        params: batch.slice(&batch.params),
        params_repeated: batch.slice(&batch.params_repeated),
        headers: b"",
        cookies: b"",
        dialect: "",
        source: "",
        access: None,
    });
    Some(batch.records("t", "t.rejected").map(|record| frame.pieces(&record, |pieces| pieces.concat())).collect())
}

fn events_of(query: &[u8], body: &[u8]) -> Vec<Value> {
    let records = records(query, body, b"").unwrap();
    records.iter().map(|record| serde_json::from_slice::<Value>(record).unwrap()["event"].take()).collect()
}

/// Random bytes seldom get past the first check, so most cases are strung together from fragments that do.
fn hostile() -> impl Strategy<Value = Vec<u8>> {
    #[rustfmt::skip]
    const FRAGMENTS: &[&str] = &[
        "{", "}", "[", "]", ":", ",", "\"", "\\", "\"list\":[", "{\"a\":", "\"x\"", "\\ud83d", "\\ude00", "\\u00",
        "NaN", "-", "Infinity", "1", "0", ".", "e", "null", " ", "\n", "%", "%22", "%7B", "%ff", "+", "&", "d=", "=",
        "é", "\0",
    ];
    let fragments =
        prop::collection::vec(prop::sample::select(FRAGMENTS), 0..14).prop_map(|all| all.concat().into_bytes());
    let mutated = (prop::collection::vec(object(value()), 1..4), any::<[u8; 4]>(), any::<(usize, u8, bool)>());
    let mutated = mutated.prop_map(|(events, form, (at, byte, cut))| {
        let mut body = encode(&events, form);
        let at = at % body.len();
        if cut {
            body.truncate(at)
        } else {
            body[at] = byte
        }
        body
    });
    prop_oneof![1 => any::<Vec<u8>>(), 3 => fragments, 3 => mutated]
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_events_in_any_encoding_come_out_equal(events in prop::collection::vec(object(value()), 1..5), form: [u8; 4]) {
        prop_assert_eq!(events_of(b"", &encode(&events, form)), events);
    }

    #[test]
    fn a_damaged_line_costs_no_other(events in prop::collection::vec(object(value()), 3), cut: usize) {
        let [first, second, third] = [0, 1, 2].map(|index| events[index].to_string().into_bytes());
        let second = &second[..1 + cut % (second.len() - 1)];
        let found = events_of(b"", &[&first[..], second, &third].join(&b'\n'));
        // The line after these is taken for the next item of a list.
        let kept = if matches!(second.trim_ascii_end(), [.., b'['] | [.., b'}' | b']', b',']) { 2 } else { 3 };
        prop_assert_eq!(&found[..], &[events[0].clone(), Value::Null, events[2].clone()][..kept]);
    }

    #[test]
    fn any_event_in_a_pixel_comes_out_equal(event in object(value())) {
        let query = format!("r=1&d={}", percent_encode(event.to_string().as_bytes(), NON_ALPHANUMERIC));
        prop_assert_eq!(events_of(query.as_bytes(), b""), [event]);
    }

    #[test]
    fn the_short_cut_for_pixels_gives_what_the_long_way_does(
        before in hostile(),
        payload in prop_oneof![hostile(), object(value()).prop_map(|event| event.to_string().into())],
        after in hostile(),
        dialect in prop_oneof![Just(0), 0..dialect::ALL.len()],
        exposes_addresses: bool,
    ) {
        let dialect = dialect::ALL[dialect];
        let decoder = Decoder { exposes_addresses, ..Decoder::new(dialect, LIMITS) };
        let (name, encoded) = (dialect.wrapping.query_fields.first().unwrap_or(&"d"), percent_encode(&payload, NON_ALPHANUMERIC));
        let query = [&before[..], format!("&{name}={encoded}&").as_bytes(), &after].concat();
        let [short, long] = [Decoder::decode, Decoder::decode_any].map(|decode| {
            let mut batch = Batch::default();
            let decoded = decode(&decoder, Input { query: &query, ..Input::default() }, &mut batch, &mut Keys::default());
            let events: Vec<_> = batch.events.iter().map(|event| (&event.json, &event.common, &event.rejection)).collect();
            let rest = decoded.map(|decoded| (decoded.size, decoded.is_plain_form, decoded.stand_in.is_some(), decoded.exposed));
            format!("{:?}", (&batch.text, &batch.params, &batch.params_repeated, events, batch.to_json(), rest))
        });
        prop_assert_eq!(short, long);
    }

    #[test]
    fn any_bytes_give_valid_one_line_records_or_a_refusal(query in hostile(), body in hostile(), header: Vec<u8>) {
        let pixel = [b"d=", &query[..]].concat();
        for (query, body) in [(&query[..], &body[..]), (b"", &gzip(&body)), (&pixel, b"")] {
            for record in records(query, body, &header).unwrap_or_default() {
                prop_assert!(record.iter().all(|&byte| byte >= b' '));
                let fields = serde_json::from_slice::<std::collections::BTreeMap<&str, &serde_json::value::RawValue>>(&record);
                prop_assert!(fields.is_ok_and(|fields| fields.contains_key("request_id")), "{}", record.escape_ascii());
            }
        }
    }

    #[test]
    fn the_scanner_accepts_what_serde_json_accepts(text in hostile()) {
        let list = [b"[", &text[..], b"]"].concat();
        if let Ok(Value::Array(items)) = serde_json::from_slice(&list) {
            let expected: Vec<_> = items.into_iter().map(|item| if item.is_object() { item } else { Value::Null }).collect();
            prop_assert_eq!(events_of(b"", &list), expected);
        }
    }

    #[test]
    fn percent_decoding_agrees_with_the_library(text in "[%+a-gA-G0-9é]{0,100}") {
        let plain: Vec<u8> = percent_encoding::percent_decode_str(&text.replace('+', " ")).collect();
        prop_assert_eq!(percent::decode(text.as_bytes()), plain);
    }
}
