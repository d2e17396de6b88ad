//! Amounts of learning: budgets, intervals, quotas and progress.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

/// Steps and episodes. As a limit, it is reached when either count is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Work {
    /// Decisions made.
    pub steps: u64,
    /// Episodes that ended or were cut off.
    pub episodes: u64,
}

impl Work {
    /// A limit that is never reached.
    pub const UNLIMITED: Self = Self { steps: u64::MAX, episodes: u64::MAX };

    /// A limit on steps alone.
    pub const fn steps(steps: u64) -> Self {
        Self { steps, ..Self::UNLIMITED }
    }

    /// A limit on episodes alone.
    pub const fn episodes(episodes: u64) -> Self {
        Self { episodes, ..Self::UNLIMITED }
    }

    /// Whether this much work uses up `limit`.
    #[inline]
    pub fn reaches(self, limit: Self) -> bool {
        self.steps >= limit.steps || self.episodes >= limit.episodes
    }

    /// What is left of this limit after `done`.
    pub fn after(self, done: Self) -> Self {
        self.zip(done, u64::saturating_sub)
    }

    /// The sum of two amounts.
    pub fn plus(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }

    /// One worker's quota: this interval, shortened to its even share of what is `left`.
    pub(super) fn quota(self, left: Self, worker: usize, workers: usize) -> Self {
        let (worker, workers) = (worker as u64, workers as u64);
        self.zip(left, |interval, left| interval.min(left / workers + u64::from(worker < left % workers)))
    }

    fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self { steps: combine(self.steps, other.steps), episodes: combine(self.episodes, other.episodes) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_round_is_shared_evenly() {
        let quotas = |left| (0..4).map(move |w| Work::episodes(5).quota(Work::episodes(left), w, 4).episodes);
        assert!(quotas(100).eq([5, 5, 5, 5]));
        assert!(quotas(10).eq([3, 3, 2, 2]));
        assert!(quotas(1).eq([1, 0, 0, 0]));
    }
}
