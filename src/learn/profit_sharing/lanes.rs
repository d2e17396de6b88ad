//! Acting: several episodes in flight on one core, so that their memory loads overlap.
//!
//! In a *sweep* every lane makes one step, in lane order. Episodes that ended are then reinforced
//! and restarted, also in lane order. A quota may cut a sweep anywhere without changing what follows.

use rand::Rng as _;
use serde::{Deserialize, Serialize};
use wide::f32x4;

use super::Settings;
use super::credit::Credit;
use super::history::History;
use super::table::{Table, roulette};
use crate::engine::wire::packed;
use crate::engine::{Rng, Work};
use crate::env::{MoveWorld, pick_bit};
use crate::learn::noise::{self, scramble};

/// Sweeps between refills of the tapes. Eight tapes fill a quarter of a first-level cache.
const TAPE: usize = 256;
/// A lane that is lost moves at random for this many sweeps of every tape.
const WANDERING: usize = 8;

/// A lane's next random numbers. Each is overwritten by the rule that it chose, `4 × state + action`.
type Tape = [u32; TAPE];

/// What a variant adds to an episode.
pub(super) trait Rewards {
    /// The credit for the move onto the `exit`th terminal state.
    fn on_entering(&self, exit: usize) -> Credit;

    /// Sees each reinforcement, from an episode's last rule to its first.
    fn observe(&mut self, state: usize, credit: Credit, counted: bool);
}

#[derive(Serialize, Deserialize)]
struct Episode {
    /// The sweep in which it made its first step.
    began: u64,
    /// Its rules from before the current tape.
    earlier: History,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Lanes {
    rng: Rng,
    states: Vec<u32>,
    episodes: Vec<Episode>,
    #[serde(with = "packed")]
    tapes: Vec<Tape>,
    /// Whole sweeps so far.
    sweep: u64,
    /// The sweep at the start of the tapes.
    tape_began: u64,
    /// The next lane to step, if a sweep was cut short.
    turn: usize,
    /// After this many steps an episode is lost: it may be caught in a cycle of the weights.
    lost_after: u64,
}

impl Lanes {
    pub fn new(world: &impl MoveWorld, lanes: usize, lost_after: u64, mut rng: Rng) -> Self {
        let states = (0..lanes).map(|_| world.start(&mut rng)).collect();
        let episodes = (0..lanes).map(|_| Episode { began: 0, earlier: History::default() }).collect();
        let tapes = vec![[0; TAPE]; lanes];
        let mut lanes = Self { rng, states, episodes, tapes, sweep: 0, tape_began: 0, turn: 0, lost_after };
        lanes.refill_tapes();
        lanes
    }

    /// Acts and reinforces until `quota` is reached.
    pub fn learn(
        &mut self,
        world: &impl MoveWorld,
        table: &mut Table,
        rewards: impl Rewards,
        settings: &Settings,
        quota: Work,
    ) -> Work {
        settings.instructions.run(
            #[inline(always)]
            || match self.states.len() {
                1 => self.learn_in::<1>(world, table, rewards, settings, quota),
                8 => self.learn_in::<8>(world, table, rewards, settings, quota),
                _ => self.learn_in::<0>(world, table, rewards, settings, quota),
            },
        )
    }

    /// `LANES` is the number of lanes, or 0 if the compiler is not to know it.
    #[inline(always)]
    fn learn_in<const LANES: usize>(
        &mut self,
        world: &impl MoveWorld,
        table: &mut Table,
        mut rewards: impl Rewards,
        settings: &Settings,
        quota: Work,
    ) -> Work {
        let lanes = if LANES == 0 { self.states.len() } else { LANES };
        let (mut done, decay) = (Work::default(), settings.decay);
        // No episode that is in flight began earlier. Refreshed only when that could matter.
        let mut oldest = 0;
        loop {
            if self.turn == 0 {
                let mut ended = bits(&self.states[..lanes], |&state| state as usize >= world.states());
                if self.sweep - oldest >= settings.step_cap.min(self.lost_after) {
                    ended |= bits(&self.episodes, |episode| self.sweep - episode.began >= settings.step_cap);
                    oldest = self.episodes.iter().map(|episode| episode.began).min().unwrap_or(0);
                }
                while ended != 0 && done.episodes < quota.episodes {
                    self.finish(ended.trailing_zeros() as usize, world, table, &mut rewards, decay);
                    done.episodes += 1;
                    ended &= ended - 1;
                }
            }
            if done.reaches(quota) {
                return done;
            }
            if self.position() == TAPE {
                self.rewind(world);
            }
            let (position, age) = (self.position(), self.sweep - oldest);
            let until_cap = settings.step_cap.saturating_sub(age).max(1);
            let sweeps = ((quota.steps - done.steps) / lanes as u64).min(until_cap).min((TAPE - position) as u64);
            let may_wander = position < WANDERING && age + WANDERING as u64 >= self.lost_after;
            if self.turn != 0 || sweeps == 0 || may_wander {
                self.step_one_lane(world, table);
                done.steps += 1;
                continue;
            }
            let (span, is_deterministic) = (position..position + sweeps as usize, world.is_deterministic());
            let sweeps = if LANES == 0 || !is_deterministic {
                sweep_until_terminal(world, &table.sums, &mut self.states, &mut self.tapes, span)
            } else {
                // A local array of known length lives in registers.
                let mut states: [u32; LANES] = std::array::from_fn(|lane| self.states[lane]);
                let sweeps = sweep_until_terminal(world, &table.sums, &mut states, &mut self.tapes[..LANES], span);
                self.states.copy_from_slice(&states);
                sweeps
            };
            self.sweep += sweeps as u64;
            done.steps += (sweeps * lanes) as u64;
        }
    }

    #[inline(always)]
    fn position(&self) -> usize {
        (self.sweep - self.tape_began) as usize
    }

    fn step_one_lane(&mut self, world: &impl MoveWorld, table: &Table) {
        let (lane, position) = (self.turn, self.position());
        let (state, slot) = (self.states[lane], &mut self.tapes[lane][position]);
        let action = if position < WANDERING && self.sweep - self.episodes[lane].began >= self.lost_after {
            pick_bit(world.legal(state).into(), self.rng.next_u32())
        } else {
            roulette(&table.sums[state as usize], f32::from_bits(*slot))
        };
        self.states[lane] = take(world.stepper(), state, action, slot);
        self.turn = (lane + 1) % self.states.len();
        self.sweep += u64::from(self.turn == 0);
    }

    /// Reinforces a lane's episode if it earned anything, and starts the next.
    #[inline(always)]
    fn finish(
        &mut self,
        lane: usize,
        world: &impl MoveWorld,
        table: &mut Table,
        rewards: &mut impl Rewards,
        decay: f32,
    ) {
        let position = self.position();
        let episode = &mut self.episodes[lane];
        let exit = (self.states[lane] as usize).checked_sub(world.states());
        let mut credit = exit.map_or(Credit::ZERO, |exit| rewards.on_entering(exit));
        if !credit.is_zero() {
            let recent = &self.tapes[lane][episode.began.saturating_sub(self.tape_began) as usize..position];
            let mut observe = |state, credit, counted| rewards.observe(state, credit, counted);
            credit = table.reinforce(recent, credit, decay, &mut observe);
            loop {
                credit = table.reinforce(episode.earlier.newer(), credit, decay, &mut observe);
                if !episode.earlier.step_back(world) {
                    break;
                }
            }
        }
        episode.earlier.clear();
        episode.began = self.sweep;
        self.states[lane] = world.start(&mut self.rng);
    }

    #[inline(always)]
    fn rewind(&mut self, world: &impl MoveWorld) {
        for (episode, tape) in self.episodes.iter_mut().zip(&self.tapes) {
            episode.earlier.extend(world, &tape[episode.began.saturating_sub(self.tape_began) as usize..]);
        }
        self.tape_began = self.sweep;
        self.refill_tapes();
    }

    #[inline(always)]
    fn refill_tapes(&mut self) {
        let ball = |noise: u32| ((noise >> 8) as i32 as f32 / (1 << 24) as f32).to_bits();
        noise::fill(self.tapes.as_flattened_mut(), &mut self.rng, ball);
    }
}

#[inline(always)]
fn bits<T>(items: &[T], is_set: impl Fn(&T) -> bool) -> u64 {
    items.iter().enumerate().fold(0, |bits, (index, item)| bits | u64::from(is_set(item)) << index)
}

/// Records the rule in `slot`, and makes the move.
#[inline(always)]
fn take(step: impl Fn(u32, usize, u32) -> u32, state: u32, action: usize, slot: &mut u32) -> u32 {
    let ball = std::mem::replace(slot, 4 * state + action as u32);
    step(state, action, scramble(ball))
}

/// Makes the sweeps in `span` of the tapes until a lane stands on a terminal state, and counts them.
#[inline(always)]
fn sweep_until_terminal(
    world: &impl MoveWorld,
    sums: &[f32x4],
    states: &mut [u32],
    tapes: &mut [Tape],
    span: std::ops::Range<usize>,
) -> usize {
    let (sums, step) = (&sums[..world.states()], world.stepper());
    for position in span.start..span.end.min(TAPE) {
        // This test doubles as the bounds check of everything below.
        if states.iter().any(|&state| state as usize >= sums.len()) {
            return position - span.start;
        }
        for (state, tape) in states.iter_mut().zip(&mut *tapes) {
            let action = roulette(&sums[*state as usize], f32::from_bits(tape[position]));
            *state = take(step, *state, action, &mut tape[position]);
        }
    }
    span.len()
}
