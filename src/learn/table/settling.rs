//! Tells when a table has converged, by comparing it with an earlier copy.
//!
//! The tests are strict. Where chance keeps two actions' values changing places, the smaller step
//! sizes still to come make for a better policy, and the table never counts as converged.

use serde::{Deserialize, Serialize};

use super::{Change, Entry, Table, Worker};
use crate::Result;
use crate::engine::wire::{self, packed};
use crate::engine::{Learner, Rng, Verdict, Weights, Work};
use crate::env::Batched;

/// A window has this many visits, or one for each entry, or half as many as came before it: the most of these.
const LEAST_WINDOW: u64 = 1 << 15;
/// So many calm windows in a row make a table converged.
const CALM_WINDOWS: u32 = 2;
/// In a calm window, the actions that were best before it lose at most this share of the values,
const MOST_REGRET: f64 = 1e-5;
/// the best values drift by at most this share,
const MOST_DRIFT: f64 = 0.01;
/// and every entry that was ever tried has this many visits. While some were hardly tried, others are
/// likely not to have been found yet.
const LEAST_VISITS: u32 = 4;

/// A [`Table`] that says when it has converged.
pub struct UntilSettled<E>(pub Table<E>);

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Master {
    table: super::Master,
    /// The table when this window began, and the sum of its visits.
    #[serde(with = "packed")]
    earlier: Vec<Entry>,
    earlier_visits: u64,
    /// The sum of the table's visits now.
    visits: u64,
    calm_windows: u32,
}

impl Master {
    /// Begins to watch `table`.
    pub(crate) fn watching(table: super::Master) -> Self {
        let visits = visits_in(&table.0);
        Self { earlier: table.0.clone(), table, earlier_visits: visits, visits, calm_windows: 0 }
    }
}

fn visits_in(entries: &[Entry]) -> u64 {
    entries.iter().map(|entry| u64::from(entry.visits)).sum()
}

/// The first best of the actions that were ever tried. The others may be illegal.
fn best_action(row: &[Entry]) -> Option<usize> {
    let tried = (0..row.len()).filter(|&action| row[action].visits > 0);
    tried.reduce(|best, other| if row[other].value > row[best].value { other } else { best })
}

/// Each state counts as often as it was visited in the window.
fn is_calm(earlier: &[Entry], now: &[Entry], actions: usize) -> bool {
    if now.iter().any(|entry| (1..LEAST_VISITS).contains(&entry.visits)) {
        return false;
    }
    let (mut size, mut regret, mut drift) = (0.0, 0.0, 0.0);
    for (earlier, now) in earlier.chunks(actions).zip(now.chunks(actions)) {
        let Some(best) = best_action(now) else { continue };
        let Some(once_best) = best_action(earlier) else { return false };
        let visits = (visits_in(now) - visits_in(earlier)) as f64;
        size += visits * f64::from(now[best].value.abs());
        regret += visits * f64::from(now[best].value - now[once_best].value);
        drift += visits * f64::from((now[best].value - earlier[once_best].value).abs());
    }
    // A table of zeros has not met a reward yet.
    size > 0.0 && regret <= MOST_REGRET * size && drift <= MOST_DRIFT * size
}

impl<E: Batched> Learner for UntilSettled<E> {
    type Master = Master;
    type Worker = Worker<E::Lanes>;

    fn master(&self) -> Master {
        Master::watching(self.0.master())
    }

    fn worker(&self, index: usize, rng: Rng) -> Self::Worker {
        self.0.worker(index, rng)
    }

    fn learn(&self, worker: &mut Self::Worker, quota: Work) -> Result<Work> {
        self.0.learn(worker, quota)
    }

    fn delta(&self, worker: &mut Self::Worker, delta: &mut Vec<u8>) {
        self.0.delta(worker, delta);
    }

    fn merge(&self, master: &mut Master, deltas: &[&[u8]], update: &mut Vec<u8>) -> Result<Verdict> {
        let q = &mut master.table.0;
        self.0.write_update(q, deltas, update)?;
        for Change { place, entry } in wire::records(update) {
            let before = std::mem::replace(&mut q[place as usize], entry);
            master.visits += u64::from(entry.visits - before.visits);
        }
        let window = LEAST_WINDOW.max(q.len() as u64).max(master.earlier_visits / 2);
        if master.visits - master.earlier_visits >= window {
            let (_, actions) = self.0.environment.sizes();
            master.calm_windows = if is_calm(&master.earlier, q, actions) { master.calm_windows + 1 } else { 0 };
            master.earlier.copy_from_slice(q);
            master.earlier_visits = master.visits;
        }
        Ok(if master.calm_windows >= CALM_WINDOWS { Verdict::Converged } else { Verdict::Learning })
    }

    fn apply(&self, worker: &mut Self::Worker, update: &[u8]) {
        self.0.apply(worker, update);
    }

    fn weights(&self, master: &Master, private: &[&[u8]]) -> Weights {
        self.0.weights(&master.table, private)
    }

    fn reattach(&self, worker: &mut Self::Worker, master: &Master) {
        self.0.reattach(worker, &master.table);
    }
}
