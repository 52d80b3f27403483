//! Where an address is, by databases in MaxMind's format.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::Path;

use maxminddb::{MaxMindDbError, PathElement, Reader, WithinOptions, path};
use serde::Serialize;
use serde::de::IgnoredAny;

/// Read whole and not mapped, because updaters overwrite the file in place.
pub type Database = Reader<Vec<u8>>;

/// Reads every entry once. The library's own `verify` refuses sound files that have no description.
pub fn open(path: &Path) -> Result<Database, MaxMindDbError> {
    let (database, mut seen) = (Reader::open_readfile(path)?, HashSet::new());
    for entry in database.networks(WithinOptions::default())? {
        let entry = entry?;
        if seen.insert(entry.offset()) {
            entry.decode::<IgnoredAny>()?;
        }
    }
    Ok(database)
}

#[derive(Default, PartialEq, Serialize)]
struct Place<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    country: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    region: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    city: Option<&'a str>,
}

/// As JSON, or empty. Each part is from the first database that has it.
pub fn place(databases: &[Database], address: IpAddr) -> Vec<u8> {
    let entries: Vec<_> =
        databases.iter().filter_map(|database| database.lookup(address.to_canonical()).ok()).collect();
    // After MaxMind's and DB-IP's layout comes the flat one of IPinfo and ip-location-db.
    let first = |paths: &[&[PathElement]]| {
        let mut found =
            entries.iter().flat_map(|entry| paths.iter().filter_map(|path| entry.decode_path::<&str>(path).ok()?));
        found.find(|text| !text.is_empty())
    };
    let place = Place {
        country: first(&[&path!["country", "iso_code"], &path!["country_code"]]),
        region: first(&[&path!["subdivisions", 0, "names", "en"], &path!["region"], &path!["state1"]]),
        city: first(&[&path!["city", "names", "en"], &path!["city"]]),
    };
    if place == Place::default() { Vec::new() } else { serde_json::to_vec(&place).expect("only strings") }
}
