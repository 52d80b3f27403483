//! A request's events, as ranges in one buffer. They stay editable until the log phase commits them.

use std::ops::Range;

use serde_json::json;

use super::paths::{Edit, Paths};
use crate::record::{Content, Record, Rejection, Sender, Topic};

#[derive(Default)]
pub struct Batch {
    /// Valid JSON values on one line each, which the ranges point into. An empty range means no value.
    pub text: Vec<u8>,
    pub params: Range<usize>,
    pub params_repeated: Range<usize>,
    pub events: Vec<Event>,
    pub shape: Shape,
    /// The fields that have been made of the events, as the record has them, each after a comma.
    pub facts: Vec<u8>,
    /// What scripts have added, as a JSON object, for the events that have nothing of their own.
    pub extra: Box<str>,
}

/// How the events were sent.
#[derive(Clone, Copy, Default)]
pub enum Shape {
    #[default]
    Lines,
    List,
    /// A list in the member of this name, beside `common`.
    Member(&'static str),
}

#[derive(Default)]
pub struct Event {
    pub json: Range<usize>,
    pub common: Range<usize>,
    /// Set in place of `json` for input that could not be decoded.
    pub rejection: Option<Box<Rejection>>,
    /// A script's choice, and that of the route's `topic_map`.
    pub chosen_topic: Option<&'static Topic>,
    pub mapped_topic: Option<&'static Topic>,
    pub sender: Option<Box<Sender>>,
    /// Its part of the batch's `facts`, and how much of that, at the start, is `geo` and `client`.
    pub facts: Range<usize>,
    pub enriched: usize,
    pub extra: Box<str>,
    /// A script has dropped it, or its line has been written in the route's `format`.
    pub is_dropped: bool,
}

impl Event {
    /// Its topic, if that is not the route's own.
    pub fn topic(&self) -> Option<&'static Topic> {
        self.chosen_topic.or(self.mapped_topic)
    }
}

impl From<Rejection> for Event {
    fn from(rejection: Rejection) -> Self {
        Self { rejection: Some(Box::new(rejection)), ..Self::default() }
    }
}

impl Batch {
    pub fn slice(&self, range: &Range<usize>) -> &[u8] {
        &self.text[range.clone()]
    }

    /// For a dialect whose pixel has its event's members as parameters.
    pub(super) fn make_event_of_params(&mut self) {
        let start = self.text.len();
        self.text.extend_from_within(self.params.clone());
        self.events.push(Event { json: start..self.text.len(), ..Event::default() });
        // `params_repeated` never comes without `params`.
        if self.params_repeated.is_empty() {
            self.params = 0..0;
        }
    }

    /// Edits the members that `paths` lead to, in each event and in what they have in common.
    pub fn edit(&mut self, paths: &Paths, mut edit: impl FnMut(&[u8]) -> Edit) {
        let is_one_group = self.events.iter().all(|event| event.common == self.events[0].common);
        for group in self.events.chunk_by_mut(|a, b| a.common == b.common) {
            let mut common = group[0].common.clone();
            paths.edit(&mut self.text, &mut common, &mut edit);
            let places = group.iter().map(|event| event.json.clone()).filter(|json| !json.is_empty());
            let all = places.reduce(|all, json| all.start.min(json.start)..all.end.max(json.end));
            let may_change = !is_one_group || all.is_some_and(|all| paths.may_be_in(&self.text[all]));
            for event in group {
                event.common = if common.len() > "{}".len() { common.clone() } else { 0..0 };
                if may_change {
                    paths.edit(&mut self.text, &mut event.json, &mut edit);
                }
            }
        }
    }

    pub fn edit_params(&mut self, paths: &Paths, mut edit: impl FnMut(&[u8]) -> Edit) {
        for object in [&mut self.params, &mut self.params_repeated] {
            paths.edit(&mut self.text, object, &mut edit);
            if object.len() == "{}".len() {
                *object = 0..0;
            }
        }
    }

    /// The events as they now are, in the shape that they were sent in, with no rejected ones.
    pub fn to_json(&self) -> Vec<u8> {
        let document = |group: &[Event]| {
            let events: Vec<_> =
                group.iter().map(|event| self.slice(&event.json)).filter(|json| !json.is_empty()).collect();
            let common =
                self.slice(&group[0].common).strip_suffix(b"}").map_or(b"{".into(), |open| [open, b","].concat());
            match self.shape {
                Shape::Lines => events.join(&b'\n'),
                Shape::List => [&b"["[..], &events.join(&b','), b"]"].concat(),
                Shape::Member(name) => {
                    [&common, json!(name).to_string().as_bytes(), b":[", &events.join(&b','), b"]}"].concat()
                }
            }
        };
        self.events.chunk_by(|a, b| a.common == b.common).map(document).collect::<Vec<_>>().join(&b'\n')
    }

    pub fn rejections(&mut self) -> impl Iterator<Item = &mut Rejection> {
        self.events.iter_mut().filter_map(|event| event.rejection.as_deref_mut())
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        let boxed = |event: &Event| {
            event.rejection.as_deref().map_or(0, Rejection::size)
                + event.sender.as_deref().map_or(0, Sender::size)
                + event.extra.len()
        };
        let events = self.events.capacity() * size_of::<Event>() + self.events.iter().map(boxed).sum::<usize>();
        self.text.capacity() + self.facts.capacity() + self.extra.len() + events
    }

    /// The bytes that the records will repeat. A small request could otherwise make work without bound.
    pub fn repeated_size(&self) -> usize {
        self.events.iter().map(|event| event.common.len() + self.params.len()).sum()
    }

    pub fn records<'a>(&'a self, topic: &'a str, rejected_topic: &'a str) -> impl Iterator<Item = Record<'a>> {
        self.events.iter().enumerate().filter(|(_, event)| !event.is_dropped).map(
            #[inline(always)]
            move |(index, event)| {
                let (topic, content) = match &event.rejection {
                    Some(rejection) => (rejected_topic, Content::Rejected(rejection)),
                    None => (event.topic().map_or(topic, |chosen| chosen), Content::Event(self.slice(&event.json))),
                };
                let common = self.slice(&event.common);
                let extra = if event.extra.is_empty() { &self.extra } else { &event.extra };
                Record {
                    topic,
                    index,
                    sender: event.sender.as_deref(),
                    facts: &self.facts[event.facts.clone()],
                    content,
                    common,
                    extra: extra.as_bytes(),
                }
            },
        )
    }
}
