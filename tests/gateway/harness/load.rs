//! Concurrent clients that keep a ledger of the events that got a 200. Each event is `{"id":N}`.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::gateway::Whereabouts;
use super::{Connection, Gateway, Request, gzip, percent, wait_until};

/// What the clients send. Each sends pixels, and every `batch_every`th time a gzipped batch.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub clients: usize,
    /// The clients stop once they have tried this many events between them.
    pub events: u64,
    pub batch_every: u64,
    pub batch_size: u64,
    pub requests_per_connection: u64,
    /// An event's path is chosen by its request's first id, and the ledger remembers it.
    pub paths: &'static [&'static str],
}

impl Default for Traffic {
    fn default() -> Self {
        Self {
            clients: 4,
            events: 1_000_000,
            batch_every: 4,
            batch_size: 20,
            requests_per_connection: 100,
            paths: &["/t.gif"],
        }
    }
}

#[derive(Default)]
pub struct Ledger {
    /// The id and path of each event that got a 200.
    pub acknowledged: Vec<(u64, &'static str)>,
    /// The status of each other reply.
    pub refusals: Vec<u16>,
    /// Why each request without a reply failed. Its events may or may not be recorded.
    pub failures: Vec<String>,
}

impl Ledger {
    #[track_caller]
    pub fn assert_all_accepted(&self) {
        assert_eq!((self.refusals.first(), self.failures.first()), (None, None), "not every request got a 200");
    }

    /// Checks that every acknowledged event is among `delivered`, and returns the number of duplicates.
    #[track_caller]
    pub fn assert_delivered(&self, delivered: impl IntoIterator<Item = u64>) -> usize {
        assert!(!self.acknowledged.is_empty(), "no event was acknowledged");
        let mut seen = BTreeSet::new();
        let duplicates = delivered.into_iter().filter(|&id| !seen.insert(id)).count();
        let lost: Vec<_> = self.acknowledged.iter().filter(|(id, _)| !seen.contains(id)).collect();
        assert!(lost.is_empty(), "{} of {} events are lost, first {:?}", lost.len(), self.acknowledged.len(), lost[0]);
        duplicates
    }
}

#[derive(Default)]
struct Progress {
    next_id: AtomicU64,
    acknowledged: AtomicU64,
    stopping: AtomicBool,
}

pub struct Load {
    progress: Arc<Progress>,
    clients: Vec<JoinHandle<Ledger>>,
}

impl Load {
    pub fn start(gateway: &Gateway, traffic: Traffic) -> Self {
        let progress = Arc::<Progress>::default();
        let spawn = |_| {
            let (address, progress) = (gateway.address.clone(), progress.clone());
            thread::spawn(move || run_client(&address, traffic, &progress))
        };
        Self { clients: (0..traffic.clients).map(spawn).collect(), progress }
    }

    /// Waits until `events` more have got a 200.
    #[track_caller]
    pub fn wait_for_more(&self, events: u64) {
        let goal = self.progress.acknowledged.load(Relaxed) + events;
        wait_until("the load to be acknowledged", || self.progress.acknowledged.load(Relaxed) >= goal);
    }

    /// Lets the requests under way end, and sends no more.
    pub fn stop(self) -> Ledger {
        self.progress.stopping.store(true, Relaxed);
        self.finish()
    }

    /// Waits until all the traffic is sent.
    pub fn finish(mut self) -> Ledger {
        let mut total = Ledger::default();
        for client in self.clients.drain(..) {
            let ledger = client.join().unwrap();
            total.acknowledged.extend(ledger.acknowledged);
            total.refusals.extend(ledger.refusals);
            total.failures.extend(ledger.failures);
        }
        total
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.progress.stopping.store(true, Relaxed);
    }
}

fn run_client(address: &Whereabouts, traffic: Traffic, progress: &Progress) -> Ledger {
    let mut ledger = Ledger::default();
    let mut kept = None;
    for turn in 1.. {
        let size = if turn % traffic.batch_every == 0 { traffic.batch_size } else { 1 };
        let first = progress.next_id.fetch_add(size, Relaxed);
        let ids = first..traffic.events.min(first + size);
        if ids.is_empty() || progress.stopping.load(Relaxed) {
            break;
        }
        let path = traffic.paths[first as usize % traffic.paths.len()];
        let outcome = (|| -> anyhow::Result<u16> {
            let mut connection = kept.take().map_or_else(|| connect(address), Ok)?;
            let reply = connection.try_send(&request(path, ids.clone()))?;
            if !reply.lists("Connection", "close") && turn % traffic.requests_per_connection != 0 {
                kept = Some(connection);
            }
            Ok(reply.status)
        })();
        match outcome {
            Ok(200) => {
                progress.acknowledged.fetch_add(ids.end - ids.start, Relaxed);
                ledger.acknowledged.extend(ids.map(|id| (id, path)));
                continue;
            }
            Ok(status) => ledger.refusals.push(status),
            Err(error) => ledger.failures.push(error.to_string()),
        }
        // Backs off, to leave the processor to a gateway that is starting or catching up.
        thread::sleep(Duration::from_millis(10));
    }
    ledger
}

fn connect(address: &Whereabouts) -> anyhow::Result<Connection> {
    let address = address.lock().unwrap().ok_or_else(|| anyhow::anyhow!("the gateway is down"))?;
    Ok(Connection::open(address)?)
}

fn request(path: &str, ids: Range<u64>) -> Request {
    let events: Vec<_> = ids.map(|id| format!(r#"{{"id":{id}}}"#)).collect();
    match &events[..] {
        [event] => Request::get(&format!("{path}?d={}", percent(event))),
        _ => Request::post(path, gzip(format!("d={}", percent(format!(r#"{{"list":[{}]}}"#, events.join(",")))))),
    }
}
