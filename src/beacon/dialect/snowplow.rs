//! Snowplow's trackers: a batch by POST, or one event as the query of a pixel or a link.

use serde_json::Value;

use super::{Dialect, Endpoint, Fieldless, KeyPlaces, Purpose, SDK_MAX_BODY, Wrapping, set_text_or_gif};
use crate::beacon::fields::Place::{At, By};
use crate::beacon::fields::{Field, Text};
use crate::beacon::payload::from_base64;

pub static DIALECT: Dialect = Dialect {
    name: "snowplow",
    endpoints: &[
        Endpoint::events(&["/i", "/ice.png", "/com.snowplowanalytics.snowplow/tp2"], |question, reply| {
            set_text_or_gif(question, reply, "ok");
        }),
        Endpoint { purpose: Purpose::Link("u"), ..Endpoint::events(&["/r/tp2"], |_, _| {}) },
    ],
    wrapping: Wrapping { fieldless: Fieldless::Event, ..Wrapping::JSON.listed_in("data") },
    keys: KeyPlaces::NONE,
    fields: &[
        // The network user id stands in for the collector's cookie. Then come the device's id and the user's.
        (Field::Visitor, &[At("tnuid"), At("nuid"), At("duid"), By(CONTEXTS, |c| in_session(c, "userId")), At("uid")]),
        (Field::Session, &[At("sid"), By(CONTEXTS, |c| in_session(c, "sessionId"))]),
        (Field::User, &[At("uid")]),
        (Field::Address, &[At("ip")]),
    ],
    max_body: SDK_MAX_BODY,
    needs_sessions: false,
    explain: None,
};

/// JSON as a string, and as base64.
const CONTEXTS: &[&str] = &["co", "cx"];

/// A member of the context in which apps keep their device's id and their session.
fn in_session<'a>(contexts: &dyn Fn(usize) -> Text<'a>, member: &str) -> Text<'a> {
    const SCHEMA: &str = "iglu:com.snowplowanalytics.snowplow/client_session/";
    let json =
        contexts(0).map(|json| json.into_owned().into_bytes()).or_else(|| from_base64(contexts(1)?.as_bytes()))?;
    let contexts: Value = serde_json::from_slice(&json).ok()?;
    let is_session = |context: &&Value| context["schema"].as_str().is_some_and(|schema| schema.starts_with(SCHEMA));
    Some(contexts["data"].as_array()?.iter().find(is_session)?["data"][member].as_str()?.to_owned().into())
}
