//! Copies records and refusals to whoever is watching, and keeps a few recent ones.
//!
//! A worker never waits for a viewer: what does not fit in a viewer's queue is skipped and counted. With no viewer
//! it copies only a sample, so the cost per record is one comparison.

pub mod handover;
mod search;
mod view;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use memchr::memmem;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

pub use view::{Unopened, View};

use crate::units::KIB;
use search::Search;

/// Of each kind: how many are kept, and how many of them one worker adds in a second.
const KEPT: usize = 100;
const SAMPLED: usize = 50;
const MAX_TEXT: usize = 32 * KIB;

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Accepted,
    Rejected,
    /// A request that made no record.
    Refused,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Item {
    pub kind: Kind,
    /// Unix milliseconds.
    pub time: i64,
    /// Empty for a refusal.
    pub topic: String,
    pub text: String,
    pub is_cut: bool,
    /// Random. With `time`, it tells an item that comes again from one that is alike.
    #[serde(default)]
    id: u32,
}

impl Item {
    /// The `error` of a rejected record or a refusal.
    fn reason(&self) -> Option<&str> {
        let rest = &self.text[memmem::find(self.text.as_bytes(), br#""error":""#)? + 9..];
        rest.split('"').next()
    }
}

/// An empty part allows anything.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub struct Filter {
    pub kinds: Vec<Kind>,
    pub topics: Vec<String>,
    pub text: String,
}

impl Filter {
    fn takes(&self, kind: Kind, topic: &str) -> bool {
        (self.kinds.is_empty() || self.kinds.contains(&kind))
            && (self.topics.is_empty() || self.topics.iter().any(|t| t == topic))
    }
}

struct Viewer {
    name: Option<String>,
    filter: Filter,
    search: Search,
    queue: mpsc::Sender<Arc<Item>>,
    skipped: AtomicUsize,
}

impl Viewer {
    fn wants(&self, item: &Item) -> bool {
        self.filter.takes(item.kind, &item.topic) && self.search.finds(item.kind, item.text.as_bytes())
    }

    fn give(&self, item: Arc<Item>) {
        if self.queue.try_send(item).is_err() {
            self.skipped.fetch_add(1, Relaxed);
        }
    }
}

struct Hub {
    recent: [VecDeque<Arc<Item>>; 3],
    viewers: Vec<Arc<Viewer>>,
}

impl Hub {
    /// The oldest item makes way, unless it is the last with its reason: a rare reason needs its example most.
    fn keep(&mut self, item: Arc<Item>) {
        let (kind, recent) = (item.kind, &mut self.recent[item.kind as usize]);
        recent.push_back(item);
        if recent.len() > KEPT {
            let recurs = |&index: &usize| {
                let reason = recent[index].reason();
                recent.range(index + 1..).any(|later| later.reason() == reason)
            };
            let oldest = if kind == Kind::Accepted { None } else { (0..KEPT).find(recurs) };
            recent.remove(oldest.unwrap_or(0));
        }
    }
}

static HUB: Mutex<Hub> = Mutex::new(Hub { recent: [const { VecDeque::new() }; 3], viewers: Vec::new() });
/// Counts the changes to the viewers.
static GENERATION: AtomicUsize = AtomicUsize::new(0);

/// One worker's end.
#[derive(Default)]
pub struct Tap {
    viewers: Vec<Arc<Viewer>>,
    generation: usize,
    /// For each kind, a second and how many were sampled in it.
    samples: [(i64, usize); 3],
}

impl Tap {
    #[inline]
    pub fn offer(&mut self, kind: Kind, time: i64, topic: &str, pieces: &[&[u8]]) {
        let (second, sampled) = &mut self.samples[kind as usize];
        if *second < time / 1000 || *second > time / 1000 + 60 {
            (*second, *sampled) = (time / 1000, 0);
        }
        *sampled += 1;
        let is_sampled = *sampled <= SAMPLED;
        if is_sampled || !self.viewers.is_empty() || self.generation != GENERATION.load(Relaxed) {
            self.copy(kind, time, topic, pieces, is_sampled);
        }
    }

    #[cold]
    fn copy(&mut self, kind: Kind, time: i64, topic: &str, pieces: &[&[u8]], is_sampled: bool) {
        if self.generation != GENERATION.load(Relaxed) {
            let hub = HUB.lock().unwrap();
            (self.viewers, self.generation) = (hub.viewers.clone(), GENERATION.load(Relaxed));
        }
        let (mut text, mut item) = (None, None);
        let mut share = |wants: &dyn Fn(&[u8]) -> bool| {
            let text: &Vec<u8> = text.get_or_insert_with(|| pieces.concat());
            let make = || {
                let shown = String::from_utf8_lossy(&text[..text.len().min(MAX_TEXT)]).into();
                Arc::new(Item {
                    kind,
                    time,
                    topic: topic.into(),
                    text: shown,
                    is_cut: text.len() > MAX_TEXT,
                    id: rand::random(),
                })
            };
            wants(text).then(|| Arc::clone(item.get_or_insert_with(make)))
        };
        for viewer in self.viewers.iter().filter(|viewer| viewer.filter.takes(kind, topic)) {
            if viewer.queue.capacity() == 0 {
                viewer.skipped.fetch_add(1, Relaxed);
            } else if let Some(item) = share(&|text| viewer.search.finds(kind, text)) {
                viewer.give(item);
            }
        }
        if is_sampled && let Some(item) = share(&|_| true) {
            HUB.lock().unwrap().keep(item);
        }
    }
}
