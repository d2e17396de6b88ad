//! One-step Q-learning, with several episodes in flight that take turns.

use serde::{Deserialize, Serialize};
use wide::f32x4;

use super::greedy::{EpsilonGreedy, ONLY, best_value};
use super::{Rule, Values};
use crate::engine::{Rng, Work};
use crate::env::MoveWorld;
use crate::learn::Td;
use crate::learn::marks::Marks;
use crate::learn::noise::scramble;

/// Q(s, a) ← Q(s, a) + α (−1 + γ max Q(s′, ·) − Q(s, a)).
#[derive(Debug, Clone, Copy)]
pub struct QLearning {
    /// Episodes in flight in each worker. Their memory loads overlap.
    pub lanes: usize,
    /// An episode is cut off after this many steps.
    pub step_cap: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Lane {
    state: u32,
    steps_left: u32,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct State {
    lanes: Vec<Lane>,
    turn: usize,
}

impl Rule for QLearning {
    type State = State;

    fn begin(&self, world: &impl MoveWorld, rng: &mut Rng) -> State {
        State {
            lanes: (0..self.lanes).map(|_| Lane { state: world.start(rng), steps_left: self.step_cap }).collect(),
            turn: 0,
        }
    }

    fn learn(&self, state: &mut State, world: &impl MoveWorld, values: &mut Values, td: &Td, quota: Work) -> Work {
        td.instructions.run(
            #[inline(always)]
            || {
                let (states, step, policy) = (world.states(), world.stepper(), EpsilonGreedy::new(td.epsilon));
                let (q, changed, lanes) =
                    (&mut values.q[..states], &mut values.changed.flags()[..states], &mut state.lanes[..]);
                let (gamma, alphas) = (f32x4::splat(td.gamma), ONLY.map(|only| only * td.alpha));
                let (mut done, mut turn) = (Work::default(), state.turn);
                while !done.reaches(quota) {
                    let (fresh, rng) = values.noise.fresh(quota.steps - done.steps);
                    let mut noises = fresh.iter();
                    for &noise in &mut noises {
                        let next_turn = if turn + 1 == lanes.len() { 0 } else { turn + 1 };
                        let lane = &mut lanes[std::mem::replace(&mut turn, next_turn)];
                        let from = lane.state as usize;
                        let action = policy.choose(q[from], noise);
                        *lane =
                            Lane { state: step(lane.state, action, scramble(noise)), steps_left: lane.steps_left - 1 };
                        let next = q.get(lane.state as usize).map(|&next| best_value(next));
                        let target = next.map_or(-f32x4::ONE, |next| gamma * next - f32x4::ONE);
                        q[from] += alphas[action] * (target - q[from]);
                        changed[from] = Marks::SET;
                        if next.is_none() || lane.steps_left == 0 {
                            *lane = Lane { state: world.start(rng), steps_left: self.step_cap };
                            done.episodes += 1;
                            if done.episodes == quota.episodes {
                                break;
                            }
                        }
                    }
                    let spent = fresh.len() - noises.len();
                    values.noise.spend(spent);
                    done.steps += spent as u64;
                }
                state.turn = turn;
                done
            },
        )
    }
}
