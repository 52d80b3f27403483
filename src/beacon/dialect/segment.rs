//! Segment's and RudderStack's SDKs: batches from servers, single events from browsers, pixels from mail, and the
//! settings that a browser or an app needs first.

use hyper::header::HOST;
use serde_json::json;

use super::{Dialect, Endpoint, Fieldless, KeyPlaces, Question, Wrapping, set_json};
use crate::beacon::fields::Place::{At, By, InCommon};
use crate::beacon::fields::{Field, Text};
use crate::request::{Reply, authorization, encode_path};

pub static DIALECT: Dialect = Dialect {
    name: "segment",
    endpoints: &[
        Endpoint::events(EVENT_PATHS, |_, reply| set_json(reply, r#"{"success":true}"#)),
        Endpoint {
            wrapping: Some(Wrapping { fieldless: Fieldless::Event, ..Wrapping::base64_in(&["data"]) }),
            ..Endpoint::events(PIXEL_PATHS, |_, reply| reply.set_gif())
        },
        Endpoint::settings(&["/v1/projects/*/settings"], settings),
        Endpoint::settings(&["/sourceConfig"], |_, reply| set_json(reply, SOURCE_CONFIG)),
    ],
    wrapping: Wrapping::JSON.listed_in("batch"),
    keys: KeyPlaces { names: &["writeKey"], header: Some(authorization::basic_user), ..KeyPlaces::NONE },
    fields: &[
        (Field::Visitor, &[At("anonymousId"), At("userId")]),
        (Field::Session, &[At("context.sessionId")]),
        (Field::User, &[At("userId")]),
        (Field::Address, &[At("context.ip"), At("request_ip")]),
        (Field::Agent, &[At("context.userAgent")]),
        (Field::Id, &[At("messageId")]),
        (Field::Name, &[By(&["type"], |value| value(0).filter(|kind| kind != "track")), At("event")]),
        (Field::Time, &[At("timestamp"), At("originalTimestamp")]),
        (Field::SentAt, &[InCommon("sentAt"), At("sentAt")]),
        (Field::TrustedTime, &[By(&["timestamp", "context.library.name"], if_stamped_early)]),
        (Field::Page, &[At("context.page.url"), At("properties.url")]),
    ],
    explain: Some(|refusal, reply| {
        let message = refusal.message().trim_end();
        set_json(reply, json!({"success": false, "code": refusal.label(), "message": message}).to_string());
    }),
    ..Dialect::SDK
};

/// These SDKs write `sentAt` when they close a batch's file, which may be days before they send it.
fn if_stamped_early<'a>(value: &dyn Fn(usize) -> Text<'a>) -> Text<'a> {
    value(1).filter(|library| library == "analytics-kotlin" || library == "analytics-swift").and_then(|_| value(0))
}

/// The browser SDK sends only the first letter.
#[rustfmt::skip]
const EVENT_PATHS: &[&str] = &[
    "/v1/batch", "/v1/import", "/v1/track", "/v1/page", "/v1/screen", "/v1/identify", "/v1/group", "/v1/alias",
    "/v1/b", "/v1/t", "/v1/p", "/v1/s", "/v1/i", "/v1/g", "/v1/a", "/beacon/v1/batch",
];

const PIXEL_PATHS: &[&str] = &[
    "/v1/pixel/track",
    "/v1/pixel/page",
    "/v1/pixel/screen",
    "/v1/pixel/identify",
    "/v1/pixel/group",
    "/v1/pixel/alias",
];

/// What RudderStack's SDKs need to start: a source that is on, with nothing for them to load.
const SOURCE_CONFIG: &str = concat!(
    r#"{"source":{"id":"beacongate","name":"beacongate","workspaceId":"beacongate","enabled":true,"config":{},"#,
    r#""destinations":[]}}"#
);

/// Without `apiHost` the SDK sends its events to Segment, and without a rate of 0 its own metrics.
fn settings(Question { request, key_in_path, prefix, .. }: &Question, reply: &mut Reply) {
    let host = request.head.uri.authority().map_or(request.header(HOST), |host| host.as_str().as_bytes());
    let api_host = format!("{}{}/v1", String::from_utf8_lossy(host), encode_path(prefix));
    let own = json!({"apiKey": key_in_path, "apiHost": api_host, "protocol": request.scheme()});
    set_json(reply, json!({"integrations": {"Segment.io": own}, "metrics": {"sampleRate": 0}}).to_string());
}
