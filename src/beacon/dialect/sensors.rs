//! Sensors Analytics' SDKs: base64 of JSON, often gzipped first, in a form or in the query of a pixel.

use super::{Dialect, Endpoint, KeyPlaces, Wrapping, set_text_or_gif};
use crate::beacon::Field;

pub static DIALECT: Dialect = Dialect {
    name: "sensors",
    endpoints: &[Endpoint {
        paths: &["/sa", "/sa.gif"],
        has_events: true,
        answer: |question, reply| set_text_or_gif(question, reply, ""),
    }],
    wrapping: Wrapping::base64_in(&["data", "data_list"], None),
    keys: KeyPlaces { names: &["token"], ..KeyPlaces::NONE },
    fields: &[(Field::Visitor, &["distinct_id"])],
    is_cookieless: true,
    explain: None,
};
