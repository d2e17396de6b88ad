//! Tabular Q-learning and SARSA(λ), with a reward of −1 a step.
//!
//! The master averages each action value over the workers that changed it. Values start at zero and
//! fall, which drives exploration, and training has converged once they stop falling.

mod greedy;
mod q_learning;
mod sarsa;
#[cfg(test)]
mod tests;

use bytemuck::{Pod, Zeroable};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wide::f32x4;

use super::Td;
use super::marks::Marks;
use super::rows::{RowMerge, merge_rows};
use super::td::diverged;
use crate::Result;
use crate::engine::wire::{self, packed};
use crate::engine::{Learner, Rng, Verdict, Weights, Work};
use crate::env::MoveWorld;
use crate::env::maze::NO_MOVE;
use greedy::{ILLEGAL, Noise, best_value};
pub use q_learning::QLearning;
pub use sarsa::SarsaLambda;

/// A value beyond this has diverged.
const MAX_VALUE: f32 = 1e12;
/// The values are compared after this many steps a state, or an eighth of all steps if that is more.
const WINDOW: u64 = 256;
/// They have converged if the mean error of those steps was no further below zero than this.
const SETTLED: f64 = 1e-5;

/// A worker's table, with what its update rule needs to use it.
#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Values {
    #[serde(skip)]
    q: Vec<f32x4>,
    #[serde(skip)]
    changed: Marks,
    noise: Noise,
}

/// An update rule: [`QLearning`] or [`SarsaLambda`].
pub trait Rule: Sync {
    /// A worker's episodes in progress.
    type State: Serialize + DeserializeOwned + Send;

    #[doc(hidden)]
    fn begin(&self, world: &impl MoveWorld, rng: &mut Rng) -> Self::State;

    #[doc(hidden)]
    fn learn(&self, state: &mut Self::State, world: &impl MoveWorld, values: &mut Values, td: &Td, quota: Work)
    -> Work;
}

/// A tabular learner. Its model has the tensors `q`, with `f32::MIN` for illegal moves, and `action`.
pub struct Tabular<'w, W, R> {
    world: &'w W,
    rule: R,
    td: Td,
}

impl<'w, W: MoveWorld, R: Rule> Tabular<'w, W, R> {
    /// Learns `world` by `rule`.
    pub fn new(world: &'w W, rule: R, td: Td) -> Self {
        Self { world, rule, td }
    }

    fn zeros(&self) -> Vec<f32x4> {
        let row = |legal: u8| f32x4::new([1, 2, 4, 8].map(|action| if legal & action == 0 { ILLEGAL } else { 0.0 }));
        (0..self.world.states() as u32).map(|state| row(self.world.legal(state))).collect()
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Row {
    state: u32,
    q: [f32; 4],
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Master {
    #[serde(with = "packed")]
    q: Vec<f32x4>,
    steps: u64,
    /// The steps and the sum of the values when they were last compared.
    compared: (u64, f64),
    has_converged: bool,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Worker<S> {
    state: S,
    values: Values,
    steps_made: u64,
}

/// Averages each value over the workers that changed it.
struct Average<'a> {
    before: &'a [f32x4],
    update: &'a mut Vec<u8>,
}

impl RowMerge for Average<'_> {
    type Row = Row;
    /// The state, and the sums and the counts of its changed values.
    type Sum = (u32, f32x4, f32x4);

    fn state(row: &Row) -> u32 {
        row.state
    }

    fn begin(&self, row: Row) -> Self::Sum {
        let mut sum = (row.state, f32x4::ZERO, f32x4::ZERO);
        self.add(&mut sum, row);
        sum
    }

    fn add(&self, (state, values, counts): &mut Self::Sum, row: Row) {
        let is_same = f32x4::new(row.q).simd_eq(self.before[*state as usize]);
        *values += is_same.select(f32x4::ZERO, f32x4::new(row.q));
        *counts += is_same.select(f32x4::ZERO, f32x4::ONE);
    }

    fn finish(&mut self, (state, values, counts): Self::Sum) {
        let is_changed = counts.simd_gt(f32x4::ZERO);
        if is_changed.any() {
            wire::put(
                self.update,
                Row { state, q: is_changed.select(values / counts, self.before[state as usize]).to_array() },
            );
        }
    }
}

fn set_rows(q: &mut [f32x4], update: &[u8]) {
    wire::records(update).for_each(|row: Row| q[row.state as usize] = row.q.into());
}

impl<W: MoveWorld, R: Rule> Learner for Tabular<'_, W, R> {
    type Master = Master;
    type Worker = Worker<R::State>;

    fn master(&self) -> Master {
        Master { q: self.zeros(), steps: 0, compared: (0, 0.0), has_converged: false }
    }

    fn worker(&self, _index: usize, mut rng: Rng) -> Self::Worker {
        let state = self.rule.begin(self.world, &mut rng);
        Worker {
            state,
            values: Values { q: self.zeros(), changed: Marks::new(self.world.states()), noise: Noise::new(rng) },
            steps_made: 0,
        }
    }

    fn learn(&self, worker: &mut Self::Worker, quota: Work) -> Result<Work> {
        let done = self.rule.learn(&mut worker.state, self.world, &mut worker.values, &self.td, quota);
        worker.steps_made = done.steps;
        Ok(done)
    }

    fn delta(&self, worker: &mut Self::Worker, delta: &mut Vec<u8>) {
        let Values { q, changed, .. } = &mut worker.values;
        changed.drain(|state| wire::put(delta, Row { state, q: q[state as usize].to_array() }));
        wire::put(delta, worker.steps_made);
    }

    fn merge(&self, master: &mut Master, deltas: &[&[u8]], update: &mut Vec<u8>) -> Result<Verdict> {
        let (deltas, steps): (Vec<&[u8]>, Vec<u64>) = deltas.iter().map(|delta| wire::split_last::<u64>(delta)).unzip();
        merge_rows(&mut Average { before: &master.q, update }, master.q.len(), &deltas);
        let is_sound = |q: f32x4| (q.abs().simd_lt(f32x4::splat(MAX_VALUE)) | q.simd_eq(f32x4::splat(ILLEGAL))).all();
        if !wire::records(update).all(|row: Row| is_sound(row.q.into())) {
            return Err(diverged(self.td.alpha));
        }
        set_rows(&mut master.q, update);

        master.steps += steps.iter().sum::<u64>();
        let (compared_at, sum_before) = master.compared;
        if master.steps - compared_at >= (WINDOW * master.q.len() as u64).max(compared_at / 8) {
            let sum: f64 = master.q.iter().flat_map(|q| q.to_array()).filter(|&q| q != ILLEGAL).map(f64::from).sum();
            (master.has_converged, master.compared) = (
                sum_before - sum <= SETTLED * f64::from(self.td.alpha) * (master.steps - compared_at) as f64,
                (master.steps, sum),
            );
        }
        Ok(if master.has_converged { Verdict::Converged } else { Verdict::Learning })
    }

    fn apply(&self, worker: &mut Self::Worker, update: &[u8]) {
        set_rows(&mut worker.values.q, update);
    }

    fn weights(&self, master: &Master, _private: &[&[u8]]) -> Weights {
        let greedy = |(&q, fresh): (&f32x4, f32x4)| {
            if q == fresh { NO_MOVE } else { q.simd_eq(best_value(q)).to_bitmask().trailing_zeros() as u8 }
        };
        let actions: Vec<u8> = master.q.iter().zip(self.zeros()).map(greedy).collect();
        let weights = Weights::default().with::<f32>("q", &[actions.len(), 4], bytemuck::cast_slice(&master.q));
        weights.with("action", &[actions.len()], &actions)
    }

    fn reattach(&self, worker: &mut Self::Worker, master: &Master) {
        (worker.values.q, worker.values.changed) = (master.q.clone(), Marks::new(master.q.len()));
    }
}
