//! `train gym`: the tabular learners and their defaults.

use super::td;
use crate::Result;
use crate::engine::Work;
use crate::env::Batched;
use crate::learn::table::{Table, Target};
use crate::learn::{Instructions, Td, Traces};
use crate::run::Config;
use crate::run::problem::{Recipe, build};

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
    let learner = Table { environment, states, target, td };
    Ok(Recipe {
        bytes_per_worker: 9 * states * actions,
        ..Recipe::new(algo, workers, Work::steps(1024), Work::steps(1_000_000), build(learner))
    })
}
