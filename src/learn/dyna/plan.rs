//! A region's values, and the wave that computes them.
//!
//! Value iteration in any fixed order would take a sweep for every few moves of the longest path. So values
//! start unknown in every round, and are computed once each, breadth first from the goals. A state's
//! neighbours that are nearer to a goal then have their new values. For the others, earlier rounds tell how
//! far they lie above the state itself. They are never taken to lie below it, so every state has a neighbour with a
//! lower value, and no noise in the model can build a trap. Where nothing changes from round to round, and the
//! best moves lead no further from a goal, that is the Bellman equation.

use std::hint::select_unpredictable;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use wide::f32x4;

use super::model::Model;
use crate::engine::wire::packed;
use crate::engine::{Inbox, Outbox};
use crate::env::maze::NO_MOVE;
use crate::env::prefetch;
use crate::learn::Instructions;
use crate::learn::partition::{Border, Region};

/// One less than the largest number, so that a move can be added to it.
const UNREACHED: u32 = u32::MAX - 1;
/// A neighbour of which nothing is known is taken to lie this far above a state.
const UNKNOWN_RISE: f64 = 2.0;
/// The cost of a move that has never led nearer to a goal.
const MOST_STEPS: f32 = 1000.0;
/// A value that changes by less than this, when more has come across a border, is not passed on again.
const NEGLIGIBLE: f64 = 0.02;

/// What the wave carries across a border.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C, packed)]
struct Label {
    distance: u32,
    value: f64,
}

/// The steps that the moves of the last test of convergence lose against the present ones, in the present model.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Regret {
    /// Over all states.
    pub total: f64,
    /// In one state.
    pub worst: f64,
}

impl Regret {
    pub fn add(&mut self, other: Self) {
        self.total += other.total;
        self.worst = self.worst.max(other.worst);
    }
}

#[inline(always)]
fn least(values: f32x4) -> f32 {
    values.to_array().into_iter().fold(f32::INFINITY, |a, b| if b < a { b } else { a })
}

/// The vectors of values and distances hold the region's states, and then its exits.
#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    /// The expected steps to a goal, or infinity. A large maze needs the digits of an `f64`.
    #[serde(with = "packed")]
    values: Vec<f64>,
    #[serde(with = "packed")]
    pub moves: Vec<u8>,
    /// The moves at the last test of convergence.
    #[serde(with = "packed")]
    tested_moves: Vec<u8>,
    /// A running mean of the earlier rounds' values. With the last round's alone, a value that is too high makes the next
    /// too low, and along a long path that swing grows.
    #[serde(with = "packed")]
    last_values: Vec<f64>,
    /// The rounds that have begun.
    rounds: u32,
    /// The fewest moves to a goal.
    #[serde(skip)]
    distances: Vec<u32>,
    /// The states that have an exit for a neighbour.
    #[serde(skip)]
    doors: Vec<u32>,
    #[serde(skip)]
    border: Option<Border<Label>>,
    /// Whether an exit has a label that the wave has not taken up.
    #[serde(skip)]
    has_news: bool,
    #[serde(skip)]
    queue: Vec<u32>,
    /// Counts the waves through the region in this round.
    #[serde(skip)]
    wave: u32,
    /// The last wave that reached each state. No wave enters an exit, which has the largest number.
    #[serde(skip)]
    reached_in: Vec<u32>,
}

impl Plan {
    pub fn new<W>(region: &Region<W>) -> Self {
        let (states, with_exits) = (region.members.len(), region.members.len() + region.is_goal.len());
        Self {
            values: vec![f64::INFINITY; with_exits],
            moves: vec![NO_MOVE; states],
            tested_moves: vec![NO_MOVE; states],
            rounds: 0,
            last_values: vec![f64::INFINITY; with_exits],
            distances: Vec::new(),
            doors: Vec::new(),
            border: None,
            has_news: false,
            queue: Vec::new(),
            wave: 0,
            reached_in: Vec::new(),
        }
    }

    pub fn values(&self) -> &[f64] {
        &self.values[..self.moves.len()]
    }

    /// Makes the present moves those that regret is measured for.
    pub fn mark_tested(&mut self) {
        self.tested_moves.clone_from(&self.moves);
    }

    /// Forgets all values but the goals'.
    pub fn begin<W>(&mut self, region: &Region<W>, model: &Model) {
        // The first round only counted moves, so the second replaces its values. Later ones count ever less.
        let weight = 2.0 / f64::from(self.rounds.max(2));
        for (mean, value) in self.last_values.iter_mut().zip(&mut self.values) {
            let moved = *mean + weight * (*value - *mean);
            *mean = select_unpredictable(moved.is_finite(), moved, *value);
            *value = f64::INFINITY;
        }
        self.rounds = self.rounds.saturating_add(1);
        self.distances.clear();
        self.distances.resize(self.last_values.len(), UNREACHED);
        self.wave = 0;
        self.reached_in.clear();
        self.reached_in.resize(self.moves.len(), 0);
        self.reached_in.resize(self.last_values.len(), u32::MAX);
        // A push writes before it knows whether it counts, so the queue needs a spare slot.
        self.queue.resize(self.moves.len() + 1, 0);
        let states = self.moves.len() as u32;
        self.doors.clear();
        self.doors.extend((0..states).filter(|&state| model.neighbours[state as usize].iter().any(|&to| to >= states)));
        let unknown = Label { distance: UNREACHED, value: f64::INFINITY };
        self.border = Some(Border::new(region, unknown, Label { distance: 0, value: 0.0 }));
        self.take_exits();
    }

    pub fn send_border<W>(&mut self, region: &Region<W>, outbox: &mut Outbox) -> bool {
        let label = |state: usize| Label { distance: self.distances[state], value: self.values[state] };
        self.border.as_mut().is_some_and(|border| border.send(region, outbox, label))
    }

    pub fn receive_border(&mut self, inbox: &Inbox) {
        if inbox.letters().next().is_some() {
            self.border.iter_mut().for_each(|border| border.receive(inbox));
            self.take_exits();
        }
    }

    fn take_exits(&mut self) {
        for (exit, label) in (self.moves.len()..).zip(self.border.iter().flat_map(|border| &border.exits)) {
            (self.distances[exit], self.values[exit]) = (label.distance, label.value);
        }
        self.has_news = true;
    }

    /// Carries a wave from the exits through the region, as far as it changes anything.
    /// With `counts_moves`, a value is just the distance.
    pub fn spread(&mut self, model: &Model, counts_moves: bool) {
        if !std::mem::take(&mut self.has_news) {
            return;
        }
        self.wave += 1;
        let sources = self.sources(model);
        sources.iter().for_each(|&(distance, door)| self.distances[door as usize] = distance);
        let mut sources = sources.into_iter().peekable();
        let (mut head, mut tail) = (0, 0);
        loop {
            // States are taken in order of distance, so none is taken twice.
            let queued = (head < tail).then(|| self.queue[head] as usize);
            let queued_distance = queued.map_or(UNREACHED, |state| self.distances[state]);
            let state = match (sources.next_if(|&(distance, _)| distance <= queued_distance), queued) {
                (Some((_, door)), _) if self.reached_in[door as usize] == self.wave => continue,
                (Some((_, door)), _) => {
                    self.reached_in[door as usize] = self.wave;
                    door as usize
                }
                (None, Some(state)) => {
                    head += 1;
                    state
                }
                (None, None) => return,
            };
            let onwards = self.distances[state] + 1;
            let mut has_changed = false;
            if counts_moves {
                self.values[state] = self.distances[state].into();
            } else {
                let value = self.backup(model, state);
                has_changed = (value - self.values[state]).abs() > NEGLIGIBLE;
                self.values[state] = select_unpredictable(has_changed, value, self.values[state]);
            }
            // Whether a neighbour is due cannot be predicted, so this takes no branch.
            for to in model.neighbours[state] {
                let (distance, reached_in) = (&mut self.distances[to as usize], &mut self.reached_in[to as usize]);
                let is_due = (onwards < *distance + u32::from(has_changed)) & (*reached_in < self.wave);
                *distance = select_unpredictable(is_due, onwards, *distance);
                *reached_in = select_unpredictable(is_due, self.wave, *reached_in);
                self.queue[tail] = to;
                tail += usize::from(is_due);
                // The rest of the wave's front hides the wait, which is most of the time in a large region.
                prefetch(&model.neighbours, to);
                if !counts_moves {
                    prefetch(&model.counts, to);
                }
            }
        }
    }

    /// The doors whose exits are on a shortest way to a goal, each with that way's length, nearest first.
    fn sources(&self, model: &Model) -> Vec<(u32, u32)> {
        let through_exit = |&door: &u32| {
            let exits = model.neighbours[door as usize].into_iter().filter(|&to| to as usize >= self.moves.len());
            let distance = exits.map(|exit| self.distances[exit as usize]).min()? + 1;
            (distance <= self.distances[door as usize]).then_some((distance, door))
        };
        let mut sources: Vec<_> = self.doors.iter().filter_map(through_exit).collect();
        sources.sort_unstable();
        sources
    }

    /// The Bellman equation, solved for the state's own value.
    #[inline(always)]
    fn backup(&self, model: &Model, state: usize) -> f64 {
        let neighbours = model.neighbours[state].map(|to| to as usize);
        let is_nearer = neighbours.map(|to| self.distances[to] < self.distances[state]);
        let nearer_value =
            |slot: usize| select_unpredictable(is_nearer[slot], self.values[neighbours[slot]], f64::INFINITY);
        let lowest = (0..4).map(nearer_value).fold(f64::INFINITY, |a, b| if b < a { b } else { a });
        if lowest.is_infinite() {
            // The wave came by a move whose opposite has not succeeded yet.
            return self.distances[state].into();
        }
        // A nearer neighbour's value is counted from the lowest of them, and another's from the state's own.
        let rise = |slot: usize| {
            let last_time = self.last_values[neighbours[slot]] - self.last_values[state];
            let guess = select_unpredictable(last_time.is_finite(), last_time.max(0.0), UNKNOWN_RISE);
            select_unpredictable(is_nearer[slot], self.values[neighbours[slot]] - lowest, guess) as f32
        };
        let counts = &model.counts[state];
        let progress = counts.total(is_nearer.map(|is_nearer| u8::from(is_nearer).into()));
        let costs = (counts.tries() + counts.total(std::array::from_fn(rise))) / progress;
        lowest + f64::from(least(progress.simd_gt(f32x4::ZERO).select(costs, f32x4::splat(MOST_STEPS))))
    }

    /// Gives each state the move that lowers its value most, and returns how many states have a move.
    pub fn choose_moves(&mut self, model: &Model, instructions: Instructions) -> (u64, Regret) {
        instructions.run(
            #[inline(always)]
            || {
                let (mut with_a_move, mut regret) = (0, Regret::default());
                for (state, (chosen, &tested)) in self.moves.iter_mut().zip(&self.tested_moves).enumerate() {
                    let value = self.values[state];
                    let rise = |to: u32| match self.values[to as usize] {
                        f64::INFINITY => UNKNOWN_RISE as f32,
                        there => (there - value) as f32,
                    };
                    let (counts, tries) = (&model.counts[state], model.counts[state].tries());
                    let [a, b, c, d] = model.neighbours[state];
                    let rises = counts.total([rise(a), rise(b), rise(c), rise(d)]) / tries;
                    let rises = tries.simd_gt(f32x4::ZERO).select(rises, f32x4::splat(f32::INFINITY));
                    let lowest = least(rises);
                    if value.is_finite() && lowest.is_finite() {
                        let lost = rises.as_array().get(usize::from(tested)).map_or(0.0, |rise| rise - lowest);
                        regret.add(Regret { total: lost.into(), worst: lost.into() });
                        *chosen = rises.simd_eq(f32x4::splat(lowest)).to_bitmask().trailing_zeros() as u8;
                        with_a_move += 1;
                    }
                }
                (with_a_move, regret)
            },
        )
    }
}
