//! Static files below a pool's root, with types, ranges and validators.

use std::path::Path;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use hyper::header::{ETAG, IF_RANGE, LAST_MODIFIED, RANGE};
use tower_http::services::ServeFile;
use tower_http::services::fs::ServeFileSystemResponseBody;

use crate::request::{Refusal, Reply, Request};

pub struct FileBody(ServeFileSystemResponseBody);

pub async fn open(path: &Path, request: &Request, reply: &mut Reply) -> Result<FileBody, Refusal> {
    let mut asked = hyper::Request::new(());
    (*asked.method_mut(), *asked.headers_mut()) = (request.head.method.clone(), request.head.headers.clone());
    let mut service = ServeFile::new(path).ignore_multi_range_requests(true);
    let mut answer = service.try_call(asked.clone()).await.map_err(|_| Refusal::NotFound)?;
    // `ServeFile` ignores `If-Range`, so a resumed download could join parts of two versions.
    if let Some(version) = request.head.headers.get(IF_RANGE)
        && [ETAG, LAST_MODIFIED].iter().all(|name| answer.headers().get(name) != Some(version))
        && asked.headers_mut().remove(RANGE).is_some()
    {
        answer = service.try_call(asked).await.map_err(|_| Refusal::NotFound)?;
    }
    let (head, body) = answer.into_parts();
    reply.status = head.status;
    reply.headers.extend(head.headers);
    Ok(FileBody(body))
}

impl FileBody {
    /// The next part, and whether it is the last.
    pub async fn next(&mut self) -> Result<(Bytes, bool), Refusal> {
        match self.0.frame().await.transpose().map_err(|_| Refusal::InternalError)? {
            Some(frame) => Ok((frame.into_data().unwrap_or_default(), self.0.is_end_stream())),
            None => Ok((Bytes::new(), true)),
        }
    }
}
