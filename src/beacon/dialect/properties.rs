//! However an SDK's request is damaged, decoding it gives valid JSON, and no rejected record holds its key.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde::de::IgnoredAny;

use super::ALL;
use crate::beacon::{Decoder, Field, Fields, Input, Keys, Limits};

const KEY: &str = "phc_4fJq9ZkT2mXw7RbV";
const LIMITS: Limits = Limits { max_inflated: 1 << 20, max_events: 100, max_depth: 20 };
const PAYLOAD: &str = r#"{"writeKey":"KEY","api_key":"KEY","batch":[{"token":"KEY","a":"é\u00e9KEY"},["KEY"],
    {"properties":{"token":"KEY","distinct_id":1},"KEY":{}}],"data":[{}]} {"token":"KEY"}"#;

fn damage(mut bytes: Vec<u8>, edits: &[(Index, Option<u8>)]) -> Vec<u8> {
    for (place, byte) in edits {
        let at = place.index(bytes.len());
        match byte {
            Some(byte) => bytes[at] = *byte,
            None => bytes.truncate(at + 1),
        }
    }
    bytes
}

fn edits() -> impl Strategy<Value = Vec<(Index, Option<u8>)>> {
    let byte = prop_oneof![any::<u8>(), select(&b"\"\\{}[],:=&% "[..])];
    prop::collection::vec((any::<Index>(), prop::option::of(byte)), 0..2)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn damage_gives_valid_json_and_rejects_no_key(
        (dialect, is_gzip, is_form) in (2..ALL.len(), any::<bool>(), any::<bool>()),
        (inner, outer) in (edits(), edits()),
    ) {
        let mut body = damage(PAYLOAD.replace("KEY", KEY).into(), &inner);
        if is_gzip {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&body).unwrap();
            body = encoder.finish().unwrap();
        }
        if is_form {
            body = format!("data={}", BASE64_STANDARD.encode(body)).into();
        }
        let mut keys = Keys::default();
        keys.add(KEY.as_bytes());
        let input = Input { query: b"", body: &damage(body, &outer), ..Input::default() };
        let mut batch = crate::beacon::Batch::default();
        Decoder::new(ALL[dialect], LIMITS).decode(input, &mut batch, &mut keys.clone()).unwrap();

        Fields::new(ALL[dialect].fields, ALL[dialect].unit, &[]).each(&mut batch, |_, found| drop(found.find(Field::Visitor, |_| false)));
        for event in &mut batch.events {
            for json in [&event.json, &event.common].map(|range| &batch.text[range.clone()]) {
                prop_assert!(json.is_empty() || serde_json::from_slice::<IgnoredAny>(json).is_ok());
            }
            if let Some(rejection) = &mut event.rejection {
                rejection.edit_raw(|raw| assert!(!keys.occur_in(raw), "{}", raw.escape_ascii()));
            }
        }
    }
}
