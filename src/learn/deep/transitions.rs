//! Transitions, as a rollout, a batch or a replay buffer holds them.

use serde::{Deserialize, Serialize};

use super::Scaling;
use crate::engine::wire::packed;
use crate::env::Spaces;

/// Transitions, column by column.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Transitions {
    inputs: usize,
    action_width: usize,
    options: usize,
    /// The observations before the steps, row after row.
    #[serde(with = "packed")]
    pub from: Vec<f32>,
    /// Those after them.
    #[serde(with = "packed")]
    pub to: Vec<f32>,
    #[serde(with = "packed")]
    actions: Vec<f32>,
    /// The mask before, then the mask after.
    legal: Vec<bool>,
    /// What came of each step.
    pub outcomes: Vec<Outcome>,
}

/// The single numbers of a transition.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// The lane in which it was made, numbered over all workers.
    pub lane: u32,
    /// Whether it goes on from that lane's transition before, in the same episode.
    pub continues: bool,
    /// The reward.
    pub reward: f32,
    /// What the next state's value counts for: γ, or 0 if the episode has ended.
    pub discount: f32,
    /// The action's log-probability when it was taken, if the agent gave one.
    pub log_p: f32,
    /// As in [`Transition`](crate::env::Transition).
    pub stage: f32,
}

impl Outcome {
    /// The Bellman target, given the next state's value.
    pub fn target(self, next_value: f32) -> f32 {
        self.reward + self.discount * next_value
    }
}

/// One transition.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    /// The observation before.
    pub from: &'a [f32],
    /// The mask before.
    pub legal: &'a [bool],
    /// What was done.
    pub action: &'a [f32],
    /// What came of it.
    pub outcome: Outcome,
    /// The observation after.
    pub to: &'a [f32],
    /// The mask after.
    pub legal_after: &'a [bool],
}

impl Transitions {
    /// None yet.
    pub fn new(spaces: &Spaces) -> Self {
        let Spaces { inputs, actions } = spaces;
        Self { inputs: *inputs, action_width: actions.width(), options: actions.options(), ..Self::default() }
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.outcomes.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.outcomes.is_empty()
    }

    /// One of them.
    #[inline]
    pub fn row(&self, index: usize) -> Row<'_> {
        Row {
            from: &self.from[index * self.inputs..][..self.inputs],
            legal: self.legal(index),
            action: self.action(index),
            outcome: self.outcomes[index],
            to: &self.to[index * self.inputs..][..self.inputs],
            legal_after: self.legal_after(index),
        }
    }

    /// All of them in order.
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        (0..self.len()).map(|index| self.row(index))
    }

    /// A transition's action.
    #[inline]
    pub fn action(&self, index: usize) -> &[f32] {
        &self.actions[index * self.action_width..][..self.action_width]
    }

    /// Its mask before the step.
    #[inline]
    pub fn legal(&self, index: usize) -> &[bool] {
        &self.legal[2 * index * self.options..][..self.options]
    }

    /// Its mask after the step.
    #[inline]
    pub fn legal_after(&self, index: usize) -> &[bool] {
        &self.legal[(2 * index + 1) * self.options..][..self.options]
    }

    /// Adds one at the end.
    #[inline]
    pub fn push(&mut self, row: Row) {
        self.from.extend_from_slice(row.from);
        self.to.extend_from_slice(row.to);
        self.actions.extend_from_slice(row.action);
        self.legal.extend_from_slice(row.legal);
        self.legal.extend_from_slice(row.legal_after);
        self.outcomes.push(row.outcome);
    }

    /// Replaces one.
    pub fn set(&mut self, index: usize, row: Row) {
        self.from[index * self.inputs..][..self.inputs].copy_from_slice(row.from);
        self.actions[index * self.action_width..][..self.action_width].copy_from_slice(row.action);
        self.legal[2 * index * self.options..][..self.options].copy_from_slice(row.legal);
        self.outcomes[index] = row.outcome;
        self.set_end(index, row);
    }

    /// Makes a transition end where `row` does.
    pub(super) fn set_end(&mut self, index: usize, row: Row) {
        self.to[index * self.inputs..][..self.inputs].copy_from_slice(row.to);
        self.legal[(2 * index + 1) * self.options..][..self.options].copy_from_slice(row.legal_after);
    }

    /// Removes all.
    pub fn clear(&mut self) {
        self.from.clear();
        self.to.clear();
        self.actions.clear();
        self.legal.clear();
        self.outcomes.clear();
    }

    /// Scales the observations, and divides the rewards by `reward_scale`.
    pub fn scale(&mut self, scaling: &Scaling, reward_scale: f32) {
        scaling.apply(&mut self.from);
        scaling.apply(&mut self.to);
        self.outcomes.iter_mut().for_each(|outcome| outcome.reward /= reward_scale);
    }
}
