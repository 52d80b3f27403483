//! Mixpanel's SDKs: events and profile updates, as JSON or its base64, in the field `data`.

use serde_json::{Value, json};

use super::{Dialect, Endpoint, KeyPlaces, Question, Wrapping, set_body, set_json};
use crate::beacon::fields::Place::{At, By, InParams};
use crate::beacon::fields::{Field, Text};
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
            &[
                At("properties.$device_id"),
                By(&["properties.distinct_id"], of_device),
                At("$device_id"),
                By(&["$distinct_id"], of_device),
            ],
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

/// Before a login it is the device's id with this in front.
fn of_device<'a>(distinct_id: &dyn Fn(usize) -> Text<'a>) -> Text<'a> {
    distinct_id(0).map(|id| id.strip_prefix("$device:").map(String::from).map_or(id, Into::into))
}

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
