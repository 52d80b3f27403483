//! How a route takes events: its dialect, its limits, and what chooses an event's topic and visitor.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use serde::Deserialize;
use smart_default::SmartDefault;

use crate::beacon::dialect::{Dialect, Endpoint, NATIVE};
use crate::beacon::mask::{self, Mask};
use crate::beacon::{self, Batch, Decoder, Edit, Field, Fields, Keys, Limits, List, Paths, identity};
use crate::record::{Sender, Topic};
use crate::units::{self, Invalid, MIB};

const MAX_VISITOR: usize = 128;
/// A user's id is often an email address.
const MAX_USER: usize = 256;

/// The keys of every route that takes events.
#[derive(Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    visitor_field: Option<String>,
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

pub struct Rules {
    pub dialect: &'static Dialect,
    /// The route's, with no final slash, if the dialect's paths lie below one.
    pub prefix: Option<Vec<u8>>,
    pub write_keys: Keys,
    /// Whether `allowed_origins` applies.
    pub checks_origin: bool,
    limits: Limits,
    max_records: usize,
    fields: Fields,
    addresses: Paths,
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
        let max_inflated = max_inflated.unwrap_or(dialect.max_body.max(8 * MIB));
        let max_records = settings.max_records.unwrap_or((2 * dialect.max_body).max(16 * MIB));
        Invalid::unless(max_records <= 1024 * MIB, "max_records", "must be at most 1GiB")?;
        let own = [(Field::Visitor, visitor_field), (Field::Topic, topic_field)];
        let own: Vec<_> = own.into_iter().filter_map(|(field, name)| Some((field, name.as_deref()?))).collect();
        Ok(Self {
            dialect,
            prefix: None,
            write_keys: Keys::default(),
            checks_origin: true,
            limits: Limits { max_inflated, max_events: *max_events, max_depth: *max_depth },
            max_records,
            fields: Fields::new(dialect.fields, &own),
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

    pub(super) fn decoder(&'static self, endpoint: &Endpoint, mask: Mask) -> Decoder {
        let mut wrapping = endpoint.wrapping.unwrap_or(self.dialect.wrapping);
        if let Some(name) = self.settings.list_field.as_deref() {
            wrapping.list = (!name.is_empty()).then_some(List { name, may_be_own: true });
        }
        let (listed, exposes_addresses) = (Some(&self.write_keys), mask != Mask::Full);
        Decoder { wrapping, listed, exposes_addresses, ..Decoder::new(self.dialect, self.limits) }
    }

    /// Each record repeats the envelope and `common`, so a request of a small `size` could otherwise make a huge commit.
    pub(super) fn record_limit(&self, size: usize) -> usize {
        let Settings { records_allowance, records_ratio, .. } = self.settings;
        records_allowance.saturating_add(records_ratio.saturating_mul(size)).min(self.max_records)
    }

    /// Gives each event the topic that it maps to, and if `reads_senders` what it says of its sender.
    /// Returns whether any is from an SDK that has been told to do without cookies.
    pub(super) fn label(&'static self, batch: &mut Batch, reads_senders: bool) -> bool {
        let mut is_cookieless = false;
        self.fields.each(batch, |event, found| {
            let map = self.settings.topic_map.as_ref();
            event.mapped_topic = map.and_then(|map| map.get(&*found.find(Field::Topic, |_| true)?));
            if !reads_senders {
                return;
            }
            let id = |field, longest| {
                let is_usable = |id: &str| id.len() <= longest && !identity::is_placeholder(id.as_bytes());
                found.find(field, is_usable).map(Box::from).unwrap_or_default()
            };
            let sender = Sender {
                visitor: id(Field::Visitor, MAX_VISITOR),
                session: id(Field::Session, MAX_VISITOR),
                user: id(Field::User, MAX_USER),
                // Segment's way to ask for it.
                withholds_address: found.find(Field::Address, |address| address == "0.0.0.0").is_some(),
            };
            if sender != Sender::default() {
                event.sender = Some(Box::new(sender));
            }
            is_cookieless |= found.find(Field::Cookieless, |flag| flag == "true").is_some();
        });
        is_cookieless
    }

    /// Masks the fields in which events give an address, and adds what they held to `found`.
    pub(super) fn mask_addresses(&self, batch: &mut Batch, mask: Mask, found: &mut BTreeSet<IpAddr>) {
        batch.edit(&self.addresses, |value| {
            found.extend(mask::addresses(value));
            if mask == Mask::Omit { Edit::Remove } else { Edit::Replace(mask.text(value, |_| true).into()) }
        });
    }
}
