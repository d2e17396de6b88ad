//! Where a region's moves have led, and how often.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use wide::f32x4;

use crate::engine::wire::packed;
use crate::engine::{Rng, Work};
use crate::env::MoveWorld;
use crate::learn::{Instructions, noise};
use crate::{Error, Result};

/// A move is tried this often in a row. The outcomes then fit one bit mask, and are counted at once.
pub(super) const TRIES: usize = u32::BITS as usize;

/// One state's counts, each for the four moves.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Counts {
    tries: [u16; 4],
    /// How often they led to each of its neighbours. The other tries stayed in place.
    arrivals: [[u16; 4]; 4],
}

impl Counts {
    #[inline(always)]
    pub fn tries(&self) -> f32x4 {
        as_floats(self.tries)
    }

    /// For each move, the sum over its tries of the amount at the neighbour that it reached.
    #[inline(always)]
    pub fn total(&self, amounts: [f32; 4]) -> f32x4 {
        let mut total = f32x4::ZERO;
        for (&arrivals, amount) in self.arrivals.iter().zip(amounts) {
            total += as_floats(arrivals) * amount;
        }
        total
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Model {
    rng: Rng,
    /// The other states that each state's moves have led to, as they were found. A free slot holds the state itself.
    #[serde(with = "packed")]
    pub neighbours: Vec<[u32; 4]>,
    #[serde(with = "packed")]
    pub counts: Vec<Counts>,
    /// The next move to try, as `4 × state + move`.
    next_rule: usize,
    /// How often all moves have been tried.
    pub passes: u64,
}

impl Model {
    pub fn new(world: &impl MoveWorld, rng: Rng) -> Self {
        let neighbours = (0..world.states() as u32).map(|state| [state; 4]).collect();
        Self { rng, neighbours, counts: vec![Counts::zeroed(); world.states()], next_rule: 0, passes: 0 }
    }

    /// Tries the legal moves in turn until `quota` is reached. Each try is an episode of one step.
    pub fn try_moves(&mut self, world: &impl MoveWorld, quota: Work, instructions: Instructions) -> Result<Work> {
        let steps = quota.steps.min(quota.episodes);
        instructions.run(
            #[inline(always)]
            || {
                let (step, mut left) = (world.stepper(), steps);
                while left > 0 {
                    let state = (self.next_rule / 4) as u32;
                    let untried = u32::from(world.legal(state)) >> (self.next_rule % 4) << (self.next_rule % 4);
                    let action = untried.trailing_zeros() as usize;
                    let mut outcomes = [0; TRIES];
                    noise::fill(&mut outcomes, &mut self.rng, |noise| noise);
                    let tries = left.min(TRIES as u64) as usize;
                    if tries == TRIES {
                        outcomes.iter_mut().for_each(|noise| *noise = step(state, action, *noise));
                    } else {
                        outcomes[..tries].iter_mut().for_each(|noise| *noise = step(state, action, *noise));
                        outcomes[tries..].fill(state);
                    }
                    self.count(state, action, tries, &outcomes)?;
                    left -= tries as u64;

                    let is_last_move = untried >> action == 1;
                    self.next_rule = 4 * state as usize + if is_last_move { 4 } else { action + 1 };
                    if self.next_rule == 4 * self.counts.len() {
                        (self.next_rule, self.passes) = (0, self.passes + 1);
                    }
                }
                Ok(Work { steps, episodes: steps })
            },
        )
    }

    /// Counts where `tries` of a move led. The rest of `outcomes` hold the state itself.
    #[inline(always)]
    fn count(&mut self, state: u32, action: usize, tries: usize, outcomes: &[u32; TRIES]) -> Result<()> {
        let (neighbours, counts) = (&mut self.neighbours[state as usize], &mut self.counts[state as usize]);
        if counts.tries[action] > u16::MAX - TRIES as u16 {
            counts.tries[action] /= 2;
            counts.arrivals.iter_mut().for_each(|arrivals| arrivals[action] /= 2);
        }
        counts.tries[action] += tries as u16;
        let mut uncounted = !leading_to(outcomes, state);
        for (neighbour, arrivals) in neighbours.iter_mut().zip(&mut counts.arrivals) {
            let first_uncounted = outcomes.get(uncounted.trailing_zeros() as usize).copied().unwrap_or(state);
            *neighbour = std::hint::select_unpredictable(*neighbour == state, first_uncounted, *neighbour);
            let arrived = leading_to(outcomes, *neighbour) & uncounted;
            arrivals[action] += arrived.count_ones() as u16;
            uncounted &= !arrived;
        }
        match uncounted {
            0 => Ok(()),
            _ => Err(Error::input("dyna needs a world in which a state leads to at most four others")),
        }
    }
}

/// A bit for each outcome that is `state`.
#[inline(always)]
fn leading_to(outcomes: &[u32; TRIES], state: u32) -> u32 {
    let mut mask = 0;
    for (place, &outcome) in outcomes.iter().enumerate() {
        mask |= u32::from(outcome == state) << place;
    }
    mask
}

#[inline(always)]
fn as_floats([a, b, c, d]: [u16; 4]) -> f32x4 {
    f32x4::new([a.into(), b.into(), c.into(), d.into()])
}
