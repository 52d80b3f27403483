//! PostHog's SDKs: two generations of capture, and the config and the feature flags that they ask for.

use serde_json::{Map, json};

use super::{Dialect, Endpoint, KeyPlaces, Question, Wrapping, set_body, set_json};
use crate::beacon::fields::Place::{At, By, InCommon, InParams};
use crate::beacon::fields::{Field, Text};
use crate::beacon::paths::{self, Paths};
use crate::request::{Reply, authorization};
use crate::units::MIB;

pub static DIALECT: Dialect = Dialect {
    name: "posthog",
    endpoints: &[
        Endpoint::events(&["/e", "/i/v0/e", "/batch", "/capture"], |_, reply| set_json(reply, r#"{"status":1}"#)),
        Endpoint::events(&["/i/v1/analytics/events", "/i/v1/ai/events"], verdicts),
        // Older browser SDKs take their config from the reply about flags.
        Endpoint::settings(&["/flags", "/decide", "/array/*/config"], |_, reply| set_json(reply, CONFIG)),
        Endpoint::settings(&["/array/*/config.js"], config_script),
    ],
    wrapping: Wrapping::base64_in(&["data"]).listed_in("batch"),
    keys: KeyPlaces {
        names: &["api_key", "token", "$token"],
        last_resort: Some("properties.token"),
        header: Some(authorization::bearer_token),
        secret: None,
    },
    fields: &[
        (
            Field::Visitor,
            &[
                At("properties.$device_id"),
                At("properties.$anon_distinct_id"),
                At("distinct_id"),
                At("properties.distinct_id"),
            ],
        ),
        (Field::Session, &[At("properties.$session_id"), At("session_id")]),
        (
            Field::User,
            &[
                At("properties.$user_id"),
                By(&["distinct_id", "properties.distinct_id", "properties.$is_identified", "event"], once_identified),
            ],
        ),
        (Field::Cookieless, &[At("properties.$cookieless_mode")]),
        (Field::Address, &[At("properties.$ip"), At("properties.$set.$ip"), At("ip")]),
        (Field::Agent, &[At("properties.$raw_user_agent")]),
        (Field::Id, &[At("uuid")]),
        (Field::Name, &[At("event")]),
        (Field::Time, &[At("timestamp")]),
        (Field::Age, &[At("offset")]),
        (
            Field::SentAt,
            &[InCommon("sent_at"), InCommon("sentAt"), InCommon("created_at"), InParams("sent_at"), InParams("_")],
        ),
        (
            Field::TrustedTime,
            &[By(&["timestamp", "properties.$ignore_sent_at"], |v| v(1).filter(|flag| flag == "true").and(v(0)))],
        ),
        (Field::Page, &[At("properties.$current_url")]),
    ],
    // The Python SDK closes a batch once it has passed 5 MiB, and one event may have 10 MiB.
    max_body: 20 * MIB,
    explain: Some(|refusal, reply| {
        let description = refusal.message().trim_end();
        set_json(reply, json!({"error": refusal.label(), "error_description": description}).to_string());
    }),
    ..Dialect::SDK
};

/// Events are on and may be gzipped. What needs PostHog's own servers is off, and there are no flags.
const CONFIG: &str = concat!(
    r#"{"supportedCompression":["gzip","gzip-js"],"autocapture_opt_out":false,"sessionRecording":false,"#,
    r#""surveys":false,"heatmaps":false,"siteApps":[],"hasFeatureFlags":false,"flags":{},"featureFlags":{},"#,
    r#""featureFlagPayloads":{},"errorsWhileComputingFlags":false}"#
);

fn once_identified<'a>(value: &dyn Fn(usize) -> Text<'a>) -> Text<'a> {
    let is_identified = value(2).as_deref() == Some("true") || value(3).as_deref() == Some("$identify");
    is_identified.then(|| value(0).or_else(|| value(1)))?
}

fn config_script(question: &Question, reply: &mut Reply) {
    let (all, key) = ("window._POSTHOG_REMOTE_CONFIG", json!(question.key_in_path));
    let script = format!("({all}={all}||{{}})[{key}]={{config:{CONFIG},siteApps:[]}};");
    set_body(reply, "text/javascript; charset=utf-8", script);
}

/// A request's records are committed together, so every event of a 200 is `ok`.
fn verdicts(Question { batch, .. }: &Question, reply: &mut Reply) {
    let (mut ids, mut results) = (Paths::default(), Map::new());
    ids.add(["uuid"]);
    for event in &batch.events {
        ids.find(&batch.text, &event.json, |_, id| {
            results.extend(paths::text(batch.slice(&id.value)).map(|id| (id.into_owned(), json!({"result": "ok"}))));
        });
    }
    set_json(reply, json!({"results": results}).to_string());
}
