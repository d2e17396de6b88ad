//! Puts an agent on the engine.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Settings;
use super::replay::Step;
use crate::Result;
use crate::engine::wire::{self, packed};
use crate::engine::{Learner, Rng, Verdict, Weights, Work, stream};
use crate::env::{Mdp, Sight};
use crate::learn::average;

/// One worker's networks and memory: [`Sac`](super::Sac), [`Dqn`](super::Dqn) or [`OnPolicy`](super::OnPolicy).
pub trait Agent: Clone + Serialize + DeserializeOwned + Send + Sync {
    #[doc(hidden)]
    fn act(&mut self, sight: &Sight, expert: Option<usize>, rng: &mut Rng) -> usize;

    /// Returns the policy's loss if it made an update.
    #[doc(hidden)]
    fn observe(&mut self, step: &Step, settings: &Settings, rng: &mut Rng) -> Option<f32>;

    /// The weights that are merged, the policy's first.
    #[doc(hidden)]
    fn shared(&mut self) -> Vec<&mut [f32]>;

    /// The policy's tensors, from merged weights.
    #[doc(hidden)]
    fn export(&self, shared: &[f32]) -> Weights;
}

/// An agent learning an [`Mdp`] in parallel. Its model is for [`Greedy`](super::Greedy), and also has a
/// tensor `loss`: the policy's mean loss in the last round that made an update.
pub struct Deep<M, A> {
    mdp: M,
    settings: Settings,
    initial: A,
}

impl<M: Mdp, A: Agent> Deep<M, A> {
    /// `agent` builds the first networks, which all workers share, from the problem's shape.
    pub fn new(
        mdp: M,
        settings: Settings,
        seed: u64,
        agent: impl FnOnce((usize, usize), &Settings, &mut Rng) -> A,
    ) -> Self {
        Self { initial: agent(mdp.shape(), &settings, &mut stream(seed, "network", 0)), mdp, settings }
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
pub struct Worker<E, A> {
    rng: Rng,
    episode: E,
    sight: Sight,
    agent: A,
    #[serde(skip)]
    received: Vec<f32>,
    #[serde(skip)]
    losses: Vec<f32>,
}

impl<M: Mdp, A: Agent> Learner for Deep<M, A> {
    type Master = Master;
    type Worker = Worker<M::Episode, A>;

    fn master(&self) -> Master {
        Master { weights: self.initial.clone().shared().concat(), loss: f32::NAN }
    }

    fn worker(&self, _index: usize, mut rng: Rng) -> Self::Worker {
        let (mut sight, mut agent) = (Sight::default(), self.initial.clone());
        Worker {
            episode: self.mdp.begin(&mut rng, &mut sight),
            rng,
            sight,
            received: agent.shared().concat(),
            agent,
            losses: Vec::new(),
        }
    }

    fn learn(&self, worker: &mut Self::Worker, quota: Work) -> Result<Work> {
        let Worker { rng, episode, sight, agent, losses, .. } = worker;
        let (mut done, mut next) = (Work::default(), sight.clone());
        while !done.reaches(quota) {
            let action = agent.act(sight, self.mdp.expert(episode), rng);
            let transition = self.mdp.step(episode, action, rng, &mut next);
            let to = if transition.has_ended { &*sight } else { &next };
            losses.extend(agent.observe(&Step { from: sight, action, transition, to }, &self.settings, rng));
            done.steps += 1;
            if transition.has_ended || transition.is_cut_off {
                *episode = self.mdp.begin(rng, &mut next);
                done.episodes += 1;
            }
            std::mem::swap(sight, &mut next);
        }
        Ok(done)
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
