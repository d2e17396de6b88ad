//! A round as one rank sees it: its own workers, and the exchanges with all others.
//!
//! An error on one rank must not leave the others waiting. So every exchange between peers is a message
//! from each rank to each other one, and so is the end of a round. A rank that has failed sends its error
//! in place of its next message. All ranks then learn of it in the same exchange, and all leave the round.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::ledger::{Ledger, Superstep};
use super::mail::{self, Address, EVERYONE, Letter, MASTER};
use super::projection::{bytes_of_broadcast, hops_of_exchange, tree_levels};
use super::seat::{Activity, Seat};
use super::threads::Threads;
use super::{Cluster, Inbox, Outbox, Stopwatch, Work, wire};
use crate::{Error, Result};

/// Where the workers of a run are, and this rank's buffers for talking to the others.
pub(super) struct Seating<'a> {
    pub cluster: &'a Cluster,
    /// Each worker's rank.
    pub homes: Vec<usize>,
    pub threads: Threads,
    /// A bundle for each rank.
    pub outgoing: Vec<Vec<u8>>,
    /// A bundle from each rank. This rank's own stays empty.
    pub incoming: Vec<Vec<u8>>,
}

/// Gives a worker's quota from its number.
pub(super) type Quotas<'a> = &'a (dyn Fn(usize) -> Work + Sync);

/// Ends every bundle: 1 if it holds a [`Failure`] instead of letters.
type HasFailed = u8;

#[derive(Clone, Serialize, Deserialize)]
struct Failure {
    /// Of several failures, the lowest worker's is reported, so that the message is the same on every layout.
    worker: usize,
    cause: String,
}

/// How far the ranks have got with ending the round together.
#[derive(PartialEq)]
enum Stage {
    Open,
    /// The workers have sent the master their deltas, and only the master has more to do.
    Gathered,
    /// Every rank knows of a failure.
    Abandoned,
}

/// This rank's workers during a round.
///
/// [`learn`](Self::learn) and [`each`](Self::each) stay on this rank. [`exchange`](Self::exchange),
/// [`share`](Self::share) and [`sum`](Self::sum) wait for all workers, so every rank must call them in the
/// same order. Pass any error on with `?`.
pub struct Round<'r, 'c, W> {
    pub(super) seats: &'r mut [Seat<W>],
    pub(super) seating: &'r mut Seating<'c>,
    quotas: Quotas<'r>,
    ledger: Ledger,
    /// The superstep in progress.
    pub(super) superstep: Superstep,
    /// The letters that this rank's workers wrote for the last exchange, in the order of the seats.
    posted: Vec<Outbox>,
    failure: Option<Failure>,
    stage: Stage,
    /// Runs while the learner's own code runs for the whole rank.
    merging: Option<Stopwatch>,
}

impl<'r, 'c, W: Send> Round<'r, 'c, W> {
    pub(super) fn new(seats: &'r mut [Seat<W>], seating: &'r mut Seating<'c>, quotas: Quotas<'r>) -> Self {
        Self {
            seats,
            seating,
            quotas,
            ledger: Ledger::default(),
            superstep: Superstep::default(),
            posted: Vec::new(),
            failure: None,
            stage: Stage::Open,
            merging: None,
        }
    }

    /// The number of workers on all ranks.
    pub fn workers(&self) -> usize {
        self.seating.homes.len()
    }

    /// What any worker may do in this round: the interval, or its share of what is left of the budget.
    pub fn quota(&self, worker: usize) -> Work {
        (self.quotas)(worker)
    }

    /// Lets each of this rank's workers act. `learn` gets the worker's quota for the whole round, and
    /// returns the work that it has done in this call.
    pub fn learn(&mut self, learn: impl Fn(&mut W, Work) -> Result<Work> + Sync) -> Result<()> {
        let quotas = self.quotas;
        self.visit(|seat| {
            let quota = quotas(seat.index);
            let work = seat.timed(Activity::Learning, |worker, _| learn(worker, quota))?;
            seat.count(work);
            Ok(())
        });
        self.check()
    }

    /// Runs `job` on each of this rank's workers, side by side.
    pub fn each(&mut self, job: impl Fn(&mut W) -> Result<()> + Sync) -> Result<()> {
        self.visit(|seat| seat.timed(Activity::Learning, |worker, _| job(worker)));
        self.check()
    }

    /// Every worker writes letters, and then every worker reads those that it was sent.
    pub fn exchange(
        &mut self,
        write: impl Fn(&mut W, &mut Outbox) + Sync,
        read: impl Fn(&mut W, &Inbox) + Sync,
    ) -> Result<()> {
        self.post(write)?;
        let (workers, posted) = (self.workers(), std::mem::take(&mut self.posted));
        let incoming = std::mem::take(&mut self.seating.incoming);
        let indices: Vec<usize> = self.seats.iter().map(|seat| seat.index).collect();
        let mut letters: Vec<Letter> = arrived(&indices, &posted, &incoming).collect();
        // Stable, so that one sender's letters stay in order.
        letters.sort_by_key(|letter| (letter.to, letter.from));
        let announcements = mail::by_sender(letters.iter().copied(), EVERYONE, workers);
        self.visit(|seat| {
            let inbox = Inbox { letters: addressed_to(&letters, seat.index as Address), announcements: &announcements };
            seat.timed(Activity::Exchanging, |worker, _| read(worker, &inbox));
            Ok(())
        });
        (self.posted, self.seating.incoming) = (posted, incoming);
        Ok(())
    }

    /// Every worker writes some bytes, and every rank gets them all, in worker order.
    pub fn share(&mut self, write: impl Fn(&mut W, &mut Vec<u8>) + Sync) -> Result<Vec<&[u8]>> {
        self.post(|worker, outbox| write(worker, outbox.to_all()))?;
        Ok(self.announcements())
    }

    /// What each worker wrote with [`Outbox::to_all`] in the [`exchange`](Self::exchange) just made.
    pub fn announcements(&self) -> Vec<&[u8]> {
        self.delivered_to(EVERYONE)
    }

    fn delivered_to(&self, address: Address) -> Vec<&[u8]> {
        let indices: Vec<usize> = self.seats.iter().map(|seat| seat.index).collect();
        mail::by_sender(arrived(&indices, &self.posted, &self.seating.incoming), address, self.workers())
    }

    /// Has every worker write its letters, and brings them to the ranks that they are for.
    fn post(&mut self, write: impl Fn(&mut W, &mut Outbox) + Sync) -> Result<()> {
        self.return_outboxes();
        self.visit(|seat| {
            seat.write(&write);
            Ok(())
        });
        self.stop_merging();
        self.take_outboxes();
        let Seating { cluster, homes, outgoing, .. } = &mut *self.seating;
        outgoing.iter_mut().for_each(Vec::clear);
        for letter in self.seats.iter().zip(&self.posted).flat_map(|(seat, outbox)| outbox.letters(seat.index)) {
            let home = (letter.to != EVERYONE).then(|| homes[letter.to as usize]);
            for rank in home.map_or(0..outgoing.len(), |home| home..home + 1).filter(|&rank| rank != cluster.rank()) {
                letter.pack(&mut outgoing[rank]);
            }
        }
        self.swap_bundles()?;
        self.count_letters();
        self.end_superstep();
        Ok(())
    }

    /// Counts the exchange's bytes as if each worker had a rank to itself.
    fn count_letters(&mut self) {
        let workers = self.workers();
        let indices: Vec<usize> = self.seats.iter().map(|seat| seat.index).collect();
        let (mut sent, mut received, mut own) = (vec![0; workers], vec![0; workers], vec![0; workers]);
        let (mut announced, mut longest) = (0, 0);
        for Letter { from, to, body } in arrived(&indices, &self.posted, &self.seating.incoming) {
            match to {
                EVERYONE => announced += body.len(),
                _ => received[to as usize] += body.len(),
            }
            if to == EVERYONE || to as usize == from {
                own[from] += body.len();
            }
            if to as usize != from {
                sent[from] += body.len() * if to == EVERYONE { workers - 1 } else { 1 };
                longest = longest.max(body.len());
            }
        }
        for seat in self.seats.iter_mut() {
            let received = received[seat.index] + announced;
            seat.effort.bytes_down += received as u64;
            let link_bytes = sent[seat.index].max(received - own[seat.index]) as u64;
            self.superstep.link_bytes = self.superstep.link_bytes.max(link_bytes);
        }
        self.superstep.hops += hops_of_exchange(longest, workers);
    }

    /// Sends each rank its outgoing bundle and receives one from each, or learns of a failure.
    pub(super) fn swap_bundles(&mut self) -> Result<()> {
        if self.stage != Stage::Abandoned && self.seating.cluster.ranks() > 1 {
            let Seating { cluster, outgoing, incoming, .. } = &mut *self.seating;
            outgoing.iter_mut().for_each(|bundle| seal(bundle, self.failure.as_ref()));
            cluster.transport().swap(outgoing, incoming);
            self.open_bundles();
        }
        if self.failure.is_some() {
            self.stage = Stage::Abandoned;
        }
        self.check()
    }

    fn open_bundles(&mut self) {
        let others = self.seating.incoming.iter_mut().filter_map(|bundle| {
            let has_failed: HasFailed = bundle.pop()?;
            (has_failed == 1).then(|| postcard::from_bytes(bundle).expect("a failure was written whole"))
        });
        self.failure = self.failure.take().into_iter().chain(others).min_by_key(|failure| failure.worker);
    }

    /// Runs `job` on every seat, unless a worker has failed.
    pub(super) fn visit(&mut self, job: impl Fn(&mut Seat<W>) -> Result<()> + Sync) {
        if self.failure.is_some() {
            return;
        }
        self.stop_merging();
        let began = Instant::now();
        self.seating.threads.for_each(self.seats, |seat| {
            let stopwatch = Stopwatch::start();
            seat.error = job(seat).err();
            seat.seconds += stopwatch.own_core_seconds();
        });
        self.superstep.rank_seconds += began.elapsed().as_secs_f64();
        self.failure = self.seats.iter_mut().find_map(|seat| {
            Some(Failure { worker: seat.index, cause: format!("worker {}: {}", seat.index, seat.error.take()?) })
        });
        self.start_merging();
    }

    fn check(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(Error::Failed(failure.cause.clone())))
    }

    pub(super) fn start_merging(&mut self) {
        self.merging = self.is_master().then(Stopwatch::start);
    }

    pub(super) fn stop_merging(&mut self) {
        if let Some(stopwatch) = self.merging.take() {
            self.ledger.merging_seconds += stopwatch.wall_seconds();
            self.ledger.merging_cpu_seconds += stopwatch.own_core_seconds();
        }
    }

    pub(super) fn end_superstep(&mut self) {
        let mut superstep = std::mem::take(&mut self.superstep);
        let mut slowest: f64 = 0.0;
        for seat in self.seats.iter_mut() {
            superstep.steps = superstep.steps.max(std::mem::take(&mut seat.steps));
            slowest = slowest.max(std::mem::take(&mut seat.seconds));
        }
        superstep.worker_seconds += slowest;
        self.ledger.supersteps.push(superstep);
        self.start_merging();
    }

    /// Letters are read while their writers change, so they leave the seats for that time.
    fn take_outboxes(&mut self) {
        self.posted.extend(self.seats.iter_mut().map(|seat| std::mem::take(&mut seat.outbox)));
    }

    fn return_outboxes(&mut self) {
        self.seats.iter_mut().zip(self.posted.drain(..)).for_each(|(seat, outbox)| seat.outbox = outbox);
    }

    pub(super) fn is_master(&self) -> bool {
        self.seating.cluster.is_master()
    }

    pub(super) fn quotas(&self) -> Quotas<'r> {
        self.quotas
    }

    pub(super) fn broadcast(&mut self, message: &mut Vec<u8>) {
        self.stop_merging();
        self.seating.cluster.broadcast(message);
    }

    /// Brings the letters that the workers have written to the master, which alone gets them. No exchange
    /// can follow in this round.
    pub(super) fn gather(&mut self) -> Result<Option<Vec<&[u8]>>> {
        self.stop_merging();
        self.stage = Stage::Gathered;
        self.take_outboxes();
        let Seating { cluster, outgoing, incoming, .. } = &mut *self.seating;
        if !cluster.is_master() {
            let bundle = &mut outgoing[0];
            bundle.clear();
            let letters = self.seats.iter().zip(&self.posted).flat_map(|(seat, outbox)| outbox.letters(seat.index));
            letters.for_each(|letter| letter.pack(bundle));
            seal(bundle, self.failure.as_ref());
            cluster.transport().send(0, bundle);
            return Ok(None);
        }
        cluster.receive_from_all(incoming);
        self.open_bundles();
        self.check()?;
        // With a rank for each worker, the last one would be the master's own.
        let from_others = self.delivered_to(MASTER).iter().rev().skip(1).map(|body| body.len() as u64).sum::<u64>();
        self.superstep.link_bytes += from_others;
        self.start_merging();
        Ok(Some(self.delivered_to(MASTER)))
    }

    /// Counts an update that the master is going to broadcast.
    pub(super) fn count_update(&mut self, bytes: usize) {
        let levels = tree_levels(self.workers());
        self.ledger.effort.bytes_down += (bytes * self.workers()) as u64;
        self.superstep.link_bytes += bytes_of_broadcast(bytes, self.workers());
        // A delta waits for an answer to its frame, and the update's body follows its own frame.
        self.superstep.hops += if levels > 0 { 2 + levels } else { 0 };
    }

    /// Ends the round on every rank. The master gets the account of all ranks, or the first error.
    pub(super) fn close<T>(mut self, outcome: Result<T>) -> Result<(T, Ledger)> {
        // The master's order came down a tree, and the accounts go up.
        let levels = tree_levels(self.workers());
        self.superstep.hops += levels + u64::from(levels > 0);
        self.stop_merging();
        self.end_superstep();
        self.return_outboxes();
        self.seats.iter_mut().for_each(|seat| self.ledger.effort.add(std::mem::take(&mut seat.effort)));

        let Seating { cluster, outgoing, incoming, .. } = &mut *self.seating;
        outgoing.iter_mut().for_each(Vec::clear);
        if !cluster.is_master() {
            postcard::to_io(&self.ledger, &mut outgoing[0]).expect("it goes to memory");
        }
        if self.stage == Stage::Gathered {
            if cluster.is_master() {
                cluster.receive_from_all(incoming)
            } else {
                cluster.transport().send(0, &outgoing[0])
            }
        } else {
            let is_own_error = self.failure.is_none() && outcome.is_err();
            if let (true, Err(error)) = (is_own_error, &outcome) {
                self.failure = Some(Failure { worker: usize::MAX, cause: error.to_string() });
            }
            let agreed = self.swap_bundles();
            if self.failure.as_ref().is_some_and(|failure| !is_own_error || failure.worker != usize::MAX) {
                agreed?;
            }
        }
        let value = outcome?;
        for account in self.seating.incoming.iter().skip(1).filter(|_| self.seating.cluster.is_master()) {
            self.ledger.absorb(&postcard::from_bytes(account).expect("an account was written whole"));
        }
        Ok((value, self.ledger))
    }
}

/// Ends a bundle, or replaces it with a failure.
fn seal(bundle: &mut Vec<u8>, failure: Option<&Failure>) {
    if let Some(failure) = failure {
        *bundle = postcard::to_stdvec(failure).expect("it goes to memory");
    }
    wire::put::<HasFailed>(bundle, failure.is_some().into());
}

/// The letters of this rank's workers, wherever they go, and those that have come from other ranks.
fn arrived<'a>(indices: &[usize], posted: &'a [Outbox], incoming: &'a [Vec<u8>]) -> impl Iterator<Item = Letter<'a>> {
    let own = indices.iter().zip(posted).flat_map(|(&index, outbox)| outbox.letters(index));
    own.chain(incoming.iter().flat_map(|bundle| Letter::unpack_all(bundle)))
}

/// `letters` are sorted by address.
fn addressed_to<'a>(letters: &'a [Letter<'a>], address: Address) -> &'a [Letter<'a>] {
    let first = letters.partition_point(|letter| letter.to < address);
    &letters[first..letters.partition_point(|letter| letter.to <= address)]
}
