//! The workers that live on one rank, with the learner's types hidden from the protocol.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ledger::Ledger;
use super::round::{Quotas, Seating};
use super::seat::Seat;
use super::{Cluster, EvaluationCost, PeerLearner, Round, Verdict, Weights, Work, stream};
use crate::{Error, Result};

/// How much of the model to collect.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    Policy,
    Weights,
}

/// Every rank must call `round`, `synchronise` and `collect` together. Only the master's results count.
pub(super) trait Crew {
    /// Each worker's rank.
    fn homes(&self) -> &[usize];
    fn round(&mut self, quotas: Quotas) -> Result<(Verdict, Ledger)>;
    fn synchronise(&mut self) -> Result<()>;
    fn collect(&mut self, extent: Extent) -> Result<(Weights, EvaluationCost)>;
    /// Whether every rank gets the policy from `collect`.
    fn shares_policy(&self) -> bool;
    fn diagnostics(&self) -> Vec<(&'static str, f64)>;
    fn save_worker(&self, worker: usize, bytes: &mut Vec<u8>);
    fn load_worker(&mut self, worker: usize, bytes: &[u8]) -> Result<()>;
    fn save_shared(&self, bytes: &mut Vec<u8>);
    fn load_shared(&mut self, bytes: &[u8]) -> Result<()>;
}

pub(crate) struct LocalCrew<'a, L: PeerLearner> {
    learner: L,
    shared: L::Shared,
    seats: Vec<Seat<L::Worker>>,
    seating: Seating<'a>,
}

const NO_QUOTAS: Quotas = &|_| Work::default();

impl<'a, L: PeerLearner> LocalCrew<'a, L> {
    pub fn new(cluster: &'a Cluster, learner: L, workers: usize, seed: u64, threads: Option<usize>) -> Result<Self> {
        let (threads, homes) = cluster.seat(workers, threads)?;
        let local = (0..workers).filter(|&worker| homes[worker] == cluster.rank());
        let mut built: Vec<_> = local.map(|index| (index, None)).collect();
        threads.for_each(&mut built, |(index, worker)| {
            *worker = Some(learner.worker(*index, stream(seed, "worker", *index as u64)));
        });
        let seats = built.into_iter().filter_map(|(index, worker)| Some(Seat::new(index, worker?))).collect();
        let bundles = vec![Vec::new(); cluster.ranks()];
        let seating = Seating { cluster, homes, threads, outgoing: bundles.clone(), incoming: bundles };
        let mut crew = Self { shared: learner.shared(), learner, seats, seating };
        crew.synchronise()?;
        Ok(crew)
    }

    fn seat_of(&self, worker: usize) -> usize {
        self.seats.binary_search_by_key(&worker, |seat| seat.index).expect("the worker lives on this rank")
    }
}

impl<L: PeerLearner> Crew for LocalCrew<'_, L> {
    fn homes(&self) -> &[usize] {
        &self.seating.homes
    }

    fn round(&mut self, quotas: Quotas) -> Result<(Verdict, Ledger)> {
        let mut round = Round::new(&mut self.seats, &mut self.seating, quotas);
        round.start_merging();
        let verdict = self.learner.round(&mut self.shared, &mut round);
        round.close(verdict)
    }

    fn synchronise(&mut self) -> Result<()> {
        let mut round = Round::new(&mut self.seats, &mut self.seating, NO_QUOTAS);
        let outcome = self.learner.synchronise(&mut self.shared, &mut round);
        round.close(outcome).map(drop)
    }

    fn collect(&mut self, extent: Extent) -> Result<(Weights, EvaluationCost)> {
        let (learner, shared) = (&self.learner, &self.shared);
        let mut round = Round::new(&mut self.seats, &mut self.seating, NO_QUOTAS);
        let write = |worker: &mut L::Worker, part: &mut Vec<u8>| match extent {
            Extent::Policy => learner.private_policy(worker, part),
            Extent::Weights => learner.private_weights(worker, part),
        };
        let private = if extent == Extent::Policy && learner.has_policy_on_every_rank() {
            round.share(write).map(Some)
        } else {
            round.visit(|seat| {
                seat.write(|worker, outbox| write(worker, outbox.for_master()));
                Ok(())
            });
            round.gather()
        };
        let weights = private.map(|private| match (private, extent) {
            (Some(private), Extent::Policy) => learner.policy(shared, &private),
            (Some(private), Extent::Weights) => learner.weights(shared, &private),
            (None, _) => Weights::default(),
        });
        let (weights, ledger) = round.close(weights)?;
        Ok((weights, ledger.as_evaluation()))
    }

    fn shares_policy(&self) -> bool {
        self.learner.has_policy_on_every_rank()
    }

    fn diagnostics(&self) -> Vec<(&'static str, f64)> {
        self.learner.diagnostics(&self.shared)
    }

    fn save_worker(&self, worker: usize, bytes: &mut Vec<u8>) {
        encode(&self.seats[self.seat_of(worker)].worker, bytes);
    }

    fn load_worker(&mut self, worker: usize, bytes: &[u8]) -> Result<()> {
        let (seat, mut worker) = (self.seat_of(worker), decode(bytes)?);
        self.learner.reattach(&mut worker, &self.shared);
        self.seats[seat].worker = worker;
        Ok(())
    }

    fn save_shared(&self, bytes: &mut Vec<u8>) {
        encode(&self.shared, bytes);
    }

    fn load_shared(&mut self, bytes: &[u8]) -> Result<()> {
        self.shared = decode(bytes)?;
        Ok(())
    }
}

/// For the learners' tests, which give each worker its own quota and look inside it.
#[cfg(test)]
impl<L: PeerLearner> LocalCrew<'_, L> {
    pub fn round_with(&mut self, quotas: &[Work], totals: &mut super::Totals) -> Result<Verdict> {
        let (verdict, ledger) = self.round(&|worker| quotas[worker])?;
        ledger.add_to(totals, 0.0, 1);
        self.synchronise()?;
        Ok(verdict)
    }

    /// The bytes that each worker wrote for the last exchange.
    pub fn sent(&self) -> Vec<usize> {
        self.seats.iter().map(|seat| seat.outbox.len()).collect()
    }

    pub fn worker(&self, index: usize) -> &L::Worker {
        &self.seats[index].worker
    }

    pub fn weights(&self) -> Weights {
        let mut parts = vec![Vec::new(); self.seats.len()];
        self.seats.iter().zip(&mut parts).for_each(|(seat, part)| self.learner.private_weights(&seat.worker, part));
        self.learner.weights(&self.shared, &Vec::from_iter(parts.iter().map(Vec::as_slice)))
    }
}

fn encode(state: &impl Serialize, bytes: &mut Vec<u8>) {
    bytes.clear();
    postcard::to_io(state, bytes).expect("a learner's state has a known length and goes to memory");
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|cause| Error::Input(format!("the saved state does not fit this learner: {cause}")))
}
