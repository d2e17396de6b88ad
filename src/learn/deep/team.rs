//! The workers that compute an agent's gradients, whether that is one or all.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Transitions;
use crate::Result;
use crate::engine::{Rng, Round};

/// A learning worker.
#[derive(Serialize, Deserialize)]
pub struct Member<M> {
    /// The agent's [`Memory`](super::Agent::Memory).
    pub memory: M,
    /// Its own random stream.
    pub rng: Rng,
    pub(super) index: usize,
    pub(super) learners: usize,
    /// What has come from the lanes, and is not yet in the memory.
    #[serde(skip)]
    pub(super) fresh: Delivery,
}

/// What a worker's lanes have produced.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Delivery {
    pub transitions: Transitions,
    /// Of the episodes that have ended.
    pub returns: Vec<f32>,
}

impl<M> Member<M> {
    /// This worker's part of a batch.
    pub fn share_of(&self, rows: usize) -> usize {
        (rows / self.learners + usize::from(self.index < rows % self.learners)).max(1)
    }
}

/// The learning workers. Every rank that has one must make the same calls in the same order.
pub trait Team<M> {
    /// Sets `total` to the sum of what the members add to zeros of its length.
    fn sum(&mut self, total: &mut [f32], term: impl Fn(&mut Member<M>, &mut [f32]) + Sync) -> Result<()>;

    /// Runs `job` on every member, and returns all results in order.
    fn gather<T: Serialize + DeserializeOwned>(&mut self, job: impl Fn(&mut Member<M>) -> T + Sync) -> Result<Vec<T>>;

    /// Sums a gradient of this `length`, and some figures beside it, in one exchange.
    fn gradient<const FIGURES: usize>(
        &mut self,
        length: usize,
        term: impl Fn(&mut Member<M>, &mut [f32]) -> [f32; FIGURES] + Sync,
    ) -> Result<(Vec<f32>, [f32; FIGURES])> {
        let mut total = vec![0.0; length + FIGURES];
        self.sum(&mut total, |member, own| {
            let (gradient, figures) = own.split_at_mut(length);
            figures.copy_from_slice(&term(member, gradient));
        })?;
        let figures = std::array::from_fn(|figure| total[length + figure]);
        total.truncate(length);
        Ok((total, figures))
    }
}

/// One worker learns for all.
pub(super) struct Alone<'a, M>(pub &'a mut Member<M>);

impl<M> Team<M> for Alone<'_, M> {
    fn sum(&mut self, total: &mut [f32], term: impl Fn(&mut Member<M>, &mut [f32]) + Sync) -> Result<()> {
        total.fill(0.0);
        term(self.0, total);
        Ok(())
    }

    fn gather<T>(&mut self, job: impl Fn(&mut Member<M>) -> T + Sync) -> Result<Vec<T>> {
        Ok(vec![job(self.0)])
    }
}

/// Every worker learns.
pub(super) struct Everyone<'a, 'r, 'c, W, M> {
    pub round: &'a mut Round<'r, 'c, W>,
    pub member_of: fn(&mut W) -> &mut Member<M>,
}

impl<W: Send, M> Team<M> for Everyone<'_, '_, '_, W, M> {
    fn sum(&mut self, total: &mut [f32], term: impl Fn(&mut Member<M>, &mut [f32]) + Sync) -> Result<()> {
        let member_of = self.member_of;
        self.round.sum(total, |worker, own| term(member_of(worker), own))
    }

    fn gather<T: Serialize + DeserializeOwned>(&mut self, job: impl Fn(&mut Member<M>) -> T + Sync) -> Result<Vec<T>> {
        let member_of = self.member_of;
        let letters = self.round.share(|worker, letter| pack(&job(member_of(worker)), letter))?;
        Ok(letters.into_iter().map(unpack).collect())
    }
}

pub(super) fn pack(value: &impl Serialize, letter: &mut Vec<u8>) {
    postcard::to_io(value, letter).expect("it goes to memory");
}

pub(super) fn unpack<T: DeserializeOwned>(letter: &[u8]) -> T {
    postcard::from_bytes(letter).expect("the same build wrote it")
}
