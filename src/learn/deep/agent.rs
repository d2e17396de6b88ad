//! What a learning algorithm with networks supplies, and what it is given.

use std::ops::Range;

use rand::RngExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Distribution, Mlp, Row, Scaling, Settings, Team};
use crate::Result;
use crate::engine::{Rng, Weights};
use crate::env::{ActionSpace, Spaces};

/// An algorithm with its networks and optimisers. [`Deep`](super::Deep) steps the environment for it, scales the
/// observations, and shares out the work. `examples/network.rs` has a small one.
pub trait Agent: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// What each learning worker keeps of its transitions, such as a rollout or a [`Replay`](super::Replay).
    type Memory: Serialize + DeserializeOwned + Send;

    /// An off-policy agent [learns](Self::learn) after every `update_every` steps, while the environment makes the
    /// next one. Any other learns after every `batch` steps, and the environment waits for it.
    const IS_OFF_POLICY: bool;

    /// The names of the figures that [`learn`](Self::learn) returns, with the policy's loss first.
    const DIAGNOSTICS: &[&str];

    /// Whether an action in a box is the tanh of the actor's output, and not that output clipped.
    const SQUASHES: bool = false;

    /// The network that acts. Its first outputs score the options of the choices, or are the action in a box.
    fn actor(&self) -> &Mlp;

    /// The same, for starting from a stored policy.
    fn actor_mut(&mut self) -> &mut Mlp;

    /// Chooses a lane's action from the actor's outputs. Returns its log-probability, or 0 if it has no use for that.
    fn act(turn: &mut Turn, action: &mut [f32]) -> f32;

    /// The empty memory of one of this many learning workers.
    fn memory(&self, spaces: &Spaces, settings: &Settings, learners: usize) -> Self::Memory;

    /// Takes in a transition, in the environment's own units. Each lane's come in order.
    fn remember(memory: &mut Self::Memory, row: Row);

    /// Learns from the team's memories. Returns its diagnostics, or `None` if it is not yet time for an update.
    fn learn(&mut self, team: &mut impl Team<Self::Memory>, context: &Context) -> Result<Option<Vec<f32>>>;

    /// The rows in one step of the optimiser, which decides whether the workers share a batch.
    fn rows_in_a_step(&self, settings: &Settings) -> usize {
        settings.batch
    }

    /// Adds to a policy's tensors what else helps to fine-tune it, such as critics, under names that begin
    /// with `training.`.
    fn export(&self, policy: Weights) -> Weights {
        policy
    }

    /// Takes over what fits of that, once the actor has been replaced.
    fn import(&mut self, _policy: &Weights) {}
}

/// Where a run stands when its agent learns.
pub struct Context<'a> {
    /// The hyper-parameters.
    pub settings: &'a Settings,
    /// The environment's spaces.
    pub spaces: &'a Spaces,
    /// The steps of the run whose transitions have been remembered since the last call.
    pub steps: Range<u64>,
    /// What the actor makes of observations.
    pub scaling: &'a Scaling,
    /// The root mean square of the rewards so far, unless they are to stay in their own units.
    pub reward_scale: Option<f32>,
}

/// One lane's turn to act.
pub struct Turn<'a> {
    /// The actor's outputs for its observation.
    pub outputs: &'a [f32],
    /// Its mask.
    pub legal: &'a [bool],
    /// A good action by some rule of thumb, if the environment has one.
    pub expert: Option<usize>,
    /// The steps of the run that the agent has seen.
    pub steps: u64,
    /// Whether the run began with an untrained actor, and has not reached `learning_starts`.
    pub is_warming_up: bool,
    /// The hyper-parameters.
    pub settings: &'a Settings,
    /// The environment's actions.
    pub actions: &'a ActionSpace,
    /// The usual distribution for them, to be set as the agent likes.
    pub distribution: &'a mut dyn Distribution,
    /// The lane's own random stream.
    pub rng: &'a mut Rng,
    pub(super) held: &'a mut Held,
}

/// A random action that a lane goes on repeating.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Held {
    action: Vec<f32>,
    pub steps_left: u32,
}

impl Turn<'_> {
    /// Samples from the [`distribution`](Self::distribution) that the outputs give, and returns the log-probability.
    pub fn sample(&mut self, action: &mut [f32]) -> f32 {
        self.distribution.set(self.outputs, self.legal);
        self.distribution.sample(self.rng, action);
        self.distribution.log_p(action)
    }

    /// With chance `epsilon`, begins to hold a random action. Writes it and returns true for as long as it is held.
    ///
    /// How long is log-uniform up to `max_repeat`, so that all time scales are tried. Random actions that change at every step
    /// cancel out, and never get a car up a hill (Dabney, Ostrovski and Barreto 2021, "Temporally-extended
    /// ε-greedy exploration").
    pub fn explore(&mut self, epsilon: f32, action: &mut [f32]) -> bool {
        let Self { held, rng, legal, .. } = self;
        let is_legal = |held: &Held| {
            let mut choices = self.actions.choices().zip(&held.action);
            choices.all(|(options, &chosen)| legal[options][chosen as usize])
        };
        if held.steps_left > 0 && is_legal(held) {
            held.steps_left -= 1;
        } else if rng.random::<f32>() < epsilon {
            held.action.clear();
            self.actions.sample(legal, rng, &mut held.action);
            let longest = self.settings.max_repeat.max(1);
            held.steps_left = ((longest as f32 + 1.0).powf(rng.random()) as u32).clamp(1, longest) - 1;
        } else {
            held.steps_left = 0;
            return false;
        }
        action.copy_from_slice(&held.action);
        true
    }
}
