//! Environments that give a vector and take one of a fixed set of actions.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::engine::Rng;

/// What an agent sees of a state.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sight {
    /// The observation.
    pub observation: Vec<f32>,
    /// Whether each action is legal. At least one is.
    pub legal: Vec<bool>,
}

impl Sight {
    /// The numbers of the legal actions.
    pub fn legal_actions(&self) -> impl Iterator<Item = usize> + Clone {
        legal_actions(&self.legal)
    }
}

pub(crate) fn legal_actions(legal: &[bool]) -> impl Iterator<Item = usize> + Clone {
    (0..legal.len()).filter(|&action| legal[action])
}

/// What came of an action.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Transition {
    /// The reward.
    pub reward: f32,
    /// The episode is over, and nothing more can be earned.
    pub has_ended: bool,
    /// The episode stops here, although its last state still has a value.
    pub is_cut_off: bool,
    /// How far along the episode is, from 0 to 1. A layered replay buffer sorts by it.
    pub stage: f32,
}

/// A Markov decision process.
pub trait Mdp: Sync {
    /// One episode in progress.
    type Episode: Serialize + DeserializeOwned + Send;

    /// The length of an observation, and the number of actions.
    fn shape(&self) -> (usize, usize);

    /// Draws an episode, and fills `sight` with its first state.
    fn begin(&self, rng: &mut Rng, sight: &mut Sight) -> Self::Episode;

    /// Takes a legal action, and fills `sight` with the next state unless the episode has ended.
    fn step(&self, episode: &mut Self::Episode, action: usize, rng: &mut Rng, sight: &mut Sight) -> Transition;

    /// A good action by some rule of thumb, if there is one.
    fn expert(&self, _episode: &Self::Episode) -> Option<usize> {
        None
    }
}
