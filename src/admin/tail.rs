//! `/tail`: records and refusals as they happen, one JSON object per line.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use super::{Response, TEXT, whole};
use crate::request::{form, percent};
use crate::tail::{Filter, Kind, View};

/// An empty line this often shows whether the viewer is still there.
const HEARTBEAT: Duration = Duration::from_secs(2);

pub fn answer(query: &str) -> Response {
    let (filter, recent) = match parse(query) {
        Ok(asked) => asked,
        Err(message) => return whole(StatusCode::BAD_REQUEST, TEXT, message + "\n"),
    };
    let Some(view) = View::open(filter, recent) else {
        return whole(StatusCode::SERVICE_UNAVAILABLE, TEXT, "There are too many viewers of the tail.\n");
    };
    let frames = stream::unfold(view, async |mut view| Some((Ok(Frame::data(next_lines(&mut view).await)), view)));
    whole(StatusCode::OK, "application/x-ndjson", "").map(|_| StreamBody::new(frames).boxed_unsync())
}

fn parse(query: &str) -> Result<(Filter, usize), String> {
    let (mut filter, mut recent) = (Filter::default(), 0);
    for (name, value) in form::fields(query.as_bytes()) {
        let value = String::from_utf8_lossy(&percent::decode(value)).into_owned();
        match name {
            b"kind" => filter
                .kinds
                .push(Kind::deserialize(StrDeserializer::<Error>::new(&value)).map_err(|e| format!("kind: {e}"))?),
            b"topic" => filter.topics.push(value),
            b"text" => filter.text = value,
            b"recent" => recent = value.parse().map_err(|error| format!("recent: {error}"))?,
            _ => return Err("the parameters are kind, topic, text and recent".into()),
        }
    }
    Ok((filter, recent))
}

async fn next_lines(view: &mut View) -> Bytes {
    let (mut items, mut lines) = (Vec::new(), Vec::new());
    let _ = tokio::time::timeout(HEARTBEAT, view.items.recv_many(&mut items, 64)).await;
    for item in &items {
        serde_json::to_writer(&mut lines, &**item).expect("a Vec takes any write");
        lines.push(b'\n');
    }
    match view.take_skipped() {
        0 => lines.extend(items.is_empty().then_some(b'\n')),
        count => lines.extend(format!("{{\"skipped\":{count}}}\n").bytes()),
    }
    lines.into()
}
