//! `train gym`: the tabular learners and their defaults.

use super::td;
use crate::Result;
use crate::engine::Work;
use crate::env::Batched;
use crate::learn::table::{Table, Target, UntilSettled};
use crate::learn::{Instructions, Td, Traces};
use crate::run::problem::{Recipe, build};
use crate::run::{Config, migrate};

/// The default budget is this many steps for each pair of a state and an action, within these bounds.
const STEPS_PER_ENTRY: u64 = 100;
const LEAST_BUDGET: u64 = 1_000_000;
const MOST_BUDGET: u64 = 20_000_000;

/// A value travels back only along one worker's own steps in a round, and from worker to worker between
/// rounds. So the more workers share the steps, the fewer a round may have in all: 2,048 with two
/// workers, and 256 with sixteen. Each still steps all its lanes once.
fn interval(workers: usize, lanes: usize) -> Work {
    Work::steps((4096 / (workers * workers)).min(1024).max(lanes) as u64)
}

/// `environment` shows each of its `states` as a number.
pub(super) fn recipe<'e>(
    environment: impl Batched + 'e,
    states: usize,
    target: Target,
    config: &mut Config,
    workers: usize,
) -> Result<Recipe<'e>> {
    let defaults = Td {
        alpha: 0.5,
        gamma: 0.99,
        lambda: 0.5,
        epsilon: 0.3,
        traces: Traces::Replacing,
        instructions: Instructions::Detected,
    };
    let (algo, td) = match target {
        Target::Taken => ("sarsa", td::read_with_traces(config, Td { epsilon: 0.05, ..defaults })?),
        Target::Best => ("q-learning", td::read(config, defaults)?),
    };
    let (_, actions) = environment.sizes();
    let entries = states * actions;
    let interval = interval(workers, environment.lanes());
    let budget = Work::steps((STEPS_PER_ENTRY * entries as u64).clamp(LEAST_BUDGET, MOST_BUDGET));
    let learner = UntilSettled(Table { environment, states, target, td });
    Ok(Recipe {
        bytes_per_worker: 9 * entries,
        upgrade: Some(Box::new(migrate::gym_table)),
        ..Recipe::new(algo, workers, interval, budget, build(learner))
    })
}
