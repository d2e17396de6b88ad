//! Master/worker learning in rounds, on threads or MPI ranks. Knows no algorithm or environment.
//!
//! In a round every worker learns alone for one interval and emits a delta. The master folds the
//! deltas in worker order and sends back what changed. Workers are logical: ranks and threads only
//! decide where they run, so they never affect the result.

mod cluster;
mod crew;
mod launcher;
mod learner;
#[cfg(feature = "mpi")]
mod mpi;
mod protocol;
mod threads;
mod totals;
mod weights;
pub mod wire;
mod work;

pub use cluster::Cluster;
pub(crate) use launcher::leave_launcher;
pub use launcher::{speaks_for_launch, under_launcher};
pub use learner::{Learner, Rng, Verdict, stream};
pub use protocol::{Engine, Team};
pub use totals::Totals;
pub use weights::{Element, Weights};
pub use work::Work;
