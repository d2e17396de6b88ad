//! Parallel reinforcement learning on threads or MPI.
#![warn(missing_docs)]

pub mod engine;
pub mod env;
mod error;
pub mod input;
pub mod learn;
pub mod live;
pub mod report;
pub mod run;

pub use error::{Error, Result};
