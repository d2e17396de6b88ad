//! Learners with deep networks, for any [`Batched`](crate::env::Batched) environment: PPO and A2C, DQN, SAC and HASAC.
//!
//! Each is an [`Agent`], written as for one worker, and [`Deep`] puts it on the engine. The workers share out the
//! agent's steps, and its batches too if those are large, so that more of them change the time that it needs and
//! not what it learns. All of them mask illegal actions. An agent of your own can use the same parts.
//! [`Evolving`] trains the same networks without gradients.

mod agent;
mod collector;
mod continuous_sac;
mod distribution;
mod dqn;
mod evolving;
mod kernels;
mod mlp;
mod model;
mod optimiser;
mod parallel;
mod policy;
mod ppo;
mod replay;
mod sac;
mod scaling;
mod settings;
mod team;
#[cfg(test)]
mod tests;
mod transitions;

pub use agent::{Agent, Context, Turn};
pub use continuous_sac::ContinuousSac;
pub(super) use distribution::argmax;
pub use distribution::{Categorical, Distribution, Gaussian, distribution};
pub use dqn::Dqn;
pub use evolving::{EvolutionSettings, Evolving};
pub use mlp::{Mlp, Pass};
pub use optimiser::{Descent, Schedule, Trained};
pub use parallel::Deep;
pub(crate) use parallel::{Outline, Resumed};
pub use policy::Greedy;
pub use ppo::OnPolicy;
pub use replay::{Replay, Replaying, Sampling};
pub use sac::Sac;
pub use scaling::{Moments, Scaling};
pub use settings::{Learners, Settings};
pub use team::{Member, Team};
pub use transitions::{Outcome, Row, Transitions};
