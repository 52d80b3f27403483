//! The PHP fallback, with Debian's real php-cgi.

mod accel;
mod as_root;
mod bodies;
mod departures;
mod deploys;
mod differential;
mod dokuwiki;
mod failures;
mod finish;
mod isolation;
mod laravel;
mod lifecycle;
mod opcache;
mod pass;
mod paths;
mod queue;
mod replies;
mod resident;
mod settings;
mod silence;
mod slow_log;
mod static_files;
mod status;
mod variables;
mod workers;

use md5::{Digest, Md5};

/// Bytes of every value, in which a part that is lost, repeated or out of place shows.
fn noise(length: usize) -> Vec<u8> {
    let block: Vec<u8> = (0..65_537_u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    let mut bytes = block.repeat(length.div_ceil(block.len()));
    bytes.truncate(length);
    bytes
}

/// As PHP's `md5()` gives it.
fn md5(bytes: &[u8]) -> String {
    Md5::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
