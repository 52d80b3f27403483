//! How many workers a pool should have. The rules are php-fpm's.

use std::time::Duration;

use crate::php::settings::Manager;

pub struct Scaling {
    pub manager: Manager,
    pub max_children: usize,
    pub start: usize,
    pub min_spare: usize,
    pub max_spare: usize,
    pub max_spawn_rate: usize,
    pub idle_timeout: Duration,
}

#[derive(Clone, Copy, Default)]
pub struct Load {
    /// Idle workers, and those that are starting.
    pub spare: usize,
    pub busy: usize,
    pub queued: usize,
    pub longest_idle: Duration,
}

/// The size that a pool is kept at: a worker that ends is replaced, unless this has been lowered.
#[derive(Debug, PartialEq)]
pub struct Goal {
    pub size: usize,
    spawn_rate: usize,
    is_capped: bool,
    /// How often the pool has wanted more than `max_children`.
    pub times_capped: u64,
}

impl Scaling {
    pub fn first_goal(&self) -> Goal {
        let size = match self.manager {
            Manager::Static => self.max_children,
            Manager::Dynamic => self.start,
            Manager::Ondemand => 0,
        };
        Goal { size, spawn_rate: 1, is_capped: false, times_capped: 0 }
    }

    /// After any change.
    pub fn react(&self, goal: &mut Goal, load: Load) {
        if self.manager == Manager::Ondemand {
            self.aim(goal, load.busy + load.spare.max(load.queued));
        }
    }

    /// Once a second. Returns whether the worker that has been idle longest should retire.
    pub fn review(&self, goal: &mut Goal, load: Load) -> bool {
        match self.manager {
            Manager::Static => false,
            Manager::Ondemand => load.longest_idle > self.idle_timeout,
            Manager::Dynamic if load.spare < self.min_spare => {
                self.aim(goal, load.busy + load.spare + goal.spawn_rate.min(self.min_spare - load.spare));
                goal.spawn_rate = if goal.is_capped { 1 } else { self.max_spawn_rate.min(goal.spawn_rate * 2) };
                false
            }
            Manager::Dynamic => {
                let has_too_many = load.spare > self.max_spare;
                self.aim(goal, load.busy + load.spare - usize::from(has_too_many));
                goal.spawn_rate = 1;
                has_too_many
            }
        }
    }

    fn aim(&self, goal: &mut Goal, wanted: usize) {
        let is_capped = wanted > self.max_children;
        goal.times_capped += u64::from(is_capped && !goal.is_capped);
        (goal.size, goal.is_capped) = (wanted.min(self.max_children), is_capped);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scaling(manager: Manager) -> Scaling {
        let idle_timeout = Duration::from_secs(10);
        Scaling { manager, max_children: 30, start: 10, min_spare: 10, max_spare: 12, max_spawn_rate: 8, idle_timeout }
    }

    #[test]
    fn a_swamped_dynamic_pool_grows_at_a_doubling_rate_up_to_its_cap() {
        let scaling = scaling(Manager::Dynamic);
        let mut goal = scaling.first_goal();
        let sizes = [(); 6].map(|()| {
            let load = Load { busy: goal.size, ..Load::default() };
            assert!(!scaling.review(&mut goal, load));
            goal.size
        });
        assert_eq!((sizes, goal.times_capped), ([11, 13, 17, 25, 30, 30], 1));
    }

    #[test]
    fn a_dynamic_pool_sheds_one_spare_worker_a_second() {
        let scaling = scaling(Manager::Dynamic);
        let mut goal = scaling.first_goal();
        let steps = [14, 13, 12].map(|spare| (scaling.review(&mut goal, Load { spare, ..Load::default() }), goal.size));
        assert_eq!(steps, [(true, 13), (true, 12), (false, 12)]);
    }

    #[test]
    fn an_ondemand_pool_follows_its_queue_and_sheds_what_stays_idle() {
        let scaling = scaling(Manager::Ondemand);
        let mut goal = scaling.first_goal();
        scaling.react(&mut goal, Load { busy: 2, spare: 1, queued: 3, ..Load::default() });
        assert_eq!(goal.size, 5);
        let idle_for = |seconds| Load { spare: 1, longest_idle: Duration::from_secs(seconds), ..Load::default() };
        assert_eq!([9, 11].map(|seconds| scaling.review(&mut goal, idle_for(seconds))), [false, true]);
    }
}
