//! Puts a rollout on the engine.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Sarsa;
use crate::Result;
use crate::engine::{Learner, Rng, Verdict, Weights, Work, stream};
use crate::learn::Td;
use crate::learn::average;
use crate::learn::net::Net;

/// How a network acts in an environment and learns from it.
pub trait Rollout: Sync {
    /// An episode in progress, with whatever is remembered between updates.
    type State: Serialize + DeserializeOwned + Send;

    /// The network and its traces before training.
    fn untrained(&self, rng: &mut Rng) -> Sarsa;

    /// Starts an episode.
    fn begin(&self, rng: &mut Rng) -> Self::State;

    /// Acts and learns for `steps` decisions or until the episode ends, and returns the work done.
    fn play(&self, state: &mut Self::State, sarsa: &mut Sarsa, td: &Td, rng: &mut Rng, steps: u64) -> Work;

    /// The sum of the rewards since the last call, for [`Accelerated`](super::Accelerated) to watch.
    fn take_reward(&self, _state: &mut Self::State) -> f64 {
        0.0
    }
}

/// SARSA(λ) by parallel rollouts.
pub struct Parallel<R> {
    rollout: R,
    td: Td,
    alpha_halves_after: f32,
    initial: Sarsa,
}

impl<R: Rollout> Parallel<R> {
    /// `seed` draws the first weights, which all workers share.
    pub fn new(rollout: R, td: Td, seed: u64) -> Self {
        Self {
            initial: rollout.untrained(&mut stream(seed, "network", 0)),
            rollout,
            td,
            alpha_halves_after: f32::INFINITY,
        }
    }

    /// Lets α fall as 1 / (1 + t / `steps`), where t is a worker's own steps.
    pub fn annealed_over(self, steps: u64) -> Self {
        Self { alpha_halves_after: steps as f32, ..self }
    }

    /// A worker's own steps so far.
    pub(crate) fn steps_of(worker: &Worker<R::State>) -> u64 {
        worker.steps
    }
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Worker<S> {
    rng: Rng,
    state: S,
    sarsa: Sarsa,
    received: Net,
    has_learned: bool,
    pub(super) steps: u64,
    /// The sum of the last round's rewards.
    #[serde(skip)]
    pub(super) reward: f64,
}

impl<R: Rollout> Learner for Parallel<R> {
    type Master = Net;
    type Worker = Worker<R::State>;

    fn master(&self) -> Net {
        self.initial.net.clone()
    }

    fn worker(&self, _index: usize, mut rng: Rng) -> Self::Worker {
        let state = self.rollout.begin(&mut rng);
        Worker {
            rng,
            state,
            sarsa: self.initial.clone(),
            received: self.initial.net.clone(),
            has_learned: false,
            steps: 0,
            reward: 0.0,
        }
    }

    fn learn(&self, worker: &mut Self::Worker, quota: Work) -> Result<Work> {
        let mut done = Work::default();
        worker.reward = 0.0;
        while !done.reaches(quota) {
            let td = Td {
                alpha: self.td.alpha / (1.0 + (worker.steps + done.steps) as f32 / self.alpha_halves_after),
                ..self.td
            };
            let played =
                self.rollout.play(&mut worker.state, &mut worker.sarsa, &td, &mut worker.rng, quota.steps - done.steps);
            worker.reward += self.rollout.take_reward(&mut worker.state);
            if played.episodes > 0 {
                worker.state = self.rollout.begin(&mut worker.rng);
                worker.sarsa.forget();
            }
            done = done.plus(played);
        }
        (worker.has_learned, worker.steps) = (done.steps > 0, worker.steps + done.steps);
        Ok(done)
    }

    fn delta(&self, worker: &mut Self::Worker, delta: &mut Vec<u8>) {
        if worker.has_learned {
            average::put_delta(delta, worker.sarsa.net.weights(), worker.received.weights());
        }
    }

    fn merge(&self, master: &mut Net, deltas: &[&[u8]], update: &mut Vec<u8>) -> Result<Verdict> {
        average::merge(master.weights_mut(), deltas, self.td.alpha, update)?;
        Ok(Verdict::Learning)
    }

    fn apply(&self, worker: &mut Self::Worker, update: &[u8]) {
        for net in [&mut worker.sarsa.net, &mut worker.received] {
            net.set_weights(update);
        }
    }

    fn weights(&self, master: &Net, _private: &[&[u8]]) -> Weights {
        master.to_weights()
    }
}
