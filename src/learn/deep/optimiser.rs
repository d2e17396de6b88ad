//! From a gradient to a step: the schedule of the step size, clipping, and the check for divergence.

use serde::{Deserialize, Serialize};

use super::Mlp;
use crate::Result;
use crate::learn::Instructions;
use crate::learn::adam::Adam;
use crate::learn::td::diverged;

/// A weight beyond this has diverged.
const MAX_WEIGHT: f32 = 1e6;

/// How the step size falls over a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::Display, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Schedule {
    /// Not at all.
    Constant,
    /// In a straight line to 0.
    Linear,
    /// Along half a cosine wave to 0.
    Cosine,
}

impl Schedule {
    /// The share of the step size that is left when the share `done` of the run is over.
    pub fn factor(self, done: f32) -> f32 {
        match self {
            Self::Constant => 1.0,
            Self::Linear => 1.0 - done,
            Self::Cosine => 0.5 + 0.5 * (done * std::f32::consts::PI).cos(),
        }
    }
}

/// How far to move at one point of a run, from [`Settings::descent`](super::Settings::descent).
#[derive(Debug, Clone, Copy)]
pub struct Descent {
    /// The step size after its schedule.
    pub rate: f32,
    /// The step size as it was set, for the message if it proves too large.
    pub alpha: f32,
    /// A longer gradient is shortened to this length. 0 turns that off.
    pub max_grad_norm: f32,
}

/// A network with its optimiser.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trained {
    /// The network.
    pub net: Mlp,
    adam: Adam,
}

impl Trained {
    /// Before its first step.
    pub fn new(net: Mlp) -> Self {
        Self { adam: Adam::new(net.weights.len()), net }
    }

    /// The number of weights, and so the length of a gradient.
    pub fn size(&self) -> usize {
        self.net.weights.len()
    }

    /// One step of Adam against `gradient`, which it clips. Fails if the gradient or the weights have diverged.
    pub fn step(&mut self, gradient: &mut [f32], descent: Descent) -> Result<()> {
        let is_sound = Instructions::Detected.run(
            #[inline(always)]
            || {
                let norm = norm(gradient);
                if descent.max_grad_norm > 0.0 && norm > descent.max_grad_norm {
                    let shortening = descent.max_grad_norm / norm;
                    gradient.iter_mut().for_each(|part| *part *= shortening);
                }
                self.adam.descend(&mut self.net.weights, gradient, descent.rate);
                self.net
                    .weights
                    .iter()
                    .fold(norm.is_finite(), |is_sound, weight| is_sound & (weight.abs() < MAX_WEIGHT))
            },
        );
        if is_sound { Ok(()) } else { Err(diverged(descent.alpha)) }
    }
}

/// The Euclidean length. Several running sums let the additions go side by side.
#[inline(always)]
fn norm(vector: &[f32]) -> f32 {
    let (chunks, rest) = vector.as_chunks::<32>();
    let mut sums = [0.0; 32];
    for chunk in chunks {
        for (sum, part) in sums.iter_mut().zip(chunk) {
            *sum += part * part;
        }
    }
    (sums.iter().sum::<f32>() + rest.iter().map(|part| part * part).sum::<f32>()).sqrt()
}
