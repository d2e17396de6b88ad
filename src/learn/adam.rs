//! The Adam optimiser, with its authors' constants.

use serde::{Deserialize, Serialize};

use crate::engine::wire::packed;

const BETA: [f32; 2] = [0.9, 0.999];
const EPSILON: f32 = 1e-8;
/// Moments this small are cleared, before they become slow subnormal numbers.
const NEGLIGIBLE: f32 = 1e-30;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Adam {
    #[serde(with = "packed")]
    means: Vec<f32>,
    #[serde(with = "packed")]
    squares: Vec<f32>,
    /// Each β to the power of the steps so far.
    powers: [f32; 2],
}

impl Adam {
    pub fn new(weights: usize) -> Self {
        Self { means: vec![0.0; weights], squares: vec![0.0; weights], powers: [1.0; 2] }
    }

    /// Moves `weights` against `gradient`. A NaN there reaches the weights, where the caller sees it as divergence.
    #[inline(always)]
    pub fn descend(&mut self, weights: &mut [f32], gradient: &[f32], rate: f32) {
        let kept = |moment: f32| if moment.abs() <= NEGLIGIBLE { 0.0 } else { moment };
        self.powers = [0, 1].map(|moment| kept(self.powers[moment] * BETA[moment]));
        let (step, unbias) = (rate / (1.0 - self.powers[0]), 1.0 / (1.0 - self.powers[1]));
        for (((weight, &part), mean), square) in
            weights.iter_mut().zip(gradient).zip(&mut self.means).zip(&mut self.squares)
        {
            *mean = kept(BETA[0] * *mean + (1.0 - BETA[0]) * part);
            *square = kept(BETA[1] * *square + (1.0 - BETA[1]) * part * part);
            *weight -= step * *mean / ((*square * unbias).sqrt() + EPSILON);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Adam;

    #[test]
    fn two_steps_worked_by_hand() {
        let (mut adam, mut weight) = (Adam::new(1), [1.0]);
        adam.descend(&mut weight, &[2.0], 0.1);
        assert!((weight[0] - 0.9).abs() < 1e-5);
        // The mean is 0.08 / 0.19, and the square 0.004996 / 0.001999.
        adam.descend(&mut weight, &[-1.0], 0.1);
        assert!((weight[0] - (0.9 - 0.1 * 0.421_053 / 1.580_902)).abs() < 1e-5);
    }

    #[test]
    fn a_nan_in_the_gradient_reaches_its_weight() {
        let mut weights = [1.0, 1.0];
        Adam::new(2).descend(&mut weights, &[f32::NAN, 1.0], 0.1);
        assert!(weights[0].is_nan() && weights[1] < 1.0);
    }
}
