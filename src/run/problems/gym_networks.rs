//! `train gym`: the deep learners' defaults. Each learner has one set of them for all environments.

use super::networks::{self, Choice, Family};
use super::td::ALPHA;
use super::vm_learners::NOISE;
use crate::Result;
use crate::engine::Work;
use crate::env::Batched;
use crate::learn::deep::{EvolutionSettings, Evolving, Schedule, Settings};
use crate::run::Config;
use crate::run::keys::{INIT, Key, SEED};
use crate::run::problem::{Recipe, build};

pub(super) const POPULATION: Key = Key::new("population", "N", "Pairs of episodes in a generation of evolution");

/// The default replay buffer is cut down to this size, for observations as large as images.
const BUFFER_BYTES: usize = 4 << 30;
/// The steps in a round of `evolution`, over all workers. A generation ends after the round that completes it.
const EVOLUTION_ROUND: u64 = 1024;

pub(super) fn choice(algo: String, family: Family, workers: usize, environment: &impl Batched) -> Choice {
    // Each transition holds two observations.
    let capacity = (BUFFER_BYTES / (2 * size_of::<f32>() * environment.sizes().0)).clamp(10_000, 1_000_000);
    let common =
        Settings { hidden: vec![64, 64], alpha: 1e-3, schedule: Schedule::Linear, gamma: 0.99, ..Settings::default() };
    let on_policy = Settings { max_grad_norm: 0.5, entropy: 0.003, ..common.clone() };
    let off_policy =
        Settings { batch: 128, capacity, update_every: 1, n_step: 3, max_repeat: 50, max_grad_norm: 10.0, ..common };
    // Beyond 64 workers a rollout grows, so that each lane still has the steps that its advantages look ahead.
    let widening = workers.div_ceil(64);
    let (defaults, default_steps) = match family {
        Family::Ppo => {
            (Settings { batch: 2048 * widening, epochs: 10, minibatches: 8 * widening, ..on_policy }, 1_000_000)
        }
        Family::A2c => (Settings { batch: 256 * widening, alpha: 2e-3, ..on_policy }, 1_000_000),
        Family::Dqn => (Settings { exploring_steps: 20_000, ..off_policy }, 200_000),
        Family::Sac(_) => (Settings { alpha: 2e-3, ..off_policy }, 150_000),
    };
    Choice { algo, family, defaults, default_steps, workers, warms_up: true, lanes_in_format_1: environment.lanes() }
}

pub(super) fn evolution<'e>(environment: impl Batched + 'e, config: &mut Config, workers: usize) -> Result<Recipe<'e>> {
    let (inputs, lanes) = (environment.sizes().0, environment.lanes());
    let settings = EvolutionSettings {
        hidden: networks::read_hidden(config, &[32])?,
        alpha: config.within_or(&ALPHA, 0.0..=f32::MAX, 0.03)?,
        noise: config.within_or(&NOISE, 1e-6..=100.0, 0.1)?,
        // With fewer than the lanes, most trials would be of a generation that is long past.
        population: config.within_or(&POPULATION, 1..=1 << 20, (lanes * workers).max(32) as u64)? as usize,
        scaling: networks::read_scaling(config, inputs)?,
    };
    let weights = networks::check_size(config, &settings.hidden, &environment)?;
    let mut learner = Evolving::new(environment, settings, config.get_or(&SEED, 0)?);
    if let Some(policy) = config.take_initial_policy() {
        learner = learner.starting_from(&policy).map_err(|cause| config.fault(&INIT, cause))?;
    }
    let interval = Work::steps(EVOLUTION_ROUND.div_ceil(workers as u64).next_multiple_of(lanes as u64));
    Ok(Recipe {
        // Each lane has a network of its own.
        bytes_per_worker: size_of::<f32>() * weights * (lanes + 8),
        logs_diagnostics: true,
        ..Recipe::new("evolution", workers, interval, Work::steps(3_000_000), build(learner))
    })
}
