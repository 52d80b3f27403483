//! Snowplow's trackers: a batch by POST, or one event as the query of a pixel or a link.

use serde_json::Value;

use super::{Dialect, Endpoint, Fieldless, KeyPlaces, Purpose, Wrapping, set_text_or_gif};
use crate::beacon::clock::Unit;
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
        (Field::Agent, &[At("ua")]),
        (Field::Id, &[At("eid")]),
        (Field::Name, &[By(&["e", "se_ac", "ue_pr", "ue_px"], name)]),
        (Field::Time, &[At("dtm")]),
        (Field::SentAt, &[At("stm")]),
        (Field::TrustedTime, &[At("ttm")]),
        (Field::Page, &[At("url")]),
    ],
    unit: Unit::Milliseconds,
    ..Dialect::SDK
};

/// JSON as a string, and as base64.
const CONTEXTS: &[&str] = &["co", "cx"];

/// A member of the context in which apps keep their device's id and their session.
fn in_session<'a>(contexts: &dyn Fn(usize) -> Text<'a>, member: &str) -> Text<'a> {
    const SCHEMA: &str = "iglu:com.snowplowanalytics.snowplow/client_session/";
    let contexts = inner_json(contexts(0), || contexts(1))?;
    let is_session = |context: &&Value| context["schema"].as_str().is_some_and(|schema| schema.starts_with(SCHEMA));
    Some(contexts["data"].as_array()?.iter().find(is_session)?["data"][member].as_str()?.to_owned().into())
}

fn inner_json<'a>(plain: Text, base64: impl Fn() -> Text<'a>) -> Option<Value> {
    let json = plain.map(|json| json.into_owned().into_bytes()).or_else(|| from_base64(base64()?.as_bytes()))?;
    serde_json::from_slice(&json).ok()
}

/// A structured event is named by its action, and a self-describing one by `iglu:VENDOR/NAME/…`.
fn name<'a>(value: &dyn Fn(usize) -> Text<'a>) -> Text<'a> {
    let described =
        || Some(inner_json(value(2), || value(3))?["data"]["schema"].as_str()?.split('/').nth(1)?.to_owned());
    let code = value(0)?;
    Some(match &*code {
        "pv" => "page_view".into(),
        "pp" => "page_ping".into(),
        "tr" => "transaction".into(),
        "ti" => "transaction_item".into(),
        "se" => value(1).unwrap_or("struct".into()),
        "ue" => described().map_or("unstruct".into(), Into::into),
        _ => code,
    })
}
