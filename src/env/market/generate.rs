//! Generated providers, orders and demand.

use std::ops::RangeInclusive;

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::message::{ANY_TYPE, Types};
use super::order::Task;
use super::{Demand, Order, Priorities, Provider, Terms};
use crate::engine::Rng;
use crate::env::{below, exponential, within};

const TASKS: RangeInclusive<usize> = 6..=18;
const WIDEST_LEVEL: usize = 5;
/// The share of tasks that need a rare type, where there is one.
const RARE_TASKS: f64 = 0.04;

impl Provider {
    /// Provider number `index` of a generated grid. Speeds are spread evenly from 1 to 2, and an hour
    /// costs the cube of the speed, as power does, so the same work costs more where it is done faster.
    /// One in 32 has a GPU.
    pub fn generated(index: usize) -> Self {
        // Multiples of an irrational number are evenly spread, however many are taken.
        let spread = |step: f64| 1.0 - (index as f64 * step).fract();
        let speed = 1.0 + spread(0.618_033_988_75);
        let types = ["cpu", "gpu"].into_iter().take(if index.is_multiple_of(32) { 2 } else { 1 });
        Self {
            name: format!("resource-{index}"),
            types: types.map(str::to_owned).collect(),
            speed,
            price: speed * speed * speed,
            quality: (0.8 + 0.2 * spread(0.414_213_562_37)) as f32,
            ..Self::default()
        }
    }
}

/// Tasks in levels, each with one or two parents in the level before, for a user who may care about
/// anything from price alone to time alone.
pub(super) fn order(rare_type: Option<Types>, rng: &mut Rng) -> Order {
    let count = TASKS.start() + below(rng, TASKS.count());
    let (mut tasks, mut level) = (Vec::with_capacity(count), 0..0);
    while tasks.len() < count {
        let next = tasks.len()..count.min(tasks.len() + 1 + below(rng, WIDEST_LEVEL));
        for _ in next.clone() {
            let mut parent = || (level.start + below(rng, level.len())) as u32;
            let mut parents = if level.is_empty() { Vec::new() } else { vec![parent(), parent()] };
            parents.dedup();
            let kind = rare_type.filter(|_| rng.random::<f64>() < RARE_TASKS).unwrap_or(ANY_TYPE);
            tasks.push(Task::new(within(rng, 60.0..900.0), kind, parents));
        }
        level = next;
    }
    let time = within(rng, 0.0..2.0);
    let weights = Priorities { time, price: 2.0 - time, ..Priorities::default() };
    Order::new(tasks, &Vec::from_iter(0..count), Terms { weights, ..Terms::default() })
}

/// The times between orders, in mean gaps.
#[derive(Serialize, Deserialize)]
pub(super) struct Arrivals {
    demand: Demand,
    now: f64,
    /// For waves, where in one the episode begins.
    phase: f64,
    /// For steps, the present rate and when it ends.
    step: (f64, f64),
}

impl Arrivals {
    const WAVE: f64 = 50.0;
    const SWING: f64 = 0.9;
    const STEP_RATES: std::ops::Range<f64> = 0.05..2.2;
    const STEP_LENGTHS: std::ops::Range<f64> = 5.0..30.0;

    pub fn new(demand: Demand, rng: &mut Rng) -> Self {
        Self { demand, now: 0.0, phase: rng.random(), step: (0.0, 0.0) }
    }

    /// A Poisson process at the highest rate, thinned to the rate of the moment.
    pub fn next_gap(&mut self, rng: &mut Rng) -> f64 {
        let (before, highest) = (self.now, Self::STEP_RATES.end);
        loop {
            self.now += exponential(rng, 1.0 / highest);
            if self.now > self.step.1 {
                self.step = (within(rng, Self::STEP_RATES), self.now + within(rng, Self::STEP_LENGTHS));
            }
            let rise = (2.0 * (self.now / Self::WAVE + self.phase).fract() - 1.0).abs();
            let rate = match self.demand {
                Demand::Steady => 1.0,
                Demand::Steps => self.step.0,
                Demand::Waves => 1.0 + Self::SWING * (2.0 * rise * rise * (3.0 - 2.0 * rise) - 1.0),
            };
            if highest * rng.random::<f64>() < rate {
                return self.now - before;
            }
        }
    }
}
