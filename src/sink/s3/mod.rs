//! The s3 sink: finished objects of compressed lines, confirmed once they are stored.

mod objects;
mod reading;
mod store;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use smart_default::SmartDefault;

pub use reading::Listing;

use super::Sink;
use super::batching::Batching;
use super::encoding::Compression;
use crate::units::{self, Invalid, KIB, MIB};
use objects::Objects;
use store::Store;

#[derive(Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    url: String,
    endpoint: Option<String>,
    region: Option<String>,
    ca_file: Option<PathBuf>,
    #[default(Compression::Gzip)]
    compression: Compression,
    #[serde(deserialize_with = "units::size")]
    #[default(32 * MIB)]
    max_size: usize,
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(60))]
    max_age: Duration,
}

pub struct Bucket {
    store: Store,
    /// Empty, or ending in `/`.
    folder: String,
    settings: Settings,
    /// Why the store refuses a topic's objects. It outlives the sink, whose records are then read again and diverted.
    refused: Mutex<HashMap<String, String>>,
}

impl Settings {
    pub fn resolve(self, config_folder: &Path) -> Result<Arc<Bucket>, Invalid> {
        let expected = r#"expected a URL such as "s3://events/{topic}/{date}/", in which only {topic}, {date} and {hour} stand for anything"#;
        let (name, folder) = split_url(&self.url).ok_or_else(|| Invalid::new("url", expected))?;
        let folder = if folder.is_empty() { String::new() } else { format!("{}/", folder.trim_end_matches('/')) };
        Invalid::unless((KIB..=1024 * MIB).contains(&self.max_size), "max_size", "must be from 1KiB to 1GiB")?;
        let ca_file = self.ca_file.as_ref().map(|path| config_folder.join(path));
        let store = Store::new(name, self.endpoint.as_deref(), self.region.as_deref(), ca_file.as_deref())?;
        let bucket = Bucket { store, folder, settings: self, refused: Mutex::default() };
        let is_valid = bucket.key("t", 0).is_ok_and(|key| !key.as_ref().contains(['{', '}']));
        Invalid::unless(is_valid, "url", expected).map(|()| Arc::new(bucket))
    }
}

/// The bucket, and the rest.
fn split_url(url: &str) -> Option<(&str, &str)> {
    let rest = url.strip_prefix("s3://")?;
    let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
    let is_name =
        !bucket.is_empty() && bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    is_name.then_some((bucket, path))
}

impl Bucket {
    /// A new name for an object with records of this topic and hour. It sorts by when it was made.
    fn key(&self, topic: &str, time: i64) -> Result<object_store::path::Path, object_store::path::Error> {
        let time = Timestamp::from_millisecond(time).unwrap_or_default();
        let (date, hour) = (time.strftime("%F").to_string(), time.strftime("%H").to_string());
        let folder = self.folder.replace("{date}", &date).replace("{hour}", &hour).replace("{topic}", topic);
        let id = uuid::Builder::from_unix_timestamp_millis(Timestamp::now().as_millisecond() as u64, &rand::random());
        let (id, extension) = (id.into_uuid().simple(), self.settings.compression.extension());
        // MinIO takes no name longer than a file's.
        object_store::path::Path::parse(format!("{folder}{topic:.128}-{date}T{hour}-{id}.jsonl{extension}"))
    }
}

/// `max_records` bounds how much of the journal one batch keeps waiting.
pub fn open(bucket: &Arc<Bucket>, max_records: usize) -> anyhow::Result<impl Sink + use<>> {
    Batching::start(Objects::new(bucket.clone(), bucket.store.connect()?, max_records), bucket.settings.max_age)
}
