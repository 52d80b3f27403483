//! The protocols of the makers of analytics SDKs: on the wire, and from the makers' own SDKs.

mod common_fields;
mod day;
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

/// A route per dialect, each with `keys` added: Amplitude's below `/a`, and the others below `/d`.
fn routes(keys: &str) -> Config {
    let route = |config: Config, dialect| {
        let keys = keys.lines().filter(|line| dialect != "snowplow" || !line.starts_with("write_keys"));
        let (keys, prefix) = (keys.collect::<Vec<_>>().join("\n"), if dialect == "amplitude" { "/a" } else { "/d" });
        config
            .route(&format!("prefix = '{prefix}'\ncontent = 'beacon'\ndialect = '{dialect}'\ntopic = 'beacon'\n{keys}"))
    };
    ["snowplow", "segment", "posthog", "sensors", "amplitude", "mixpanel"].into_iter().fold(Config::new(), route)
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
