//! Puts a rollout on the engine. Summed TD deltas overshoot with many workers, so they are averaged.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Sarsa;
use crate::Result;
use crate::engine::{Learner, Rng, Verdict, Weights, Work, stream, wire};
use crate::learn::Td;
use crate::learn::net::Net;
use crate::learn::td::diverged;

/// A weight beyond this has diverged.
const MAX_WEIGHT: f32 = 1e6;

/// How a network acts in an environment and learns from it.
pub trait Rollout: Sync {
    /// An episode in progress, with whatever is remembered between updates.
    type State: Serialize + DeserializeOwned + Send;

    /// Whether the policy is a running mean of the weights, which evens out their noise, or the last ones.
    const AVERAGES: bool;

    /// The network and its traces before training.
    fn untrained(&self, rng: &mut Rng) -> Sarsa;

    /// Starts an episode.
    fn begin(&self, rng: &mut Rng) -> Self::State;

    /// Acts and learns for `steps` decisions or until the episode ends, and returns the work done.
    fn play(&self, state: &mut Self::State, sarsa: &mut Sarsa, td: &Td, rng: &mut Rng, steps: u64) -> Work;
}

/// SARSA(λ) by parallel rollouts.
pub struct Parallel<R> {
    rollout: R,
    td: Td,
    initial: Sarsa,
}

impl<R: Rollout> Parallel<R> {
    /// `seed` draws the first weights, which all workers share.
    pub fn new(rollout: R, td: Td, seed: u64) -> Self {
        Self { initial: rollout.untrained(&mut stream(seed, "network", 0)), rollout, td }
    }
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Master {
    net: Net,
    policy: Net,
    rounds: u64,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Worker<S> {
    rng: Rng,
    state: S,
    sarsa: Sarsa,
    received: Net,
    has_learned: bool,
}

impl<R: Rollout> Learner for Parallel<R> {
    type Master = Master;
    type Worker = Worker<R::State>;

    fn master(&self) -> Master {
        Master { net: self.initial.net.clone(), policy: self.initial.net.clone(), rounds: 0 }
    }

    fn worker(&self, _index: usize, mut rng: Rng) -> Self::Worker {
        let state = self.rollout.begin(&mut rng);
        Worker { rng, state, sarsa: self.initial.clone(), received: self.initial.net.clone(), has_learned: false }
    }

    fn learn(&self, worker: &mut Self::Worker, quota: Work) -> Result<Work> {
        let mut done = Work::default();
        while !done.reaches(quota) {
            let played = self.rollout.play(
                &mut worker.state,
                &mut worker.sarsa,
                &self.td,
                &mut worker.rng,
                quota.steps - done.steps,
            );
            if played.episodes > 0 {
                worker.state = self.rollout.begin(&mut worker.rng);
                worker.sarsa.forget();
            }
            done = done.plus(played);
        }
        worker.has_learned = done.steps > 0;
        Ok(done)
    }

    fn delta(&self, worker: &mut Self::Worker, delta: &mut Vec<u8>) {
        if worker.has_learned {
            let pairs = worker.sarsa.net.rows().as_flattened().iter().zip(worker.received.rows().as_flattened());
            pairs.for_each(|(learned, received)| wire::put(delta, learned - received));
        }
    }

    fn merge(&self, master: &mut Master, deltas: &[&[u8]], update: &mut Vec<u8>) -> Result<Verdict> {
        let mut merged = master.net.clone();
        let share = 1.0 / deltas.iter().filter(|delta| !delta.is_empty()).count() as f32;
        let weights = merged.rows_mut().as_flattened_mut();
        for delta in deltas {
            weights.iter_mut().zip(wire::records::<f32>(delta)).for_each(|(weight, change)| *weight += share * change);
        }
        if !weights.iter().all(|weight| weight.abs() < MAX_WEIGHT) {
            return Err(diverged(self.td.alpha));
        }
        // In effect the mean of about the last third of the rounds, however many there turn out to be.
        let pull = if R::AVERAGES { 4.0 / (master.rounds + 4) as f32 } else { 1.0 };
        let policy = master.policy.rows_mut().as_flattened_mut();
        policy.iter_mut().zip(&*weights).for_each(|(mean, weight)| *mean = (1.0 - pull) * *mean + pull * weight);
        wire::put_all(update, weights);
        (master.net, master.rounds) = (merged, master.rounds + 1);
        Ok(Verdict::Learning)
    }

    fn apply(&self, worker: &mut Self::Worker, update: &[u8]) {
        for net in [&mut worker.sarsa.net, &mut worker.received] {
            bytemuck::cast_slice_mut(net.rows_mut()).copy_from_slice(update);
        }
    }

    fn weights(&self, master: &Master, _private: &[&[u8]]) -> Weights {
        master.policy.to_weights()
    }
}
