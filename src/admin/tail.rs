//! `/tail`: records and refusals as they happen, one JSON object per line.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use super::{Response, TEXT, whole};
use crate::request::{form, percent};
use crate::tail::{Filter, Item, Kind, Unopened, View};

/// An empty line this often shows whether the viewer is still there.
const HEARTBEAT: Duration = Duration::from_secs(2);
const LINES: &str = "application/x-ndjson";
/// Tells a named viewer that this does not go on from an earlier request.
const OPENED: &[u8] = b"{\"opened\":true}\n";

#[derive(Default)]
struct Query {
    filter: Filter,
    recent: usize,
    viewer: Option<String>,
    /// The reply ends with what is queued. A browser has only six connections to a host, so no tab may keep one.
    is_once: bool,
}

/// Parks the view when its stream ends.
struct Following(Option<View>);

impl Drop for Following {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(View::park);
    }
}

pub fn answer(query: &str) -> Response {
    respond(query).unwrap_or_else(|error| {
        let status = match error {
            Unopened::Crowded => StatusCode::SERVICE_UNAVAILABLE,
            Unopened::Invalid(_) => StatusCode::BAD_REQUEST,
        };
        whole(status, TEXT, format!("{error}\n"))
    })
}

fn respond(query: &str) -> Result<Response, Unopened> {
    let Query { filter, recent, viewer, is_once } = parse(query).map_err(Unopened::Invalid)?;
    let resumed = viewer.as_deref().and_then(|name| View::resume(name, &filter));
    let opening = if viewer.is_some() && resumed.is_none() { OPENED } else { b"" };
    let mut view = resumed.map_or_else(|| View::open(viewer, filter, recent), Ok)?;
    let first = Bytes::from([opening, &lines(&view.take_queued(), &view)].concat());
    if is_once {
        view.park();
        return Ok(whole(StatusCode::OK, LINES, first));
    }
    let rest = stream::unfold(Following(Some(view)), async |mut following| {
        Some((next_lines(following.0.as_mut()?).await, following))
    });
    let frames = stream::iter([first]).chain(rest).map(|lines| Ok(Frame::data(lines)));
    Ok(whole(StatusCode::OK, LINES, "").map(|_| StreamBody::new(frames).boxed_unsync()))
}

fn parse(text: &str) -> Result<Query, String> {
    let mut query = Query::default();
    for (name, value) in form::fields(text.as_bytes()) {
        let value = String::from_utf8_lossy(&percent::decode(value)).into_owned();
        match name {
            b"kind" => {
                let kind = Kind::deserialize(StrDeserializer::<Error>::new(&value));
                query.filter.kinds.push(kind.map_err(|error| format!("kind: {error}"))?);
            }
            b"topic" => query.filter.topics.push(value),
            b"text" => query.filter.text = value,
            b"recent" => query.recent = value.parse().map_err(|error| format!("recent: {error}"))?,
            b"viewer" => query.viewer = Some(value),
            b"once" => query.is_once = value.parse().map_err(|error| format!("once: {error}"))?,
            _ => return Err("the parameters are kind, topic, text, recent, viewer and once".into()),
        }
    }
    Ok(query)
}

async fn next_lines(view: &mut View) -> Bytes {
    let mut items = Vec::new();
    let _ = tokio::time::timeout(HEARTBEAT, view.items.recv_many(&mut items, 64)).await;
    let lines = lines(&items, view);
    if lines.is_empty() { "\n".into() } else { lines.into() }
}

fn lines(items: &[Arc<Item>], view: &View) -> Vec<u8> {
    let mut lines = Vec::new();
    for item in items {
        serde_json::to_writer(&mut lines, &**item).expect("a Vec takes any write");
        lines.push(b'\n');
    }
    if let count @ 1.. = view.take_skipped() {
        lines.extend(format!("{{\"skipped\":{count}}}\n").bytes());
    }
    lines
}
