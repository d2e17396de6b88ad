//! How a worker of `ps-best` walks, and passes credit back along its trail.

use bytemuck::{Pod, Zeroable};
use rand::Rng as _;
use serde::{Deserialize, Serialize};

use super::recency::{self, NO_SIDE, Recency};
use crate::engine::wire::packed;
use crate::engine::{Rng, Work};
use crate::env::{MoveWorld, prefetch};
use crate::learn::marks::Marks;

/// `4 × steps to the goal + first move`, so that the smaller is the better.
pub(super) type Route = u32;
pub(super) const NO_ROUTE: Route = u32::MAX - 4;

/// An episode is cut off after this many steps on credited states without an untried move.
const PATIENCE: u32 = 16;
/// Credit is passed back along a trail at least this often.
const TRAIL: usize = 1024;

/// What is known of a state.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Known {
    pub route: Route,
    /// The moves that have yet to be tried in this pass.
    pub untried: u8,
    pub legal: u8,
    /// Each worker has its own.
    pub recency: Recency,
    /// 1 once an episode has been there, or if any state can be a start.
    pub is_found: u8,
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

/// The states of which the other workers must hear.
#[derive(Default)]
pub(super) struct News {
    /// A move has been tried there, or an episode has found the state.
    pub tried: Marks,
    /// The credit is better.
    pub improved: Marks,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Explorer {
    rng: Rng,
    lanes: Vec<Lane>,
    turn: usize,
    /// In the last round.
    pub steps_made: u64,
    /// Its copy of the whole table.
    #[serde(with = "recency_only")]
    pub known: Vec<Known>,
    #[serde(skip)]
    pub news: News,
}

/// The rest of the table is the same for all workers, so each stores only a part of it.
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

    /// A move reported as tried must have had its chance to change a credit, or else the others must
    /// hear of the uncredited state that it led to.
    #[inline(always)]
    fn settle(&mut self, known: &mut [Known], tried: &mut [u8], improved: &mut [u8]) {
        if self.route(known) == NO_ROUTE {
            tried[self.state as usize] = Marks::SET;
        } else {
            self.pass_credit_back(known, improved);
        }
    }

    /// Walks the trail backwards from a credited state, taking up any better credit on the way.
    #[inline(always)]
    fn pass_credit_back(&mut self, known: &mut [Known], improved: &mut [u8]) {
        let mut route = self.route(known);
        for &rule in self.trail.iter().rev() {
            let state = rule as usize / 4;
            let length = route / 4 + 1;
            route = known[state].route;
            if length < route / 4 {
                route = 4 * length + rule % 4;
                (known[state].route, improved[state]) = (route, Marks::SET);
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

impl Explorer {
    pub fn new(world: &impl MoveWorld, lanes: usize, mut rng: Rng) -> Self {
        let unknown = |_| Known { recency: recency::shuffled(rng.next_u32()), ..Known::zeroed() };
        let known = (0..world.states()).map(unknown).collect();
        let lane = |state| Lane {
            state,
            entry: NO_SIDE,
            steps: 0,
            steps_without_news: 0,
            trail: Vec::new(),
            trail_lacks_credit: false,
        };
        let lanes = (0..lanes).map(|_| lane(world.start(&mut rng))).collect();
        let mut explorer = Self { rng, lanes, turn: 0, steps_made: 0, known, news: News::default() };
        explorer.refresh(world);
        explorer
    }

    /// Fills the table with what is known before any episode.
    pub fn refresh(&mut self, world: &impl MoveWorld) {
        for (state, known) in (0..).zip(&mut self.known) {
            let is_found = world.fixed_start().is_none_or(|start| start == state).into();
            let legal = world.legal(state);
            *known = Known { route: NO_ROUTE, untried: legal, legal, recency: known.recency, is_found };
        }
        self.news = News { tried: Marks::new(self.known.len()), improved: Marks::new(self.known.len()) };
    }

    /// Walks until `quota` is reached.
    pub fn explore(&mut self, world: &impl MoveWorld, step_cap: u64, quota: Work) -> Work {
        let Self { rng, lanes, known, news, .. } = self;
        let (known, tables) = (&mut known[..], &*recency::TABLES);
        let (tried, improved) = (news.tried.flags(), news.improved.flags());
        // From a fixed start, walking on is the only way to reach distant moves.
        let patience = if world.fixed_start().is_some() { u32::MAX } else { PATIENCE };
        let step = world.stepper();
        let (mut done, mut turn, lane_count) = (Work::default(), self.turn, lanes.len());
        while !done.reaches(quota) {
            let lane = &mut lanes[turn];
            turn = if turn + 1 == lane_count { 0 } else { turn + 1 };
            let (state, here) = (lane.state, &mut known[lane.state as usize]);
            let among = candidates(*here, lane.entry);
            let action = tables.pass_through(&mut here.recency, lane.entry, among);
            let was_untried = here.untried >> action & 1;
            here.untried &= !(1 << action);
            tried[state as usize] |= was_untried;
            let is_news = was_untried == 1 || here.route == NO_ROUTE;
            lane.steps_without_news = if is_news { 0 } else { lane.steps_without_news + 1 };
            lane.trail_lacks_credit |= here.route == NO_ROUTE;
            lane.trail.push(4 * state + u32::from(action));
            (lane.state, lane.entry) = (step(state, action.into(), 0), action ^ 1);
            lane.steps += 1;
            done.steps += 1;

            let is_over =
                lane.state as usize >= known.len() || lane.steps >= step_cap || lane.steps_without_news >= patience;
            if is_over {
                lane.settle(known, tried, improved);
                lane.restart(world.start(rng));
                done.episodes += 1;
            } else if (lane.trail_lacks_credit || lane.trail.len() >= TRAIL) && lane.route(known) != NO_ROUTE {
                lane.pass_credit_back(known, improved);
            }
            // The other lanes' turns hide the wait, which is most of a step in a large maze.
            prefetch(known, lane.state);
            prefetch(tried, lane.state);
            world.expect(lane.state);
        }
        lanes.iter_mut().for_each(|lane| lane.settle(known, tried, improved));
        self.turn = turn;
        self.steps_made = done.steps;
        done
    }
}
