//! Sensors Analytics' SDKs: base64 of JSON, often gzipped first, in a form or in the query of a pixel.

use super::{Dialect, Endpoint, Payload, Question, first_field, set_body};
use crate::request::Reply;

pub static DIALECT: Dialect = Dialect {
    name: "sensors",
    claim: |path| matches!(path, b"/sa" | b"/sa.gif").then_some(Endpoint::Events),
    payload: Payload::Field(&["data", "data_list"]),
    list_key: None,
    key_names: &["token"],
    key_property: None,
    key_scheme: None,
    visitor: |event, text| first_field(event, text, &["distinct_id"]),
    is_cookieless: true,
    answer,
    explain: None,
};

fn answer(question: &Question, reply: &mut Reply) {
    if question.is_post { set_body(reply, "text/plain; charset=utf-8", "") } else { reply.set_gif() }
}
