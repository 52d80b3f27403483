//! How a route takes events: its dialect, its limits, and what chooses an event's topic and visitor.

use std::collections::HashMap;

use serde::Deserialize;

use crate::beacon::dialect::Dialect;
use crate::beacon::{Batch, Field, Fields, Keys, Limits, identity};
use crate::record::Topic;
use crate::request::Request;
use crate::units::{self, Invalid, MIB};

const MAX_NAMED_VISITOR: usize = 128;

/// The keys of every route that takes events.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    visitor_field: Option<String>,
    topic_field: Option<String>,
    topic_map: Option<HashMap<String, Topic>>,
    #[serde(deserialize_with = "units::size")]
    max_inflated: usize,
    max_events: usize,
    max_depth: usize,
    #[serde(deserialize_with = "units::size")]
    records_allowance: usize,
    records_ratio: usize,
    #[serde(deserialize_with = "units::size")]
    max_records: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            visitor_field: None,
            topic_field: None,
            topic_map: None,
            max_inflated: 8 * MIB,
            max_events: 10_000,
            max_depth: 100,
            records_allowance: MIB,
            records_ratio: 200,
            max_records: 16 * MIB,
        }
    }
}

pub struct Rules {
    pub dialect: &'static Dialect,
    /// The route's, with no final slash, if the dialect's paths lie below one.
    pub prefix: Option<Vec<u8>>,
    pub write_keys: Keys,
    /// Whether `allowed_origins` applies.
    pub checks_origin: bool,
    pub(super) limits: Limits,
    fields: Fields,
    settings: Settings,
}

impl Rules {
    pub fn new(settings: Settings, dialect: &'static Dialect) -> Result<Self, Invalid> {
        let Settings { visitor_field, topic_field, topic_map, max_inflated, max_events, max_depth, .. } = &settings;
        Invalid::unless(topic_field.is_none() || topic_map.is_some(), "topic_field", "needs a `topic_map`")?;
        Invalid::unless(topic_map.is_none() || topic_field.is_some(), "topic_map", "needs a `topic_field`")?;
        Invalid::unless(*max_events > 0, "max_events", "must be at least 1")?;
        // The scanner recurses, and a segment's offsets are 32 bits.
        Invalid::unless((1..=1000).contains(max_depth), "max_depth", "must be from 1 to 1000")?;
        Invalid::unless(settings.max_records <= 1024 * MIB, "max_records", "must be at most 1GiB")?;
        let own = [(Field::Visitor, visitor_field), (Field::Topic, topic_field)];
        let own: Vec<_> = own.into_iter().filter_map(|(field, name)| Some((field, name.as_deref()?))).collect();
        Ok(Self {
            dialect,
            prefix: None,
            write_keys: Keys::default(),
            checks_origin: true,
            limits: Limits { max_inflated: *max_inflated, max_events: *max_events, max_depth: *max_depth },
            fields: Fields::new(dialect.fields, &own),
            settings,
        })
    }

    /// False for a path below the prefix that the dialect leaves to other routes.
    pub fn claims(&self, path: &[u8]) -> bool {
        self.prefix.as_ref().is_none_or(|prefix| self.dialect.endpoint(&path[prefix.len()..]).is_some())
    }

    pub fn mapped_topics(&self) -> impl Iterator<Item = &Topic> {
        self.settings.topic_map.iter().flat_map(HashMap::values)
    }

    /// Each record repeats the envelope and `common`, so a small request could otherwise make a huge commit.
    pub(super) fn record_limit(&self, request: &Request) -> usize {
        let Settings { records_allowance, records_ratio, max_records, .. } = self.settings;
        let bytes_sent = request.query().len() + request.body.bytes().len();
        records_allowance.saturating_add(records_ratio.saturating_mul(bytes_sent)).min(max_records)
    }

    /// Gives each event the topic that it maps to, and if `names_visitors` the visitor that it names.
    pub(super) fn label(&'static self, batch: &mut Batch, names_visitors: bool) {
        self.fields.each(batch, |event, found| {
            let map = self.settings.topic_map.as_ref();
            event.mapped_topic = map.and_then(|map| map.get(&*found.texts(Field::Topic).next()?));
            if names_visitors {
                let is_usable = |id: &str| id.len() <= MAX_NAMED_VISITOR && !identity::is_placeholder(id.as_bytes());
                event.visitor = found.texts(Field::Visitor).find(|id| is_usable(id)).map(Box::from);
            }
        });
    }
}
