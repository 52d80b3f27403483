//! From a request's events to the bytes of its records.

use std::hint::black_box;

use beacongate::benchmarks::{Batch, Envelope, Frame};
use criterion::{Criterion, Throughput};
use jiff::Timestamp;
use uuid::Uuid;

use crate::samples::{Beacon, VISITOR};

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("write");
    for (name, beacon) in [("pixel", Beacon::pixel()), ("batch-50", Beacon::batch(50))] {
        let (batch, mut frame, mut out) = (beacon.decode(), Frame::default(), Vec::new());
        let envelope = envelope(&batch);
        group.throughput(Throughput::Elements(beacon.events as u64));
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                out.clear();
                frame.set(black_box(&envelope));
                for record in batch.records("beacon", "beacon.rejected") {
                    frame.pieces(&record, |pieces| pieces.iter().for_each(|piece| out.extend_from_slice(piece)));
                }
                black_box(&out);
            })
        });
    }
}

pub fn of_a_pixel() -> Vec<u8> {
    let (batch, mut frame) = (Beacon::pixel().decode(), Frame::default());
    frame.set(&envelope(&batch));
    let record = batch.records("beacon", "beacon.rejected").next().unwrap();
    frame.pieces(&record, |pieces| pieces.concat())
}

fn envelope(batch: &Batch) -> Envelope<'_> {
    Envelope {
        request_id: Uuid::from_u128(0x019b_8d2a_4c7b_7e11_9a3c_2f1d_8e7b_6a90),
        time: Timestamp::from_millisecond(1_767_600_000_123).unwrap(),
        ip: Some([203, 0, 113, 7].into()),
        method: "GET",
        host: b"dig.example.com",
        path: b"/t.gif",
        dialect: "",
        source: "",
        ua: b"Mozilla/5.0 (Linux; Android 14; Pixel 8) AppleWebKit/537.36 (KHTML, like Gecko) \
              Chrome/126.0.0.0 Mobile Safari/537.36",
        referer: b"https://www.example.com/listing/101102345678.html",
        uuid: VISITOR,
        ssid: b"7d9e4a52-1c3b-4f68-8e21-5a6b7c8d9e0f",
        ucid: b"1000000020000123",
        new_visitor: Some(false),
        new_session: Some(false),
        params: batch.slice(&batch.params),
        params_repeated: b"",
        headers: b"",
        cookies: b"",
        access: None,
    }
}
