//! The objects that are open at one time: one for each topic and hour.
//!
//! They all close together, because no cursor can pass a record before the objects of all earlier ones are stored.
//! Lines are compressed in stretches, each of which stands alone, so an open object has no compressor's memory.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::Arc;

use anyhow::bail;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt, PutPayload};

use super::{Bucket, store};
use crate::journal::{Entries, Entry};
use crate::sink::batching::{Batch, Retries};
use crate::sink::encoding::push_line;
use crate::sink::{Failure, Returns};
use crate::units::MIB;

const HOUR: i64 = 3_600_000;
/// Lines are compressed when one object has this many bytes of them, or all have `MAX_PLAIN`.
const STRETCH: usize = MIB;
const MAX_PLAIN: usize = 16 * MIB;
/// What an open object takes beyond its bytes.
const OVERHEAD: usize = 1024;
const UPLOADS_AT_ONCE: usize = 16;

#[derive(Default)]
struct Object {
    hour: i64,
    records: usize,
    plain: Vec<u8>,
    compressed: Vec<Bytes>,
    /// Its records, if its topic was refused already. They have been sent to see whether it still is.
    probes: Entries,
}

pub struct Objects {
    bucket: Arc<Bucket>,
    client: AmazonS3,
    by_topic: HashMap<String, Vec<Object>>,
    /// The bytes of the records, of those that are still plain, and of what is held besides.
    records: usize,
    plain: usize,
    held: usize,
    max_records: usize,
    failure: Option<Failure>,
}

struct Upload {
    topic: String,
    key: Path,
    payload: PutPayload,
    records: usize,
    probes: Entries,
}

impl Objects {
    pub fn new(bucket: Arc<Bucket>, client: AmazonS3, max_records: usize) -> Self {
        Self { bucket, client, by_topic: HashMap::new(), records: 0, plain: 0, held: 0, max_records, failure: None }
    }

    fn compress(&mut self, least: usize) {
        for object in self.by_topic.values_mut().flatten().filter(|object| object.plain.len() >= least) {
            let lines = mem::take(&mut object.plain);
            let stretch = self.bucket.settings.compression.compress(&lines);
            (self.plain, self.held) = (self.plain - lines.len(), self.held + stretch.len() + size_of::<Bytes>());
            object.compressed.push(stretch.into());
        }
    }

    fn into_uploads(mut self) -> anyhow::Result<Vec<Upload>> {
        self.compress(1);
        let objects =
            self.by_topic.into_iter().flat_map(|(topic, all)| all.into_iter().map(move |each| (topic.clone(), each)));
        let upload = |(topic, Object { hour, records, compressed, probes, .. }): (String, _)| {
            Ok(Upload {
                key: self.bucket.key(&topic, hour * HOUR)?,
                topic,
                payload: compressed.into_iter().collect(),
                records,
                probes,
            })
        };
        objects.map(upload).collect()
    }
}

impl Batch for Objects {
    fn push(&mut self, entry: Entry) {
        let is_probe = self.failure_for(entry).is_some();
        let (hour, objects) = match self.by_topic.get_mut(entry.topic) {
            Some(objects) => (entry.time.div_euclid(HOUR), objects),
            None => (entry.time.div_euclid(HOUR), self.by_topic.entry(entry.topic.into()).or_default()),
        };
        let at = objects.iter().rposition(|object| object.hour == hour).unwrap_or_else(|| {
            objects.push(Object { hour, ..Object::default() });
            self.held += OVERHEAD;
            objects.len() - 1
        });
        let (object, before) = (&mut objects[at], self.plain);
        self.plain -= object.plain.len();
        push_line(&mut object.plain, entry);
        self.plain += object.plain.len();
        self.records += self.plain - before;
        object.records += 1;
        if is_probe {
            object.probes.push(entry);
        }
        if self.plain >= MAX_PLAIN {
            self.compress(1);
        } else if object.plain.len() >= STRETCH.min(self.bucket.settings.max_size) {
            self.compress(STRETCH.min(self.bucket.settings.max_size));
        }
    }

    fn is_full(&self) -> bool {
        self.held >= self.bucket.settings.max_size || self.records >= self.max_records
    }

    fn take(&mut self) -> Self {
        let empty = Self::new(self.bucket.clone(), self.client.clone(), self.max_records);
        mem::replace(self, empty)
    }

    /// Each try of an object has the same key, so one whose answer was lost is replaced, not doubled.
    async fn deliver(self, retries: &mut Retries) -> anyhow::Result<Returns> {
        let (bucket, client) = (self.bucket.clone(), self.client.clone());
        let (mut waiting, mut returns, mut newly_refused) = (self.into_uploads()?, Returns::default(), None);
        // A topic may have two objects, and be refused only one.
        let mut denied = HashSet::new();
        while !waiting.is_empty() {
            let put = async |upload: Upload| (client.put(&upload.key, upload.payload.clone()).await, upload);
            let mut puts = stream::iter(mem::take(&mut waiting)).map(put).buffer_unordered(UPLOADS_AT_ONCE);
            let mut trouble = None;
            while let Some((outcome, upload)) = puts.next().await {
                let mut refused = bucket.refused.lock().unwrap();
                match outcome {
                    Ok(_) if denied.contains(&upload.topic) => {}
                    Ok(_) => drop(refused.remove(&upload.topic)),
                    // A policy may allow some folders and not others, and one topic must not hold up the rest.
                    Err(error @ Error::PermissionDenied { .. })
                        if bucket.folder.contains("{topic}") && store::is_about_key(&error) =>
                    {
                        let failure = bucket.failure(&upload.topic, store::describe(&error));
                        upload.probes.iter().for_each(|entry| returns.defer(&failure, entry));
                        refused.insert(upload.topic.clone(), failure.cause.clone());
                        denied.insert(upload.topic);
                        if upload.probes.len() < upload.records {
                            newly_refused = Some(failure);
                        }
                    }
                    Err(error) => {
                        trouble = Some(format!("{}: {}", bucket.store.url(), store::describe(&error)));
                        waiting.push(upload);
                    }
                }
            }
            if let Some(cause) = trouble {
                retries.wait(cause, None).await;
            }
        }
        match newly_refused {
            Some(Failure { destination, cause }) => bail!("{destination}: {cause}"),
            None => Ok(returns),
        }
    }

    fn failure_for(&mut self, entry: Entry) -> Option<&Failure> {
        let cause = self.bucket.refused.lock().unwrap().get(entry.topic)?.clone();
        Some(self.failure.insert(self.bucket.failure(entry.topic, cause)))
    }
}

impl Bucket {
    fn failure(&self, topic: &str, cause: String) -> Failure {
        Failure { destination: format!("{}/{}", self.store.url(), self.folder.replace("{topic}", topic)), cause }
    }
}
