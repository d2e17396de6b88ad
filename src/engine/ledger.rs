//! Each rank's account of a round, and how the master adds those to the totals.

use serde::{Deserialize, Serialize};

use super::{EvaluationCost, Totals, Work};

/// What workers have done in a round. It adds up over workers.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Effort {
    pub work: Work,
    pub bytes_up: u64,
    pub bytes_down: u64,
    pub learning_seconds: f64,
    pub packing_seconds: f64,
}

impl Effort {
    pub fn add(&mut self, other: Self) {
        self.work = self.work.plus(other.work);
        self.bytes_up += other.bytes_up;
        self.bytes_down += other.bytes_down;
        self.learning_seconds += other.learning_seconds;
        self.packing_seconds += other.packing_seconds;
    }
}

/// The part of a round that ends with an exchange. All wait for the slowest, so each figure is the largest.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Superstep {
    pub steps: u64,
    /// Of a worker with a core to itself.
    pub worker_seconds: f64,
    /// The wall time that a rank took for its workers.
    pub rank_seconds: f64,
    /// Sent or received by a worker with a rank to itself.
    pub link_bytes: u64,
    /// Messages that must cross the network one after the other.
    pub hops: u64,
}

impl Superstep {
    fn slower(self, other: Self) -> Self {
        Self {
            steps: self.steps.max(other.steps),
            worker_seconds: self.worker_seconds.max(other.worker_seconds),
            rank_seconds: self.rank_seconds.max(other.rank_seconds),
            link_bytes: self.link_bytes.max(other.link_bytes),
            hops: self.hops.max(other.hops),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub(super) effort: Effort,
    pub(super) supersteps: Vec<Superstep>,
    /// The wall time of what the rank did for all its workers at once, such as a merge.
    pub(super) merging_seconds: f64,
    /// The same with a core to itself.
    pub(super) merging_cpu_seconds: f64,
}

impl Ledger {
    /// Adds another rank's account to the master's.
    pub(super) fn absorb(&mut self, other: &Self) {
        self.effort.add(other.effort);
        for (own, &other) in self.supersteps.iter_mut().zip(&other.supersteps) {
            *own = own.slower(other);
        }
    }

    /// The cost of a round that only collected a policy, without its wall time.
    pub(super) fn as_evaluation(&self) -> EvaluationCost {
        let mut totals = Totals::default();
        self.add_to(&mut totals, 0.0, 1);
        EvaluationCost {
            seconds: 0.0,
            own_core_seconds: totals.slowest_worker_cpu_seconds + totals.merging_cpu_seconds,
            link_bytes: totals.link_bytes,
            hops: totals.hops,
        }
    }

    /// Adds a round that took `seconds`, in which `parallel_workers` could run at once.
    pub(crate) fn add_to(&self, totals: &mut Totals, seconds: f64, parallel_workers: usize) {
        let working: f64 = self.supersteps.iter().map(|superstep| superstep.rank_seconds).sum();
        let in_transit = (seconds - self.merging_seconds - working).max(0.0);
        totals.rounds += 1;
        totals.work = totals.work.plus(self.effort.work);
        totals.bytes_up += self.effort.bytes_up;
        totals.bytes_down += self.effort.bytes_down;
        totals.seconds += seconds;
        totals.learning_seconds += self.effort.learning_seconds / parallel_workers as f64;
        totals.exchange_seconds += self.effort.packing_seconds / parallel_workers as f64 + in_transit;
        totals.merging_seconds += self.merging_seconds;
        totals.merging_cpu_seconds += self.merging_cpu_seconds;
        for superstep in &self.supersteps {
            totals.exchanges += 1;
            totals.span_steps += superstep.steps;
            totals.link_bytes += superstep.link_bytes;
            totals.hops += superstep.hops;
            totals.slowest_worker_cpu_seconds += superstep.worker_seconds;
        }
    }
}
