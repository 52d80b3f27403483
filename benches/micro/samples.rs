//! Beacons of the shape that `benches/compare` sends.

use std::io::Write;

use beacongate::benchmarks::{Batch, Decoder, Input, Keys, Limits, NATIVE};
use flate2::Compression;
use flate2::write::GzEncoder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const LIMITS: Limits = Limits { max_inflated: 8 << 20, max_events: 10_000, max_depth: 100 };
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub const VISITOR: &[u8] = b"0b5f7c1e-6f0a-4d52-9a3c-2f1d8e7b6a90";

pub struct Beacon {
    query: String,
    body: Vec<u8>,
    pub events: usize,
}

impl Beacon {
    pub fn pixel() -> Self {
        let query = format!("r=1700000000000&d={}", utf8_percent_encode(&events(1), RESERVED));
        Self { query, body: Vec::new(), events: 1 }.checked()
    }

    /// Gzip of percent-encoded JSON.
    pub fn batch(count: usize) -> Self {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        gzip.write_all(utf8_percent_encode(&list(count), RESERVED).to_string().as_bytes()).unwrap();
        Self { query: String::new(), body: gzip.finish().unwrap(), events: count }.checked()
    }

    pub fn plain_batch(count: usize) -> Self {
        Self { query: String::new(), body: list(count).into(), events: count }.checked()
    }

    pub fn decode(&self) -> Batch {
        let input = Input { query: self.query.as_bytes(), body: &self.body, ..Input::default() };
        let mut batch = Batch::default();
        Decoder::new(NATIVE, LIMITS).decode(input, &mut batch, &mut Keys::default()).unwrap();
        batch
    }

    /// A sample that was rejected would time the wrong path.
    fn checked(self) -> Self {
        let batch = self.decode();
        assert_eq!(batch.events.iter().filter(|event| !event.json.is_empty()).count(), self.events);
        self
    }
}

fn list(count: usize) -> String {
    format!(r#"{{"list":[{}]}}"#, events(count))
}

fn events(count: usize) -> String {
    let mut rng = StdRng::seed_from_u64(1);
    let event = |_| {
        let search = ["两居室", "garden flat", "地铁沿线"][rng.random_range(0..3)];
        let event = serde_json::json!({
            "pid": "web",
            "evt": rng.random_range(10_000..10_100).to_string(),
            "key": format!("https://www.example.com/listing/{:012}.html", rng.random_range(0..10_u64.pow(12))),
            "f": format!("https://www.example.com/search?q={search}"),
            "ts": 1_700_000_000_000_u64 + rng.random_range(0..10_000_000),
            "action": {"slot": rng.random_range(0..30), "item": format!("{:016x}", rng.random::<u64>()), "shown": true},
        });
        event.to_string()
    };
    (0..count).map(event).collect::<Vec<_>>().join(",")
}
