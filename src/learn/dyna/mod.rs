//! `dyna`: learns a model of where moves lead, and plans in it (after Sutton, 1991).
//!
//! Values that are learned from single moves are noisy, and one state with the wrong move blocks a corridor
//! for all behind it. Counting outcomes instead keeps the noise local, and needs no value from anywhere else.
//! So each worker has a region of the states, and a round is:
//!
//! 1. **Try.** Every legal move of every state is made, as an episode of one step, and its outcomes are counted.
//! 2. **Plan.** Values spread from the goals in a wave, by the Bellman equation of the counted model,
//!    V(s) = minₐ 1 + Σ P(s′ | s, a) V(s′). Workers exchange border values until the wave has died down.
//! 3. **Choose.** Each state takes the move with the lowest expected value.
//!
//! Training has converged when doubling the tries has changed the moves by next to nothing.
//! It assumes that every move can be undone, as in a maze.

mod model;
mod plan;
#[cfg(test)]
mod tests;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::partition::Partition;
use super::{COVERAGE, Instructions};
use crate::Result;
use crate::engine::{PeerLearner, Rng, Round, Verdict, Weights, wire};
use crate::env::MoveWorld;
use model::{Model, TRIES};
use plan::{Plan, Regret};

/// The moves have settled if those that changed lost less than this many steps a state, on average. Most of that
/// is noise between moves that are equally good, so the true loss is smaller.
const SETTLED_MEAN_REGRET: f64 = 0.03;
/// And if none lost this many. A move that turns round in a corridor loses two.
const SETTLED_WORST_REGRET: f64 = 1.5;

/// Its model has the tensors `action`, with 255 where no goal is known to be in reach, and `expected_steps`.
pub struct Dyna<W> {
    partition: Partition<W>,
    instructions: Instructions,
}

impl<W: MoveWorld> Dyna<W> {
    /// `regions` gives each state's worker. Every worker must have a state.
    pub fn new(world: &W, regions: &[u32], instructions: Instructions) -> Self {
        Self { partition: Partition::new(world, regions), instructions }
    }

    /// The steps in which every worker can make one *pass*, in which it tries all its moves 32 times.
    pub fn steps_in_a_pass(&self) -> u64 {
        let moves =
            |world: &W| (0..world.states() as u32).map(|state| u64::from(world.legal(state).count_ones())).sum();
        TRIES as u64 * self.partition.regions.iter().map(|region| moves(&region.world)).max().unwrap_or(0u64)
    }
}

/// How far learning has come, over all regions.
#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    /// The share of states that have a move.
    coverage: f64,
    /// The passes that every worker had made at the last test of convergence.
    passes_tested: u64,
    has_converged: bool,
}

/// A region's model and values.
#[derive(Serialize, Deserialize)]
pub struct Worker {
    index: usize,
    model: Model,
    plan: Plan,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Report {
    passes: u64,
    states_with_a_move: u64,
    regret: Regret,
}

impl<W: MoveWorld> PeerLearner for Dyna<W> {
    type Shared = Progress;
    type Worker = Worker;

    fn shared(&self) -> Progress {
        Progress::default()
    }

    fn worker(&self, index: usize, rng: Rng) -> Worker {
        let region = &self.partition.regions[index];
        Worker { index, model: Model::new(&region.world, rng), plan: Plan::new(region) }
    }

    fn round(&self, progress: &mut Progress, round: &mut Round<Worker>) -> Result<Verdict> {
        let regions = &self.partition.regions;
        round.learn(|Worker { index, model, plan }, quota| {
            let done = model.try_moves(&regions[*index].world, quota, self.instructions)?;
            plan.begin(&regions[*index], model);
            Ok(done)
        })?;

        // A first plan only counts the moves to a goal. That is quick, and a good guess at the values.
        let is_first_plan = progress.coverage == 0.0;
        loop {
            round.each(|Worker { model, plan, .. }| {
                plan.spread(model, is_first_plan);
                Ok(())
            })?;
            round.exchange(
                |Worker { index, plan, .. }, outbox| {
                    if plan.send_border(&regions[*index], outbox) {
                        outbox.to_all().push(1);
                    }
                },
                |worker, inbox| worker.plan.receive_border(inbox),
            )?;
            if round.announcements().iter().all(|has_sent| has_sent.is_empty()) {
                break;
            }
        }

        let reports = round.share(|Worker { model, plan, .. }, bytes| {
            let (states_with_a_move, regret) = plan.choose_moves(model, self.instructions);
            wire::put(bytes, Report { passes: model.passes, states_with_a_move, regret });
        })?;
        if progress.note(&Vec::from_iter(reports.into_iter().flat_map(wire::records)), self.partition.states()) {
            round.each(|worker| {
                worker.plan.mark_tested();
                Ok(())
            })?;
        }
        Ok(if progress.has_converged { Verdict::Converged } else { Verdict::Learning })
    }

    fn private_weights(&self, worker: &Worker, part: &mut Vec<u8>) {
        worker.plan.values().iter().for_each(|&value| wire::put(part, value as f32));
        self.private_policy(worker, part);
    }

    fn weights(&self, progress: &Progress, private: &[&[u8]]) -> Weights {
        let halves = private.iter().zip(&self.partition.regions);
        let (values, moves): (Vec<_>, Vec<_>) =
            halves.map(|(part, region)| part.split_at(size_of::<f32>() * region.members.len())).unzip();
        let values: Vec<f32> = self.partition.assemble(&values);
        self.policy(progress, &moves).with("expected_steps", &[values.len()], &values)
    }

    fn private_policy(&self, worker: &Worker, part: &mut Vec<u8>) {
        part.extend_from_slice(&worker.plan.moves);
    }

    fn policy(&self, _progress: &Progress, private: &[&[u8]]) -> Weights {
        self.partition.policy(private)
    }

    fn diagnostics(&self, progress: &Progress) -> Vec<(&'static str, f64)> {
        vec![(COVERAGE, progress.coverage)]
    }
}

impl Progress {
    /// Says whether convergence was tested.
    fn note(&mut self, reports: &[Report], states: usize) -> bool {
        self.coverage = reports.iter().map(|report| report.states_with_a_move).sum::<u64>() as f64 / states as f64;
        let passes = reports.iter().map(|report| report.passes).min().unwrap_or(0);
        if passes < (2 * self.passes_tested).max(1) {
            return false;
        }
        let mut regret = Regret::default();
        reports.iter().for_each(|report| regret.add(report.regret));
        let has_settled = regret.total / (states as f64) < SETTLED_MEAN_REGRET && regret.worst < SETTLED_WORST_REGRET;
        self.has_converged = has_settled && self.passes_tested > 0 && self.coverage == 1.0;
        self.passes_tested = passes;
        true
    }
}
