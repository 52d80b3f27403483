//! The head of a file's reply: its type, its validators and its range.

use std::fs::Metadata;
use std::future::{Ready, ready};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use hyper::header::{CONTENT_RANGE, ETAG, IF_RANGE, LAST_MODIFIED, RANGE};
use hyper::http::response::Parts;
use hyper::{Method, StatusCode};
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

/// Returns the head, and the bytes of the file that follow it.
pub async fn decide(path: &Path, metadata: Metadata, request: &Request) -> Option<(Parts, Range<u64>)> {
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
    Some((head, range))
}

/// Reads `bytes FIRST-LAST/LENGTH`.
fn range_in(content_range: &str) -> Option<Range<u64>> {
    let (first, last) = content_range.strip_prefix("bytes ")?.split_once('/')?.0.split_once('-')?;
    Some(first.parse().ok()?..last.parse::<u64>().ok()? + 1)
}
