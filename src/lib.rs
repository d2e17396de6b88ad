//! Parallel reinforcement learning on threads or MPI.
#![warn(missing_docs)]

pub mod engine;
pub mod env;
mod error;
pub mod input;
pub mod learn;
pub mod live;
mod memory;
pub mod report;
pub mod run;
mod trust;

pub use error::{Error, Result};
