//! A viewer's end of the tail. A view that has a name outlives its request, so that the next one goes on from there.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::search::Search;
use super::{Filter, GENERATION, HUB, Hub, Item, Viewer};

pub const QUEUE: usize = 512;
const MAX_VIEWERS: usize = 16;
/// How long a view waits for its viewer's next request.
const PARKED_FOR: Duration = Duration::from_secs(10);

static PARKED: Mutex<Vec<(View, Instant)>> = Mutex::new(Vec::new());

#[derive(Debug, thiserror::Error)]
pub enum Unopened {
    #[error("There are too many viewers of the tail.")]
    Crowded,
    #[error("{0}")]
    Invalid(String),
}

/// Dropping it ends the copying.
pub struct View {
    pub(super) viewer: Arc<Viewer>,
    pub items: mpsc::Receiver<Arc<Item>>,
}

impl View {
    /// Starts with up to `recent` of the kept items.
    pub fn open(name: Option<String>, filter: Filter, recent: usize) -> Result<Self, Unopened> {
        let search = Search::new(&filter.text).map_err(Unopened::Invalid)?;
        let mut hub = HUB.lock().unwrap();
        if hub.viewers.len() >= MAX_VIEWERS {
            return Err(Unopened::Crowded);
        }
        let view = Self::join(&mut hub, name, filter, search, QUEUE);
        let mut kept: Vec<_> = hub.recent.iter().flatten().filter(|item| view.viewer.wants(item)).collect();
        kept.sort_by_key(|item| item.time);
        kept[kept.len().saturating_sub(recent)..].iter().for_each(|item| view.viewer.give(Arc::clone(item)));
        Ok(view)
    }

    pub(super) fn join(hub: &mut Hub, name: Option<String>, filter: Filter, search: Search, room: usize) -> Self {
        let (queue, items) = mpsc::channel(room);
        let viewer = Arc::new(Viewer { name, filter, search, queue, skipped: AtomicUsize::new(0) });
        hub.viewers.push(viewer.clone());
        GENERATION.fetch_add(1, Relaxed);
        Self { viewer, items }
    }

    /// Takes up the parked view of this name. One that has another filter is closed.
    pub fn resume(name: &str, filter: &Filter) -> Option<Self> {
        let is_named = |(view, _): &mut (Self, Instant)| view.viewer.name.as_deref() == Some(name);
        let (view, _) = PARKED.lock().unwrap().extract_if(.., is_named).next()?;
        (view.viewer.filter == *filter).then_some(view)
    }

    /// Goes on collecting for `resume`, if the view has a name.
    pub fn park(self) {
        if self.viewer.name.is_some() {
            PARKED.lock().unwrap().push((self, Instant::now()));
        }
    }

    pub(super) fn unpark_all() -> Vec<Self> {
        PARKED.lock().unwrap().drain(..).map(|(view, _)| view).collect()
    }

    pub fn close_abandoned() {
        PARKED.lock().unwrap().retain(|(_, since)| since.elapsed() < PARKED_FOR);
    }

    pub fn take_queued(&mut self) -> Vec<Arc<Item>> {
        (0..self.items.len()).map_while(|_| self.items.try_recv().ok()).collect()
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
