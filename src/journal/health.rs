//! Whether the journal can take more. It is judged from outside the journal's threads, which a disk may hang.

use std::sync::Arc;
use std::time::Duration;

use super::folders::Tier;
use super::space::Space;
use crate::metrics::{Metric, Tally};

const MEMORY: Metric = Metric::new("journal_memory_bytes", "Room that the journal's segments take in memory_dir.");
const MEMORY_LIMIT: Metric = Metric::new("journal_memory_limit_bytes", "Room that segments may take in memory_dir.");
const SPILL: Metric = Metric::new("journal_spill_bytes", "Room that the journal's segments take in spill_dir.");
const SPILL_LIMIT: Metric = Metric::new("journal_spill_limit_bytes", "Room that segments may take in spill_dir.");

/// How long a failure counts as recent, and how long the spilling thread may go without a round.
const RECENT: Duration = Duration::from_secs(2);

pub struct Health {
    space: Arc<Space>,
    memory: Tally,
    spill: Tally,
}

impl Health {
    pub(super) fn new(space: Arc<Space>) -> Self {
        MEMORY_LIMIT.tally().set(space.memory_limit);
        SPILL_LIMIT.tally().set(space.settings.spill_limit);
        Self { space, memory: MEMORY.tally(), spill: SPILL.tally() }
    }

    /// Brings the journal's gauges up to date. The error says why beacons get 503, or soon will.
    pub fn measure(&self) -> Result<(), &'static str> {
        let space = &self.space;
        let [memory, spill] = [Tier::Memory, Tier::Disk].map(|tier| space.used(tier));
        self.memory.set(memory);
        self.spill.set(spill);
        // Memory stays near half full while spilling works, and at three quarters takes only small commits.
        let is_filling = memory > space.memory_limit / 10 * 7;
        match () {
            () if spill > space.settings.spill_limit / 10 * 9 => Err("the journal is near spill_limit"),
            () if space.memory_dir_failed.is_within(RECENT) => Err("memory_dir takes no more"),
            () if !is_filling => Ok(()),
            () if !space.maintained.is_within(RECENT) => {
                Err("spill_dir does not answer, and the journal is near memory_limit")
            }
            () if space.spill_dir_failed.is_within(RECENT) => {
                Err("spill_dir takes no more, and the journal is near memory_limit")
            }
            () => Err("the journal is near memory_limit"),
        }
    }
}
