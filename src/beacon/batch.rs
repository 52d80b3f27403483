//! A request's events, as ranges in one buffer. They stay editable until the log phase commits them.

use std::ops::Range;

use crate::record::{Content, Record, Rejection, Topic};

#[derive(Default)]
pub struct Batch {
    /// Valid JSON values on one line each, which the ranges point into. An empty range means no value.
    pub text: Vec<u8>,
    pub params: Range<usize>,
    pub params_repeated: Range<usize>,
    pub events: Vec<Event>,
    /// What scripts have added, as a JSON object, for the events that have nothing of their own.
    pub extra: Box<str>,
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
    /// In place of the request's visitor.
    pub visitor: Option<Box<str>>,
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

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        let boxed = |event: &Event| {
            event.rejection.as_deref().map_or(0, Rejection::size)
                + event.visitor.as_deref().map_or(0, str::len)
                + event.extra.len()
        };
        let events = self.events.capacity() * size_of::<Event>() + self.events.iter().map(boxed).sum::<usize>();
        self.text.capacity() + self.extra.len() + events
    }

    /// The bytes that the records will repeat. A small request could otherwise make work without bound.
    pub fn repeated_size(&self) -> usize {
        self.events.iter().map(|event| event.common.len() + self.params.len()).sum()
    }

    pub fn records<'a>(&'a self, topic: &'a str, rejected_topic: &'a str) -> impl Iterator<Item = Record<'a>> {
        self.events.iter().enumerate().filter(|(_, event)| !event.is_dropped).map(move |(index, event)| {
            let (topic, content) = match &event.rejection {
                Some(rejection) => (rejected_topic, Content::Rejected(rejection)),
                None => (event.topic().map_or(topic, |chosen| chosen), Content::Event(self.slice(&event.json))),
            };
            let common = self.slice(&event.common);
            let extra = if event.extra.is_empty() { &self.extra } else { &event.extra };
            Record { topic, index, visitor: event.visitor.as_deref(), content, common, extra: extra.as_bytes() }
        })
    }
}
