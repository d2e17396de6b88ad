//! Projects a run's time onto a cluster with a rank and a core for every worker.

use super::Totals;
use super::transport::{EAGER_BYTES, SCATTERED_BYTES};

/// The link between any two ranks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Network {
    /// The time that an empty message takes.
    pub latency_seconds: f64,
    /// What each rank can send in a second, and receive.
    pub gigabits: f64,
}

/// The parts of a projected time, in seconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Projection {
    /// The slowest worker between each two exchanges.
    pub workers: f64,
    /// What a rank does for all workers at once.
    pub merging: f64,
    /// Messages that follow each other.
    pub latency: f64,
    /// Bytes through the busiest link.
    pub transfer: f64,
    /// Evaluation, with its messages.
    pub evaluation: f64,
}

impl Projection {
    /// The whole time.
    pub fn seconds(self) -> f64 {
        self.workers + self.merging + self.latency + self.transfer + self.evaluation
    }
}

impl Network {
    /// 10 Gbit/s and 20 µs: Ethernet in a cluster of today.
    pub const FAST: Self = Self { latency_seconds: 20e-6, gigabits: 10.0 };
    /// 1 Gbit/s and 50 µs: Ethernet in a cluster of the Profit Sharing paper's time.
    pub const PAPER: Self = Self { latency_seconds: 50e-6, gigabits: 1.0 };

    /// The time of the rounds and evaluations in `totals`.
    pub fn project(self, totals: &Totals) -> Projection {
        let latency = |hops: u64| hops as f64 * self.latency_seconds;
        let transfer = |bytes: u64| 8.0 * bytes as f64 / (self.gigabits * 1e9);
        let evaluation = totals.evaluation;
        Projection {
            workers: totals.slowest_worker_cpu_seconds,
            merging: totals.merging_cpu_seconds,
            latency: latency(totals.hops),
            transfer: transfer(totals.link_bytes),
            evaluation: evaluation.own_core_seconds + latency(evaluation.hops) + transfer(evaluation.link_bytes),
        }
    }
}

/// The depth of a binomial tree that reaches `ranks`.
pub(crate) fn tree_levels(ranks: usize) -> u64 {
    ranks.next_power_of_two().ilog2().into()
}

/// The bytes that cross links one after the other when `bytes` are broadcast.
pub(crate) fn bytes_of_broadcast(bytes: usize, ranks: usize) -> u64 {
    let levels = tree_levels(ranks);
    bytes as u64 * if bytes < SCATTERED_BYTES { levels } else { levels.min(2) }
}

/// A short letter arrives at once. A long one is announced, asked for, and then sent.
pub(super) fn hops_of_exchange(longest_letter: usize, ranks: usize) -> u64 {
    match (ranks, longest_letter) {
        (1, _) => 0,
        (_, ..=EAGER_BYTES) => 1,
        _ => 3,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::EvaluationCost;

    #[test]
    fn a_worked_example() {
        let totals = Totals {
            hops: 7000,
            link_bytes: 500_000_000,
            slowest_worker_cpu_seconds: 10.0,
            merging_cpu_seconds: 0.5,
            evaluation: EvaluationCost { own_core_seconds: 1.0, link_bytes: 25_000_000, hops: 1000, seconds: 9.0 },
            ..Totals::default()
        };
        // At 125 MB/s and 50 µs, and then at ten times the rate and 20 µs.
        assert!((Network::PAPER.project(&totals).seconds() - (10.5 + 0.35 + 4.0 + 1.0 + 0.2 + 0.05)).abs() < 1e-9);
        assert!((Network::FAST.project(&totals).seconds() - (10.5 + 0.14 + 0.4 + 1.0 + 0.02 + 0.02)).abs() < 1e-9);
    }
}
