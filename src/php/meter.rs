//! A pool's figures as metrics.

use super::Pool;
use super::pool::State;
use super::settings::Backend;
use crate::metrics::{Metric, Tally};

const LIMIT: Metric = Metric::new("php_workers_limit", "A pool's max_children.");

type Reader = fn(&State) -> usize;
const FIGURES: [(Metric, Reader); 5] = [
    (Metric::new("php_workers_active", "PHP workers that are running a script."), State::active),
    (Metric::new("php_workers_idle", "PHP workers that wait for a request."), State::idle),
    (Metric::new("php_queue", "Requests that wait for a PHP worker."), State::queued),
    (Metric::new("php_requests_total", "Requests given to a PHP worker."), |state| state.accepted as usize),
    (Metric::new("php_slow_requests_total", "Scripts that outlasted request_slowlog_timeout."), |state| {
        state.slow_requests as usize
    }),
];

pub struct Meter {
    pool: &'static Pool,
    tallies: [Tally; FIGURES.len()],
}

impl Meter {
    /// An outside php-fpm has its own figures.
    pub fn new(pool: &'static Pool) -> Option<Self> {
        let Backend::Own(processes) = &pool.settings.backend else { return None };
        LIMIT.labelled("pool", &pool.settings.name).set(processes.scaling.max_children);
        Some(Self { pool, tallies: FIGURES.map(|(metric, _)| metric.labelled("pool", &pool.settings.name)) })
    }

    pub fn measure(&self) {
        let state = self.pool.roster.state();
        self.tallies.iter().zip(FIGURES).for_each(|(tally, (_, read))| tally.set(read(&state)));
    }
}
