//! The topics that scripts may send to: those that `lua.topics` names, and so many of those that its patterns allow.

use std::collections::HashMap;
use std::sync::RwLock;

use crate::journal::covers;
use crate::record::{Fault, Topic, TopicPattern};

/// How much of a name a message quotes.
const QUOTED: usize = 256;

/// Why a script may not use a topic.
pub struct Unusable {
    pub fault: Fault,
    pub detail: String,
}

impl Unusable {
    fn new(fault: Fault, name: &[u8], cause: &str) -> Self {
        Self { fault, detail: format!("topic \"{}\" {cause}", name[..name.len().min(QUOTED)].escape_ascii()) }
    }
}

impl From<Unusable> for String {
    fn from(unusable: Unusable) -> Self {
        unusable.detail
    }
}

pub struct Topics {
    named: Vec<Topic>,
    patterns: Vec<TopicPattern>,
    /// The topics that the patterns have stood for since the server started, at most `limit`.
    admitted: RwLock<HashMap<&'static [u8], &'static Topic>>,
    limit: usize,
}

impl Topics {
    pub fn new(listed: &[TopicPattern], limit: usize) -> Self {
        let named = listed.iter().filter_map(TopicPattern::topic).collect();
        let patterns = listed.iter().filter(|pattern| pattern.topic().is_none()).cloned().collect();
        Self { named, patterns, admitted: RwLock::default(), limit }
    }

    /// The topic of this name, which from now on counts toward the limit if it takes a pattern to allow it.
    pub fn admit(&self, name: &[u8]) -> Result<&Topic, Unusable> {
        if let Some(topic) = self.named(name).or_else(|| self.admitted.read().unwrap().get(name).copied()) {
            return Ok(topic);
        }
        let (topic, mut admitted) = (self.match_pattern(name)?, self.admitted.write().unwrap());
        // Another worker may have come between the two locks.
        if let Some(topic) = admitted.get(name) {
            return Ok(topic);
        }
        if admitted.len() >= self.limit {
            let cause = format!("is past lua.max_topics: the patterns stand for {} already", self.limit);
            return Err(Unusable::new(Fault::TooManyTopics, name, &cause));
        }
        let topic = &*Box::leak(Box::new(topic));
        admitted.insert(topic.as_bytes(), topic);
        Ok(topic)
    }

    /// Whether the name is listed, whatever the limit.
    pub fn check(&self, name: &[u8]) -> Result<(), Unusable> {
        if self.named(name).is_some() { Ok(()) } else { self.match_pattern(name).map(drop) }
    }

    fn named(&self, name: &[u8]) -> Option<&Topic> {
        self.named.iter().find(|topic| topic.as_bytes() == name)
    }

    fn match_pattern(&self, name: &[u8]) -> Result<Topic, Unusable> {
        let topic = Topic::try_from(String::from_utf8_lossy(&name[..name.len().min(QUOTED)]).into_owned());
        let cause = "is not listed in lua.topics, and cannot be: it is not a valid name";
        let topic = topic.map_err(|_| Unusable::new(Fault::InvalidTopic, name, cause))?;
        if self.patterns.iter().any(|pattern| covers(pattern, &topic)) {
            Ok(topic)
        } else {
            Err(Unusable::new(Fault::UnlistedTopic, name, "is not listed in lua.topics"))
        }
    }
}
