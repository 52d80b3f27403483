//! Sensors Analytics' SDKs: base64 of JSON, often gzipped first, in a form or in the query of a pixel.

use super::{Dialect, Endpoint, KeyPlaces, Wrapping, set_text_or_gif};
use crate::beacon::clock::Unit;
use crate::beacon::fields::Place::{At, By};
use crate::beacon::fields::{Field, Text};

pub static DIALECT: Dialect = Dialect {
    name: "sensors",
    endpoints: &[Endpoint::events(&["/sa", "/sa.gif"], |question, reply| set_text_or_gif(question, reply, ""))],
    wrapping: Wrapping::base64_in(&["data", "data_list"]),
    keys: KeyPlaces { names: &["token"], ..KeyPlaces::NONE },
    fields: &[
        (Field::Visitor, &[At("anonymous_id"), At("original_id"), At("distinct_id")]),
        (Field::Session, &[At("properties.$event_session_id")]),
        (Field::User, &[At("login_id"), By(&["distinct_id", "properties.$is_login_id", "type"], once_logged_in)]),
        (Field::Address, &[At("properties.$ip")]),
        (Field::Agent, &[At("properties.$user_agent")]),
        // By itself it is a random number of few digits.
        (Field::Id, &[By(&["_track_id", "distinct_id", "time"], |v| Some([v(0)?, v(1)?, v(2)?].join("-").into()))]),
        (Field::Name, &[At("event"), At("type")]),
        (Field::Time, &[At("time")]),
        (Field::SentAt, &[At("_flush_time")]),
        (Field::Page, &[At("properties.$url")]),
    ],
    unit: Unit::Milliseconds,
    ..Dialect::SDK
};

fn once_logged_in<'a>(value: &dyn Fn(usize) -> Text<'a>) -> Text<'a> {
    value(0).filter(|_| value(1).as_deref() == Some("true") || value(2).as_deref() == Some("track_signup"))
}
