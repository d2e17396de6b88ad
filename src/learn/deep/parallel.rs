//! Puts an agent on the engine.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::Result;
use crate::engine::wire::{self, packed};
use crate::engine::{Learner, Rng, Verdict, Weights, Work, stream};
use crate::env::{Actor, Batched, Sight, Step};
use crate::learn::average;

/// One worker's networks and memory: [`Sac`](super::Sac), [`Dqn`](super::Dqn) or [`OnPolicy`](super::OnPolicy).
pub trait Agent: Clone + Serialize + DeserializeOwned + Send + Sync {
    #[doc(hidden)]
    fn act(&mut self, sight: &Sight, expert: Option<usize>, rng: &mut Rng) -> usize;

    /// Returns the policy's loss if it made an update.
    #[doc(hidden)]
    fn observe(&mut self, step: &Step, settings: &Settings, rng: &mut Rng) -> Option<f32>;

    /// The episodes under way are lost.
    #[doc(hidden)]
    fn restart(&mut self, _settings: &Settings) {}

    /// The weights that are merged, the policy's first.
    #[doc(hidden)]
    fn shared(&mut self) -> Vec<&mut [f32]>;

    /// The policy's tensors, from merged weights.
    #[doc(hidden)]
    fn export(&self, shared: &[f32]) -> Weights;
}

/// An agent learning an environment in parallel. Its model is for [`Greedy`](super::Greedy), and also has a
/// tensor `loss`: the policy's mean loss in the last round that made an update.
pub struct Deep<M, A> {
    environment: M,
    settings: Settings,
    initial: A,
}

impl<M: Batched, A: Agent> Deep<M, A> {
    /// `agent` builds the first networks, which all workers share, from the problem's shape.
    pub fn new(
        environment: M,
        settings: Settings,
        seed: u64,
        agent: impl FnOnce((usize, usize), &Settings, &mut Rng) -> A,
    ) -> Self {
        let settings = Settings { lanes: environment.lanes(), ..settings };
        Self { initial: agent(environment.sizes(), &settings, &mut stream(seed, "network", 0)), environment, settings }
    }
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Master {
    #[serde(with = "packed")]
    weights: Vec<f32>,
    loss: f32,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Worker<L, A> {
    rng: Rng,
    lanes: L,
    agent: A,
    #[serde(skip)]
    received: Vec<f32>,
    #[serde(skip)]
    losses: Vec<f32>,
}

struct Playing<'a, A> {
    agent: &'a mut A,
    settings: &'a Settings,
    losses: &'a mut Vec<f32>,
}

impl<A: Agent> Actor for Playing<'_, A> {
    fn act(&mut self, _lane: usize, sight: &Sight, expert: Option<usize>, rng: &mut Rng) -> usize {
        self.agent.act(sight, expert, rng)
    }

    fn observe(&mut self, _lane: usize, step: &Step, rng: &mut Rng) {
        self.losses.extend(self.agent.observe(step, self.settings, rng));
    }

    fn restart(&mut self) {
        self.agent.restart(self.settings);
    }
}

impl<M: Batched, A: Agent> Learner for Deep<M, A> {
    type Master = Master;
    type Worker = Worker<M::Lanes, A>;

    fn master(&self) -> Master {
        Master { weights: self.initial.clone().shared().concat(), loss: f32::NAN }
    }

    fn worker(&self, _index: usize, mut rng: Rng) -> Self::Worker {
        let (lanes, mut agent) = (self.environment.open(&mut rng), self.initial.clone());
        Worker { rng, lanes, received: agent.shared().concat(), agent, losses: Vec::new() }
    }

    fn learn(&self, Worker { rng, lanes, agent, losses, .. }: &mut Self::Worker, quota: Work) -> Result<Work> {
        self.environment.play(lanes, &mut Playing { agent, settings: &self.settings, losses }, quota, rng)
    }

    fn delta(&self, worker: &mut Self::Worker, delta: &mut Vec<u8>) {
        if !worker.losses.is_empty() {
            let mut received = &worker.received[..];
            for learned in worker.agent.shared() {
                average::put_delta(delta, learned, received.split_off(..learned.len()).expect("as many were received"));
            }
            wire::put(delta, worker.losses.iter().sum::<f32>() / worker.losses.len() as f32);
            worker.losses.clear();
        }
    }

    fn merge(&self, master: &mut Master, deltas: &[&[u8]], update: &mut Vec<u8>) -> Result<Verdict> {
        let (deltas, losses): (Vec<&[u8]>, Vec<f32>) =
            deltas.iter().filter(|delta| !delta.is_empty()).map(|delta| wire::split_last::<f32>(delta)).unzip();
        if !deltas.is_empty() {
            average::merge(&mut master.weights, &deltas, self.settings.alpha, update)?;
            master.loss = losses.iter().sum::<f32>() / losses.len() as f32;
        }
        Ok(Verdict::Learning)
    }

    fn apply(&self, worker: &mut Self::Worker, update: &[u8]) {
        if !update.is_empty() {
            bytemuck::cast_slice_mut(&mut worker.received).copy_from_slice(update);
            let mut received = &worker.received[..];
            for weights in worker.agent.shared() {
                weights.copy_from_slice(received.split_off(..weights.len()).expect("as many were received"));
            }
        }
    }

    fn weights(&self, master: &Master, _private: &[&[u8]]) -> Weights {
        self.initial.export(&master.weights).with("loss", &[1], &[master.loss])
    }

    fn reattach(&self, worker: &mut Self::Worker, master: &Master) {
        worker.received = master.weights.clone();
    }
}
