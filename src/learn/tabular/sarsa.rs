//! SARSA(λ) whose cost a step does not grow with the number of traces.
//!
//! Every trace decays alike, so a state's due updates are its trace times one running sum of errors.
//! They are made only when the state is next visited, as in Wiering and Schmidhuber's fast Q(λ).

use serde::{Deserialize, Serialize};
use wide::f32x4;

use super::greedy::{EpsilonGreedy, ONLY};
use super::{Rule, Values};
use crate::engine::{Rng, Work};
use crate::env::MoveWorld;
use crate::learn::marks::Marks;
use crate::learn::noise::scramble;
use crate::learn::{Td, Traces};

/// All updates are made, and the sums start afresh, once the decay would cost precision.
const LEAST_DECAY: f64 = 1e-8;
/// A state's traces are dropped once all are below this.
const LEAST_TRACE: f32 = 1e-4;

/// δ ← −1 + γ Q(s′, a′) − Q(s, a); Q ← Q + α δ e; e ← γ λ e.
#[derive(Debug, Clone, Copy)]
pub struct SarsaLambda {
    /// An episode is cut off after this many steps.
    pub step_cap: u32,
}

#[derive(Clone, Copy, Default)]
struct Trace {
    /// The state's traces divided by the decay so far.
    undecayed: f32x4,
    /// The running sum when the state was last brought up to date.
    sum_then: f64,
    is_listed: bool,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct State {
    state: u32,
    /// Chosen with the state, except at an episode's start.
    action: Option<usize>,
    steps_left: u32,
    /// The states that have traces. Between rounds, with those traces.
    eligible: Vec<(u32, [f32; 4])>,
    #[serde(skip)]
    traces: Vec<Trace>,
}

impl Rule for SarsaLambda {
    type State = State;

    fn begin(&self, world: &impl MoveWorld, rng: &mut Rng) -> State {
        State {
            state: world.start(rng),
            action: None,
            steps_left: self.step_cap,
            eligible: Vec::new(),
            traces: Vec::new(),
        }
    }

    fn learn(&self, state: &mut State, world: &impl MoveWorld, values: &mut Values, td: &Td, quota: Work) -> Work {
        let states = world.states();
        state.traces.resize(states, Trace::default());
        let mut listed = Vec::new();
        for (eligible, undecayed) in state.eligible.drain(..) {
            state.traces[eligible as usize] = Trace { undecayed: undecayed.into(), sum_then: 0.0, is_listed: true };
            listed.push(eligible);
        }
        let done = td.instructions.run(
            #[inline(always)]
            || {
                let (step, policy, td) = (world.stepper(), EpsilonGreedy::new(td.epsilon), *td);
                let (q, traces, changed) =
                    (&mut values.q[..states], &mut state.traces[..states], &mut values.changed.flags()[..states]);
                let decay_a_step = f64::from(td.gamma * td.lambda);
                // `sum` is Σ α δ × decay over the steps since all states were last up to date.
                let (mut sum, mut decay, mut done) = (0.0, 1.0, Work::default());
                let (mut from, mut chosen, mut steps_left) = (state.state, state.action, state.steps_left);
                while !done.reaches(quota) {
                    let (fresh, rng) = values.noise.fresh(quota.steps - done.steps);
                    let mut noises = fresh.iter();
                    for &noise in &mut noises {
                        let (row, trace) = (&mut q[from as usize], &mut traces[from as usize]);
                        *row = up_to_date(*row, trace, sum);
                        let action = chosen.unwrap_or_else(|| policy.choose(*row, rand::Rng::next_u32(rng))) & 3;
                        let (value, visit) = (row.as_array()[action], ONLY[action] * (1.0 / decay) as f32);
                        let undecayed = if td.traces == Traces::Replacing {
                            trace.undecayed.fast_max(visit)
                        } else {
                            trace.undecayed + visit
                        };
                        if !std::mem::replace(trace, Trace { undecayed, sum_then: sum, is_listed: true }).is_listed {
                            listed.push(from);
                        }

                        from = step(from, action, scramble(noise));
                        let mut next_value = 0.0;
                        if let Some(&next) = q.get(from as usize) {
                            let next = up_to_date(next, &traces[from as usize], sum);
                            let action = policy.choose(next, noise);
                            (chosen, next_value) = (Some(action), next.as_array()[action]);
                        }
                        sum += f64::from(td.alpha * (-1.0 + td.gamma * next_value - value)) * decay;
                        steps_left -= 1;
                        let is_over = from as usize >= states || steps_left == 0;
                        decay = if is_over { 0.0 } else { decay * decay_a_step };
                        if decay < LEAST_DECAY {
                            catch_up(q, traces, changed, &mut listed, sum, decay);
                            (sum, decay) = (0.0, 1.0);
                        }
                        if is_over {
                            (from, chosen, steps_left) = (world.start(rng), None, self.step_cap);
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
                catch_up(q, traces, changed, &mut listed, sum, decay);
                (state.state, state.action, state.steps_left) = (from, chosen, steps_left);
                done
            },
        );
        state
            .eligible
            .extend(listed.iter().map(|&eligible| (eligible, state.traces[eligible as usize].undecayed.to_array())));
        done
    }
}

#[inline(always)]
fn up_to_date(row: f32x4, trace: &Trace, sum: f64) -> f32x4 {
    row + trace.undecayed * (sum - trace.sum_then) as f32
}

/// Makes every due update, applies the decay to the traces, and drops those that have faded.
#[inline(always)]
fn catch_up(q: &mut [f32x4], traces: &mut [Trace], changed: &mut [u8], listed: &mut Vec<u32>, sum: f64, decay: f64) {
    listed.retain(|&state| {
        let (state, trace) = (state as usize, &mut traces[state as usize]);
        (q[state], changed[state]) = (up_to_date(q[state], trace, sum), Marks::SET);
        let undecayed = trace.undecayed * decay as f32;
        let is_listed = undecayed.simd_ge(f32x4::splat(LEAST_TRACE)).any();
        *trace = if is_listed {
            Trace { undecayed: undecayed & undecayed.simd_gt(f32x4::splat(1e-12)), sum_then: 0.0, is_listed }
        } else {
            Trace::default()
        };
        is_listed
    });
}
