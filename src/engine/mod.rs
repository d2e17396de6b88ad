//! Learning in rounds, on threads or MPI ranks. Knows no algorithm or environment.
//!
//! The master orders each round. A [`Learner`]'s workers learn alone for one interval, and the master
//! merges their deltas. A [`PeerLearner`]'s workers also talk to each other within the round, so that no
//! link has to carry the whole model. Workers are logical: ranks and threads only decide where they run,
//! so they never affect the result.

mod central;
mod cluster;
mod command;
mod crew;
mod launcher;
mod learner;
mod ledger;
mod mail;
#[cfg(feature = "mpi")]
mod mpi;
mod peer;
mod projection;
mod protocol;
mod round;
mod seat;
mod stopwatch;
mod sum;
mod threads;
mod totals;
mod transport;
mod weights;
pub mod wire;
mod work;

pub use cluster::Cluster;
#[cfg(test)]
pub(crate) use crew::LocalCrew;
pub(crate) use launcher::leave_launcher;
pub use launcher::{speaks_for_launch, under_launcher};
pub use learner::{Learner, Rng, Verdict, stream};
pub use mail::{Inbox, Outbox};
pub use peer::PeerLearner;
pub use projection::{Network, Projection};
pub(crate) use projection::{bytes_of_broadcast, tree_levels};
pub use protocol::{Engine, Team};
pub use round::Round;
pub(crate) use stopwatch::{Stopwatch, attend_to_child};
pub use totals::{EvaluationCost, Totals};
pub use weights::{Element, Weights};
pub use work::Work;
