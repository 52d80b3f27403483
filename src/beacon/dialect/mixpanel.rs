//! Mixpanel's SDKs: events and profile updates, as JSON or its base64, in the field `data`.

use serde_json::{Value, json};

use super::{Dialect, Endpoint, KeyPlaces, Question, Wrapping, set_body, set_json};
use crate::beacon::fields::Field;
use crate::beacon::fields::Place::{At, InParams};
use crate::request::{Reply, authorization};

pub static DIALECT: Dialect = Dialect {
    name: "mixpanel",
    endpoints: &[Endpoint::events(&["/track", "/engage", "/groups", "/import"], answer)],
    wrapping: Wrapping::base64_in(&["data"]),
    keys: KeyPlaces {
        names: &["$token", "token"],
        last_resort: Some("properties.token"),
        header: Some(authorization::basic_user),
        secret: Some("api_key"),
    },
    fields: &[
        (
            Field::Visitor,
            &[At("properties.$device_id"), At("properties.distinct_id"), At("$device_id"), At("$distinct_id")],
        ),
        (Field::User, &[At("properties.$user_id"), At("$user_id")]),
        (Field::Id, &[At("properties.$insert_id")]),
        (Field::Name, &[At("event")]),
        (Field::Time, &[At("properties.time"), At("$time")]),
        // The browser SDK puts its clock there to defeat caches.
        (Field::SentAt, &[InParams("_")]),
        (Field::Page, &[At("properties.$current_url")]),
        (Field::Address, &[At("properties.ip"), At("properties.$ip"), At("$ip")]),
    ],
    explain: Some(|refusal, reply| {
        set_json(reply, json!({"status": 0, "error": refusal.message().trim_end()}).to_string());
    }),
    ..Dialect::SDK
};

fn answer(Question { batch, .. }: &Question, reply: &mut Reply) {
    let params: Value = serde_json::from_slice(batch.slice(&batch.params)).unwrap_or_default();
    if params["img"] == "1" {
        reply.set_gif();
    } else if params["verbose"] == "1" {
        set_json(reply, r#"{"status":1,"error":null}"#);
    } else {
        set_body(reply, "text/plain; charset=utf-8", "1");
    }
}
