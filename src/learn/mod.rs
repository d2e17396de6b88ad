//! Learning algorithms. They see environments through traits and do no I/O.

mod adam;
mod average;
pub mod deep;
pub mod dyna;
pub mod evolution;
mod marks;
pub mod net;
mod noise;
pub(crate) mod owners;
pub(crate) mod partition;
pub mod placement;
pub mod profit_sharing;
mod rows;
pub mod sarsa;
pub mod table;
pub mod tabular;
mod td;
#[cfg(test)]
pub(crate) mod testing;

pub use td::{Td, Traces};

/// The diagnostic of a maze learner that gives the share of states for which it has a move.
pub(crate) const COVERAGE: &str = "coverage";

/// Which instructions the hot loops use. Both give the same model, bit for bit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Instructions {
    /// The best that this CPU has, chosen at run time.
    #[default]
    Detected,
    /// Those that every CPU of this architecture has.
    Portable,
}

impl Instructions {
    /// Runs `work` compiled for these instructions. Only code inlined into it benefits.
    #[inline(always)]
    fn run<T>(self, work: impl FnOnce() -> T) -> T {
        match self {
            Self::Detected => pulp::Arch::new(),
            Self::Portable => pulp::Arch::Scalar,
        }
        .dispatch(work)
    }
}
