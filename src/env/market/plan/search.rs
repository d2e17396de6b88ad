//! The search for the best combination: plans aimed at several makespans, then moves of single
//! tasks, and for a small order a branch and bound.

use super::board::{Board, Sums, later};
use super::{Plan, Reason, Slot, Tender};

/// How many makespans are aimed at.
const AIMS: usize = 6;
/// The moves of single tasks stop after this many placements for each task, or in all.
const EFFORT_PER_JOB: usize = 150;
const MOST_EFFORT: usize = 1 << 20;
/// The branch and bound runs where there are at most so many combinations, for at most so many placements.
const SMALL: f64 = 2e6;
const SMALL_JOBS: usize = 10;
const BRANCHES: usize = 300_000;

struct Search<'t> {
    board: Board<'t>,
    tender: &'t Tender,
    least_pace: f64,
    best: Vec<Slot>,
    sums: Sums,
    score: f64,
    effort: usize,
}

pub(super) fn best(board: Board, may_decline: bool) -> Result<Plan, Reason> {
    let tender = board.tender;
    let least_pace = tender.bids.iter().map(|bid| bid.pace).fold(f64::INFINITY, f64::min);
    let mut search =
        Search { board, tender, least_pace, best: Vec::new(), sums: Sums::default(), score: f64::INFINITY, effort: 0 };
    search.fill(|board, job| board.soonest(job, |_| true));
    let soonest = search.sums.end;
    let sorted_by = |key: fn(&super::Bid) -> f64| {
        let mut bids = Vec::from_iter(0..tender.bids.len());
        bids.sort_by(|&a, &b| key(&tender.bids[a]).total_cmp(&key(&tender.bids[b])));
        bids
    };
    let by_burden = sorted_by(|bid| bid.burden);
    search.aim(soonest, &by_burden);
    if search.sums.cost > tender.money_left {
        search.aim(soonest, &sorted_by(|bid| bid.price));
    }
    search.effort = (EFFORT_PER_JOB * tender.jobs.len()).min(MOST_EFFORT);
    while search.move_each(&by_burden) {}
    let combinations: f64 =
        (0..tender.jobs.len().min(SMALL_JOBS + 1)).map(|job| tender.bids_for(job).count() as f64).product();
    if tender.jobs.len() <= SMALL_JOBS && combinations <= SMALL {
        search.effort = BRANCHES;
        search.board.rewind(0);
        search.branch(0, &by_burden);
    }
    match search.sums {
        Sums { end, .. } if may_decline && end.min(soonest) > tender.deadline() => Err(Reason::Deadline),
        Sums { end, cost, .. } if may_decline && (end > tender.deadline() || cost > tender.money_left) => {
            Err(Reason::Budget)
        }
        Sums { end, cost, .. } => Ok(Plan { slots: search.best, end, cost }),
    }
}

impl Search<'_> {
    /// Keeps the plan on the board if it is the best so far.
    fn keep(&mut self) -> bool {
        let score = self.tender.score(self.board.sums());
        let is_better = score < self.score - 1e-12;
        if is_better {
            (self.score, self.sums) = (score, self.board.sums());
            self.best.clone_from(&self.board.slots);
        }
        is_better
    }

    fn fill(&mut self, choose: impl Fn(&Board, usize) -> usize) {
        self.board.rewind(0);
        (0..self.tender.jobs.len()).for_each(|job| self.board.place(job, choose(&self.board, job)));
        self.keep();
    }

    /// For each aim, gives every job the first of `bids` that leaves the jobs after it their share of the time.
    fn aim(&mut self, soonest: f64, bids: &[usize]) {
        let tender = self.tender;
        let path = tender.jobs.iter().map(|job| job.work + job.tail).fold(0.0, f64::max);
        let latest = tender.deadline().clamp(soonest, tender.earliest + 8.0 * (soonest - tender.earliest) + 1.0);
        for step in 0..AIMS {
            let aim = soonest + (latest - soonest) * step as f64 / (AIMS - 1) as f64;
            let pace = (aim - tender.earliest) / path;
            self.fill(|board, job| {
                let (ready, task) = (board.ready(job), &tender.jobs[job]);
                let due = aim - task.tail * pace;
                let is_in_time = |&&bid: &&usize| {
                    let offer = &tender.bids[bid];
                    ready + task.work * offer.pace <= due
                        && offer.types & task.kind != 0
                        && board.end_at(job, bid, ready) <= due
                };
                bids.iter().find(is_in_time).copied().unwrap_or_else(|| board.soonest(job, |_| true))
            });
        }
    }

    /// Whether a plan could beat the best with these sums, if `job` ends at `end`.
    #[inline]
    fn is_promising(&self, sums: Sums, job: usize, end: f64) -> bool {
        let end = later(sums.end, end + self.tender.jobs[job].tail * self.least_pace);
        self.tender.score(Sums { end, ..sums }) < self.score - 1e-12
    }

    /// Tries each job at other bids, with the jobs after it where they are. Returns whether that helped.
    fn move_each(&mut self, bids: &[usize]) -> bool {
        let (tender, mut has_improved) = (self.tender, false);
        self.board.rewind(0);
        for (job, task) in tender.jobs.iter().enumerate() {
            let ready = self.board.ready(job);
            for &bid in bids.iter().filter(|&&bid| tender.bids[bid].types & task.kind != 0) {
                let (now, from, to) = (self.best[job], &tender.bids[self.best[job].bid], &tender.bids[bid]);
                let saves = to.burden < from.burden || (to.price < from.price && self.sums.cost > tender.money_left);
                if !saves && ready + task.work * to.pace >= now.end {
                    continue;
                }
                let end = self.board.end_at(job, bid, ready);
                // Only a job that ends sooner is counted on to shorten the plan.
                let sums = Sums {
                    end: if end < now.end { self.sums.end - (now.end - end) } else { self.sums.end },
                    cost: self.sums.cost + task.work * (to.price - from.price),
                    burden: self.sums.burden + task.work * (to.burden - from.burden),
                };
                if self.effort == 0 {
                    return false;
                } else if self.is_promising(sums, job, end) {
                    has_improved |= self.try_from(job, bid, sums);
                    self.board.rewind(job);
                }
            }
            self.board.place(job, self.best[job].bid);
        }
        has_improved
    }

    fn try_from(&mut self, first: usize, bid: usize, sums: Sums) -> bool {
        self.board.place(first, bid);
        for job in first + 1..self.tender.jobs.len() {
            self.effort = self.effort.saturating_sub(1);
            self.board.place(job, self.best[job].bid);
            if !self.is_promising(Sums { end: self.board.sums().end, ..sums }, job, self.board.slots[job].end) {
                return false;
            }
        }
        self.keep()
    }

    /// Tries every job that is ready at every bid. Each plan comes up once: in the order of its starts.
    fn branch(&mut self, placed: u32, bids: &[usize]) {
        let (tender, depth, before) = (self.tender, self.board.steps.len(), self.board.sums());
        let is_open = |job: &usize| placed & (1 << job) == 0;
        let open = (0..tender.jobs.len()).filter(is_open);
        if depth == tender.jobs.len() {
            self.keep();
        }
        let last = self.board.steps.last().map(|step| (self.board.slots[step.job].start, step.job));
        let work: f64 = open.clone().map(|job| tender.jobs[job].work).sum();
        let path = open.clone().map(|job| tender.jobs[job].work + tender.jobs[job].tail).fold(0.0, f64::max);
        let least_price = tender.bids.iter().map(|bid| bid.price).fold(f64::INFINITY, f64::min);
        for job in open.filter(|&job| !tender.parents[tender.jobs[job].parents.clone()].iter().any(is_open)) {
            let (ready, task) = (self.board.ready(job), &tender.jobs[job]);
            for &bid in bids.iter().filter(|&&bid| tender.bids[bid].types & task.kind != 0) {
                let (end, offer, rest) = (self.board.end_at(job, bid, ready), &tender.bids[bid], work - task.work);
                let start = end - task.work * offer.pace;
                let bound = Sums {
                    end: later(before.end, start + path * self.least_pace),
                    cost: before.cost + task.work * offer.price + rest * least_price,
                    burden: before.burden + task.work * offer.burden + rest * tender.bids[bids[0]].burden,
                };
                if self.effort > 0 && self.is_promising(bound, job, end) {
                    self.effort -= 1;
                    self.board.place(job, bid);
                    if last < Some((self.board.slots[job].start, job)) {
                        self.branch(placed | 1 << job, bids);
                    }
                    self.board.rewind(depth);
                }
            }
        }
    }
}
