//! `ps-best`: a state keeps its best credit instead of the sum, and workers merge by maximum.
//!
//! The best credit is the decay to the power of the shortest path seen, so its length is stored
//! instead. A state's credit changes only when a worker makes a move from it.
//!
//! Training stops by what it has seen. The master counts which moves have been tried in the current
//! *pass*. If a pass tries every move found and changes no credit, no move leads to a shorter path,
//! so all paths are shortest. That holds only where moves are deterministic.

use bytemuck::{Pod, Zeroable};
use rand::Rng as _;
use serde::{Deserialize, Serialize};

use super::Settings;
use super::recency::{self, NO_SIDE, Recency};
use crate::engine::wire::{self, packed};
use crate::engine::{Learner, Rng, Verdict, Weights, Work};
use crate::env::maze::NO_MOVE;
use crate::env::{MoveWorld, prefetch};
use crate::learn::marks::Marks;
use crate::{Error, Result};

/// `4 × steps to the goal + first move`, so that the smaller is the better.
type Route = u32;
const NO_ROUTE: Route = u32::MAX - 4;

/// An episode is cut off after this many steps on credited states without an untried move.
const PATIENCE: u32 = 16;
/// Credit is passed back along a trail at least this often.
const TRAIL: usize = 1024;
/// A pass that has changed some credit cannot be the last. It ends with one move in this many untried.
const ROUGH_PASS: u64 = 16;
/// Training stalls after this many steps for each move found without any news.
const STALL_AFTER: u64 = 1 << 12;

/// What is known of a state.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Known {
    route: Route,
    /// The moves not yet tried in this pass.
    untried: u8,
    /// The legal moves, or 0 while the state has not been found.
    legal: u8,
    /// Each worker has its own.
    recency: Recency,
    padding: u8,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct News {
    /// `16 × state + untried moves`.
    state_and_untried: u32,
    route: Route,
}

impl News {
    fn of(state: u32, known: Known) -> Self {
        Self { state_and_untried: state << 4 | u32::from(known.untried), route: known.route }
    }

    fn state(self) -> u32 {
        self.state_and_untried >> 4
    }

    fn untried(self) -> u8 {
        self.state_and_untried as u8 & 15
    }
}

/// Ends a delta, since the master counts steps without news.
type StepsMade = u64;
/// Ends an update: 1 if a new pass begins.
type NewPass = u8;

/// Profit Sharing that keeps the best credit, and so finds shortest paths.
pub struct BestCredit<'w, W> {
    world: &'w W,
    settings: Settings,
}

impl<'w, W: MoveWorld> BestCredit<'w, W> {
    /// Refuses a world whose moves are not deterministic. The decay has no effect on the result.
    pub fn new(world: &'w W, settings: Settings) -> Result<Self> {
        if !world.is_deterministic() {
            return Err(Error::input("ps-best trusts the luckiest episode, so it cannot learn where moves slip"));
        }
        Ok(Self { world, settings })
    }

    /// Every state starts with all its moves untried. With a fixed start, only that one counts as found.
    fn nothing_known(&self) -> Vec<Known> {
        let known = |state: u32| {
            let untried = self.world.legal(state);
            let is_found = self.world.fixed_start().is_none_or(|start| start == state);
            Known { route: NO_ROUTE, untried, legal: if is_found { untried } else { 0 }, recency: 0, padding: 0 }
        };
        (0..self.world.states() as u32).map(known).collect()
    }
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Master {
    #[serde(with = "packed")]
    known: Vec<Known>,
    moves_found: u64,
    moves_untried: u64,
    /// States found that have no credit yet.
    uncredited: u64,
    pass_changed_credit: bool,
    steps_without_news: u64,
}

#[derive(Serialize, Deserialize)]
struct Lane {
    state: u32,
    entry: u8,
    steps: u64,
    steps_without_news: u32,
    /// The rules, each `4 × state + action`, that credit has not yet been passed back along.
    #[serde(with = "packed")]
    trail: Vec<u32>,
    trail_lacks_credit: bool,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Worker {
    rng: Rng,
    lanes: Vec<Lane>,
    turn: usize,
    steps_made: StepsMade,
    #[serde(with = "recency_only")]
    known: Vec<Known>,
    #[serde(skip)]
    changed: Marks,
}

/// Between rounds, the rest of what a worker knows is the master's.
mod recency_only {
    use super::{Known, Zeroable, packed};

    pub fn serialize<S: serde::Serializer>(known: &[Known], serializer: S) -> Result<S::Ok, S::Error> {
        packed::serialize(&Vec::from_iter(known.iter().map(|known| known.recency)), serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Known>, D::Error> {
        Ok(packed::deserialize(deserializer)?.into_iter().map(|recency| Known { recency, ..Known::zeroed() }).collect())
    }
}

impl Lane {
    fn restart(&mut self, state: u32) {
        (self.state, self.entry, self.steps, self.steps_without_news) = (state, NO_SIDE, 0, 0);
        self.trail.clear();
        self.trail_lacks_credit = false;
    }

    /// The route from where the lane stands. A terminal state is the goal.
    #[inline(always)]
    fn route(&self, known: &[Known]) -> Route {
        known.get(self.state as usize).map_or(0, |here| here.route)
    }

    /// A move reported as tried must have had its chance to change a credit, or else the master must
    /// hear of the uncredited state that it led to.
    #[inline(always)]
    fn settle(&mut self, known: &mut [Known], changed: &mut [u8]) {
        if self.route(known) == NO_ROUTE {
            changed[self.state as usize] = Marks::SET;
        } else {
            self.pass_credit_back(known, changed);
        }
    }

    /// Walks the trail backwards from a credited state, taking up any better credit on the way.
    #[inline(always)]
    fn pass_credit_back(&mut self, known: &mut [Known], changed: &mut [u8]) {
        let mut route = self.route(known);
        for &rule in self.trail.iter().rev() {
            let state = rule as usize / 4;
            let length = route / 4 + 1;
            route = known[state].route;
            if length < route / 4 {
                route = 4 * length + rule % 4;
                (known[state].route, changed[state]) = (route, Marks::SET);
            }
        }
        self.trail.clear();
        self.trail_lacks_credit = false;
    }
}

/// The moves to choose from. On credited states untried moves come first, straight ahead best and
/// back worst: a straight trail carries a correction furthest across open ground.
#[inline(always)]
fn candidates(here: Known, entry: u8) -> u8 {
    let (back, ahead) = ((1 << entry) & 15, (1 << (entry ^ 1)) & 15);
    let untried = if here.route == NO_ROUTE { 0 } else { here.untried };
    let or_else = |first: u8, second: u8| std::hint::select_unpredictable(first != 0, first, second);
    or_else(untried & ahead, or_else(untried & !back, or_else(untried, here.legal)))
}

impl<W: MoveWorld> Learner for BestCredit<'_, W> {
    type Master = Master;
    type Worker = Worker;

    fn master(&self) -> Master {
        let known = self.nothing_known();
        let moves_found = known.iter().map(|known| u64::from(known.legal.count_ones())).sum();
        let uncredited = known.iter().filter(|known| known.legal != 0).count() as u64;
        Master {
            known,
            moves_found,
            moves_untried: moves_found,
            uncredited,
            pass_changed_credit: false,
            steps_without_news: 0,
        }
    }

    fn worker(&self, _index: usize, mut rng: Rng) -> Worker {
        let mut known = self.nothing_known();
        for known in &mut known {
            (known.legal, known.recency) = (known.untried, recency::shuffled(rng.next_u32()));
        }
        let lane = |state| Lane {
            state,
            entry: NO_SIDE,
            steps: 0,
            steps_without_news: 0,
            trail: Vec::new(),
            trail_lacks_credit: false,
        };
        let lanes = (0..self.settings.lanes).map(|_| lane(self.world.start(&mut rng))).collect();
        Worker { rng, lanes, turn: 0, steps_made: 0, changed: Marks::new(known.len()), known }
    }

    fn learn(&self, worker: &mut Worker, quota: Work) -> Result<Work> {
        let Worker { rng, lanes, known, changed, .. } = worker;
        let (known, changed, tables) = (&mut known[..], changed.flags(), &*recency::TABLES);
        // From a fixed start, walking on is the only way to reach distant moves.
        let patience = if self.world.fixed_start().is_some() { u32::MAX } else { PATIENCE };
        let step = self.world.stepper();
        let (mut done, mut turn, lane_count) = (Work::default(), worker.turn, lanes.len());
        while !done.reaches(quota) {
            let lane = &mut lanes[turn];
            turn = if turn + 1 == lane_count { 0 } else { turn + 1 };
            let (state, here) = (lane.state, &mut known[lane.state as usize]);
            let among = candidates(*here, lane.entry);
            let action = tables.pass_through(&mut here.recency, lane.entry, among);
            let was_untried = here.untried >> action & 1;
            here.untried &= !(1 << action);
            changed[state as usize] |= was_untried;
            let is_news = was_untried == 1 || here.route == NO_ROUTE;
            lane.steps_without_news = if is_news { 0 } else { lane.steps_without_news + 1 };
            lane.trail_lacks_credit |= here.route == NO_ROUTE;
            lane.trail.push(4 * state + u32::from(action));
            (lane.state, lane.entry) = (step(state, action.into(), 0), action ^ 1);
            lane.steps += 1;
            done.steps += 1;

            let is_over = lane.state as usize >= known.len()
                || lane.steps >= self.settings.step_cap
                || lane.steps_without_news >= patience;
            if is_over {
                lane.settle(known, changed);
                lane.restart(self.world.start(rng));
                done.episodes += 1;
            } else if (lane.trail_lacks_credit || lane.trail.len() >= TRAIL) && lane.route(known) != NO_ROUTE {
                lane.pass_credit_back(known, changed);
            }
            // The other lanes' turns hide the wait, which is most of a step in a large maze.
            prefetch(known, lane.state);
            prefetch(changed, lane.state);
            self.world.expect(lane.state);
        }
        lanes.iter_mut().for_each(|lane| lane.settle(known, changed));
        (worker.turn, worker.steps_made) = (turn, done.steps);
        Ok(done)
    }

    fn delta(&self, worker: &mut Worker, delta: &mut Vec<u8>) {
        worker.changed.drain(|state| wire::put(delta, News::of(state, worker.known[state as usize])));
        wire::put::<StepsMade>(delta, worker.steps_made);
    }

    fn merge(&self, master: &mut Master, deltas: &[&[u8]], update: &mut Vec<u8>) -> Result<Verdict> {
        for (delta, steps) in deltas.iter().map(|delta| wire::split_last::<StepsMade>(delta)) {
            master.steps_without_news += steps;
            for news in wire::records::<News>(delta) {
                let known = &mut master.known[news.state() as usize];
                if known.legal == 0 {
                    known.legal = known.untried;
                    master.moves_found += u64::from(known.legal.count_ones());
                    master.moves_untried += u64::from(known.legal.count_ones());
                    master.uncredited += 1;
                }
                let (tried, is_better) = (known.untried & !news.untried(), news.route < known.route);
                if tried != 0 || is_better {
                    master.moves_untried -= u64::from(tried.count_ones());
                    master.uncredited -= u64::from(is_better && known.route == NO_ROUTE);
                    master.pass_changed_credit |= is_better;
                    (known.untried, known.route) = (known.untried & !tried, known.route.min(news.route));
                    wire::put(update, News::of(news.state(), *known));
                }
            }
        }
        if !update.is_empty() {
            master.steps_without_news = 0;
        }
        let new_pass = master.pass_changed_credit && master.moves_untried <= master.moves_found / ROUGH_PASS;
        wire::put::<NewPass>(update, new_pass.into());
        if new_pass {
            master.known.iter_mut().for_each(|known| known.untried |= known.legal);
            (master.moves_untried, master.pass_changed_credit) = (master.moves_found, false);
        }
        Ok(if master.moves_untried == 0 && master.uncredited == 0 {
            Verdict::Converged
        } else if master.steps_without_news > STALL_AFTER * master.moves_found {
            Verdict::Stalled
        } else {
            Verdict::Learning
        })
    }

    fn apply(&self, worker: &mut Worker, update: &[u8]) {
        let (update, new_pass) = wire::split_last::<NewPass>(update);
        for news in wire::records::<News>(update) {
            let known = &mut worker.known[news.state() as usize];
            (known.untried, known.route) = (news.untried(), news.route);
        }
        if new_pass == 1 {
            worker.known.iter_mut().for_each(|known| known.untried = known.legal);
        }
    }

    fn weights(&self, master: &Master, _private: &[&[u8]]) -> Weights {
        let routes = master.known.iter().map(|known| (known.route != NO_ROUTE).then_some(known.route));
        let actions: Vec<u8> = routes.clone().map(|route| route.map_or(NO_MOVE, |route| route as u8 % 4)).collect();
        let lengths: Vec<u32> = routes.map(|route| route.map_or(u32::MAX, |route| route / 4)).collect();
        Weights::default().with("action", &[actions.len()], &actions).with("steps_to_goal", &[lengths.len()], &lengths)
    }

    fn reattach(&self, worker: &mut Worker, master: &Master) {
        for ((state, known), &merged) in (0..).zip(&mut worker.known).zip(&master.known) {
            *known = Known { legal: self.world.legal(state), recency: known.recency, ..merged };
        }
        worker.changed = Marks::new(worker.known.len());
    }
}
