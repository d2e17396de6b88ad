//! Running statistics, which bring observations, rewards and values of any scale to the size that networks learn.

use serde::{Deserialize, Serialize};

use super::Mlp;
use crate::engine::Weights;

/// No input that has been seen is scaled beyond this. Clipping would do the same, but could not be folded into a layer.
const FURTHEST: f64 = 8.0;
/// An input's scale is at least this share of its mean, or `f32` could not tell its values apart in a folded layer.
const FINEST: f64 = 1.0 / 4096.0;
const UNKNOWN_SCALE: f32 = 1e30;

/// The count, mean, spread and range of some numbers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Moments {
    count: f64,
    mean: f64,
    /// The sum of the squared distances from the mean.
    squares: f64,
    least: f32,
    most: f32,
}

impl Moments {
    /// Of these numbers.
    pub fn of(values: impl Iterator<Item = f32> + Clone) -> Self {
        let count = values.clone().count() as f64;
        if count == 0.0 {
            return Self::default();
        }
        let mean = values.clone().map(f64::from).sum::<f64>() / count;
        Self {
            count,
            mean,
            squares: values.clone().map(|value| (f64::from(value) - mean).powi(2)).sum(),
            least: values.clone().fold(f32::MAX, f32::min),
            most: values.fold(f32::MIN, f32::max),
        }
    }

    /// Of these numbers and the `other`'s together (Chan, Golub and LeVeque).
    pub fn merged(self, other: Self) -> Self {
        if self.count == 0.0 || other.count == 0.0 {
            return if self.count == 0.0 { other } else { self };
        }
        let count = self.count + other.count;
        let gap = other.mean - self.mean;
        Self {
            count,
            mean: self.mean + gap * other.count / count,
            squares: self.squares + other.squares + gap * gap * self.count * other.count / count,
            least: self.least.min(other.least),
            most: self.most.max(other.most),
        }
    }

    /// Whether there are no numbers.
    pub fn is_empty(self) -> bool {
        self.count == 0.0
    }

    /// The mean, or 0 of no numbers.
    pub fn mean(self) -> f64 {
        self.mean
    }

    /// The variance, or 0 of no numbers.
    pub fn variance(self) -> f64 {
        self.squares / self.count.max(1.0)
    }

    /// The root mean square, or 1 where all numbers are 0.
    pub fn size(self) -> f32 {
        or_one((self.variance() + self.mean * self.mean).sqrt())
    }

    /// The standard deviation, but not less than rounding could make it, and 1 where all numbers are 0.
    pub fn spread(self) -> f32 {
        or_one(self.variance().sqrt().max(FINEST * self.mean.abs()))
    }

    /// The spread, widened so that a rare value does not become a huge input.
    fn input_scale(self) -> f32 {
        let furthest = (f64::from(self.most) - self.mean).max(self.mean - f64::from(self.least));
        if furthest == 0.0 { self.size() } else { self.spread().max((furthest / FURTHEST) as f32) }
    }

    /// The function that gives these numbers the mean 0 and the spread 1.
    pub fn standardiser(self) -> impl Fn(f32) -> f32 {
        let (mean, spread) = (self.mean as f32, self.spread());
        move |value| (value - mean) / spread
    }

    /// Adds a tensor with a row for each.
    pub(super) fn export(all: &[Self], name: &str, model: Weights) -> Weights {
        let row = |one: &Self| [one.count, one.mean, one.squares, one.least.into(), one.most.into()];
        model.with(name, &[all.len(), 5], &Vec::from_iter(all.iter().flat_map(row)))
    }

    pub(super) fn import(name: &str, model: &Weights) -> Option<Vec<Self>> {
        let values = model.values::<f64>(name).ok().filter(|values| values.iter().all(|value| value.is_finite()))?;
        let one = |&[count, mean, squares, least, most]: &[f64; 5]| Self {
            count,
            mean,
            squares,
            least: least as f32,
            most: most as f32,
        };
        Some(values.as_chunks().0.iter().map(one).collect())
    }
}

fn or_one(scale: f64) -> f32 {
    if scale > 1e-30 { scale as f32 } else { 1.0 }
}

/// What a network makes of observations: an input `x` becomes `(x − center) / scale`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Scaling {
    /// For each input.
    pub center: Vec<f32>,
    /// For each input, and above 0.
    pub scale: Vec<f32>,
}

impl Scaling {
    /// Leaves this many inputs as they are.
    pub fn identity(inputs: usize) -> Self {
        Self { center: vec![0.0; inputs], scale: vec![1.0; inputs] }
    }

    /// For inputs that have not been measured yet. It hides them, so that huge ones do no harm.
    pub(super) fn unknown(inputs: usize) -> Self {
        Self { scale: vec![UNKNOWN_SCALE; inputs], ..Self::identity(inputs) }
    }

    pub(super) fn is_unknown(&self) -> bool {
        self.scale.contains(&UNKNOWN_SCALE)
    }

    /// Gives each input that has been seen the mean 0 and a deviation of at most 1.
    pub(super) fn standardise(&mut self, inputs: &[Moments]) {
        for (input, moments) in inputs.iter().enumerate().filter(|(_, moments)| !moments.is_empty()) {
            self.center[input] = moments.mean as f32;
            self.scale[input] = moments.input_scale();
        }
    }

    /// Scales observations in place, row after row.
    pub fn apply(&self, observations: &mut [f32]) {
        for row in observations.chunks_exact_mut(self.center.len()) {
            for ((value, center), scale) in row.iter_mut().zip(&self.center).zip(&self.scale) {
                *value = (*value - center) / scale;
            }
        }
    }

    /// The reverse, for one observation.
    pub(crate) fn undo(&self, observation: &mut [f32]) {
        for ((value, center), scale) in observation.iter_mut().zip(&self.center).zip(&self.scale) {
            *value = *value * scale + center;
        }
    }

    /// Makes a network for scaled observations into one that takes them as they come.
    pub(super) fn fold_into(&self, net: &mut Mlp) {
        let (mut matrix, mut biases) = net.layer_mut(0);
        for ((mut row, &center), &scale) in matrix.outer_iter_mut().zip(&self.center).zip(&self.scale) {
            row /= scale;
            biases.scaled_add(-center, &row);
        }
    }

    /// The reverse of [`fold_into`](Self::fold_into).
    pub(super) fn unfold_from(&self, net: &mut Mlp) {
        let (mut matrix, mut biases) = net.layer_mut(0);
        for ((mut row, &center), &scale) in matrix.outer_iter_mut().zip(&self.center).zip(&self.scale) {
            biases.scaled_add(center, &row);
            row *= scale;
        }
    }
}
