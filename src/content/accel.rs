//! nginx's `X-Accel-*` headers, with which an app says how its reply is to be made.

use futures_util::StreamExt;
use hyper::header::{self, HeaderName};
use hyper::{HeaderMap, Method};

use super::{Answer, Rest};
use crate::request::{Refusal, Reply, Request, normalise_path};
use crate::units::MIB;

const REDIRECT: HeaderName = HeaderName::from_static("x-accel-redirect");
/// The headers of the app's that nginx keeps across the redirect.
const KEPT: [HeaderName; 6] = [
    header::CONTENT_TYPE,
    header::CONTENT_DISPOSITION,
    header::SET_COOKIE,
    header::CACHE_CONTROL,
    header::EXPIRES,
    header::ACCEPT_RANGES,
];
/// An app that sends more than this after a redirect is cut off, as if its client had left.
const MAX_DISCARDED: usize = MIB;

/// Acts on an app's reply. `earlier` are the headers that the reply had before the app added its own.
pub fn obey(
    request: &mut Request,
    reply: &mut Reply,
    earlier: HeaderMap,
    rest: Option<Rest>,
) -> Result<Answer, Refusal> {
    if earlier.contains_key(header::CONTENT_TYPE)
        && let Some(own) = reply.headers.get_all(header::CONTENT_TYPE).iter().next_back().cloned()
    {
        reply.headers.insert(header::CONTENT_TYPE, own);
    }
    if !reply.headers.keys().any(is_accel) {
        return Ok(rest.into());
    }
    let Some(target) = reply.headers.remove(REDIRECT).filter(|target| !target.is_empty()) else {
        while let Some(name) = reply.headers.keys().find(|name| is_accel(name)).cloned() {
            reply.headers.remove(name);
        }
        return Ok(rest.into());
    };
    rest.map(|rest| tokio::task::spawn_local(discard(rest)));
    let own = std::mem::replace(reply, Reply { headers: earlier, ..Reply::default() }).headers;
    for name in KEPT {
        reply.headers.remove(&name);
        reply.headers.extend(own.get_all(&name).iter().map(|value| (name.clone(), value.clone())));
    }
    redirect(request, target.as_bytes()).map(|()| Answer::Redirected)
}

fn is_accel(name: &HeaderName) -> bool {
    name.as_str().starts_with("x-accel-")
}

fn redirect(request: &mut Request, target: &[u8]) -> Result<(), Refusal> {
    if target.starts_with(b"@") {
        request.named_route = Some(target.into());
        return Ok(());
    }
    let mut halves = target.splitn(2, |&byte| byte == b'?');
    let (path, query) = (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
    // Apps put names that clients chose after a folder, so as in nginx no `..` may lead out of it.
    let decoded: Vec<u8> = percent_encoding::percent_decode(path).collect();
    let climbs = decoded.split(|&byte| byte == b'/').any(|step| step == b"..");
    request.path = normalise_path(path).filter(|_| !climbs).ok_or(Refusal::NotFound)?;
    request.set_query(query);
    if request.head.method != Method::HEAD {
        request.head.method = Method::GET;
    }
    // The app has had the body, which may be more than the next route takes.
    request.drop_body();
    Ok(())
}

/// Lets the app end in its own time, so that its worker is kept.
async fn discard(mut rest: Rest) {
    let mut discarded = 0;
    while discarded < MAX_DISCARDED
        && let Some(Ok((part, false))) = rest.next().await
    {
        discarded += part.len();
    }
}
