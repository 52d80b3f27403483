//! Reads the `[sink.NAME]` tables, and checks that every topic has a sink.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use crate::journal::Subscription;
use crate::lua;
use crate::pipeline::Route;
use crate::record::{Topic, TopicPattern};
use crate::sink::{self, Kind};
use crate::units::{self, Invalid};

/// The keys that every sink has. The rest are its type's.
#[derive(Deserialize)]
pub struct Head {
    r#type: sink::Type,
    #[serde(default, deserialize_with = "listed_topics")]
    topics: Vec<TopicPattern>,
    takes_rejected: Option<bool>,
    #[serde(flatten)]
    keys: toml::Table,
}

fn listed_topics<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<TopicPattern>, D::Error> {
    let topics = Some(units::one_or_list(deserializer)?).filter(|topics| !topics.is_empty());
    topics.ok_or_else(|| serde::de::Error::custom("lists no topic; leave the key out to take all"))
}

/// A topic or a pattern that the config writes to, with the key that names it.
struct Written {
    key: String,
    topic: String,
    rejected: Topic,
}

/// Fills in `lua.rejected_topic` too, if scripts have topics.
pub fn read(
    tables: BTreeMap<String, Head>,
    folder: &Path,
    routes: &[Route],
    scripts: &mut lua::Settings,
) -> Result<Vec<sink::Settings>, Invalid> {
    let mut written = Vec::new();
    for (index, route) in routes.iter().enumerate() {
        written.extend(route.topics().into_iter().map(|(key, topic, rejected)| Written {
            key: format!("route[{index}].{key}"),
            topic: topic.to_string(),
            rejected: rejected.clone(),
        }));
    }
    add_script_topics(&mut written, scripts)?;
    // Where routes give one topic different rejected topics, the first has its oversize records. Patterns come last.
    let mut rejected_topics: Vec<_> = written
        .iter()
        .flat_map(|Written { topic, rejected, .. }| {
            [topic, &**rejected].map(|name| (name.to_owned(), rejected.clone()))
        })
        .collect();
    rejected_topics.sort_by_key(|(name, _)| name.contains('*'));

    let mut sinks = Vec::new();
    for (name, head) in tables {
        let key = format!("sink.{name}");
        super::check_name(&key, &name)?;
        let mut subscription = Subscription { sink: name, topics: head.topics.iter().map(|t| t.to_string()).collect() };
        let takes_rejected = head.takes_rejected.unwrap_or(true);
        let message = "needs `topics`, since the sink otherwise takes all";
        Invalid::unless(takes_rejected || !head.topics.is_empty(), &format!("{key}.takes_rejected"), message)?;
        if !subscription.topics.is_empty() {
            let taken = written.iter().filter(|written| takes_rejected && subscription.takes_some_of(&written.topic));
            let brought: Vec<_> = taken.map(|written| written.rejected.to_string()).collect();
            subscription.topics.extend(brought);
            subscription.topics.sort();
            subscription.topics.dedup();
        }
        let kind = Kind::read(head.r#type, head.keys, folder).map_err(|invalid| invalid.under(&key))?;
        sinks.push(sink::Settings::new(subscription, kind, rejected_topics.clone()));
    }

    let accepted = written.iter().map(|written| (&written.key, &*written.topic));
    for (key, topic) in accepted.chain(written.iter().map(|written| (&written.key, &*written.rejected))) {
        let is_taken = sinks.iter().any(|sink| sink.subscription.takes(topic));
        let what = if topic.contains('*') { "all the topics of" } else { "the topic" };
        Invalid::unless(is_taken, key, format!("no sink takes {what} `{topic}`"))?;
    }
    Ok(sinks)
}

/// A rejected topic is never made from a name that a script chose, because one that Kafka lacks stalls rsyslog.
fn add_script_topics(written: &mut Vec<Written>, scripts: &mut lua::Settings) -> Result<(), Invalid> {
    let named = scripts.rejected_topic.clone();
    let derived = scripts.topics.iter().find_map(TopicPattern::topic).map(|first| {
        let of_route = written.iter().find(|written| written.topic == *first);
        of_route.map_or_else(|| first.rejected(), |written| written.rejected.clone())
    });
    scripts.rejected_topic = named.clone().or(derived);
    let Some(common) = &scripts.rejected_topic else {
        let message = "lists only patterns, so set lua.rejected_topic to the topic that keeps messages for any other";
        return Invalid::unless(scripts.topics.is_empty(), "lua.topics", message);
    };
    for listed in &scripts.topics {
        let own = listed.topic().filter(|_| named.is_none()).map(|topic| topic.rejected());
        let rejected = own.unwrap_or_else(|| common.clone());
        written.push(Written { key: "lua.topics".into(), topic: listed.to_string(), rejected });
    }
    written.push(Written { key: "lua.rejected_topic".into(), topic: common.to_string(), rejected: common.clone() });
    Ok(())
}
