//! From a request's bytes to its events.

use std::hint::black_box;

use criterion::{Criterion, Throughput};

use crate::samples::Beacon;

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("decode");
    let batches = [5, 50, 500, 5000].map(|count| (format!("batch-{count}"), Beacon::batch(count)));
    let others = [("pixel".into(), Beacon::pixel()), ("plain-batch-50".into(), Beacon::plain_batch(50))];
    for (name, beacon) in others.into_iter().chain(batches) {
        group.throughput(Throughput::Elements(beacon.events as u64));
        group.bench_function(name, |bencher| bencher.iter(|| black_box(&beacon).decode()));
    }
}
