//! The thread for the slow work on `spill_dir`, which spilling must not wait for: syncing and compacting.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::compaction;
use super::space::Space;
use super::stream::Stream;
use crate::logging::Throttle;

const INTERVAL: Duration = Duration::from_secs(1);

/// The handle to the thread, until that is stopped.
pub struct Compactor(Option<(mpsc::Sender<Weak<Stream>>, thread::JoinHandle<()>)>);

impl Compactor {
    pub fn start(space: Arc<Space>) -> io::Result<Self> {
        let (sender, arrivals) = mpsc::channel::<Weak<Stream>>();
        let thread = thread::Builder::new().name("compactor".into()).spawn(move || {
            let (mut streams, mut next_round) = (Vec::new(), Instant::now() + INTERVAL);
            loop {
                match arrivals.recv_timeout(next_round.saturating_duration_since(Instant::now())) {
                    Ok(stream) => streams.push(stream),
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => {
                        next_round = Instant::now() + INTERVAL;
                        if space.needs_sync.swap(false, Relaxed)
                            && let Err(error) = space.sync()
                        {
                            tracing::error!("journal: cannot sync spill_dir: {error}");
                        }
                        streams.retain(|stream| stream.strong_count() > 0);
                        streams.iter().filter_map(Weak::upgrade).for_each(|stream| compact(&stream, next_round));
                    }
                }
            }
        })?;
        Ok(Self(Some((sender, thread))))
    }

    pub fn include(&self, stream: &Arc<Stream>) {
        self.0.iter().for_each(|(sender, _)| drop(sender.send(Arc::downgrade(stream))));
    }

    /// Waits for the round to end, so that no segment is rewritten once another server may adopt it.
    pub fn stop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

fn compact(stream: &Stream, deadline: Instant) {
    static LOG: Throttle = Throttle::new();
    for run in compaction::candidates(stream).into_iter().take_while(|_| Instant::now() < deadline) {
        // A run that the sinks have passed meanwhile is gone, which is no fault.
        if let Err(error) = compaction::rewrite(stream, &run)
            && stream.still_lists(&run[0])
            && LOG.allows()
        {
            tracing::warn!("journal: cannot compact {}: {error}", stream.name);
        }
    }
}
