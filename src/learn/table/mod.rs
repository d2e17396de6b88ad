//! Tabular Q-learning and SARSA(λ) for any rewards and any number of actions.
//!
//! The step size of an action value falls with its visits. Workers send the entries that they
//! changed, and the master moves each as far as their updates would have, made one after another.

mod merge;
pub(crate) mod settling;
#[cfg(test)]
mod tests;

use bytemuck::{Pod, Zeroable};
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::rows::merge_rows;
use super::td::diverged;
use super::{Td, Traces};
use crate::engine::wire::{self, packed};
use crate::engine::{Learner, Rng, Verdict, Weights, Work};
use crate::env::{Actor, Batched, Sight, Step, any_of};
use crate::{Error, Result};
use merge::{Changed, InTurn};
pub use settling::UntilSettled;

/// The step size has halved after this many visits.
const HALVING_VISITS: f32 = 200.0;
/// Smaller traces are dropped, and so are the oldest beyond the most.
const LEAST_TRACE: f32 = 0.01;
const MOST_TRACES: usize = 256;

/// Which value of the next state an update aims at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    /// The best action's: Q-learning, which uses no traces.
    Best,
    /// That of the action taken next: SARSA(λ).
    Taken,
}

/// A learner for an environment whose observation is one number: its state, from 0.
/// The model has the tensor `q`, with a row for each state.
pub struct Table<E> {
    /// The problem.
    pub environment: E,
    /// The number of its states.
    pub states: usize,
    /// Q-learning or SARSA(λ).
    pub target: Target,
    /// The parameters.
    pub td: Td,
}

#[doc(hidden)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    value: f32,
    visits: u32,
}

impl Entry {
    fn step_size(self, alpha: f32) -> f32 {
        alpha / (1.0 + self.visits as f32 / HALVING_VISITS)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Change {
    place: u32,
    entry: Entry,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Master(#[serde(with = "packed")] Vec<Entry>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Lane {
    /// SARSA chooses an action when it learns from the one before.
    next_action: Option<usize>,
    traces: Vec<(usize, f32)>,
}

#[derive(Serialize, Deserialize)]
struct Memory {
    #[serde(skip)]
    q: Vec<Entry>,
    #[serde(skip)]
    changed: Changed,
    lanes: Vec<Lane>,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Worker<L> {
    rng: Rng,
    episodes: L,
    memory: Memory,
}

struct Playing<'a> {
    memory: &'a mut Memory,
    target: Target,
    td: &'a Td,
}

fn first_place(sight: &Sight) -> usize {
    sight.observation[0] as usize * sight.legal.len()
}

impl Playing<'_> {
    /// A random legal action with chance `epsilon`, or else a random one of the best.
    fn choose(&self, sight: &Sight, epsilon: f32, rng: &mut Rng) -> usize {
        let (row, legal) = (&self.memory.q[first_place(sight)..], sight.legal_actions());
        let best = legal.clone().map(|action| row[action].value).fold(f32::MIN, f32::max);
        let explores = rng.random::<f32>() < epsilon;
        let choices = legal.filter(|&action| explores || row[action].value >= best);
        any_of(choices, rng).unwrap_or(0)
    }
}

impl Actor for Playing<'_> {
    fn act(&mut self, lane: usize, sight: &Sight, _expert: Option<usize>, rng: &mut Rng) -> usize {
        self.memory.lanes[lane].next_action.take().unwrap_or_else(|| self.choose(sight, self.td.epsilon, rng))
    }

    fn observe(&mut self, lane: usize, &Step { from, action, transition, to }: &Step, rng: &mut Rng) {
        let (td, is_sarsa, place) = (self.td, self.target == Target::Taken, first_place(from) + action);
        let next = (!transition.has_ended).then(|| self.choose(to, if is_sarsa { td.epsilon } else { 0.0 }, rng));
        let Memory { q, changed, lanes } = &mut *self.memory;
        let next_value = next.map_or(0.0, |action| q[first_place(to) + action].value);
        let (error, lane) = (transition.reward + td.gamma * next_value - q[place].value, &mut lanes[lane]);
        match lane.traces.iter_mut().find(|(other, _)| *other == place) {
            Some((_, trace)) => *trace = if td.traces == Traces::Replacing { 1.0 } else { *trace + 1.0 },
            None => lane.traces.push((place, 1.0)),
        }
        let carries_on = is_sarsa && next.is_some() && !transition.is_cut_off;
        let decay = if carries_on { td.gamma * td.lambda } else { 0.0 };
        lane.traces.drain(..lane.traces.len().saturating_sub(MOST_TRACES));
        lane.traces.retain_mut(|(place, trace)| {
            let entry = &mut q[*place];
            entry.value += entry.step_size(td.alpha) * error * *trace;
            changed.add(*place);
            *trace *= decay;
            *trace >= LEAST_TRACE
        });
        q[place].visits = q[place].visits.saturating_add(1);
        lane.next_action = next.filter(|_| carries_on);
    }

    fn restart(&mut self) {
        self.memory.lanes.fill(Lane::default());
    }
}

fn set_entries(q: &mut [Entry], update: &[u8]) {
    wire::records(update).for_each(|change: Change| q[change.place as usize] = change.entry);
}

impl<E> Table<E> {
    /// Writes the entries that `deltas` change in `q`, unless one has diverged.
    fn write_update(&self, q: &[Entry], deltas: &[&[u8]], update: &mut Vec<u8>) -> Result<()> {
        merge_rows(&mut InTurn { before: q, alpha: self.td.alpha, update }, q.len(), deltas);
        let is_sound = wire::records(update).all(|change: Change| change.entry.value.is_finite());
        if is_sound { Ok(()) } else { Err(diverged(self.td.alpha)) }
    }
}

impl<E: Batched> Learner for Table<E> {
    type Master = Master;
    type Worker = Worker<E::Lanes>;

    fn master(&self) -> Master {
        Master(vec![Entry::default(); self.states * self.environment.sizes().1])
    }

    fn worker(&self, _index: usize, mut rng: Rng) -> Self::Worker {
        let (q, lanes) = (self.master().0, vec![Lane::default(); self.environment.lanes()]);
        Worker {
            episodes: self.environment.open(&mut rng),
            rng,
            memory: Memory { changed: Changed::new(q.len()), q, lanes },
        }
    }

    fn learn(&self, Worker { rng, episodes, memory }: &mut Self::Worker, quota: Work) -> Result<Work> {
        self.environment.play(episodes, &mut Playing { memory, target: self.target, td: &self.td }, quota, rng)
    }

    fn delta(&self, worker: &mut Self::Worker, delta: &mut Vec<u8>) {
        let Memory { q, changed, .. } = &mut worker.memory;
        changed.drain(|place| wire::put(delta, Change { place, entry: q[place as usize] }));
    }

    fn merge(&self, Master(q): &mut Master, deltas: &[&[u8]], update: &mut Vec<u8>) -> Result<Verdict> {
        self.write_update(q, deltas, update)?;
        set_entries(q, update);
        Ok(Verdict::Learning)
    }

    fn apply(&self, worker: &mut Self::Worker, update: &[u8]) {
        set_entries(&mut worker.memory.q, update);
    }

    fn weights(&self, Master(q): &Master, _private: &[&[u8]]) -> Weights {
        let values: Vec<f32> = q.iter().map(|entry| entry.value).collect();
        Weights::default().with("q", &[self.states, self.environment.sizes().1], &values)
    }

    fn reattach(&self, worker: &mut Self::Worker, Master(q): &Master) {
        worker.memory.q = q.clone();
        worker.memory.changed = Changed::new(q.len());
    }
}

/// The policy of a [`Table`]: the first legal action with the largest value.
pub struct Greedy(Vec<f32>);

impl Greedy {
    /// Refuses a model of another shape.
    pub fn new(model: &Weights, states: usize, actions: usize) -> Result<Self> {
        if model.shape("q") != Some(&[states, actions]) {
            return Err(Error::input("this policy's table fits only a problem of the size that it was trained on"));
        }
        model.values("q").map(Self)
    }

    /// The action.
    pub fn choose(&self, sight: &Sight) -> usize {
        super::deep::argmax(&self.0[first_place(sight)..], &sight.legal)
    }
}
