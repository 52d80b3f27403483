//! Sends static files, with one user's rights. It knows nothing of pools or of PHP.

mod body;
mod head;
pub mod opener;

use std::io;
use std::path::Path;
use std::rc::Rc;

pub use body::FileBody;
pub use opener::Opener;

use crate::metrics::Throttle;
use crate::request::{Buffers, Refusal, Reply, Request};

/// Fills in the reply's head, and returns its body if it has one.
pub async fn respond(
    opener: &Opener,
    path: &Path,
    request: &Request,
    reply: &mut Reply,
    buffers: &Rc<Buffers>,
) -> Result<Option<FileBody>, Refusal> {
    let file = opener.open(path).await.map_err(|error| refusal(path, &error))?;
    let metadata = file.metadata().ok().filter(|metadata| metadata.is_file()).ok_or(Refusal::NotFound)?;
    let (head, range) = head::decide(path, metadata, request).await.ok_or(Refusal::InternalError)?;
    let body = (!range.is_empty()).then(|| FileBody::new(file, range, buffers)).transpose()?;
    reply.status = head.status;
    reply.headers.extend(head.headers);
    Ok(body)
}

fn refusal(path: &Path, error: &io::Error) -> Refusal {
    static LOG: Throttle = Throttle::new();
    if error.kind() != io::ErrorKind::NotFound && LOG.allows() {
        tracing::warn!("{path:?} is not sent: {error}");
    }
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => Refusal::NotFound,
        _ => Refusal::InternalError,
    }
}
