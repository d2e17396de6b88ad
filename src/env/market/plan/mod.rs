//! Choosing a provider and a slot for every open task of an order.

mod board;
mod search;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use super::calendar::Calendar;
use super::message::{ANY_TYPE, Call, Offer, Reason, Standing, Types};
use super::{Order, Priorities};
use crate::engine::Rng;
use crate::env::any_of;
use board::Board;

/// How a broker chooses among the offers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Strategy {
    /// The best combination for the whole order, by its weights, within its deadline and budget.
    ContractNet,
    /// Each task where it costs least.
    Cheapest,
    /// Each task, in the order in which they can start, where it ends first.
    Fastest,
    /// Each task anywhere.
    Random,
    /// Each task, longest path to the end first, where it ends first: Topcuoglu, Hariri and Wu's rule.
    Heft,
}

/// An open task. Jobs are in the order's order: longest path to the end first.
#[derive(Debug)]
struct Job {
    task: u32,
    work: f64,
    kind: Types,
    /// When those of its parents that are not open will have ended.
    ready: f64,
    /// Its open parents, as a range of [`Tender::parents`].
    parents: std::ops::Range<usize>,
    /// The work on the longest path after it.
    tail: f64,
}

/// An offer, corrected by its maker's reputation.
#[derive(Debug)]
struct Bid {
    types: Types,
    pace: f64,
    price: f64,
    /// What a unit of work here adds to the score, through price, quality and reliability.
    burden: f64,
    busy: Calendar,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Slot {
    pub task: u32,
    /// Counts the offers that were usable.
    pub bid: usize,
    pub start: f64,
    pub end: f64,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub slots: Vec<Slot>,
    pub end: f64,
    pub cost: f64,
}

/// Tasks to place, the terms that they must meet, and the bids for them.
#[derive(Debug)]
pub(super) struct Tender {
    jobs: Vec<Job>,
    parents: Vec<usize>,
    bids: Vec<Bid>,
    work: f64,
    earliest: f64,
    handover: f64,
    submitted: f64,
    /// The time allowed from `submitted`, the whole budget, and what is left of it.
    allowed: f64,
    budget: f64,
    money_left: f64,
    weights: Priorities,
    minimums: (f32, f32),
}

impl Tender {
    /// `end_of` gives the end of each task that is not open, and those cost `committed` together.
    pub fn new(
        order: &Order,
        submitted: f64,
        committed: f64,
        earliest: f64,
        handover: f64,
        end_of: impl Fn(usize) -> Option<f64>,
    ) -> Self {
        let (mut jobs, mut parents, mut job_of) = (Vec::new(), Vec::new(), vec![0; order.tasks.len()]);
        for (index, task) in order.tasks.iter().enumerate().filter(|(index, _)| end_of(*index).is_none()) {
            let (mut ready, first) = (earliest, parents.len());
            for &parent in &task.parents {
                match end_of(parent as usize) {
                    Some(end) => ready = ready.max(end + handover),
                    None => parents.push(job_of[parent as usize]),
                }
            }
            job_of[index] = jobs.len();
            let (work, kind, tail) = (task.work, task.kind, task.tail);
            jobs.push(Job { task: index as u32, work, kind, ready, parents: first..parents.len(), tail });
        }
        Self {
            work: jobs.iter().map(|job| job.work).sum(),
            jobs,
            parents,
            bids: Vec::new(),
            earliest,
            handover,
            submitted,
            allowed: order.deadline,
            budget: order.budget,
            money_left: order.budget - committed,
            weights: order.weights,
            minimums: (order.min_quality, order.min_reliability),
        }
    }

    /// The mean price of a unit of work in `plan`.
    pub fn going_price(&self, plan: &Plan) -> f64 {
        plan.cost / self.work
    }

    fn deadline(&self) -> f64 {
        self.submitted + self.allowed
    }

    pub fn call(&self, reply_by: f64) -> Call {
        let types = self.jobs.iter().fold(0, |types, job| types | job.kind);
        let (min_quality, min_reliability) = self.minimums;
        let (work, deadline, budget) = (self.work, self.deadline(), self.money_left);
        let haste = (self.weights.time / (self.weights.time + self.weights.price).max(f64::MIN_POSITIVE)) as f32;
        let typed_work = self.jobs.iter().filter(|job| job.kind != ANY_TYPE).map(|job| job.work).sum();
        Call { types, work, typed_work, deadline, budget, haste, min_quality, min_reliability, reply_by }
    }

    /// Takes an offer in, unless it is below the order's minimums.
    pub fn consider(&mut self, offer: &Offer, standing: Standing) -> bool {
        let (quality, reliability) = (offer.quality * standing.quality, offer.reliability.min(standing.reliability));
        let is_usable = quality >= self.minimums.0 && reliability >= self.minimums.1;
        if is_usable {
            let flaws = self.weights.quality * f64::from(1.0 - quality)
                + self.weights.reliability * f64::from(1.0 - reliability);
            self.bids.push(Bid {
                types: offer.types,
                pace: offer.pace * f64::from(standing.overrun),
                price: offer.price,
                burden: self.weights.price * offer.price / self.budget + flaws / self.work,
                busy: offer.busy.clone(),
            });
        }
        is_usable
    }

    /// The bids that can take `job`.
    #[inline]
    fn bids_for(&self, job: usize) -> impl Iterator<Item = usize> + Clone {
        let kind = self.jobs[job].kind;
        self.bids.iter().enumerate().filter(move |(_, bid)| bid.types & kind != 0).map(|(index, _)| index)
    }

    /// Only [`Strategy::ContractNet`] looks at the terms. If it `may_decline`, it fails on a plan outside them.
    pub fn plan(&self, strategy: Strategy, may_decline: bool, rng: &mut Rng) -> Result<Plan, Reason> {
        let offered = self.bids.iter().fold(0, |types, bid| types | bid.types);
        if self.jobs.iter().any(|job| job.kind & offered == 0) {
            return Err(Reason::NoProvider);
        }
        let mut board = Board::new(self);
        let in_order = 0..self.jobs.len();
        match strategy {
            Strategy::ContractNet => return search::best(board, may_decline),
            Strategy::Heft => in_order.for_each(|job| board.place(job, board.soonest(job, |_| true))),
            Strategy::Fastest => self.by_head().for_each(|job| board.place(job, board.soonest(job, |_| true))),
            Strategy::Cheapest => in_order.for_each(|job| {
                let least = self.bids_for(job).map(|bid| self.bids[bid].price).fold(f64::INFINITY, f64::min);
                board.place(job, board.soonest(job, |bid| bid.price <= least));
            }),
            Strategy::Random => in_order.for_each(|job| {
                board.place(job, any_of(self.bids_for(job), rng).expect("some bid has the type"));
            }),
        }
        Ok(board.to_plan())
    }

    /// The jobs by the work on the longest path before them.
    fn by_head(&self) -> impl Iterator<Item = usize> {
        let mut heads: Vec<f64> = Vec::new();
        for job in &self.jobs {
            let after = |&parent: &usize| heads[parent] + self.jobs[parent].work;
            heads.push(self.parents[job.parents.clone()].iter().map(after).fold(0.0, f64::max));
        }
        let mut jobs = Vec::from_iter(0..self.jobs.len());
        jobs.sort_by(|&a, &b| heads[a].total_cmp(&heads[b]));
        jobs.into_iter()
    }
}
