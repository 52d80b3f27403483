//! Times the steps of a beacon one by one: `cargo bench --bench micro`. `benches/compare` times the whole.

mod decoding;
mod journal;
mod records;
mod samples;

/// The binary's own.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

criterion::criterion_group!(benches, decoding::bench, records::bench, journal::commit, journal::read);
criterion::criterion_main!(benches);
