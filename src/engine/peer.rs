//! What an algorithm supplies if its workers talk to each other.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Rng, Round, Verdict, Weights};
use crate::Result;

/// A learning algorithm whose workers exchange messages and sums within a round.
///
/// Every rank builds the same learner, and runs [`round`](Self::round) from top to bottom on its own
/// workers. All that changes lives in [`Shared`](Self::Shared) and [`Worker`](Self::Worker), which together
/// are the checkpoint. No method may read a clock or do I/O. Every [`Learner`](super::Learner) is one too.
pub trait PeerLearner: Sync {
    /// What all workers have in common. Each rank has one copy. The copies stay identical as long as they
    /// change only by what every rank sees alike: the results of [`Round::sum`] and [`Round::share`].
    type Shared: Serialize + DeserializeOwned + Sync;
    /// One worker's part of the model, episodes in progress and random stream.
    type Worker: Serialize + DeserializeOwned + Send;

    /// The shared state before the first round.
    fn shared(&self) -> Self::Shared;

    /// Worker `index` before the first round, with its own random stream.
    fn worker(&self, index: usize, rng: Rng) -> Self::Worker;

    /// One round. Every rank must make the same exchanges in the same order, until it returns an error.
    /// After an error, [`weights`](Self::weights) should still give the last good model.
    fn round(&self, shared: &mut Self::Shared, round: &mut Round<Self::Worker>) -> Result<Verdict>;

    /// Moves state between the workers outside a round. Every rank calls it before the first round, before a
    /// checkpoint is written, and after one is read. So a checkpoint need not hold a copy of the model for
    /// each worker.
    fn synchronise(&self, _shared: &mut Self::Shared, _round: &mut Round<Self::Worker>) -> Result<()> {
        Ok(())
    }

    /// Writes the part of the model that this worker owns, if there is one.
    fn private_weights(&self, _worker: &Self::Worker, _part: &mut Vec<u8>) {}

    /// The learned model. `private` holds each worker's [`private_weights`](Self::private_weights).
    fn weights(&self, shared: &Self::Shared, private: &[&[u8]]) -> Weights;

    /// Writes what [`policy`](Self::policy) needs from this worker.
    fn private_policy(&self, worker: &Self::Worker, part: &mut Vec<u8>) {
        self.private_weights(worker, part);
    }

    /// As much of the model as it takes to act. The learning curve asks for it often, so a learner with a
    /// large model saves time by leaving out the rest.
    fn policy(&self, shared: &Self::Shared, private: &[&[u8]]) -> Weights {
        self.weights(shared, private)
    }

    /// Whether [`policy`](Self::policy) gives the same on every rank, as it does if the shared state is the same
    /// there. Each rank then builds the policy that it helps to evaluate, and the master need not send it.
    fn has_policy_on_every_rank(&self) -> bool {
        true
    }

    /// What the learner knows of its own progress without any evaluation, as names and values.
    fn diagnostics(&self, _shared: &Self::Shared) -> Vec<(&'static str, f64)> {
        Vec::new()
    }

    /// What a migration needs to know of one of this crate's learners whose stored state has changed, so that a
    /// program's own runs of it open too.
    #[doc(hidden)]
    fn outline(&self) -> Option<Box<dyn std::any::Any>> {
        None
    }

    /// Refills a worker's `#[serde(skip)]` fields after a checkpoint is read.
    fn reattach(&self, _worker: &mut Self::Worker, _shared: &Self::Shared) {}
}
