//! Copies records and refusals to whoever is watching, and keeps a few recent ones.
//!
//! A worker never waits for a viewer: what does not fit in a viewer's queue is skipped and counted. With no viewer
//! it copies only a sample, so the cost per record is one comparison.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use memchr::memmem;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::units::KIB;

/// Of each kind: how many are kept, and how many of them one worker adds in a second.
const KEPT: usize = 100;
const SAMPLED: usize = 50;
const MAX_TEXT: usize = 32 * KIB;
const QUEUE: usize = 512;
const MAX_VIEWERS: usize = 8;

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Accepted,
    Rejected,
    /// A request that made no record.
    Refused,
}

#[derive(Deserialize, Serialize)]
pub struct Item {
    pub kind: Kind,
    /// Unix milliseconds.
    pub time: i64,
    /// Empty for a refusal.
    pub topic: String,
    pub text: String,
    pub is_cut: bool,
}

/// An empty part allows anything.
#[derive(Default)]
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

    /// A rejected record has its input in base64, and that is searched too.
    fn finds(&self, kind: Kind, text: &[u8]) -> bool {
        let holds = |text: &[u8]| memmem::find(text, self.text.as_bytes()).is_some();
        let input = || {
            let raw = &text[memmem::find(text, br#","raw":""#)? + 8..];
            BASE64_STANDARD.decode(&raw[..memchr::memchr(b'"', raw).unwrap_or(raw.len() / 4 * 4)]).ok()
        };
        holds(text) || kind == Kind::Rejected && input().is_some_and(|input| holds(&input))
    }
}

struct Viewer {
    filter: Filter,
    queue: mpsc::Sender<Arc<Item>>,
    skipped: AtomicUsize,
}

struct Hub {
    recent: [VecDeque<Arc<Item>>; 3],
    viewers: Vec<Arc<Viewer>>,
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
                Arc::new(Item { kind, time, topic: topic.into(), text: shown, is_cut: text.len() > MAX_TEXT })
            };
            wants(text).then(|| Arc::clone(item.get_or_insert_with(make)))
        };
        for viewer in self.viewers.iter().filter(|viewer| viewer.filter.takes(kind, topic)) {
            let is_skipped = viewer.queue.capacity() == 0
                || share(&|text| viewer.filter.finds(kind, text))
                    .is_some_and(|item| viewer.queue.try_send(item).is_err());
            if is_skipped {
                viewer.skipped.fetch_add(1, Relaxed);
            }
        }
        if is_sampled && let Some(item) = share(&|_| true) {
            let recent = &mut HUB.lock().unwrap().recent[kind as usize];
            recent.drain(..recent.len().saturating_sub(KEPT - 1));
            recent.push_back(item);
        }
    }
}

/// A viewer's end. Dropping it ends the copying.
pub struct View {
    viewer: Arc<Viewer>,
    pub items: mpsc::Receiver<Arc<Item>>,
}

impl View {
    /// Starts with up to `recent` of the kept items. `None` if there are too many viewers.
    pub fn open(filter: Filter, recent: usize) -> Option<Self> {
        let mut hub = HUB.lock().unwrap();
        if hub.viewers.len() == MAX_VIEWERS {
            return None;
        }
        let (queue, items) = mpsc::channel(QUEUE);
        let is_wanted =
            |item: &&Arc<Item>| filter.takes(item.kind, &item.topic) && filter.finds(item.kind, item.text.as_bytes());
        let mut kept: Vec<_> = hub.recent.iter().flatten().filter(is_wanted).collect();
        kept.sort_by_key(|item| item.time);
        kept[kept.len().saturating_sub(recent)..].iter().for_each(|item| drop(queue.try_send(Arc::clone(item))));
        let viewer = Arc::new(Viewer { filter, queue, skipped: AtomicUsize::new(0) });
        hub.viewers.push(viewer.clone());
        GENERATION.fetch_add(1, Relaxed);
        Some(Self { viewer, items })
    }

    /// How many items found the queue full since the last call. Some may not have held the filter's text.
    pub fn take_skipped(&self) -> usize {
        self.viewer.skipped.swap(0, Relaxed)
    }
}

impl Drop for View {
    fn drop(&mut self) {
        let mut hub = HUB.lock().unwrap();
        hub.viewers.retain(|viewer| !Arc::ptr_eq(viewer, &self.viewer));
        GENERATION.fetch_add(1, Relaxed);
    }
}
