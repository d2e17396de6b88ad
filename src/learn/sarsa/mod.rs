//! SARSA(λ) over a small network, by parallel rollouts whose weight deltas the master averages.
//!
//! [`Sarsa`] is the update rule and [`Parallel`] puts it on the engine, as published. [`Accelerated`]
//! adds what it needs to gain from more workers. A [`Rollout`] says what the
//! network sees and earns: [`paper`] as published for job scheduling, [`scorer`] our own, and
//! [`pricing`] for a market's seller.

pub(crate) mod accelerated;
pub mod paper;
mod parallel;
mod plateau;
pub mod pricing;
mod rule;
pub mod scorer;
mod scores;
#[cfg(test)]
mod tests;

pub use accelerated::Accelerated;
pub use parallel::{Parallel, Rollout};
pub use rule::Sarsa;
