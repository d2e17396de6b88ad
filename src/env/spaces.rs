//! What an environment gives and takes, in Gymnasium's terms.

use std::ops::Range;

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::{any_of, legal_actions};
use crate::engine::Rng;

/// The observations and the actions of an environment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spaces {
    /// The length of an observation.
    pub inputs: usize,
    /// The actions.
    pub actions: ActionSpace,
}

/// A set of actions. An action is a row of [`width`](Self::width) numbers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActionSpace {
    /// One choice among this many options, numbered from 0.
    Discrete(usize),
    /// Several such choices.
    MultiDiscrete(Vec<usize>),
    /// This many choices between 0 and 1.
    MultiBinary(usize),
    /// Real numbers. A bound of `f32::MIN` or `f32::MAX` stands for none.
    Box {
        /// Each number's least value.
        low: Vec<f32>,
        /// And its greatest.
        high: Vec<f32>,
    },
}

impl ActionSpace {
    /// The length of an action.
    pub fn width(&self) -> usize {
        match self {
            Self::Discrete(_) => 1,
            Self::MultiDiscrete(counts) => counts.len(),
            Self::MultiBinary(count) => *count,
            Self::Box { low, .. } => low.len(),
        }
    }

    /// The length of a mask, which has an entry for each option of each choice.
    pub fn options(&self) -> usize {
        match self {
            Self::Discrete(count) => *count,
            Self::MultiDiscrete(counts) => counts.iter().sum(),
            Self::MultiBinary(count) => 2 * count,
            Self::Box { .. } => 0,
        }
    }

    /// Where each choice's options lie in a mask.
    pub fn choices(&self) -> impl Iterator<Item = Range<usize>> {
        let count_of = move |choice: usize| match self {
            Self::Discrete(count) => *count,
            Self::MultiDiscrete(counts) => counts[choice],
            _ => 2,
        };
        let choices = if matches!(self, Self::Box { .. }) { 0 } else { self.width() };
        (0..choices).map(count_of).scan(0, |end, count| {
            *end += count;
            Some(*end - count..*end)
        })
    }

    /// Whether it is a box with both bounds on every number.
    pub fn is_bounded_box(&self) -> bool {
        matches!(self, Self::Box { low, high } if low.iter().zip(high).all(|(&low, &high)| is_bounded(low, high)))
    }

    /// Whether a policy for one can act in the other: they are the same but for the bounds of a box.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Box { .. }, Self::Box { .. }) => self.width() == other.width(),
            _ => self == other,
        }
    }

    /// Appends a random legal action, as a network would give it: in a box, from −1 to 1.
    pub fn sample(&self, legal: &[bool], rng: &mut Rng, action: &mut Vec<f32>) {
        if let Self::Box { low, .. } = self {
            action.extend(low.iter().map(|_| 2.0 * rng.random::<f32>() - 1.0));
        }
        for options in self.choices() {
            action.push(any_of(legal_actions(&legal[options]), rng).unwrap_or(0) as f32);
        }
    }

    /// Turns a network's action into the environment's. In a box, −1 to 1 becomes a number's range if it has
    /// both bounds, and every number is clipped to its bounds.
    pub fn rescale(&self, action: &mut [f32]) {
        let Self::Box { low, high } = self else { return };
        for ((value, &low), &high) in action.iter_mut().zip(low).zip(high) {
            if is_bounded(low, high) {
                *value = low.midpoint(high) + (high / 2.0 - low / 2.0) * *value;
            }
            *value = value.max(low).min(high);
        }
    }
}

fn is_bounded(low: f32, high: f32) -> bool {
    low > f32::MIN && high < f32::MAX
}

impl std::fmt::Display for ActionSpace {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Discrete(count) => write!(out, "Discrete({count})"),
            Self::MultiDiscrete(counts) => write!(out, "MultiDiscrete({counts:?})"),
            Self::MultiBinary(count) => write!(out, "MultiBinary({count})"),
            Self::Box { low, high } => write!(out, "Box({low:?}, {high:?})"),
        }
    }
}
