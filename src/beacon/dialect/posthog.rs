//! PostHog's SDKs: two generations of capture, and the config and the feature flags that they ask for.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use super::{Dialect, Endpoint, Payload, Question, Scheme, first_field, set_body, set_json, surrounds_key};
use crate::beacon::{Batch, Event, fields};
use crate::request::Reply;

pub static DIALECT: Dialect = Dialect {
    name: "posthog",
    claim,
    payload: Payload::Field(&["data"]),
    list_key: Some("batch"),
    key_names: &["api_key", "token", "$token"],
    key_property: Some("token"),
    key_scheme: Some(Scheme::Bearer),
    visitor,
    is_cookieless: true,
    answer,
    explain: Some(|code, message| json!({"error": code, "error_description": message})),
};

/// Events are on and may be gzipped. What needs PostHog's own servers is off, and there are no flags.
const CONFIG: &str = concat!(
    r#"{"supportedCompression":["gzip","gzip-js"],"autocapture_opt_out":false,"sessionRecording":false,"#,
    r#""surveys":false,"heatmaps":false,"siteApps":[],"hasFeatureFlags":false,"flags":{},"featureFlags":{},"#,
    r#""featureFlagPayloads":{},"errorsWhileComputingFlags":false}"#
);

fn claim(path: &[u8]) -> Option<Endpoint> {
    match path {
        b"/e" | b"/i/v0/e" | b"/batch" | b"/capture" => Some(Endpoint::Events),
        b"/i/v1/analytics/events" | b"/i/v1/ai/events" => Some(Endpoint::Verdicts),
        b"/flags" | b"/decide" => Some(Endpoint::Flags),
        _ if surrounds_key(path, "/array/", "/config") => Some(Endpoint::Settings),
        _ => surrounds_key(path, "/array/", "/config.js").then_some(Endpoint::SettingsScript),
    }
}

fn visitor<'a>(event: &Event, text: &'a [u8]) -> Option<Cow<'a, str>> {
    let in_properties = || fields::field_text(fields::field(&text[event.json.clone()], "properties")?, "distinct_id");
    // In its cookieless mode, the browser SDK gives every visitor this name.
    first_field(event, text, &["distinct_id"]).or_else(in_properties).filter(|id| id != "$posthog_cookieless")
}

fn answer(question: &Question, reply: &mut Reply) {
    match question.endpoint {
        Endpoint::Events => set_json(reply, r#"{"status":1}"#),
        Endpoint::Verdicts => set_json(reply, json!({"results": verdicts(question.batch)}).to_string()),
        // Older browser SDKs take their config from the reply about flags.
        Endpoint::Flags | Endpoint::Settings => set_json(reply, CONFIG),
        Endpoint::SettingsScript => {
            let (all, key) = ("window._POSTHOG_REMOTE_CONFIG", json!(question.key));
            let script = format!("({all}={all}||{{}})[{key}]={{config:{CONFIG},siteApps:[]}};");
            set_body(reply, "text/javascript; charset=utf-8", script);
        }
    }
}

/// A request's records are committed together, so every event of a 200 is `ok`.
fn verdicts(batch: &Batch) -> Map<String, Value> {
    let ids = batch.events.iter().filter_map(|event| fields::field_text(batch.slice(&event.json), "uuid"));
    ids.map(|id| (id.into_owned(), json!({"result": "ok"}))).collect()
}
