//! Makes parallel rollouts gain from their workers, and tells when they have converged.
//!
//! The mean of the workers' deltas is less noisy than one worker's, and no larger, while their sum
//! overshoots wherever one worker alone would have closed most of the error. So the master adds
//! Nesterov momentum to the mean, as in Chen and Huo's blockwise model-update filtering (2016). What
//! round after round agrees on then grows by 1 / (1 − momentum), and what a round settles does not.
//!
//! The policy is a running mean of the merged networks (Polyak averaging), which is rid of the noise
//! that a large step size leaves in each of them.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::parallel::Worker;
use super::plateau::Plateau;
use super::{Parallel, Rollout};
use crate::Result;
use crate::engine::{Learner, Rng, Verdict, Weights, Work, wire};
use crate::learn::net::Net;

/// The running mean weights the network of step t by t to this power, so it soon forgets the first ones.
const RECENCY: f64 = 3.0;

/// [`Parallel`] with momentum at the master. It has converged once its rewards no longer rise.
pub struct Accelerated<R> {
    /// The workers' side.
    pub parallel: Parallel<R>,
    /// The share of the last round's change that is made again, from 0 to below 1.
    pub momentum: f32,
    /// Training does not count as converged before this many steps, over all workers.
    pub least_steps: u64,
}

/// Ends a delta.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Progress {
    /// The worker's, since training began.
    steps: u64,
    /// The sum of this round's.
    reward: f64,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Master {
    /// What the workers start from: `merged`, moved on by the momentum.
    ahead: Net,
    merged: Net,
    mean: Net,
    /// Over all workers.
    steps: u64,
    plateau: Plateau,
}

impl Master {
    /// The master of workers that have reached `net` in `steps` steps.
    pub(crate) fn at(net: Net, steps: u64) -> Self {
        Self { ahead: net.clone(), merged: net.clone(), mean: net, steps, plateau: Plateau::default() }
    }
}

impl<R: Rollout> Learner for Accelerated<R> {
    type Master = Master;
    type Worker = Worker<R::State>;

    fn master(&self) -> Master {
        Master::at(self.parallel.master(), 0)
    }

    fn worker(&self, index: usize, rng: Rng) -> Self::Worker {
        self.parallel.worker(index, rng)
    }

    fn learn(&self, worker: &mut Self::Worker, quota: Work) -> Result<Work> {
        self.parallel.learn(worker, quota)
    }

    fn delta(&self, worker: &mut Self::Worker, delta: &mut Vec<u8>) {
        self.parallel.delta(worker, delta);
        wire::put(delta, Progress { steps: worker.steps, reward: worker.reward });
    }

    fn merge(&self, master: &mut Master, deltas: &[&[u8]], update: &mut Vec<u8>) -> Result<Verdict> {
        let (deltas, progress): (Vec<_>, Vec<Progress>) =
            deltas.iter().map(|delta| wire::split_last::<Progress>(delta)).unzip();
        let mut merged = master.ahead.clone();
        self.parallel.merge(&mut merged, &deltas, &mut Vec::new())?;

        let now_and_before = merged.weights().iter().zip(master.merged.weights());
        for (ahead, (now, before)) in master.ahead.weights_mut().iter_mut().zip(now_and_before) {
            *ahead = now + self.momentum * (now - before);
        }
        wire::put_all(update, master.ahead.weights());

        let steps: u64 = progress.iter().map(|worker| worker.steps).sum();
        let new_steps = steps - master.steps;
        let share = ((RECENCY + 1.0) * new_steps as f64 / (steps as f64 + RECENCY * new_steps as f64)) as f32;
        for (mean, now) in master.mean.weights_mut().iter_mut().zip(merged.weights()) {
            *mean += share * (now - *mean);
        }
        master.merged = merged;
        master.steps = steps;

        master.plateau.add(new_steps, progress.iter().map(|worker| worker.reward).sum(), self.least_steps);
        Ok(if master.plateau.is_reached() { Verdict::Converged } else { Verdict::Learning })
    }

    fn apply(&self, worker: &mut Self::Worker, update: &[u8]) {
        self.parallel.apply(worker, update);
    }

    fn weights(&self, master: &Master, _private: &[&[u8]]) -> Weights {
        master.mean.to_weights()
    }
}
