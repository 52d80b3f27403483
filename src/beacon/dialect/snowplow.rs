//! Snowplow's trackers: a batch by POST, or one event as the query of a pixel.

use super::{Dialect, Endpoint, Payload, Question, first_field, set_body};
use crate::request::Reply;

pub static DIALECT: Dialect = Dialect {
    name: "snowplow",
    claim: |path| matches!(path, b"/i" | b"/com.snowplowanalytics.snowplow/tp2").then_some(Endpoint::Events),
    payload: Payload::Query,
    list_key: Some("data"),
    key_names: &[],
    key_property: None,
    key_scheme: None,
    // The network user id stands in for the collector's cookie. Then come the device's id and the user's.
    visitor: |event, text| first_field(event, text, &["tnuid", "duid", "uid"]),
    is_cookieless: false,
    answer,
    explain: None,
};

fn answer(question: &Question, reply: &mut Reply) {
    if question.is_post { set_body(reply, "text/plain; charset=utf-8", "ok") } else { reply.set_gif() }
}
