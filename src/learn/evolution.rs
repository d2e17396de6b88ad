//! The evolution strategy of Salimans, Ho, Chen, Sidor and Sutskever (2017), for any vector of weights.
//!
//! A trial plays the same episode twice, with every weight moved one way and then the other. The
//! move follows from a seed, so a worker reports only that seed and which way did better. The master
//! draws the moves again, and takes an Adam step along their sum, weighted by those advantages.

use bytemuck::{Pod, Zeroable};
use rand::{Rng as _, SeedableRng};
use serde::{Deserialize, Serialize};

use super::Instructions;
use super::adam::Adam;
use super::average::MAX_WEIGHT;
use super::td::diverged;
use crate::Result;
use crate::engine::Rng;

/// The outcome of one trial, as a worker sends it.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Trial {
    /// Names the move.
    pub seed: u32,
    /// How much better the weights did with the move added than with it taken away.
    pub advantage: f32,
}

/// The moves that trials make. Each weight goes up or down by its own fixed distance, at random.
#[derive(Debug, Clone)]
pub struct Noise {
    /// One for each weight. A weight whose distance is 0 never changes.
    pub distances: Vec<f32>,
    /// The code path.
    pub instructions: Instructions,
}

impl Noise {
    /// Adds `times` the move that `seed` names.
    pub fn add(&self, weights: &mut [f32], seed: u32, times: f32) {
        const AT_ONCE: usize = u32::BITS as usize;
        let mut rng = Rng::seed_from_u64(seed.into());
        self.instructions.run(
            #[inline(always)]
            || {
                for (weights, distances) in weights.chunks_mut(AT_ONCE).zip(self.distances.chunks(AT_ONCE)) {
                    let signs = rng.next_u32();
                    for (bit, (weight, distance)) in weights.iter_mut().zip(distances).enumerate() {
                        *weight += distance * if signs >> bit & 1 == 1 { times } else { -times };
                    }
                }
            },
        );
    }
}

/// Replaces the size of each advantage by its rank among them, as a share from 0 to 1, and keeps its sign.
/// The step then depends neither on the units of the scores nor on a few lucky episodes. Equal sizes
/// share their mean rank, and an advantage of 0 stays 0.
pub fn rank(trials: &mut [Trial]) {
    let mut sizes: Vec<f32> = trials.iter().map(|trial| trial.advantage.abs()).collect();
    sizes.sort_by(f32::total_cmp);
    for trial in trials.iter_mut().filter(|trial| trial.advantage != 0.0) {
        let smaller = sizes.partition_point(|&size| size < trial.advantage.abs());
        let no_larger = sizes.partition_point(|&size| size <= trial.advantage.abs());
        let mean_rank = (smaller + 1 + no_larger) as f32 / 2.0;
        trial.advantage = (mean_rank / sizes.len() as f32).copysign(trial.advantage);
    }
}

/// The step size, which falls as 1 / (1 + generations / `halves_after`).
#[derive(Debug, Clone, Copy)]
pub struct StepSize {
    /// Adam's step size in the first generation.
    pub alpha: f32,
    /// The generations after which it has halved.
    pub halves_after: f32,
}

/// What the master remembers from one generation to the next.
#[derive(Clone, Serialize, Deserialize)]
pub struct Strategy {
    adam: Adam,
    generations: u32,
}

impl Strategy {
    /// For this many weights.
    pub fn new(weights: usize) -> Self {
        Self { adam: Adam::new(weights), generations: 0 }
    }

    /// The steps taken so far.
    pub fn generations(&self) -> u32 {
        self.generations
    }

    /// Takes one step from a generation's `trials`, which must come in the same order on every layout.
    /// If the weights diverge, they stay as they were.
    pub fn step(&mut self, weights: &mut [f32], noise: &Noise, trials: &[Trial], step_size: StepSize) -> Result<()> {
        let mut gradient = vec![0.0; weights.len()];
        for trial in trials.iter().filter(|trial| trial.advantage != 0.0) {
            // Adam descends, so this is the gradient of the loss.
            noise.add(&mut gradient, trial.seed, -trial.advantage);
        }
        let rate = step_size.alpha / (1.0 + self.generations as f32 / step_size.halves_after);
        let mut moved = weights.to_vec();
        self.adam.descend(&mut moved, &gradient, rate);
        if !moved.iter().all(|weight| weight.abs() < MAX_WEIGHT) {
            return Err(diverged(step_size.alpha));
        }
        weights.copy_from_slice(&moved);
        self.generations += 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noise(distances: Vec<f32>) -> Noise {
        Noise { distances, instructions: Instructions::Detected }
    }

    fn moved(noise: &Noise, weights: &[f32], seed: u32, times: f32) -> Vec<f32> {
        let mut weights = weights.to_vec();
        noise.add(&mut weights, seed, times);
        weights
    }

    #[test]
    fn moves_are_uncorrelated_and_the_same_on_both_code_paths() {
        const WEIGHTS: usize = 70;
        let detected = noise(vec![1.0; WEIGHTS]);
        let portable = Noise { instructions: Instructions::Portable, ..detected.clone() };
        let moves: Vec<_> = (0..2500).map(|seed| moved(&detected, &[0.0; WEIGHTS], seed, 1.0)).collect();
        assert_eq!(moves[7], moved(&portable, &[0.0; WEIGHTS], 7, 1.0));
        for first in 0..WEIGHTS {
            for second in 0..=first {
                let covariance = moves.iter().map(|signs| signs[first] * signs[second]).sum::<f32>() / 2500.0;
                // The standard error is 0.02.
                assert!((covariance - f32::from(first == second)).abs() < 0.1, "{first} {second} {covariance}");
            }
        }
    }

    #[test]
    fn ranks_worked_by_hand() {
        let mut trials = [-900.0, 2.0, 0.0, -2.0, 0.5].map(|advantage| Trial { seed: 0, advantage });
        rank(&mut trials);
        assert_eq!(trials.map(|trial| trial.advantage), [-1.0, 0.7, 0.0, -0.7, 0.4]);
    }

    #[test]
    fn it_finds_the_top_of_a_parabola_and_leaves_a_fixed_weight_alone() {
        let top = [1.0, -2.0, 0.5, 3.0];
        let score =
            |weights: Vec<f32>| -weights.iter().zip(top).map(|(weight, top)| (weight - top).powi(2)).sum::<f32>();
        let noise = noise(vec![0.1, 0.1, 0.1, 0.0]);
        let mut strategy = Strategy::new(4);
        let mut weights = [0.0; 4];
        for generation in 0..400 {
            let trial = |seed| {
                let advantage = score(moved(&noise, &weights, seed, 1.0)) - score(moved(&noise, &weights, seed, -1.0));
                Trial { seed, advantage }
            };
            let mut trials: Vec<_> = (16 * generation..16 * (generation + 1)).map(trial).collect();
            rank(&mut trials);
            strategy.step(&mut weights, &noise, &trials, StepSize { alpha: 0.1, halves_after: 50.0 }).unwrap();
        }
        assert!(weights.iter().zip([1.0, -2.0, 0.5]).all(|(weight, top)| (weight - top).abs() < 0.05), "{weights:?}");
        assert_eq!(weights[3], 0.0);
    }
}
