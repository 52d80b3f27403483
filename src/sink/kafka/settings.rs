//! `type = "kafka"`, and the librdkafka properties that it comes to.

use std::collections::BTreeMap;
use std::path::Path;

use rdkafka::ClientConfig;
use rdkafka::config::NativeClientConfig;
use rdkafka::error::KafkaError;
use serde::Deserialize;
use toml::Value;

use super::partitions::Partitioner;
use crate::units::{self, Invalid};

/// A default applies unless the user sets it, under either of its names.
const DEFAULTS: &[(&[&str], &str)] = &[
    (&["client.id"], "beacongate"),
    (&["enable.idempotence"], "true"),
    (&["acks", "request.required.acks"], "all"),
    (&["compression.codec", "compression.type"], "snappy"),
    // Partitions as Java's producer does, which librdkafka's default does not.
    (&["partitioner"], "murmur2_random"),
    // The journal decides how long a record waits.
    (&["message.timeout.ms", "delivery.timeout.ms"], "0"),
    // A missing topic's records hold up the cursor, and take up the window, for this long.
    (&["topic.metadata.propagation.max.ms"], "5000"),
    // A missing topic is looked for again this often.
    (&["topic.metadata.refresh.interval.ms"], "30000"),
    (&["reconnect.backoff.max.ms"], "2000"),
];

/// librdkafka has OAUTHBEARER too, but this build has nothing that fetches a token for it.
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "units::one_or_list")]
    brokers: Vec<String>,
    #[serde(default)]
    properties: BTreeMap<String, Value>,
}

/// Properties that librdkafka has accepted.
#[derive(Clone)]
pub struct Properties {
    pub client: ClientConfig,
    pub max_message: usize,
    pub partitioner: Partitioner,
}

impl Settings {
    pub fn resolve(self, folder: &Path) -> Result<Properties, Invalid> {
        Invalid::unless(self.brokers.iter().any(|broker| !broker.trim().is_empty()), "brokers", "names no broker")?;
        let mut client = ClientConfig::new();
        client.set("bootstrap.servers", self.brokers.join(","));
        for (name, text) in units::flatten(&self.properties).map_err(|invalid| invalid.under("properties"))? {
            let key = format!("properties.{name}");
            let hides_reports = ["delivery.report.only.error", "transactional.id"].contains(&name.as_str());
            Invalid::unless(!hides_reports, &key, "cannot be used: the cursor moves on each record's delivery report")?;
            let is_mock = name.starts_with("test.mock.");
            Invalid::unless(!is_mock, &key, "cannot be used: records would go to a mock cluster, and be lost")?;
            let is_path = name.starts_with("ssl.") && name.ends_with(".location") && text != "probe";
            client.set(name, if is_path { folder.join(text).to_string_lossy().into() } else { text });
        }
        for (names, value) in DEFAULTS {
            if names.iter().all(|name| client.get(name).is_none()) {
                client.set(names[0], *value);
            }
        }
        // The built-in OpenSSL does not know where this system keeps its certificates.
        if client.get("ssl.ca.location").or(client.get("ssl.ca.pem")).is_none() {
            client.set("ssl.ca.location", "probe");
        }

        let native = client.create_native_config().map_err(|error| match error {
            // Its full text would show the value, which may be a password.
            KafkaError::ClientConfig(_, description, name, _) => {
                Invalid::new(format!("properties.{name}"), description)
            }
            error => Invalid::new("properties", error),
        })?;
        check_security(&client, &native)?;
        let max_message = native.get("message.max.bytes").ok().and_then(|size| size.parse().ok());
        let max_message = max_message.ok_or_else(|| Invalid::new("properties", "message.max.bytes is unknown"))?;
        let partitioner = Partitioner::named(client.get("partitioner").unwrap_or_default());

        // Settings that contradict each other show only when a producer is made. Without brokers it connects nowhere.
        let mut trial = client.clone();
        trial.remove("bootstrap.servers").remove("metadata.broker.list");
        trial.create::<rdkafka::producer::BaseProducer>().map_err(|error| Invalid::new("properties", error))?;
        Ok(Properties { client, max_message, partitioner })
    }
}

/// Refuses what librdkafka accepts, and then never connects with.
fn check_security(client: &ClientConfig, native: &NativeClientConfig) -> Result<(), Invalid> {
    let get = |name| native.get(name).map_err(|error| Invalid::new("properties", error));
    let (protocol, mechanism) = (get("security.protocol")?, get("sasl.mechanisms")?);
    if protocol.starts_with("sasl") && !MECHANISMS.contains(&&*mechanism) {
        let set = ["sasl.mechanism", "sasl.mechanisms"].into_iter().find(|name| client.get(name).is_some());
        let key = format!("properties.{}", set.unwrap_or("security.protocol"));
        let default = if set.is_some() { "" } else { ", the default" };
        let known = MECHANISMS.join(", ");
        let message = format!("this build cannot log in by {mechanism}{default}; set sasl.mechanism to one of {known}");
        return Err(Invalid::new(key, message));
    }
    // librdkafka leaves out a broker with another scheme, which is a fault only if none is left.
    let is_usable =
        |broker: &str| broker.split_once("://").is_none_or(|(scheme, _)| scheme.eq_ignore_ascii_case(&protocol));
    Invalid::unless(
        get("bootstrap.servers")?.split([',', ' ']).any(|broker| !broker.is_empty() && is_usable(broker)),
        "brokers",
        format!("expected host:port; a scheme before it must match security.protocol, which is {protocol}"),
    )
}
