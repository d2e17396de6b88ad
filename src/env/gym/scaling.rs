//! Brings observations in an environment's own units into the range in which networks learn.

use super::child::Order;
use super::{Gym, Observed};
use crate::Result;
use crate::engine::stream;
use crate::env::Batched;

/// The random steps that are measured.
const STEPS: usize = 2048;
/// An input whose largest size is in this range is left as it is.
const HARMLESS: std::ops::RangeInclusive<f32> = 1.0 / 64.0..=8.0;
/// More inputs than this are taken for an image, and share one center and scale.
const MOST_APART: usize = 1024;

/// An input `x` becomes `(x − center) / scale`. A list with one entry stands for all inputs.
#[derive(Debug, Clone, PartialEq)]
pub struct Scaling {
    /// For each input.
    pub center: Vec<f32>,
    /// The same, and above 0.
    pub scale: Vec<f32>,
}

impl Scaling {
    /// Plays at random, and maps the range of each input that needs it to −1 to 1. The bounds of a space are often
    /// infinite, or far wider than its values.
    pub fn measure(gym: &Gym, seed: u64) -> Result<Self> {
        let (observed, mut rng) = (Observed { gym, is_numbered: false, scaling: None }, stream(seed, "scaling", 0));
        let inputs = Some(observed.sizes().0).filter(|inputs| (1..=MOST_APART).contains(inputs)).unwrap_or(1);
        let mut ranges = vec![(f32::MAX, f32::MIN); inputs];
        let mut play = || {
            let mut pool = observed.start(&mut rng)?;
            for _ in 0..STEPS.div_ceil(observed.lanes()) {
                let mut orders = Vec::new();
                for (lane, sight) in (0..).zip(&pool.sights) {
                    for (&value, input) in sight.observation.iter().zip((0..inputs).cycle()) {
                        ranges[input] = (ranges[input].0.min(value), ranges[input].1.max(value));
                    }
                    orders.push(Order { lane, action: sight.random_action(&mut rng) as i32, seed: -1 });
                }
                observed.step(&mut pool, &orders, |_, _| ())?;
            }
            gym.idle().push(pool.child);
            Ok(())
        };
        play().map_err(|cause| gym.failure(cause))?;
        let (center, scale): (Vec<f32>, Vec<f32>) = ranges.into_iter().map(center_and_scale).unzip();
        let shortened =
            |values: Vec<f32>| if values.iter().all(|value| *value == values[0]) { vec![values[0]] } else { values };
        Ok(Self { center: shortened(center), scale: shortened(scale) })
    }

    /// Whether it changes nothing.
    pub fn is_identity(&self) -> bool {
        self.center.iter().all(|&center| center == 0.0) && self.scale.iter().all(|&scale| scale == 1.0)
    }

    fn pairs(&self) -> impl Iterator<Item = (&f32, &f32)> {
        self.center.iter().cycle().zip(self.scale.iter().cycle())
    }

    pub(super) fn apply(&self, observation: &mut [f32]) {
        observation
            .iter_mut()
            .zip(self.pairs())
            .for_each(|(value, (center, scale))| *value = (*value - center) / scale);
    }

    /// Makes a dense layer for scaled inputs into one for raw inputs. Its last row has the biases.
    pub fn fold_into(&self, layer: &mut [f32], outputs: usize) {
        let (rows, biases) = layer.split_at_mut(layer.len() - outputs);
        for (row, (center, scale)) in rows.chunks_mut(outputs).zip(self.pairs()) {
            for (weight, bias) in row.iter_mut().zip(&mut *biases) {
                *weight /= scale;
                *bias -= *weight * center;
            }
        }
    }
}

fn center_and_scale((least, most): (f32, f32)) -> (f32, f32) {
    let size = least.abs().max(most.abs());
    match most / 2.0 - least / 2.0 {
        _ if HARMLESS.contains(&size) || size < 1e-30 || least > most => (0.0, 1.0),
        0.0 => (most, size),
        // One that hardly moves under random actions may move more under better ones.
        half => (least.midpoint(most), half.max(size / 1024.0)),
    }
}
