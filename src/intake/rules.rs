//! How a route takes events: its dialect, its sources, its limits, and where its events have their fields.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use serde::{Deserialize, Deserializer};
use smart_default::SmartDefault;

use super::{Source, Sources};
use crate::beacon::dialect::{Dialect, Endpoint, NATIVE};
use crate::beacon::mask::{self, Mask};
use crate::beacon::{self, Batch, Decoder, Edit, Field, Fields, Limits, List, Paths};
use crate::record::Topic;
use crate::units::{self, Invalid, MIB};

/// The keys of every route that takes events.
#[derive(Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "units::one_or_list")]
    sources: Vec<String>,
    #[serde(deserialize_with = "some_list")]
    write_keys: Option<Vec<String>>,
    visitor_field: Option<String>,
    event_id_field: Option<String>,
    event_name_field: Option<String>,
    event_time_field: Option<String>,
    sent_at_field: Option<String>,
    page_url_field: Option<String>,
    topic_field: Option<String>,
    topic_map: Option<HashMap<String, Topic>>,
    /// Empty for none.
    list_field: Option<String>,
    #[serde(deserialize_with = "units::optional_size")]
    max_inflated: Option<usize>,
    #[default(10_000)]
    max_events: usize,
    #[default(100)]
    max_depth: usize,
    #[serde(deserialize_with = "units::size")]
    #[default(MIB)]
    records_allowance: usize,
    #[default(200)]
    records_ratio: usize,
    #[serde(deserialize_with = "units::optional_size")]
    max_records: Option<usize>,
}

fn some_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    units::one_or_list(deserializer).map(Some)
}

impl Settings {
    fn sources(&self, has_keys: bool, known: &BTreeMap<String, &'static Source>) -> Result<Sources, Invalid> {
        let mut sources = Sources::default();
        Invalid::unless(
            has_keys || self.sources.len() <= 1,
            "sources",
            "can name only one, since this route's clients send no key",
        )?;
        for name in &self.sources {
            let source =
                known.get(name).ok_or_else(|| Invalid::new("sources", format!("there is no [source.{name}]")))?;
            Invalid::unless(
                source.has_keys() || !has_keys,
                "sources",
                format!("`{name}` needs `keys` in this dialect"),
            )?;
            sources.add(source, has_keys).map_err(|message| Invalid::new("sources", message))?;
        }
        if let Some(keys) = &self.write_keys {
            Invalid::unless(has_keys, "write_keys", "needs a `dialect` whose SDKs send a key")?;
            Invalid::unless(!keys.is_empty(), "write_keys", "needs at least one key, and none that is empty")?;
            let source = Source::of_keys(keys).map_err(|message| Invalid::new("write_keys", message))?;
            sources.add(Box::leak(Box::new(source)), true).map_err(|message| Invalid::new("write_keys", message))?;
        }
        Ok(sources)
    }
}

pub struct Rules {
    pub dialect: &'static Dialect,
    /// The route's, with no final slash, if the dialect's paths lie below one.
    pub prefix: Option<Vec<u8>>,
    pub sources: Sources,
    /// Whether `allowed_origins` applies.
    pub checks_origin: bool,
    limits: Limits,
    max_records: usize,
    fields: Fields,
    /// For batches that the dialect's table does not hold for.
    own_fields: Fields,
    addresses: Paths,
    settings: Settings,
}

impl Rules {
    pub fn new(
        settings: Settings,
        dialect: &'static Dialect,
        sources: &BTreeMap<String, &'static Source>,
    ) -> Result<Self, Invalid> {
        let Settings { topic_field, topic_map, max_inflated, max_events, max_depth, .. } = &settings;
        Invalid::unless(topic_field.is_none() || topic_map.is_some(), "topic_field", "needs a `topic_map`")?;
        Invalid::unless(topic_map.is_none() || topic_field.is_some(), "topic_map", "needs a `topic_field`")?;
        Invalid::unless(*max_events > 0, "max_events", "must be at least 1")?;
        // The scanner recurses, and a segment's offsets are 32 bits.
        Invalid::unless((1..=1000).contains(max_depth), "max_depth", "must be from 1 to 1000")?;
        let max_inflated = max_inflated.unwrap_or(dialect.max_body.max(8 * MIB));
        let max_records = settings.max_records.unwrap_or((2 * dialect.max_body).max(16 * MIB));
        Invalid::unless(max_records <= 1024 * MIB, "max_records", "must be at most 1GiB")?;
        let own = [
            (Field::Visitor, &settings.visitor_field),
            (Field::Topic, topic_field),
            (Field::Id, &settings.event_id_field),
            (Field::Name, &settings.event_name_field),
            (Field::Time, &settings.event_time_field),
            (Field::SentAt, &settings.sent_at_field),
            (Field::Page, &settings.page_url_field),
        ];
        let own: Vec<_> = own.into_iter().filter_map(|(field, name)| Some((field, name.as_deref()?))).collect();
        // The page tracker may share a route with clients that have these fields elsewhere.
        let is_for_all =
            |(field, _): &(Field, &str)| dialect.has_fields.is_none() || matches!(field, Field::Visitor | Field::Topic);
        Ok(Self {
            dialect,
            prefix: None,
            sources: settings.sources(dialect.keys.exist(), sources)?,
            checks_origin: true,
            limits: Limits { max_inflated, max_events: *max_events, max_depth: *max_depth },
            max_records,
            fields: Fields::new(
                dialect.fields,
                dialect.unit,
                &own.iter().copied().filter(is_for_all).collect::<Vec<_>>(),
            ),
            own_fields: Fields::new(&[], dialect.unit, &own),
            addresses: beacon::paths_of(dialect.fields, Field::Address),
            settings,
        })
    }

    /// False for a path below the prefix that the dialect leaves to other routes.
    pub fn claims(&self, path: &[u8]) -> bool {
        self.prefix.as_ref().is_none_or(|prefix| self.dialect.endpoint(&path[prefix.len()..]).is_some())
    }

    /// Whether, below the same prefix, no path is left for the other.
    pub fn claims_all_of(&self, other: &Self) -> bool {
        [other.dialect.name, NATIVE.name].contains(&self.dialect.name)
    }

    pub fn mapped_topics(&self) -> impl Iterator<Item = &Topic> {
        self.settings.topic_map.iter().flat_map(HashMap::values)
    }

    pub(super) fn decoder(&'static self, endpoint: &Endpoint, mask: Mask, redacts: bool) -> Decoder {
        let mut wrapping = endpoint.wrapping.unwrap_or(self.dialect.wrapping);
        if let Some(name) = self.settings.list_field.as_deref() {
            wrapping.list = (!name.is_empty()).then_some(List { name, may_be_own: true });
        }
        let (listed, exposes_addresses) = (Some(&self.sources.keys), mask != Mask::Full);
        let guards_payloads = redacts || self.dialect.keys.exist();
        Decoder { wrapping, listed, exposes_addresses, guards_payloads, ..Decoder::new(self.dialect, self.limits) }
    }

    /// Each record repeats the envelope and `common`, so a request of a small `size` could otherwise make a huge commit.
    pub(super) fn record_limit(&self, size: usize) -> usize {
        let Settings { records_allowance, records_ratio, .. } = self.settings;
        records_allowance.saturating_add(records_ratio.saturating_mul(size)).min(self.max_records)
    }

    pub(super) fn fields_for(&self, batch: &Batch) -> &Fields {
        let common = batch.events.first().map_or(&[][..], |event| batch.slice(&event.common));
        if self.dialect.has_fields.is_none_or(|has_fields| has_fields(common)) {
            &self.fields
        } else {
            &self.own_fields
        }
    }

    pub(super) fn topic_map(&self) -> Option<&HashMap<String, Topic>> {
        self.settings.topic_map.as_ref()
    }

    /// Masks the fields in which events give an address, and adds what they held to `found`.
    pub(super) fn mask_addresses(&self, batch: &mut Batch, mask: Mask, found: &mut BTreeSet<IpAddr>) {
        let mut edit = |value: &[u8]| {
            found.extend(mask::addresses(value));
            // What does not parse may still be an address, in a form that cannot be cut.
            let address =
                serde_json::from_slice::<IpAddr>(value).ok().and_then(|address| mask.address(address.to_canonical()));
            address.map_or(Edit::Remove, |address| Edit::Replace(format!("\"{address}\"").into()))
        };
        batch.edit(&self.addresses, &mut edit);
        batch.edit_params(&self.addresses, &mut edit);
    }
}
