//! Takes from each event what its record says of it: its topic, its sender, the common fields, `geo` and `client`.

use std::mem;
use std::net::IpAddr;

use jiff::Timestamp;

use super::Rules;
use crate::beacon::clock::{self, Times};
use crate::beacon::{Batch, Event, Field, Found, identity, mask};
use crate::enrich::{Enricher, Teller};
use crate::record::{self, Sender, Topic, json};

const MAX_ID: usize = 128;
/// A user's id is often an email address.
const MAX_USER: usize = 256;

/// What the labels depend on, besides the events.
#[derive(Clone, Copy)]
pub struct Labeller<'a> {
    pub rules: &'static Rules,
    pub arrival: Timestamp,
    /// False for a client that asks to be anonymous.
    pub reads_senders: bool,
    /// Absent if there is nothing to add, or if it has been added before.
    pub enrichment: Option<Enrichment<'a>>,
}

#[derive(Clone, Copy)]
pub struct Enrichment<'a> {
    pub enricher: &'a Enricher,
    pub is_anonymous: bool,
    /// The request's, unless that is a server's.
    pub address: Option<IpAddr>,
    pub agent: &'a [u8],
}

impl Labeller<'_> {
    /// Returns whether any event is from an SDK that has been told to do without cookies.
    pub fn label(&self, batch: &mut Batch) -> bool {
        let fields = self.rules.fields_for(batch);
        if fields.is_empty() && self.enrichment.is_none() {
            return false;
        }
        let (earlier, mut facts) = (mem::take(&mut batch.facts), Vec::with_capacity(160 * batch.events.len()));
        let (mut is_cookieless, mut last_sent) = (false, (String::new(), None));
        fields.each(batch, |event, found| {
            event.mapped_topic = mapped_topic(self.rules, found);
            if self.reads_senders {
                // That wish outlives the member that it was read from.
                event.sender = sender(found, event.sender.as_ref().is_some_and(|earlier| earlier.withholds_address));
                is_cookieless |= found.find(Field::Cookieless, |flag| flag == "true").is_some();
            }
            let start = facts.len();
            match self.enrichment {
                Some(enrichment) => enrichment.write(event, found, &mut facts),
                None => facts.extend_from_slice(&earlier[event.facts.start..][..event.enriched]),
            }
            event.enriched = facts.len() - start;
            if event.rejection.is_none() {
                self.write_common_fields(found, &mut last_sent, &mut facts);
            }
            event.facts = start..facts.len();
        });
        batch.facts = facts;
        is_cookieless
    }

    /// `last_sent` saves reading one time of sending again for each event.
    fn write_common_fields(&self, found: &Found, last_sent: &mut (String, Option<i64>), out: &mut Vec<u8>) {
        let time = |field| found.first(field, |text| clock::parse(&text, found.fields.unit));
        let sent = found.first(Field::SentAt, |text| {
            if last_sent.0 != text {
                *last_sent = (text.to_string(), clock::parse(&text, found.fields.unit));
            }
            last_sent.1
        });
        let age = found.first(Field::Age, |text| text.parse().ok());
        let times = Times { trusted: time(Field::TrustedTime), age, happened: time(Field::Time), sent };

        let id = found.find(Field::Id, |id| id.len() <= MAX_USER && !identity::is_placeholder(id.as_bytes()));
        json::text_field(out, "event_id", id.unwrap_or_default().as_bytes());
        json::raw_field(out, "event_name", &found.string(Field::Name));
        if let Some(time) = times.corrected(self.arrival.as_millisecond()) {
            json::name(out, "event_time");
            record::write_time(out, Timestamp::from_millisecond(time).expect("it is between 1970 and now"));
        }
        json::raw_field(out, "page_url", &found.string(Field::Page));
    }
}

impl Enrichment<'_> {
    pub fn write_for_request(self, out: &mut Vec<u8>) {
        self.enricher.write(self.address.filter(|_| !self.is_anonymous), self.agent, Teller::Header, out);
    }

    fn write(self, event: &Event, found: &Found, out: &mut Vec<u8>) {
        let is_withheld = event.sender.as_ref().is_some_and(|sender| sender.withholds_address);
        // It may come with a port, or as a list of hops. Amplitude's `$remote` stands for the request's.
        let own = found.find(Field::Address, |own| !own.is_empty() && own != "$remote");
        let address =
            own.map_or(self.address, |own| own.parse().ok().or_else(|| mask::addresses(own.as_bytes()).next()));
        let address = address.filter(|_| !is_withheld && !self.is_anonymous);
        match found.find(Field::Agent, |agent| !agent.is_empty()) {
            // An SDK in an app passes on its own.
            Some(own) if own.as_bytes() != self.agent => {
                self.enricher.write(address, own.as_bytes(), Teller::Event, out)
            }
            _ => self.enricher.write(address, self.agent, Teller::Header, out),
        }
    }
}

pub fn mapped_topic(rules: &'static Rules, found: &Found) -> Option<&'static Topic> {
    rules.topic_map()?.get(&*found.find(Field::Topic, |_| true)?)
}

fn sender(found: &Found, has_withheld: bool) -> Option<Box<Sender>> {
    let id = |field, longest| {
        let is_usable = |id: &str| id.len() <= longest && !identity::is_placeholder(id.as_bytes());
        found.find(field, is_usable).map(Box::from).unwrap_or_default()
    };
    let sender = Sender {
        visitor: id(Field::Visitor, MAX_ID),
        session: id(Field::Session, MAX_ID),
        user: id(Field::User, MAX_USER),
        // Segment's way to ask for it.
        withholds_address: has_withheld || found.find(Field::Address, |address| address == "0.0.0.0").is_some(),
    };
    (sender != Sender::default()).then(|| Box::new(sender))
}
