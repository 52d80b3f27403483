//! Segment's SDKs: batches from servers, single events from browsers, and the settings that a browser needs first.

use serde_json::json;

use super::{Dialect, Endpoint, Payload, Question, Scheme, first_field, set_json, surrounds_key};
use crate::request::Reply;

pub static DIALECT: Dialect = Dialect {
    name: "segment",
    claim,
    payload: Payload::Nowhere,
    list_key: Some("batch"),
    key_names: &["writeKey"],
    key_property: None,
    key_scheme: Some(Scheme::BasicUser),
    visitor: |event, text| first_field(event, text, &["anonymousId", "userId"]),
    is_cookieless: true,
    answer,
    explain: Some(|code, message| json!({"success": false, "code": code, "message": message})),
};

fn claim(path: &[u8]) -> Option<Endpoint> {
    match path.strip_prefix(b"/v1/")? {
        b"batch" | b"import" | b"track" | b"page" | b"screen" | b"identify" | b"group" | b"alias" => {
            Some(Endpoint::Events)
        }
        // The browser SDK sends only the first letter.
        b"b" | b"t" | b"p" | b"s" | b"i" | b"g" | b"a" => Some(Endpoint::Events),
        other => surrounds_key(other, "projects/", "/settings").then_some(Endpoint::Settings),
    }
}

fn answer(question: &Question, reply: &mut Reply) {
    if question.endpoint.has_events() {
        return set_json(reply, r#"{"success":true}"#);
    }
    // Without `apiHost` the SDK sends its events to Segment, and without a rate of 0 its own metrics.
    let own = json!({"apiKey": question.key, "apiHost": format!("{}/v1", question.base), "protocol": question.scheme});
    set_json(reply, json!({"integrations": {"Segment.io": own}, "metrics": {"sampleRate": 0}}).to_string());
}
