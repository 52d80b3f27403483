//! Reads the `[sink.NAME]` tables, and checks that every topic has a sink.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde::Deserialize;

use crate::journal::Subscription;
use crate::pipeline::Route;
use crate::record::Topic;
use crate::sink::{self, Kind};
use crate::units::{self, Invalid};

/// The keys that every sink has. The rest are its type's.
#[derive(Deserialize)]
pub struct Head {
    r#type: sink::Type,
    #[serde(default, deserialize_with = "listed_topics")]
    topics: Vec<Topic>,
    #[serde(flatten)]
    keys: toml::Table,
}

fn listed_topics<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Topic>, D::Error> {
    let topics = Some(units::one_or_list(deserializer)?).filter(|topics| !topics.is_empty());
    topics.ok_or_else(|| serde::de::Error::custom("lists no topic; leave the key out to take all"))
}

pub fn read(
    tables: BTreeMap<String, Head>,
    folder: &Path,
    routes: &[Route],
    script_topics: &[Topic],
) -> Result<Vec<sink::Settings>, Invalid> {
    let mut written = Vec::new();
    for (index, route) in routes.iter().enumerate() {
        written.extend(route.topics().into_iter().map(|(key, a, b)| (format!("route[{index}].{key}"), a, b)));
    }
    let script_rejected: Vec<_> = script_topics.iter().map(Topic::rejected).collect();
    written.extend(script_topics.iter().zip(&script_rejected).map(|(a, b)| ("lua.topics".to_owned(), a, b)));
    // Where routes give one topic different rejected topics, the first has its oversize records.
    let rejected_topics: HashMap<_, _> =
        written.iter().rev().flat_map(|&(_, a, b)| [(b.clone(), b.clone()), (a.clone(), b.clone())]).collect();

    let mut sinks = Vec::new();
    for (name, head) in tables {
        let key = format!("sink.{name}");
        super::check_name(&key, &name)?;
        let brought =
            written.iter().filter(|(_, topic, _)| head.topics.contains(topic)).map(|(_, _, rejected)| *rejected);
        let mut topics: Vec<_> = head.topics.iter().chain(brought).map(Topic::to_string).collect();
        topics.sort();
        topics.dedup();
        let kind = Kind::read(head.r#type, head.keys, folder).map_err(|invalid| invalid.under(&key))?;
        sinks.push(sink::Settings::new(Subscription { sink: name, topics }, kind, rejected_topics.clone()));
    }

    for (key, topic, _) in &written {
        let is_taken = sinks.iter().any(|sink| sink.subscription.takes(topic));
        Invalid::unless(is_taken, key, format!("no sink takes the topic `{topic}`"))?;
    }
    Ok(sinks)
}
