//! Reads a bucket's objects back, for `replay`.

use std::io::{self, Read};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::{Buf, Bytes};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::runtime::Runtime;

use super::store::{Store, describe};
use super::{Bucket, split_url};

const TIMEOUT: Duration = Duration::from_secs(60);

/// The objects whose names start as a URL does, as they were when it was made.
pub struct Listing {
    runtime: Rc<Runtime>,
    client: AmazonS3,
    url: String,
    objects: Vec<ObjectMeta>,
}

impl Listing {
    /// A bucket that one of `known` writes to is reached as that sink reaches it.
    pub fn new<'a>(url: &str, mut known: impl Iterator<Item = &'a Bucket>) -> anyhow::Result<Self> {
        let (name, start) = split_url(url).context("expected s3://BUCKET/START")?;
        let store = known.find(|bucket| bucket.store.bucket == name).map(|bucket| &bucket.store);
        let client = match store {
            Some(store) => store.connect()?,
            None => Store::new(name, None, None, None).map_err(|invalid| anyhow!(invalid.message))?.connect()?,
        };
        let runtime = Rc::new(tokio::runtime::Builder::new_current_thread().enable_all().build()?);
        let folder = Path::parse(start.rsplit_once('/').unwrap_or_default().0)?;
        let is_wanted = |object: &ObjectMeta| std::future::ready(object.location.as_ref().starts_with(start));
        let listed = runtime.block_on(client.list(Some(&folder)).try_filter(is_wanted).try_collect());
        let objects: Vec<_> = listed.map_err(|error| anyhow!(describe(&error)))?;
        ensure!(!objects.is_empty(), "no object's name starts so");
        Ok(Self { runtime, client, url: format!("s3://{name}"), objects })
    }

    pub fn size(&self) -> u64 {
        self.objects.iter().map(|object| object.size).sum()
    }

    /// Each object's URL and bytes. It is asked for only when it is reached.
    pub fn objects(&self) -> impl Iterator<Item = (String, io::Result<impl Read + use<>>)> {
        self.objects.iter().map(|ObjectMeta { location, .. }| {
            let got =
                self.runtime.block_on(self.client.get(location)).map_err(|error| io::Error::other(describe(&error)));
            let reader =
                got.map(|got| Download { parts: got.into_stream(), part: Bytes::new(), runtime: self.runtime.clone() });
            (format!("{}/{location}", self.url), reader)
        })
    }
}

struct Download {
    parts: BoxStream<'static, object_store::Result<Bytes>>,
    part: Bytes,
    runtime: Rc<Runtime>,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.part.is_empty() {
            let next = self.runtime.block_on(async { tokio::time::timeout(TIMEOUT, self.parts.next()).await })?;
            let Some(part) = next else { return Ok(0) };
            self.part = part.map_err(|error| io::Error::other(describe(&error)))?;
        }
        (&mut self.part).reader().read(buffer)
    }
}
