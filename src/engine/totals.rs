//! What the rounds so far have done and cost.

use serde::{Deserialize, Serialize};

use super::Work;

/// Sums over all rounds. Learning, waiting, exchange and merging add up to `seconds`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    /// Rounds completed.
    pub rounds: u64,
    /// Work over all workers.
    pub work: Work,
    /// Bytes that workers wrote for the master or for each other.
    pub bytes_up: u64,
    /// Bytes that workers read, counted once for each reader.
    pub bytes_down: u64,
    /// Wall time of the rounds.
    pub seconds: f64,
    /// The mean thread's time spent learning.
    pub learning_seconds: f64,
    /// The mean thread's time spent packing deltas and applying updates, plus the time in transit.
    pub exchange_seconds: f64,
    /// The master's time spent on what is done once for all workers, such as merging.
    pub merging_seconds: f64,
    /// The slowest worker's time between each two exchanges, had it a core to itself. That includes the CPU
    /// time of its environment's process, and any time for which its environment waits.
    pub slowest_worker_cpu_seconds: f64,
    /// The master's CPU time spent merging.
    pub merging_cpu_seconds: f64,
    /// The most steps that one worker made between each two exchanges.
    pub span_steps: u64,
    /// How often the workers waited for each other.
    pub exchanges: u64,
    /// The most bytes that one rank would send or receive in each exchange, if each worker had its own.
    pub link_bytes: u64,
    /// The messages that would then cross the network one after the other.
    pub hops: u64,
    /// What evaluations have cost. It is no part of the figures above.
    pub evaluation: EvaluationCost,
}

/// The cost of collecting policies and playing their episodes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct EvaluationCost {
    /// Wall time.
    pub seconds: f64,
    /// The time that it would take on a core for each worker, without its messages.
    pub own_core_seconds: f64,
    /// As [`Totals::link_bytes`].
    pub link_bytes: u64,
    /// As [`Totals::hops`].
    pub hops: u64,
}

impl EvaluationCost {
    pub(crate) fn add(&mut self, other: Self) {
        self.seconds += other.seconds;
        self.own_core_seconds += other.own_core_seconds;
        self.link_bytes += other.link_bytes;
        self.hops += other.hops;
    }
}

impl Totals {
    /// The mean thread's time spent waiting for slower ones.
    pub fn waiting_seconds(&self) -> f64 {
        (self.seconds - self.learning_seconds - self.exchange_seconds - self.merging_seconds).max(0.0)
    }
}
