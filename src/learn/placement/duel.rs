//! Tells when evolution has converged, by playing the network against its earlier self.
//!
//! The training episodes' own scores cannot tell: they differ from one start to the next by a hundred
//! times what is left to gain. On the same episode, two networks differ far less.

use serde::{Deserialize, Serialize};

use crate::learn::net::Net;

/// The first rival is the network of this generation. Duels come at each doubling from there.
const FIRST_RIVAL: u32 = 32;
/// A duel takes one round for every so many generations before it.
const GENERATIONS_PER_ROUND: u32 = 32;
/// Fewer episodes say too little about their own spread.
const LEAST_EPISODES: f64 = 100.0;
/// Training has converged if its second half surely gained less than this share of the placements.
const NEGLIGIBLE_GAIN: f64 = 0.0005;
/// The standard errors that make a one-sided bound of 95%.
const SURELY: f64 = 1.645;

/// The master's record of the duels.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Duels {
    /// The network when the generations were half of what they will be at the next duel.
    rival: Option<Net>,
    /// Of the duel under way, or 0 between duels.
    rounds_left: u32,
    episodes: f64,
    sum: f64,
    sum_of_squares: f64,
    has_converged: bool,
}

impl Duels {
    /// The network to play against in the next round, if that belongs to a duel.
    pub fn opponent(&self) -> Option<&Net> {
        self.rival.as_ref().filter(|_| self.rounds_left > 0)
    }

    /// What the last duel found.
    pub fn has_converged(&self) -> bool {
        self.has_converged
    }

    /// Call this after each generation's step. It begins a duel when one is due.
    pub fn after_generation(&mut self, generations: u32, net: &Net) {
        if generations < FIRST_RIVAL || !generations.is_power_of_two() {
            return;
        }
        match self.rival {
            Some(_) => self.rounds_left = generations / GENERATIONS_PER_ROUND,
            None => self.rival = Some(net.clone()),
        }
    }

    /// Takes in a round of a duel: how much better `net` did than the rival in each episode.
    pub fn after_round(&mut self, gains: impl Iterator<Item = f32>, net: &Net) {
        for gain in gains.map(f64::from) {
            self.episodes += 1.0;
            self.sum += gain;
            self.sum_of_squares += gain * gain;
        }
        self.rounds_left -= 1;
        if self.rounds_left == 0 {
            let mean = self.sum / self.episodes;
            let variance = (self.sum_of_squares / self.episodes - mean * mean).max(0.0);
            let most_gain = mean + SURELY * (variance / self.episodes).sqrt();
            let has_converged = self.episodes >= LEAST_EPISODES && most_gain < NEGLIGIBLE_GAIN;
            *self = Self { rival: Some(net.clone()), has_converged, ..Self::default() };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::stream;

    /// The verdict of the first duel, whose two rounds each have these gains.
    fn has_converged(gains: &[f32]) -> bool {
        let net = Net::new(1, 1, 1, &mut stream(0, "test", 0));
        let mut duels = Duels::default();
        for generation in 1..=64 {
            assert!(duels.opponent().is_none());
            duels.after_generation(generation, &net);
        }
        for _ in 0..2 {
            assert!(duels.opponent().is_some());
            duels.after_round(gains.iter().copied(), &net);
        }
        assert!(duels.opponent().is_none());
        duels.has_converged()
    }

    #[test]
    fn only_a_gain_that_is_surely_slight_ends_training() {
        assert!(has_converged(&[0.001, -0.001].repeat(100)));
        assert!(!has_converged(&[0.003, 0.001].repeat(100)), "a gain");
        assert!(!has_converged(&[0.1, -0.1].repeat(100)), "too noisy to tell");
        assert!(!has_converged(&[0.0; 10]), "too few episodes");
        assert!(!has_converged(&[]));
    }
}
