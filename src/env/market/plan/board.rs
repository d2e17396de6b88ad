//! A plan in the making, whose last steps can be taken back.

use super::{Bid, Calendar, Plan, Slot, Tender};

/// Any plan within the terms scores better than any outside them.
const BREACH: f64 = 1e3;

/// The end, the cost and the summed burden of some jobs.
#[derive(Clone, Copy, Default)]
pub(super) struct Sums {
    pub end: f64,
    pub cost: f64,
    pub burden: f64,
}

pub(super) struct Step {
    pub job: usize,
    /// Its place in its bid's calendar.
    place: usize,
    was_joined: bool,
    sums: Sums,
}

pub(super) struct Board<'t> {
    pub tender: &'t Tender,
    calendars: Vec<Calendar>,
    /// For each job that is placed.
    pub slots: Vec<Slot>,
    pub steps: Vec<Step>,
}

impl Tender {
    /// Lower is better. It never falls as a sum grows, so bounds on the sums bound it.
    #[inline]
    pub(super) fn score(&self, sums: Sums) -> f64 {
        let excess =
            (sums.end - self.deadline()).max(0.0) / self.allowed + (sums.cost - self.money_left).max(0.0) / self.budget;
        let breach = if excess > 0.0 { BREACH * (1.0 + excess) } else { 0.0 };
        self.weights.time * (sums.end - self.submitted) / self.allowed + sums.burden + breach
    }
}

impl<'t> Board<'t> {
    pub fn new(tender: &'t Tender) -> Self {
        let calendars = tender.bids.iter().map(|bid| bid.busy.clone()).collect();
        let jobs = tender.jobs.len();
        Self { tender, calendars, slots: vec![Slot::default(); jobs], steps: Vec::with_capacity(jobs) }
    }

    #[inline]
    pub fn sums(&self) -> Sums {
        self.steps.last().map_or(Sums { end: self.tender.earliest, ..Sums::default() }, |step| step.sums)
    }

    /// When `job` can start at the earliest. Its parents must be placed.
    #[inline]
    pub fn ready(&self, job: usize) -> f64 {
        let job = &self.tender.jobs[job];
        let after = |&parent: &usize| self.slots[parent].end + self.tender.handover;
        self.tender.parents[job.parents.clone()].iter().map(after).fold(job.ready, later)
    }

    /// When `job` would end at `bid`.
    #[inline]
    pub fn end_at(&self, job: usize, bid: usize, ready: f64) -> f64 {
        let seconds = self.tender.jobs[job].work * self.tender.bids[bid].pace;
        self.calendars[bid].first_gap(ready, seconds).0 + seconds
    }

    /// The bid at which `job` ends first, among those that `is_allowed` picks. The cheaper wins a tie.
    #[inline]
    pub fn soonest(&self, job: usize, is_allowed: impl Fn(&Bid) -> bool) -> usize {
        let (ready, work, mut best) = (self.ready(job), self.tender.jobs[job].work, ((f64::INFINITY, 0.0), 0));
        for index in self.tender.bids_for(job) {
            let bid = &self.tender.bids[index];
            if ready + work * bid.pace <= best.0.0 && is_allowed(bid) {
                let key = (self.end_at(job, index, ready), bid.price);
                best = if key < best.0 { (key, index) } else { best };
            }
        }
        best.1
    }

    /// Puts `job` in the first gap at `bid`.
    #[inline]
    pub fn place(&mut self, job: usize, bid: usize) {
        let (work, offer, before) = (self.tender.jobs[job].work, &self.tender.bids[bid], self.sums());
        let (start, place) = self.calendars[bid].first_gap(self.ready(job), work * offer.pace);
        let end = start + work * offer.pace;
        let was_joined = self.calendars[bid].take(place, start, end);
        self.slots[job] = Slot { task: self.tender.jobs[job].task, bid, start, end };
        let (cost, burden) = (before.cost + work * offer.price, before.burden + work * offer.burden);
        self.steps.push(Step { job, place, was_joined, sums: Sums { end: later(before.end, end), cost, burden } });
    }

    /// Takes back all but the first `steps` placements.
    #[inline]
    pub fn rewind(&mut self, steps: usize) {
        for step in self.steps.drain(steps..).rev() {
            let Slot { bid, start, .. } = self.slots[step.job];
            self.calendars[bid].give_back(step.place, start, step.was_joined);
        }
    }

    pub fn to_plan(&self) -> Plan {
        Plan { slots: self.slots.clone(), end: self.sums().end, cost: self.sums().cost }
    }
}

/// `max` without its care for NaN.
#[inline(always)]
pub(super) fn later(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}
