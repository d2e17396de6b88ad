//! Learners with deep networks, for any [`Batched`](crate::env::Batched) environment: SAC and HASAC, DQN, A2C and PPO.
//!
//! Each worker acts, keeps its own replay buffer and optimiser, and updates its own networks. The
//! master averages the workers' weight deltas. All of them mask illegal actions.

mod dqn;
mod masked;
mod mlp;
mod on_policy;
mod parallel;
mod replay;
mod sac;
#[cfg(test)]
mod tests;

pub use dqn::Dqn;
pub(super) use masked::argmax;
pub use mlp::Greedy;
pub use on_policy::OnPolicy;
pub use parallel::{Agent, Deep};
pub use replay::Sampling;
pub use sac::Sac;

/// What all these learners share.
#[derive(Debug, Clone)]
pub struct Settings {
    /// The widths of the hidden layers.
    pub hidden: Vec<usize>,
    /// Adam's step size.
    pub alpha: f32,
    /// The discount γ.
    pub gamma: f32,
    /// Transitions in a batch. For A2C and PPO, in a rollout.
    pub batch: usize,
    /// Transitions that one worker's replay buffer holds.
    pub capacity: usize,
    /// A worker's steps between its updates from the replay buffer.
    pub update_every: u64,
    /// DQN's ε falls over this many of a worker's steps. The first fifth follow the expert, if there is one.
    pub exploring_steps: u64,
    /// Episodes in flight. [`Deep::new`] takes it from the environment.
    pub lanes: usize,
}

impl Default for Settings {
    /// Table 2 of Wang, Hu, Yan and Zeng, who do not say how often they update.
    fn default() -> Self {
        Self {
            hidden: vec![128, 256, 256],
            alpha: 5e-3,
            gamma: 0.85,
            batch: 2048,
            capacity: 1_000_000,
            update_every: 64,
            exploring_steps: 10_000,
            lanes: 1,
        }
    }
}
