//! The replay buffer: uniform, or in HASAC's scored layers, with returns over several steps if asked.

use std::collections::BTreeMap;

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::{Context, Member, Row, Settings, Transitions};
use crate::engine::Rng;
use crate::env::{Spaces, below};

/// The worst transition of a layer is drawn this often, relative to its best.
const LEAST_SCORE: f32 = 0.1;

/// How a replay buffer draws.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sampling {
    /// Transitions are sorted into this many layers by their stage, and each layer is drawn from equally.
    pub layers: usize,
    /// Whether a transition is drawn in proportion to its score: from 0.1 for the lowest reward that its
    /// layer has seen to 1 for the highest.
    pub is_scored: bool,
}

impl Sampling {
    /// Every transition equally often.
    pub const UNIFORM: Self = Self { layers: 1, is_scored: false };
    /// HASAC's.
    pub const LAYERED: Self = Self { layers: 5, is_scored: true };
}

#[derive(Clone, Serialize, Deserialize)]
struct Layer {
    stored: Transitions,
    added: usize,
    /// The lowest and the highest reward so far.
    rewards: Option<(f32, f32)>,
}

impl Layer {
    fn draw(&self, is_scored: bool, rng: &mut Rng) -> usize {
        let (low, high) = self.rewards.unwrap_or_default();
        loop {
            let row = below(rng, self.stored.len());
            let score = || LEAST_SCORE + (1.0 - LEAST_SCORE) * (self.stored.outcomes[row].reward - low) / (high - low);
            if !is_scored || low == high || rng.random::<f32>() < score().max(LEAST_SCORE) {
                return row;
            }
        }
    }

    fn note_reward(&mut self, reward: f32) {
        let (low, high) = self.rewards.unwrap_or((reward, reward));
        self.rewards = Some((low.min(reward), high.max(reward)));
    }
}

/// A stored transition that covers fewer steps than it should, and grows with its lane's next one.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Growing {
    layer: usize,
    /// How many had been added to that layer before it.
    serial: usize,
}

/// The latest transitions of one learning worker.
#[derive(Clone, Serialize, Deserialize)]
pub struct Replay {
    layers: Vec<Layer>,
    layer_capacity: usize,
    is_scored: bool,
    n_step: usize,
    /// For each lane, oldest first.
    growing: BTreeMap<u32, Vec<Growing>>,
}

impl Replay {
    /// Each stored transition comes to cover `n_step` steps, or those to the end of its episode.
    pub fn new(spaces: &Spaces, capacity: usize, sampling: Sampling, n_step: usize) -> Self {
        Self {
            layers: vec![Layer { stored: Transitions::new(spaces), added: 0, rewards: None }; sampling.layers],
            layer_capacity: capacity.div_ceil(sampling.layers),
            is_scored: sampling.is_scored,
            n_step,
            growing: BTreeMap::new(),
        }
    }

    /// Stores a step, in place of its layer's oldest if that is full.
    pub fn add(&mut self, row: Row) {
        let growing = self.growing.entry(row.outcome.lane).or_default();
        if !row.outcome.continues {
            growing.clear();
        }
        for earlier in &*growing {
            let layer = &mut self.layers[earlier.layer];
            let is_overwritten = layer.added - earlier.serial > self.layer_capacity;
            if !is_overwritten {
                let place = earlier.serial % self.layer_capacity;
                layer.stored.set_end(place, row);
                let outcome = &mut layer.stored.outcomes[place];
                outcome.reward += outcome.discount * row.outcome.reward;
                outcome.discount *= row.outcome.discount;
                layer.note_reward(layer.stored.outcomes[place].reward);
            }
        }

        let index = ((row.outcome.stage * self.layers.len() as f32) as usize).min(self.layers.len() - 1);
        let layer = &mut self.layers[index];
        if layer.added < self.layer_capacity {
            layer.stored.push(row);
        } else {
            layer.stored.set(layer.added % self.layer_capacity, row);
        }
        layer.note_reward(row.outcome.reward);
        growing.push(Growing { layer: index, serial: layer.added });
        layer.added += 1;
        if growing.len() == self.n_step {
            growing.remove(0);
        }
    }

    /// Fills `batch` with `count` draws, with replacement. It stays empty if the buffer is.
    pub fn sample(&self, count: usize, rng: &mut Rng, batch: &mut Transitions) {
        batch.clear();
        let layers = self.layers.iter().filter(|layer| layer.added > 0);
        // A worker's share of a batch can be smaller than the number of layers, so none may always come first.
        let first = below(rng, layers.clone().count());
        for layer in layers.cycle().skip(first).take(count) {
            batch.push(layer.stored.row(layer.draw(self.is_scored, rng)));
        }
    }
}

/// The memory of an off-policy agent: a replay buffer, the batch last drawn from it, and the agent's own buffers.
#[derive(Serialize, Deserialize)]
#[serde(bound = "B: Default")]
pub struct Replaying<B> {
    /// This worker's share of the buffer.
    pub replay: Replay,
    batch: Transitions,
    #[serde(skip)]
    buffers: B,
}

impl<B: Default> Replaying<B> {
    /// For one of this many learning workers.
    pub fn new(spaces: &Spaces, settings: &Settings, sampling: Sampling, learners: usize) -> Self {
        let replay = Replay::new(spaces, settings.capacity.div_ceil(learners), sampling, settings.n_step);
        Self { replay, batch: Transitions::new(spaces), buffers: B::default() }
    }

    /// A worker's share of a batch, with observations and rewards scaled.
    pub fn draw<'m>(member: &'m mut Member<Self>, context: &Context) -> (&'m Transitions, &'m mut B) {
        let rows = member.share_of(context.settings.batch);
        let Self { replay, batch, buffers } = &mut member.memory;
        replay.sample(rows, &mut member.rng, batch);
        batch.scale(context.scaling, context.reward_scale.unwrap_or(1.0));
        (batch, buffers)
    }
}
