//! SARSA(λ) whose cost a step does not grow with the number of traces.
//!
//! Every trace decays alike, so a state's due updates are its trace times one running sum of errors.
//! They are made only when the state is next visited, as in Wiering and Schmidhuber's fast Q(λ).

use rand::Rng as _;
use serde::{Deserialize, Serialize};
use wide::f32x4;

use super::greedy::{Chosen, EpsilonGreedy, ONLY};
use super::{Rule, Values};
use crate::engine::{Rng, Work};
use crate::env::MoveWorld;
use crate::learn::marks::Marks;
use crate::learn::noise::scramble;
use crate::learn::{Td, Traces};

/// All updates are made, and the sums start afresh, once the decay would cost precision.
const LEAST_DECAY: f64 = 1e-8;
/// A trace is dropped once it is below this.
const LEAST_TRACE: f32 = 5e-4;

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

impl Trace {
    #[inline(always)]
    fn applied_to(&self, row: f32x4, sum: f64) -> f32x4 {
        row + self.undecayed * (sum - self.sum_then) as f32
    }
}

/// The table with its traces, during one round. Nothing here branches on the data.
struct Lazy<'a> {
    q: &'a mut [f32x4],
    traces: &'a mut [Trace],
    changed: &'a mut [u8],
    /// The first `eligible` of these are the states that have traces.
    listed: &'a mut [u32],
    eligible: usize,
    /// Σ α δ × decay over the steps since all states were last up to date.
    sum: f64,
    /// (γλ) to the power of those steps, and its inverse.
    decay: f64,
    growth: f32,
}

impl Lazy<'_> {
    #[inline(always)]
    fn row(&self, state: u32) -> f32x4 {
        self.traces[state as usize].applied_to(self.q[state as usize], self.sum)
    }

    /// Makes an action eligible, and returns its value.
    #[inline(always)]
    fn visit(&mut self, state: u32, action: usize, kind: Traces) -> f32 {
        let (row, trace, visit) = (self.row(state), &mut self.traces[state as usize], ONLY[action] * self.growth);
        self.listed[self.eligible] = state;
        self.eligible += usize::from(!trace.is_listed);
        let undecayed =
            if kind == Traces::Replacing { trace.undecayed.fast_max(visit) } else { trace.undecayed + visit };
        (self.q[state as usize], *trace) = (row, Trace { undecayed, sum_then: self.sum, is_listed: true });
        self.q[state as usize].as_array()[action]
    }

    /// Makes every due update, applies the decay to the traces, and drops those that have faded.
    #[inline(always)]
    fn catch_up(&mut self) {
        let listed = &mut self.listed[..std::mem::take(&mut self.eligible)];
        for place in 0..listed.len() {
            let state = listed[place] as usize;
            let trace = &mut self.traces[state];
            (self.q[state], self.changed[state]) = (trace.applied_to(self.q[state], self.sum), Marks::SET);
            let decayed = trace.undecayed * self.decay as f32;
            let is_kept = decayed.simd_ge(f32x4::splat(LEAST_TRACE));
            *trace = Trace { undecayed: decayed & is_kept, sum_then: 0.0, is_listed: is_kept.any() };
            listed[self.eligible] = state as u32;
            self.eligible += usize::from(trace.is_listed);
        }
        (self.sum, self.decay, self.growth) = (0.0, 1.0, 1.0);
    }
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct State {
    state: u32,
    /// Chosen with the state, except at the very start.
    action: Option<usize>,
    steps_left: u32,
    /// Between rounds, the states that have traces, with those traces.
    eligible: Vec<(u32, [f32; 4])>,
    #[serde(skip)]
    traces: Vec<Trace>,
    #[serde(skip)]
    listed: Vec<u32>,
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
            listed: Vec::new(),
        }
    }

    fn learn(&self, state: &mut State, world: &impl MoveWorld, values: &mut Values, td: &Td, quota: Work) -> Work {
        state.traces.resize(world.states(), Trace::default());
        state.listed.resize(world.states() + 1, 0);
        for (&(eligible, undecayed), slot) in state.eligible.iter().zip(&mut state.listed) {
            (*slot, state.traces[eligible as usize]) =
                (eligible, Trace { undecayed: undecayed.into(), sum_then: 0.0, is_listed: true });
        }
        td.instructions.run(
            #[inline(always)]
            // The copy for worlds without slip has no test for it between a choice and its move.
            || {
                if world.is_deterministic() {
                    self.play::<false>(state, world, values, *td, quota)
                } else {
                    self.play::<true>(state, world, values, *td, quota)
                }
            },
        )
    }
}

impl SarsaLambda {
    #[inline(always)]
    fn play<const SLIPS: bool>(
        &self,
        state: &mut State,
        world: &impl MoveWorld,
        values: &mut Values,
        td: Td,
        quota: Work,
    ) -> Work {
        let (states, step, policy) = (world.states(), world.stepper(), EpsilonGreedy::new(td.epsilon));
        let mut table = Lazy {
            q: &mut values.q[..states],
            traces: &mut state.traces[..states],
            changed: &mut values.changed.flags()[..states],
            listed: &mut state.listed,
            eligible: state.eligible.len(),
            sum: 0.0,
            decay: 1.0,
            growth: 1.0,
        };
        let (decay_a_step, growth_a_step) = (f64::from(td.gamma * td.lambda), 1.0 / (td.gamma * td.lambda));
        let (mut here, mut steps_left, mut done) = (state.state, state.steps_left, Work::default());
        let mut action = state.action.unwrap_or_else(|| policy.choose(table.row(here), values.noise.rng.next_u32()));
        // Each step waits for the state that the last one led to. Without slip, a move's label is that state,
        // which can be fetched while the move is being chosen. With slip it is the move itself.
        let labels =
            |state: u32| if SLIPS { [0, 1, 2, 3] } else { [0, 1, 2, 3].map(|action| step(state, action, u32::MAX)) };
        let mut label = labels(here)[action];
        while !done.reaches(quota) {
            let (fresh, rng) = values.noise.fresh(quota.steps - done.steps);
            let mut noises = fresh.iter();
            for &noise in &mut noises {
                let value = table.visit(here, action & 3, td.traces);
                here = if SLIPS { step(here, label as usize, scramble(noise)) } else { label };
                steps_left -= 1;
                let mut next_value = 0.0;
                if (here as usize) < states {
                    Chosen { action, value: next_value, label } =
                        policy.choose_labelled(table.row(here), labels(here), noise);
                }
                table.sum += f64::from(td.gamma * next_value - (1.0 + value)) * (f64::from(td.alpha) * table.decay);
                (table.decay, table.growth) = (table.decay * decay_a_step, table.growth * growth_a_step);
                if here as usize >= states || steps_left == 0 {
                    table.decay = 0.0;
                    table.catch_up();
                    (here, steps_left) = (world.start(rng), self.step_cap);
                    action = policy.choose(table.row(here), rng.next_u32());
                    label = labels(here)[action];
                    done.episodes += 1;
                    if done.episodes == quota.episodes {
                        break;
                    }
                } else if table.decay < LEAST_DECAY {
                    table.catch_up();
                }
            }
            let spent = fresh.len() - noises.len();
            values.noise.spend(spent);
            done.steps += spent as u64;
        }
        table.catch_up();
        let with_traces = |&eligible: &u32| (eligible, table.traces[eligible as usize].undecayed.to_array());
        state.eligible.clear();
        state.eligible.extend(table.listed[..table.eligible].iter().map(with_traces));
        (state.state, state.action, state.steps_left) = (here, Some(action), steps_left);
        done
    }
}
