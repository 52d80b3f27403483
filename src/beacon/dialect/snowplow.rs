//! Snowplow's trackers: a batch by POST, or one event as the query of a pixel.

use super::{BareQuery, Dialect, Endpoint, KeyPlaces, Wrapping, set_text_or_gif};
use crate::beacon::Field;

pub static DIALECT: Dialect = Dialect {
    name: "snowplow",
    endpoints: &[Endpoint {
        paths: &["/i", "/com.snowplowanalytics.snowplow/tp2"],
        has_events: true,
        answer: |question, reply| set_text_or_gif(question, reply, "ok"),
    }],
    wrapping: Wrapping { list: Some("data"), bare_query: BareQuery::Event, ..Wrapping::JSON },
    keys: KeyPlaces::NONE,
    // The network user id stands in for the collector's cookie. Then come the device's id and the user's.
    fields: &[(Field::Visitor, &["tnuid", "duid", "uid"])],
    is_cookieless: false,
    explain: None,
};
