//! The head of a file's reply: its type, its validators and its range.

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs::Metadata;
use std::future::{Ready, ready};
use std::io;
use std::num::NonZero;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use hyper::header::{CONTENT_RANGE, ETAG, HeaderName, IF_RANGE, LAST_MODIFIED, RANGE};
use hyper::{HeaderMap, Method, StatusCode};
use lru::LruCache;
use tower_http::services::ServeDir;
use tower_http::services::fs::{Backend, TokioFile};

use crate::request::Request;

/// Shows `ServeDir` a file that is already open, so that it touches no path with the server's rights.
#[derive(Clone)]
struct Opened(Metadata);

impl Backend for Opened {
    type File = TokioFile;
    type Metadata = Metadata;
    type OpenFuture = Ready<io::Result<TokioFile>>;
    type MetadataFuture = Ready<io::Result<Metadata>>;

    fn open(&self, _: PathBuf) -> Self::OpenFuture {
        ready(Err(io::ErrorKind::Unsupported.into()))
    }

    fn metadata(&self, _: PathBuf) -> Self::MetadataFuture {
        ready(Ok(self.0.clone()))
    }
}

#[derive(Clone)]
pub struct Head {
    pub status: StatusCode,
    pub headers: Rc<HeaderMap>,
    /// The bytes of the file that follow it.
    pub range: Range<u64>,
}

/// All that the head of a plain GET depends on: the file's ending, length and time.
type Version = (OsString, u64, SystemTime);

const KEPT_HEADS: NonZero<usize> = NonZero::new(256).unwrap();

thread_local! {
    static PLAIN_HEADS: RefCell<LruCache<Version, Head>> = RefCell::new(LruCache::new(KEPT_HEADS));
}

pub async fn decide(path: &Path, metadata: Metadata, request: &Request) -> Option<Head> {
    let is_condition = |name: &HeaderName| name == RANGE || name.as_str().starts_with("if-");
    if request.head.method != Method::GET || request.head.headers.keys().any(is_condition) {
        return Box::pin(make(path, metadata, request)).await;
    }
    let version = (path.extension().unwrap_or_default().into(), metadata.len(), metadata.modified().ok()?);
    if let Some(head) = PLAIN_HEADS.with_borrow_mut(|heads| heads.get(&version).cloned()) {
        return Some(head);
    }
    let head = Box::pin(make(path, metadata, request)).await?;
    PLAIN_HEADS.with_borrow_mut(|heads| heads.put(version, head.clone()));
    Some(head)
}

async fn make(path: &Path, metadata: Metadata, request: &Request) -> Option<Head> {
    let (length, is_get) = (metadata.len(), request.head.method == Method::GET);
    let mut asked = hyper::Request::new(());
    *asked.method_mut() = if is_get { Method::HEAD } else { request.head.method.clone() };
    *asked.headers_mut() = request.head.headers.clone();
    // The name serves only to give the type.
    let extension = path.extension().and_then(|extension| extension.to_str());
    let extension =
        extension.filter(|text| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)));
    *asked.uri_mut() = format!("/file.{}", extension.unwrap_or_default()).parse().ok()?;

    let mut service = ServeDir::with_backend("", Opened(metadata)).ignore_multi_range_requests(true);
    let mut head = service.try_call(asked.clone()).await.ok()?.into_parts().0;
    // `ServeDir` ignores `If-Range`, so a resumed download could join parts of two versions.
    if let Some(version) = request.head.headers.get(IF_RANGE)
        && [ETAG, LAST_MODIFIED].iter().all(|name| head.headers.get(name) != Some(version))
        && asked.headers_mut().remove(RANGE).is_some()
    {
        head = service.try_call(asked).await.ok()?.into_parts().0;
    }
    let range = match head.status {
        StatusCode::OK if is_get => 0..length,
        StatusCode::PARTIAL_CONTENT if is_get && length > 0 => {
            range_in(head.headers.get(CONTENT_RANGE)?.to_str().ok()?)?
        }
        _ => 0..0,
    };
    Some(Head { status: head.status, headers: head.headers.into(), range })
}

/// Reads `bytes FIRST-LAST/LENGTH`.
fn range_in(content_range: &str) -> Option<Range<u64>> {
    let (first, last) = content_range.strip_prefix("bytes ")?.split_once('/')?.0.split_once('-')?;
    Some(first.parse().ok()?..last.parse::<u64>().ok()? + 1)
}
