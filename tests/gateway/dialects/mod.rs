//! The protocols of Snowplow, Segment, PostHog and Sensors Analytics: on the wire, and from the makers' own SDKs.

mod keys;
mod leaks;
mod paths;
mod sdks;
mod senders;
mod wire;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use crate::harness::{Config, Reply, percent};

const KEY: &str = "phc_4fJq9ZkT2mXw7RbV";
const TP2: &str = "/com.snowplowanalytics.snowplow/tp2";

/// A route per dialect below `/d`, each with `keys` added.
fn routes(keys: &str) -> Config {
    let route = |config: Config, dialect| {
        let keys = keys.lines().filter(|line| dialect != "snowplow" || !line.starts_with("write_keys"));
        let keys = keys.collect::<Vec<_>>().join("\n");
        config.route(&format!("prefix = '/d'\ncontent = 'beacon'\ndialect = '{dialect}'\ntopic = 'beacon'\n{keys}"))
    };
    ["snowplow", "segment", "posthog", "sensors"].into_iter().fold(Config::new(), route)
}

fn listed() -> String {
    format!("write_keys = ['another-listed-key', '{KEY}']\n")
}

fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn field(name: &str, bytes: impl AsRef<[u8]>) -> String {
    format!("{name}={}", percent(base64(bytes)))
}

#[track_caller]
fn json_of(reply: &Reply) -> Value {
    assert_eq!(reply.header("Content-Type"), Some("application/json"), "{reply:?}");
    serde_json::from_str(&reply.text()).unwrap()
}
