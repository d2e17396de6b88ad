//! What an algorithm supplies to run on the engine.

use rand::SeedableRng;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Weights, Work};
use crate::Result;

/// The random generator of every worker and simulator. Its state goes into checkpoints.
pub type Rng = rand_xoshiro::Xoshiro256PlusPlus;

/// The random stream of (`seed`, `purpose`, `index`). Different triples give unrelated streams.
pub fn stream(seed: u64, purpose: &str, index: u64) -> Rng {
    let key = xxh3_64_with_seed(purpose.as_bytes(), seed);
    Rng::seed_from_u64(xxh3_64_with_seed(&index.to_le_bytes(), key))
}

/// What the master concludes from a round.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// More rounds may improve the policy.
    Learning,
    /// More rounds cannot change the policy.
    Converged,
    /// The learner has stopped making progress without converging.
    Stalled,
}

/// A learning algorithm bound to its problem.
///
/// Every rank builds the same learner and shares it between its threads. All that changes lives in
/// [`Master`](Self::Master) and [`Worker`](Self::Worker), which together are the checkpoint. No method
/// may read a clock or do I/O. Output buffers arrive empty.
pub trait Learner: Sync {
    /// The merged model.
    type Master: Serialize + DeserializeOwned + Sync;
    /// One worker's model, episodes in progress and random stream.
    type Worker: Serialize + DeserializeOwned + Send;

    /// The master before the first round.
    fn master(&self) -> Self::Master;

    /// Worker `index` before the first round, with its own random stream.
    fn worker(&self, index: usize, rng: Rng) -> Self::Worker;

    /// Learns alone until `quota` is reached, and returns the work done.
    fn learn(&self, worker: &mut Self::Worker, quota: Work) -> Result<Work>;

    /// Writes what the worker has changed in this round.
    fn delta(&self, worker: &mut Self::Worker, delta: &mut Vec<u8>);

    /// Folds `deltas`, which are in worker order, and writes what changed for the workers.
    /// After an error, `master` must still hold the last good model.
    fn merge(&self, master: &mut Self::Master, deltas: &[&[u8]], update: &mut Vec<u8>) -> Result<Verdict>;

    /// Takes in the master's update.
    fn apply(&self, worker: &mut Self::Worker, update: &[u8]);

    /// Writes the part of the model that this worker never exchanges, if there is one.
    fn private_weights(&self, _worker: &Self::Worker, _part: &mut Vec<u8>) {}

    /// The learned model. `private` holds each worker's [`private_weights`](Self::private_weights).
    fn weights(&self, master: &Self::Master, private: &[&[u8]]) -> Weights;

    /// Refills a worker's `#[serde(skip)]` fields after a checkpoint is read, so that copies of the
    /// merged model need not be stored once for every worker.
    fn reattach(&self, _worker: &mut Self::Worker, _master: &Self::Master) {}
}
