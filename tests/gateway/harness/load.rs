//! Concurrent clients that keep a ledger of the events that got a 200. Each event has a number, `id`.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::gateway::Whereabouts;
use super::{Connection, Gateway, PATIENCE, Request, gzip, percent, wait_until};

/// What the clients send. Each sends pixels, and every `batch_every`th time a gzipped batch.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub clients: usize,
    /// The clients stop once they have tried this many events between them.
    pub events: u64,
    pub batch_every: u64,
    pub batch_size: u64,
    pub requests_per_connection: u64,
    /// How many bytes of text each event carries.
    pub padding: usize,
    /// How long a client rests after each request, so that a long drill does not pile up events.
    pub pause: Duration,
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
            padding: 0,
            pause: Duration::ZERO,
            paths: &["/t.gif"],
        }
    }
}

impl Traffic {
    /// As fast as they go, until `events` are sent.
    pub fn of(events: u64) -> Self {
        Self { events, ..Self::default() }
    }

    /// A few thousand events a second, until the load is stopped.
    pub fn steady() -> Self {
        Self { pause: Duration::from_millis(5), ..Self::default() }
    }
}

/// The id of the event in a record.
#[track_caller]
pub fn event_id(line: &str) -> u64 {
    #[derive(Deserialize)]
    struct Event {
        id: u64,
    }
    #[derive(Deserialize)]
    struct Brief {
        event: Event,
    }
    serde_json::from_str::<Brief>(line).unwrap_or_else(|error| panic!("{error} in {line:.500}")).event.id
}

#[derive(Default)]
pub struct Ledger {
    /// The id and path of each event that got a 200.
    pub acknowledged: Vec<(u64, &'static str)>,
    /// The status of each other reply.
    pub refusals: Vec<u16>,
    /// Why each request without a reply failed. Its events may or may not be recorded.
    pub failures: Vec<String>,
    pub slowest_reply: Duration,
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
        let (events, refused, failed) = (self.acknowledged.len(), self.refusals.len(), self.failures.len());
        println!(
            "{}: {events} events, {duplicates} duplicates; {refused} requests refused, {failed} failed, slowest {:?}",
            thread::current().name().unwrap_or_default(),
            self.slowest_reply
        );
        duplicates
    }

    /// Collects the records that `arrivals` gives until no event is missing, and returns the number of duplicates.
    #[track_caller]
    pub fn wait_for_all(&self, mut arrivals: impl FnMut() -> Vec<String>) -> usize {
        let mut missing: BTreeSet<_> = self.acknowledged.iter().map(|&(id, _)| id).collect();
        let (mut delivered, start) = (Vec::new(), Instant::now());
        while !missing.is_empty() && start.elapsed() < PATIENCE {
            for id in arrivals().iter().map(|line| event_id(line)) {
                missing.remove(&id);
                delivered.push(id);
            }
            thread::sleep(Duration::from_millis(10));
        }
        self.assert_delivered(delivered)
    }

    /// The part of the ledger whose events were sent to `path`.
    pub fn only(&self, path: &str) -> Self {
        let acknowledged = self.acknowledged.iter().copied().filter(|(_, each)| *each == path).collect();
        Self { acknowledged, slowest_reply: self.slowest_reply, ..Self::default() }
    }
}

#[derive(Default)]
struct Progress {
    next_id: AtomicU64,
    acknowledged: AtomicU64,
    /// Requests refused since the last 200.
    refused: AtomicU64,
    stopping: AtomicBool,
}

pub struct Load {
    progress: Arc<Progress>,
    clients: Vec<JoinHandle<Ledger>>,
}

impl Load {
    pub fn start(gateway: &Gateway, traffic: Traffic) -> Self {
        Self::spread(&[gateway], traffic)
    }

    /// Shares the clients among several gateways, as a load balancer does.
    pub fn spread(gateways: &[&Gateway], traffic: Traffic) -> Self {
        Self::among(&gateways.iter().map(|gateway| gateway.address.clone()).collect::<Vec<_>>(), traffic)
    }

    /// For a gateway that a service manager runs.
    pub fn at(address: SocketAddr, traffic: Traffic) -> Self {
        Self::among(&[Arc::new(Some(address).into())], traffic)
    }

    fn among(addresses: &[Whereabouts], traffic: Traffic) -> Self {
        let progress = Arc::<Progress>::default();
        let spawn = |client: usize| {
            let (address, progress) = (addresses[client % addresses.len()].clone(), progress.clone());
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

    /// Waits until `requests` in a row have got another status than 200.
    #[track_caller]
    pub fn wait_for_refusals(&self, requests: u64) {
        wait_until("the load to be refused", || self.progress.refused.load(Relaxed) >= requests);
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
            total.slowest_reply = total.slowest_reply.max(ledger.slowest_reply);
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
            let (request, start) = (request(path, ids.clone(), traffic.padding), Instant::now());
            let reply = connection.try_send(&request)?;
            ledger.slowest_reply = ledger.slowest_reply.max(start.elapsed());
            if !reply.lists("Connection", "close") && turn % traffic.requests_per_connection != 0 {
                kept = Some(connection);
            }
            Ok(reply.status)
        })();
        match outcome {
            Ok(200) => {
                progress.acknowledged.fetch_add(ids.end - ids.start, Relaxed);
                ledger.acknowledged.extend(ids.map(|id| (id, path)));
                progress.refused.store(0, Relaxed);
                thread::sleep(traffic.pause);
                continue;
            }
            Ok(status) => {
                progress.refused.fetch_add(1, Relaxed);
                ledger.refusals.push(status);
            }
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

fn request(path: &str, ids: Range<u64>, padding: usize) -> Request {
    let text = if padding == 0 { String::new() } else { format!(r#","text":"{}""#, "x".repeat(padding)) };
    let events: Vec<_> = ids.map(|id| format!(r#"{{"id":{id}{text}}}"#)).collect();
    match &events[..] {
        [event] => Request::get(&format!("{path}?d={}", percent(event))),
        _ => Request::post(path, gzip(format!("d={}", percent(format!(r#"{{"list":[{}]}}"#, events.join(",")))))),
    }
}
