//! Databases of places, in MaxMind's format.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

/// Each of `places` is `NETWORK,COUNTRY,REGION,CITY`.
pub fn write_geoip(path: &Path, places: &[&str]) {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/geoip"));
    let mut writer = command.stdin(Stdio::piped()).stdout(File::create(path).unwrap()).spawn().unwrap();
    writer.stdin.take().unwrap().write_all(places.join("\n").as_bytes()).unwrap();
    assert!(writer.wait().unwrap().success());
}
