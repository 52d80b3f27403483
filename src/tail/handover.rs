//! Moves the tail from a server to its successor, so that a named view gets each item of both servers once.
//!
//! The successor opens the same views before it takes a request. Once the old server has closed its admin listener,
//! it hands over what they hold, and from then on relays all that it still records.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::search::Search;
use super::view::QUEUE;
use super::{Filter, HUB, Item, View};

/// Time for a worker to finish the copy that it had begun for the old views.
const SETTLING: Duration = Duration::from_millis(10);

#[derive(Deserialize, Serialize)]
pub struct Named {
    name: String,
    filter: Filter,
}

/// Items, and how many more were skipped.
#[derive(Deserialize, Serialize)]
pub struct Items {
    items: Vec<Item>,
    skipped: usize,
}

#[derive(Deserialize, Serialize)]
pub struct Handover {
    recent: Vec<Item>,
    unread: Vec<(Named, Items)>,
}

impl Items {
    pub fn take(view: &mut View) -> Self {
        Self { items: view.take_queued().into_iter().map(Arc::unwrap_or_clone).collect(), skipped: view.take_skipped() }
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty() && self.skipped == 0
    }

    /// Shows relayed items as if this server had recorded them.
    pub fn show(self) {
        let items: Vec<_> = self.items.into_iter().map(Arc::new).collect();
        let viewers = HUB.lock().unwrap().viewers.clone();
        for viewer in viewers {
            items.iter().filter(|item| viewer.wants(item)).for_each(|item| viewer.give(item.clone()));
            viewer.skipped.fetch_add(self.skipped, Relaxed);
        }
        items.into_iter().for_each(|item| HUB.lock().unwrap().keep(item));
    }
}

pub fn named_views() -> Vec<Named> {
    let hub = HUB.lock().unwrap();
    hub.viewers
        .iter()
        .filter_map(|viewer| Some(Named { name: viewer.name.clone()?, filter: viewer.filter.clone() }))
        .collect()
}

pub fn reopen(views: Vec<Named>) {
    views.into_iter().flat_map(|Named { name, filter }| View::open(Some(name), filter, 0)).for_each(View::park);
}

impl Handover {
    /// Every named view must be parked. Returns also the view of what is to be relayed.
    pub async fn give() -> (Self, View) {
        let everything = Search::new("").expect("an empty text is valid");
        // Under one lock, so that an item goes either to the old views or to the relay.
        let (relay, recent) = {
            let mut hub = HUB.lock().unwrap();
            hub.viewers.clear();
            let relay = View::join(&mut hub, None, Filter::default(), everything, 4 * QUEUE);
            (relay, hub.recent.iter().flatten().map(|item| Item::clone(item)).collect())
        };
        tokio::time::sleep(SETTLING).await;
        let unread = View::unpark_all().into_iter().filter_map(|mut view| {
            let named = Named { name: view.viewer.name.clone()?, filter: view.viewer.filter.clone() };
            Some((named, Items::take(&mut view)))
        });
        (Self { recent, unread: unread.collect() }, relay)
    }

    pub fn take(self) {
        for (Named { name, filter }, Items { items, skipped }) in self.unread {
            let Some(mut view) = View::resume(&name, &filter) else { continue };
            let own = view.take_queued();
            items.into_iter().map(Arc::new).chain(own).for_each(|item| view.viewer.give(item));
            view.viewer.skipped.fetch_add(skipped, Relaxed);
            view.park();
        }
        let mut hub = HUB.lock().unwrap();
        let own = std::mem::take(&mut hub.recent);
        self.recent.into_iter().map(Arc::new).chain(own.into_iter().flatten()).for_each(|item| hub.keep(item));
    }
}
