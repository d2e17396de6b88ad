//! Tells when the rewards of training have stopped rising.
//!
//! Training is cut into windows, each twice as long as the one before, and each window into batches,
//! whose spread says how far its mean can be trusted.

use serde::{Deserialize, Serialize};

const BATCHES: usize = 8;
/// The first three windows, of 1, 2 and 4 parts, fill the least steps.
const PARTS_OF_LEAST_STEPS: u64 = 7;
/// A window counts as better than the last if it gained at least this share of the reward,
const LEAST_GAIN: f64 = 0.01;
/// and this many standard errors.
const LEAST_ERRORS: f64 = 2.0;

/// A window's mean reward for a step.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Window {
    mean: f64,
    squared_error: f64,
}

impl Window {
    fn of(batches: &[f64]) -> Self {
        let count = batches.len() as f64;
        let mean = batches.iter().sum::<f64>() / count;
        let squares: f64 = batches.iter().map(|batch| (batch - mean) * (batch - mean)).sum();
        Self { mean, squared_error: squares / (count - 1.0) / count }
    }

    fn is_better_than(self, earlier: Self) -> bool {
        let gain = self.mean - earlier.mean;
        let error = (self.squared_error + earlier.squared_error).sqrt();
        gain > LEAST_GAIN * earlier.mean.abs() && gain > LEAST_ERRORS * error
    }
}

/// The rewards so far, as far as they are needed.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Plateau {
    /// Of the batch under way.
    steps: u64,
    reward: f64,
    /// The mean rewards of this window's finished batches.
    batches: Vec<f64>,
    windows: u32,
    last_window: Option<Window>,
    is_reached: bool,
}

impl Plateau {
    /// Whether the last window was no better than the one before. Never so before `least_steps`.
    pub fn is_reached(&self) -> bool {
        self.is_reached
    }

    /// Takes in a round's steps and the sum of their rewards.
    pub fn add(&mut self, steps: u64, reward: f64, least_steps: u64) {
        self.steps += steps;
        self.reward += reward;
        let first_batch = least_steps.div_ceil(PARTS_OF_LEAST_STEPS * BATCHES as u64).max(1);
        if self.steps >> self.windows < first_batch {
            return;
        }
        self.batches.push(std::mem::take(&mut self.reward) / std::mem::take(&mut self.steps) as f64);
        if self.batches.len() == BATCHES {
            let window = Window::of(&std::mem::take(&mut self.batches));
            let earlier = self.last_window.replace(window);
            self.windows += 1;
            self.is_reached = self.windows >= 3 && earlier.is_some_and(|earlier| !window.is_better_than(earlier));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Plateau;

    /// The step, of 10,000, at which a plateau is found in these rewards.
    fn found_at(reward: impl Fn(f64) -> f64) -> Option<u32> {
        let mut plateau = Plateau::default();
        (1..=10_000).find(|&step| {
            plateau.add(1, reward(step.into()), 560);
            plateau.is_reached()
        })
    }

    #[test]
    fn training_goes_on_while_rewards_rise() {
        assert_eq!(found_at(|_| -3.0), Some(560));
        assert_eq!(found_at(|step| step), None);
        // Windows end at 560, 1,200, 2,480 and 5,040. The last two are the first without a rise between them.
        assert_eq!(found_at(|step| step.min(1200.0) - 2000.0), Some(5040));
    }
}
