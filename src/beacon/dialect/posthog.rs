//! PostHog's SDKs: two generations of capture, and the config and the feature flags that they ask for.

use serde_json::{Map, json};

use super::{Dialect, Endpoint, KeyPlaces, Question, Wrapping, set_body, set_json};
use crate::beacon::Field;
use crate::beacon::paths::{self, Paths};
use crate::request::{Reply, authorization};

pub static DIALECT: Dialect = Dialect {
    name: "posthog",
    endpoints: &[
        Endpoint {
            paths: &["/e", "/i/v0/e", "/batch", "/capture"],
            has_events: true,
            answer: |_, reply| set_json(reply, r#"{"status":1}"#),
        },
        Endpoint { paths: &["/i/v1/analytics/events", "/i/v1/ai/events"], has_events: true, answer: verdicts },
        // Older browser SDKs take their config from the reply about flags.
        Endpoint {
            paths: &["/flags", "/decide", "/array/*/config"],
            has_events: false,
            answer: |_, reply| set_json(reply, CONFIG),
        },
        Endpoint { paths: &["/array/*/config.js"], has_events: false, answer: config_script },
    ],
    wrapping: Wrapping::base64_in(&["data"], Some("batch")),
    keys: KeyPlaces {
        names: &["api_key", "token", "$token"],
        last_resort: Some("properties.token"),
        header: Some(authorization::bearer_token),
    },
    fields: &[(Field::Visitor, &["distinct_id", "properties.distinct_id"])],
    is_cookieless: true,
    explain: Some(|refusal| json!({"error": refusal.label(), "error_description": refusal.message().trim_end()})),
};

/// Events are on and may be gzipped. What needs PostHog's own servers is off, and there are no flags.
const CONFIG: &str = concat!(
    r#"{"supportedCompression":["gzip","gzip-js"],"autocapture_opt_out":false,"sessionRecording":false,"#,
    r#""surveys":false,"heatmaps":false,"siteApps":[],"hasFeatureFlags":false,"flags":{},"featureFlags":{},"#,
    r#""featureFlagPayloads":{},"errorsWhileComputingFlags":false}"#
);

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
