//! Transitions: in batches, and in a replay buffer.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use crate::engine::Rng;
use crate::engine::wire::packed;
use crate::env::{Step, Transition, below};

/// The worst transition of a layer is drawn this often, relative to its best.
const LEAST_SCORE: f32 = 0.1;

/// Transitions, column by column. Observations and masks are row after row.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Batch {
    /// The length of an observation, and the number of actions.
    shape: (usize, usize),
    #[serde(with = "packed")]
    pub from: Vec<f32>,
    #[serde(with = "packed")]
    pub to: Vec<f32>,
    /// The mask before, then the mask after.
    legal: Vec<bool>,
    pub rows: Vec<Row>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Row {
    pub action: usize,
    pub reward: f32,
    pub has_ended: bool,
    pub is_cut_off: bool,
}

impl Row {
    /// The one-step target, given the next state's value.
    pub fn target(self, gamma: f32, next_value: f32) -> f32 {
        if self.has_ended { self.reward } else { self.reward + gamma * next_value }
    }
}

/// Writes row `index` of a column, which grows by one row if need be.
fn put<T: Copy>(column: &mut Vec<T>, index: usize, row: &[T]) {
    match column.get_mut(index * row.len()..(index + 1) * row.len()) {
        Some(place) => place.copy_from_slice(row),
        None => column.extend_from_slice(row),
    }
}

impl Batch {
    pub fn legal(&self, row: usize) -> &[bool] {
        &self.legal[2 * row * self.shape.1..][..self.shape.1]
    }

    pub fn legal_after(&self, row: usize) -> &[bool] {
        &self.legal[(2 * row + 1) * self.shape.1..][..self.shape.1]
    }

    pub fn set(&mut self, index: usize, &Step { from, action, transition, to }: &Step) {
        let Transition { reward, has_ended, is_cut_off, .. } = transition;
        self.shape = (from.observation.len(), from.legal.len());
        put(&mut self.from, index, &from.observation);
        put(&mut self.to, index, &to.observation);
        put(&mut self.legal, 2 * index, &from.legal);
        put(&mut self.legal, 2 * index + 1, &to.legal);
        put(&mut self.rows, index, &[Row { action, reward, has_ended, is_cut_off }]);
    }

    /// Appends a row of `source`.
    pub fn copy(&mut self, source: &Self, row: usize) {
        let (width, actions) = source.shape;
        self.shape = source.shape;
        self.from.extend_from_slice(&source.from[row * width..][..width]);
        self.to.extend_from_slice(&source.to[row * width..][..width]);
        self.legal.extend_from_slice(&source.legal[2 * row * actions..][..2 * actions]);
        self.rows.push(source.rows[row]);
    }

    pub fn clear(&mut self) {
        self.from.clear();
        self.to.clear();
        self.legal.clear();
        self.rows.clear();
    }
}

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

#[derive(Clone, Default, Serialize, Deserialize)]
struct Layer {
    stored: Batch,
    added: usize,
    /// The lowest and the highest reward so far.
    rewards: Option<(f32, f32)>,
}

impl Layer {
    fn draw(&self, is_scored: bool, rng: &mut Rng) -> usize {
        loop {
            let (row, (low, high)) = (below(rng, self.stored.rows.len()), self.rewards.unwrap_or_default());
            let score = || LEAST_SCORE + (1.0 - LEAST_SCORE) * (self.stored.rows[row].reward - low) / (high - low);
            if !is_scored || low == high || rng.random::<f32>() < score().max(LEAST_SCORE) {
                return row;
            }
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Replay {
    layers: Vec<Layer>,
    layer_capacity: usize,
    is_scored: bool,
    /// The steps added so far.
    pub steps: u64,
}

impl Replay {
    pub fn new(capacity: usize, sampling: Sampling) -> Self {
        Self {
            layers: vec![Layer::default(); sampling.layers],
            layer_capacity: capacity.div_ceil(sampling.layers),
            is_scored: sampling.is_scored,
            steps: 0,
        }
    }

    /// Stores a step, in place of its layer's oldest if that is full.
    pub fn add(&mut self, step: &Step) {
        let (reward, index) = (
            step.transition.reward,
            ((step.transition.stage * self.layers.len() as f32) as usize).min(self.layers.len() - 1),
        );
        let layer = &mut self.layers[index];
        layer.stored.set(layer.added % self.layer_capacity, step);
        layer.added += 1;
        self.steps += 1;
        layer.rewards = Some(layer.rewards.map_or((reward, reward), |(low, high)| (low.min(reward), high.max(reward))));
    }

    /// Fills `batch` with `count` draws, with replacement.
    pub fn sample(&self, count: usize, rng: &mut Rng, batch: &mut Batch) {
        batch.clear();
        for layer in self.layers.iter().filter(|layer| layer.added > 0).cycle().take(count) {
            batch.copy(&layer.stored, layer.draw(self.is_scored, rng));
        }
    }
}
