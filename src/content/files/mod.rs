//! Sends static files, with one user's rights. It knows nothing of pools or of PHP.

mod body;
mod head;
pub mod site;
mod try_files;

use std::fs::{File, Metadata};
use std::io;
use std::path::Path;

use futures_util::{StreamExt, stream};
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue, LOCATION};

use super::Answer;
use crate::logging::Throttle;
use crate::os::opener::Opener;
use crate::request::{Refusal, Reply, Request, encode_path, encode_query};
use body::FileBody;

/// Fills in the reply's head, and returns its body if it has one.
pub async fn respond(opener: &Opener, path: &Path, request: &Request, reply: &mut Reply) -> Result<Answer, Refusal> {
    let file = opener.open(path).await.map_err(|error| refusal(path, &error))?;
    let metadata = file.metadata().ok().filter(Metadata::is_file).ok_or(Refusal::NotFound)?;
    send((file, metadata), path, request, reply).await
}

async fn send(
    (file, metadata): (File, Metadata),
    path: &Path,
    request: &Request,
    reply: &mut Reply,
) -> Result<Answer, Refusal> {
    let head::Head { status, headers, range } =
        head::decide(path, metadata, request).await.ok_or(Refusal::InternalError)?;
    let mut body = FileBody::new(file, range, &request.link.account.buffers)?;
    let is_whole;
    (reply.body, is_whole) = body.next().await?;
    reply.status = status;
    for (name, value) in headers.iter() {
        // As in nginx, a type that a script has set stands.
        if name != CONTENT_TYPE || !reply.headers.contains_key(name) {
            reply.headers.insert(name, value.clone());
        }
    }
    Ok((!is_whole).then(|| stream::unfold(body, async |mut body| Some((body.next().await, body))).boxed_local()).into())
}

/// For a folder that was named without its final slash.
pub fn redirect_into_folder(request: &Request, reply: &mut Reply) -> Answer {
    let mark = if request.query().is_empty() { "" } else { "?" };
    let location = format!("{}/{mark}{}", encode_path(&request.path), encode_query(request.query()));
    reply.status = StatusCode::MOVED_PERMANENTLY;
    reply.headers.extend(HeaderValue::try_from(location).map(|location| (LOCATION, location)));
    Answer::Whole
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
