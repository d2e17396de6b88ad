//! `train vms`: the learners and their defaults.

use super::networks::{self, Choice, Family};
use super::td::{ALPHA, EPSILON, GAMMA};
use crate::Result;
use crate::engine::Work;
use crate::env::Mdp;
use crate::env::vms::{Episode, Flat, Heuristic, Reward, Scenario};
use crate::learn::Instructions;
use crate::learn::deep::{self, Sampling, Scaling};
use crate::learn::placement::{self, Evolution};
use crate::run::keys::{Key, SEED};
use crate::run::problem::{Recipe, build, read_workers};
use crate::run::setting::choices;
use crate::run::{Config, migrate};

const ALGO: Key = Key::new(
    "algo",
    "NAME",
    "evolution, hasac, hasac-unscored, hasac-flat-reward, sac, dqn, a2c or ppo [default: evolution]",
);
const ENERGY_WEIGHT: Key = Key::new(
    "energy-weight",
    "W",
    "Per cent of placements that evolution gives for one per cent of energy [default: 0]",
);
pub(super) const NOISE: Key = Key::new("noise", "S", "How far evolution moves each weight in a trial");

pub(super) const KEYS: &[Key] = networks::with_keys![ALGO, ENERGY_WEIGHT, NOISE, ALPHA, GAMMA, EPSILON];

/// The steps of one generation of `evolution`. The workers share them, so it learns alike with any number.
const GENERATION_STEPS: u64 = 1 << 19;
/// A round shorter than this would take less time than its exchange.
const LEAST_INTERVAL: u64 = 1 << 10;

#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::Display, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
enum Algo {
    Evolution,
    Hasac,
    HasacUnscored,
    HasacFlatReward,
    Sac,
    Dqn,
    #[strum(serialize = "a2c")]
    A2c,
    Ppo,
}
choices!(Algo);

pub(super) fn recipe<'s>(scenario: &'s Scenario, config: &mut Config, workers: usize) -> Result<Recipe<'s>> {
    let (algo, workers, seed) =
        (config.get_or(&ALGO, Algo::Evolution)?, read_workers(config, workers)?, config.get_or(&SEED, 0)?);
    let mut from_the_top = Episode::new(scenario, 0..scenario.training_end());
    from_the_top.play(scenario, &mut Heuristic::FirstFit, |_| ());
    if from_the_top.is_cut_off() {
        config.note("first-fit places every training request, so there is little to learn but energy: try fewer hosts");
    }
    if algo == Algo::Evolution {
        let settings = placement::Settings {
            alpha: config.within_or(&ALPHA, 0.0..=f32::MAX, 0.03)?,
            noise: config.within_or(&NOISE, 1e-6..=100.0, 0.1)?,
            energy_weight: config.within_or(&ENERGY_WEIGHT, 0.0..=1e6, 0.0)?,
            instructions: Instructions::Detected,
        };
        // A decision looks at every host's best score.
        let dilution = scenario.hosts().count().div_ceil(200) as u64;
        let interval = Work::steps((GENERATION_STEPS / workers as u64).max(LEAST_INTERVAL));
        let budget = Work::steps(300_000_000 / dilution);
        let learner = build(Evolution::new(scenario, settings, seed));
        return Ok(Recipe {
            upgrade: Some(Box::new(migrate::evolution)),
            ..Recipe::new(algo, workers, interval, budget, learner)
        });
    }

    // The paper's ablation without layers keeps its reward, and so do its rivals.
    let mdp = Flat { scenario, reward: if algo == Algo::HasacFlatReward { Reward::Flat } else { Reward::Adaptive } };
    let (family, default_steps) = match algo {
        Algo::Dqn => (Family::Dqn, 40_000),
        Algo::A2c => (Family::A2c, 400_000),
        Algo::Ppo => (Family::Ppo, 400_000),
        Algo::Sac => (Family::Sac(Sampling::UNIFORM), 40_000),
        Algo::HasacUnscored => (Family::Sac(Sampling { is_scored: false, ..Sampling::LAYERED }), 40_000),
        _ => (Family::Sac(Sampling::LAYERED), 40_000),
    };
    // As in the paper, its observations and rewards are used as they are. Both are near 1 in size.
    let scaling = Some(Scaling::identity(mdp.shape().0));
    let defaults = deep::Settings { scaling, scales_rewards: false, ..deep::Settings::default() };
    let choice = Choice {
        algo: algo.to_string(),
        family,
        defaults,
        default_steps,
        workers,
        warms_up: false,
        lanes_in_format_1: 1,
    };
    // A step of training also runs the networks backwards, on a batch.
    Ok(Recipe { evaluation_steps_per_step: 10, ..networks::recipe(mdp, choice, config)? })
}
