//! The round of a [`Learner`]: deltas go to the master, and one update comes back to all.

use serde::{Deserialize, Serialize};

use super::seat::Activity;
use super::{Learner, PeerLearner, Rng, Round, Verdict, Weights, wire};
use crate::Result;

/// A [`Learner`]'s master, and the update that its workers have yet to apply.
pub struct Central<M> {
    /// Other ranks than the master's get a copy only when a checkpoint is read.
    master: Option<M>,
    /// On the master, the update and then a [`Merged`] flag. Other ranks only know that it is due.
    update: Vec<u8>,
    is_update_due: bool,
}

/// 1 if the merge succeeded. The other ranks cannot know, so they expect an update after every round.
type Merged = u8;

impl<M> Central<M> {
    fn holding(master: Option<M>) -> Self {
        Self { master, update: Vec::new(), is_update_due: false }
    }

    fn master(&self) -> &M {
        self.master.as_ref().expect("this rank holds the master")
    }

    /// Brings the last round's update to this rank, if there is one.
    fn fetch_update<W: Send>(&mut self, round: &mut Round<W>) -> Option<&[u8]> {
        if !std::mem::take(&mut self.is_update_due) {
            return None;
        }
        round.broadcast(&mut self.update);
        let (update, merged) = wire::split_last::<Merged>(&self.update);
        (merged == 1).then_some(update)
    }
}

impl<M: Serialize> Serialize for Central<M> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        self.master().serialize(serializer)
    }
}

impl<'de, M: Deserialize<'de>> Deserialize<'de> for Central<M> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        M::deserialize(deserializer).map(Some).map(Self::holding)
    }
}

impl<L: Learner> PeerLearner for L {
    type Shared = Central<L::Master>;
    type Worker = L::Worker;

    fn shared(&self) -> Self::Shared {
        Central::holding(None)
    }

    fn worker(&self, index: usize, rng: Rng) -> L::Worker {
        Learner::worker(self, index, rng)
    }

    /// A worker applies the last update just before it learns, while its model is in the cache.
    fn round(&self, central: &mut Self::Shared, round: &mut Round<L::Worker>) -> Result<Verdict> {
        let (update, quota) = (central.fetch_update(round), round.quotas());
        round.visit(|seat| {
            if let Some(update) = update {
                seat.timed(Activity::Exchanging, |worker, _| self.apply(worker, update));
            }
            let quota = quota(seat.index);
            let work = seat.timed(Activity::Learning, |worker, _| self.learn(worker, quota))?;
            seat.count(work);
            seat.write(|worker, outbox| self.delta(worker, outbox.for_master()));
            Ok(())
        });

        central.is_update_due = true;
        central.update.clear();
        let verdict = round.gather().and_then(|deltas| match deltas {
            Some(deltas) => {
                let master = central.master.as_mut().expect("this rank holds the master");
                self.merge(master, &deltas, &mut central.update)
            }
            None => Ok(Verdict::Learning),
        });
        round.count_update(central.update.len());
        wire::put::<Merged>(&mut central.update, verdict.is_ok().into());
        verdict
    }

    fn synchronise(&self, central: &mut Self::Shared, round: &mut Round<L::Worker>) -> Result<()> {
        if round.is_master() {
            central.master.get_or_insert_with(|| self.master());
        }
        if let Some(update) = central.fetch_update(round) {
            round.visit(|seat| {
                self.apply(&mut seat.worker, update);
                Ok(())
            });
        }
        Ok(())
    }

    fn private_weights(&self, worker: &L::Worker, part: &mut Vec<u8>) {
        Learner::private_weights(self, worker, part);
    }

    fn weights(&self, central: &Self::Shared, private: &[&[u8]]) -> Weights {
        Learner::weights(self, central.master(), private)
    }

    fn has_policy_on_every_rank(&self) -> bool {
        false
    }

    fn reattach(&self, worker: &mut L::Worker, central: &Self::Shared) {
        Learner::reattach(self, worker, central.master());
    }
}
