//! Amplitude's SDKs: a batch of JSON, and a reply that they read the outcome from.

use hyper::StatusCode;
use serde_json::json;

use super::{Dialect, Endpoint, KeyPlaces, Question, Wrapping, set_json};
use crate::beacon::clock::Unit;
use crate::beacon::fields::Field;
use crate::beacon::fields::Place::{At, InCommon};
use crate::request::{Refusal, Reply};

pub static DIALECT: Dialect = Dialect {
    name: "amplitude",
    endpoints: &[Endpoint::events(&["/2/httpapi", "/batch"], summary)],
    wrapping: Wrapping::JSON.listed_in("events"),
    keys: KeyPlaces { names: &["api_key"], ..KeyPlaces::NONE },
    fields: &[
        (Field::Visitor, &[At("device_id"), At("user_id")]),
        (Field::Session, &[At("session_id")]),
        (Field::User, &[At("user_id")]),
        (Field::Id, &[At("insert_id")]),
        (Field::Name, &[At("event_type")]),
        (Field::Time, &[At("time")]),
        (Field::SentAt, &[InCommon("client_upload_time")]),
        (Field::Page, &[At("event_properties.[Amplitude] Page Location")]),
        (Field::Address, &[At("ip")]),
        (Field::Agent, &[At("user_agent")]),
    ],
    explain: Some(explain),
    unit: Unit::Milliseconds,
    ..Dialect::SDK
};

fn summary(Question { request, batch, .. }: &Question, reply: &mut Reply) {
    let summary = json!({
        "code": 200,
        "events_ingested": batch.events.len(),
        "payload_size_bytes": request.body.length(),
        "server_upload_time": request.time.as_millisecond(),
    });
    set_json(reply, summary.to_string());
}

/// The SDKs know a wrong key by this status and these words, and would retry after any others.
fn explain(refusal: Refusal, reply: &mut Reply) {
    let mut error = refusal.message().trim_end().to_owned();
    if refusal == Refusal::WrongKey {
        (reply.status, error) = (StatusCode::BAD_REQUEST, format!("Invalid API key: {error}"));
    }
    set_json(reply, json!({"code": reply.status.as_u16(), "error": error}).to_string());
}
