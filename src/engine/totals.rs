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
    /// Bytes of deltas sent to the master.
    pub bytes_up: u64,
    /// Bytes of updates sent by the master, counted once for each worker.
    pub bytes_down: u64,
    /// Wall time of the rounds.
    pub seconds: f64,
    /// The mean thread's time spent learning.
    pub learning_seconds: f64,
    /// The mean thread's time spent packing deltas and applying updates, plus the time in transit.
    pub exchange_seconds: f64,
    /// The master's time spent merging.
    pub merging_seconds: f64,
    /// The CPU time of each round's slowest worker: the rounds' length given a core for every worker.
    pub slowest_worker_cpu_seconds: f64,
    /// The master's CPU time spent merging.
    pub merging_cpu_seconds: f64,
}

impl Totals {
    /// The mean thread's time spent waiting for slower ones.
    pub fn waiting_seconds(&self) -> f64 {
        (self.seconds - self.learning_seconds - self.exchange_seconds - self.merging_seconds).max(0.0)
    }
}
