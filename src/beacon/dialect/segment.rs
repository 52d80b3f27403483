//! Segment's SDKs: batches from servers, single events from browsers, and the settings that a browser needs first.

use hyper::header::HOST;
use serde_json::json;

use super::{Dialect, Endpoint, KeyPlaces, Question, Wrapping, set_json};
use crate::beacon::Field;
use crate::request::{Reply, authorization, encode_path};

pub static DIALECT: Dialect = Dialect {
    name: "segment",
    endpoints: &[
        Endpoint { paths: EVENT_PATHS, has_events: true, answer: |_, reply| set_json(reply, r#"{"success":true}"#) },
        Endpoint { paths: &["/v1/projects/*/settings"], has_events: false, answer: settings },
    ],
    wrapping: Wrapping { list: Some("batch"), ..Wrapping::JSON },
    keys: KeyPlaces { names: &["writeKey"], last_resort: None, header: Some(authorization::basic_user) },
    fields: &[(Field::Visitor, &["anonymousId", "userId"])],
    is_cookieless: true,
    explain: Some(
        |refusal| json!({"success": false, "code": refusal.label(), "message": refusal.message().trim_end()}),
    ),
};

/// The browser SDK sends only the first letter.
#[rustfmt::skip]
const EVENT_PATHS: &[&str] = &[
    "/v1/batch", "/v1/import", "/v1/track", "/v1/page", "/v1/screen", "/v1/identify", "/v1/group", "/v1/alias",
    "/v1/b", "/v1/t", "/v1/p", "/v1/s", "/v1/i", "/v1/g", "/v1/a",
];

/// Without `apiHost` the SDK sends its events to Segment, and without a rate of 0 its own metrics.
fn settings(Question { request, key_in_path, prefix, .. }: &Question, reply: &mut Reply) {
    let host = request.head.uri.authority().map_or(request.header(HOST), |host| host.as_str().as_bytes());
    let api_host = format!("{}{}/v1", String::from_utf8_lossy(host), encode_path(prefix));
    let own = json!({"apiKey": key_in_path, "apiHost": api_host, "protocol": request.scheme()});
    set_json(reply, json!({"integrations": {"Segment.io": own}, "metrics": {"sampleRate": 0}}).to_string());
}
