//! Projects a run's time onto a cluster with a core for every worker.

use serde::Deserialize;

use crate::engine::Totals;
use crate::run::parse_duration;

/// The link between any two ranks.
#[derive(Debug, Clone, Copy)]
pub(super) struct Network {
    pub latency_seconds: f64,
    pub gigabits: f64,
}

impl Default for Network {
    fn default() -> Self {
        Self { latency_seconds: 50e-6, gigabits: 1.0 }
    }
}

/// The `[network]` table of an experiment file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NetworkTable {
    latency: String,
    gigabits: f64,
}

/// The parts of a projected time, in seconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Projection {
    pub workers: f64,
    pub merging: f64,
    pub latency: f64,
    pub transfer: f64,
}

impl Projection {
    pub fn seconds(self) -> f64 {
        self.workers + self.merging + self.latency + self.transfer
    }
}

impl Network {
    pub fn from_table(table: NetworkTable) -> Result<Self, String> {
        let gigabits = Some(table.gigabits).filter(|gigabits| *gigabits > 0.0).ok_or("gigabits must be above 0")?;
        Ok(Self { latency_seconds: parse_duration(&table.latency)?.as_secs_f64(), gigabits })
    }

    /// With one rank for each worker, the master's among them. All other ranks' deltas cross the
    /// master's link, after a frame and its answer. The update's frame and its body each go down a
    /// binomial tree.
    pub fn project(self, totals: &Totals, workers: usize) -> Projection {
        let (ranks, levels) = (workers as f64, f64::from(workers.next_power_of_two().ilog2()));
        let messages_in_turn = if workers > 1 { 3.0 + 2.0 * levels } else { 0.0 };
        let bytes = totals.bytes_up as f64 * (ranks - 1.0) / ranks + levels * totals.bytes_down as f64 / ranks;
        Projection {
            workers: totals.slowest_worker_cpu_seconds,
            merging: totals.merging_cpu_seconds,
            latency: totals.rounds as f64 * messages_in_turn * self.latency_seconds,
            transfer: 8.0 * bytes / (self.gigabits * 1e9),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worked_example() {
        let totals = Totals {
            rounds: 1000,
            bytes_up: 500_000_000,
            bytes_down: 250_000_000,
            slowest_worker_cpu_seconds: 10.0,
            merging_cpu_seconds: 0.5,
            ..Totals::default()
        };
        // 7 messages of 50 µs a round; 375 MB up and twice 62.5 MB down, at 125 MB/s.
        assert!((Network::default().project(&totals, 4).seconds() - (10.0 + 0.5 + 0.35 + 4.0)).abs() < 1e-9);
        assert_eq!(Network::default().project(&totals, 1).seconds(), 10.5);
    }
}
