//! The settings of every deep learner, and its recipe.

use super::td::{ALPHA, EPSILON, GAMMA};
use crate::Result;
use crate::engine::Work;
use crate::env::{Batched, Spaces};
use crate::learn::deep::{
    Agent, ContinuousSac, Deep, Dqn, Learners, Mlp, OnPolicy, Sac, Sampling, Scaling, Schedule, Settings,
};
use crate::run::Config;
use crate::run::keys::{EPISODES, INIT, Key, ROUNDS, SEED, STEPS, TIME_LIMIT};
use crate::run::migrate;
use crate::run::problem::{Recipe, build};
use crate::run::setting::choices;

pub(super) const HIDDEN: Key = Key::new("hidden", "N,N", "Widths of a deep network's hidden layers");
pub(super) const BATCH: Key = Key::new("batch", "N", "Transitions in a batch or a rollout, over all workers");
pub(super) const ALPHA_SCHEDULE: Key =
    Key::new("alpha-schedule", "KIND", "How the step size falls over --steps: constant, linear or cosine");
pub(super) const ALPHA_WARMUP: Key = Key::new("alpha-warmup", "N", "Steps over which the step size rises from 0");
pub(super) const MAX_GRAD_NORM: Key =
    Key::new("max-grad-norm", "X", "Shorten a network's gradient to this length; 0 never does");
pub(super) const LEARNERS: Key =
    Key::new("learners", "WHO", "Which workers compute gradients: one or all [default: all for a large network]");
pub(super) const CENTER: Key =
    Key::new("center", "X,X", "Taken from a network's inputs; one for all, or one each [default: their running mean]");
pub(super) const SCALE: Key =
    Key::new("scale", "X,X", "Then divides them; 1 leaves them as they are [default: their running deviation]");
pub(super) const SCALE_REWARDS: Key =
    Key::new("scale-rewards", "BOOL", "Whether a network learns from rewards in units that are measured as it goes");
pub(super) const EPOCHS: Key = Key::new("epochs", "N", "PPO's passes over a rollout");
pub(super) const MINIBATCHES: Key = Key::new("minibatches", "N", "PPO's steps in each pass");
pub(super) const CLIP: Key = Key::new("clip", "X", "How far PPO lets a probability ratio move from 1");
pub(super) const TARGET_KL: Key =
    Key::new("target-kl", "X", "PPO leaves a rollout once a pass has moved the policy this far; 0 never does");
pub(super) const ENTROPY: Key = Key::new("entropy", "W", "Weight of the entropy bonus in PPO and A2C");
pub(super) const GAE_LAMBDA: Key = Key::new("gae-lambda", "L", "λ of their generalised advantage");
pub(super) const INITIAL_STD: Key =
    Key::new("initial-std", "S", "Their first deviation in a Box, whose range counts as -1 to 1");
pub(super) const BUFFER: Key = Key::new("buffer", "N", "Transitions in the replay buffer, over all workers");
pub(super) const LEARNING_STARTS: Key =
    Key::new("learning-starts", "N", "Random steps before the first update from it");
pub(super) const UPDATE_EVERY: Key = Key::new("update-every", "N", "Steps between updates from it, over all workers");
pub(super) const GRADIENT_STEPS: Key = Key::new("gradient-steps", "N", "Batches in each update");
pub(super) const N_STEP: Key =
    Key::new("n-step", "N", "Rewards that a target adds up before it takes a network's value");
pub(super) const TAU: Key = Key::new("tau", "T", "How far the target networks follow after each batch");
pub(super) const MAX_REPEAT: Key = Key::new("max-repeat", "N", "The most steps for which a random action is held");
pub(super) const EXPLORING_STEPS: Key =
    Key::new("exploring-steps", "N", "Steps over which DQN's chance of a random action falls from 1 to --epsilon");
pub(super) const TEMPERATURE: Key = Key::new("temperature", "T", "SAC's first temperature");
pub(super) const TARGET_ENTROPY: Key = Key::new(
    "target-entropy",
    "H",
    "What it is tuned towards: a share of the largest entropy, or in a Box nats a number [default: 0.3, or -1]",
);

/// A problem's own keys, and then those of the deep learners.
macro_rules! with_keys {
    ($($key:expr),* $(,)?) => {{
        use $crate::run::problems::networks::*;
        &[
            $($key,)* $crate::run::keys::INIT, HIDDEN, BATCH, ALPHA_SCHEDULE, ALPHA_WARMUP, MAX_GRAD_NORM, LEARNERS, CENTER, SCALE,
            SCALE_REWARDS, EPOCHS, MINIBATCHES, CLIP, TARGET_KL, ENTROPY, GAE_LAMBDA, INITIAL_STD, BUFFER,
            LEARNING_STARTS, UPDATE_EVERY, GRADIENT_STEPS, N_STEP, TAU, MAX_REPEAT, EXPLORING_STEPS, TEMPERATURE,
            TARGET_ENTROPY,
        ]
    }};
}
pub(super) use with_keys;

choices!(Schedule, Learners);

const COUNT: std::ops::RangeInclusive<u64> = 1..=1 << 32;
const STEP_COUNT: std::ops::RangeInclusive<u64> = 0..=i64::MAX as u64;
const NOT_NEGATIVE: std::ops::RangeInclusive<f32> = 0.0..=f32::MAX;
/// A round of an off-policy learner has at least this many steps, so that little of its time goes on beginning and ending.
const LEAST_ROUND: u64 = 256;
/// By then every lane has had hundreds of random steps, which is what a reward far from the start may need.
const LONGEST_WARM_UP: u64 = 10_000;
const MAX_WEIGHTS: usize = 1 << 29;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Family {
    Ppo,
    A2c,
    Dqn,
    Sac(Sampling),
}

impl Family {
    fn is_off_policy(self) -> bool {
        matches!(self, Self::Dqn | Self::Sac(_))
    }
}

/// A deep learner with its defaults.
pub(super) struct Choice {
    pub algo: String,
    pub family: Family,
    pub defaults: Settings,
    pub default_steps: u64,
    pub workers: usize,
    /// Whether `learning_starts` is by default a share of the run's steps.
    pub warms_up: bool,
    /// Each worker's, in a run of that format with the same config.
    pub lanes_in_format_1: usize,
}

/// The hidden layers, which by default are those of the policy to start from.
pub(super) fn read_hidden(config: &mut Config, default: &[usize]) -> Result<Vec<usize>> {
    let initial = config.initial_policy().and_then(|policy| Mlp::import("", policy).ok());
    let default = initial.as_ref().map_or(default, Mlp::hidden);
    let hidden = config.get_or(&HIDDEN, Vec::from_iter(default.iter().map(|&width| width as u64)))?;
    if hidden.len() > 16 || !hidden.iter().all(|width| (1..=4096).contains(width)) {
        return Err(config.fault(&HIDDEN, "give up to 16 widths from 1 to 4096"));
    }
    Ok(hidden.into_iter().map(|width| width as usize).collect())
}

/// The fixed scaling of this many inputs, if one is given.
pub(super) fn read_scaling(config: &mut Config, inputs: usize) -> Result<Option<Scaling>> {
    let (center, scale) = (config.get::<Vec<f32>>(&CENTER)?, config.get::<Vec<f32>>(&SCALE)?);
    if center.is_none() && scale.is_none() {
        return Ok(None);
    }
    let for_each_input = |key, values: Vec<f32>, least| {
        if ![1, inputs].contains(&values.len()) || !values.iter().all(|value| (least..=f32::MAX).contains(value)) {
            return Err(config.fault(key, format!("expected 1 or {inputs} numbers, and a scale above 0")));
        }
        Ok(values.into_iter().cycle().take(inputs).collect())
    };
    Ok(Some(Scaling {
        center: for_each_input(&CENTER, center.unwrap_or(vec![0.0]), f32::MIN)?,
        scale: for_each_input(&SCALE, scale.unwrap_or(vec![1.0]), f32::MIN_POSITIVE)?,
    }))
}

/// The steps that the run will make, unless something else ends it.
fn read_horizon(config: &mut Config, default_steps: u64) -> Result<Option<u64>> {
    let has_other_end = config.given_keys().any(|key| key.is_among(&[EPISODES, ROUNDS, TIME_LIMIT]));
    Ok(config.get(&STEPS)?.or((!has_other_end).then_some(default_steps)))
}

fn read(config: &mut Config, choice: &Choice, environment: &impl Batched) -> Result<Settings> {
    let defaults = &choice.defaults;
    let mut settings = Settings {
        hidden: read_hidden(config, &defaults.hidden)?,
        alpha: config.within_or(&ALPHA, NOT_NEGATIVE, defaults.alpha)?,
        schedule: config.get_or(&ALPHA_SCHEDULE, defaults.schedule)?,
        horizon: read_horizon(config, choice.default_steps)?,
        alpha_warmup: config.within_or(&ALPHA_WARMUP, STEP_COUNT, defaults.alpha_warmup)?,
        max_grad_norm: config.within_or(&MAX_GRAD_NORM, NOT_NEGATIVE, defaults.max_grad_norm)?,
        gamma: config.within_or(&GAMMA, 0.0..=1.0, defaults.gamma)?,
        batch: config.within_or(&BATCH, 1..=1 << 20, defaults.batch as u64)? as usize,
        learners: config.get(&LEARNERS)?,
        scaling: read_scaling(config, environment.sizes().0)?.or(defaults.scaling.clone()),
        scales_rewards: config.get_or(&SCALE_REWARDS, defaults.scales_rewards)?,
        ..defaults.clone()
    };
    if choice.family.is_off_policy() {
        if choice.warms_up {
            settings.learning_starts = (settings.horizon.unwrap_or(choice.default_steps) / 15).min(LONGEST_WARM_UP);
        }
        read_off_policy(config, choice.family, &mut settings)?;
    } else {
        read_on_policy(config, choice.family, environment.actions().options() == 0, &mut settings)?;
    }
    Ok(settings)
}

fn read_on_policy(config: &mut Config, family: Family, is_box: bool, settings: &mut Settings) -> Result<()> {
    if family == Family::Ppo {
        settings.epochs = config.within_or(&EPOCHS, 1..=1000, settings.epochs as u64)? as usize;
        settings.minibatches = config.within_or(&MINIBATCHES, 1..=1 << 20, settings.minibatches as u64)? as usize;
        settings.clip = config.within_or(&CLIP, NOT_NEGATIVE, settings.clip)?;
        settings.target_kl = config.within_or(&TARGET_KL, NOT_NEGATIVE, settings.target_kl)?;
    }
    settings.entropy = config.within_or(&ENTROPY, NOT_NEGATIVE, settings.entropy)?;
    settings.gae_lambda = config.within_or(&GAE_LAMBDA, 0.0..=1.0, settings.gae_lambda)?;
    if is_box {
        settings.initial_std = config.within_or(&INITIAL_STD, 1e-4..=1e4, settings.initial_std)?;
    }
    Ok(())
}

fn read_off_policy(config: &mut Config, family: Family, settings: &mut Settings) -> Result<()> {
    settings.capacity = config.within_or(&BUFFER, COUNT, settings.capacity as u64)? as usize;
    settings.learning_starts = config.within_or(&LEARNING_STARTS, STEP_COUNT, settings.learning_starts)?;
    settings.update_every = config.within_or(&UPDATE_EVERY, COUNT, settings.update_every)?;
    settings.gradient_steps = config.within_or(&GRADIENT_STEPS, 1..=1 << 16, settings.gradient_steps)?;
    settings.n_step = config.within_or(&N_STEP, 1..=1000, settings.n_step as u64)? as usize;
    settings.tau = config.within_or(&TAU, 0.0..=1.0, settings.tau)?;
    settings.max_repeat = config.within_or(&MAX_REPEAT, 1..=1 << 20, settings.max_repeat.into())? as u32;
    if family == Family::Dqn {
        // A policy that is already trained has no need to begin at random.
        let exploring_steps = if config.initial_policy().is_some() { 0 } else { settings.exploring_steps };
        settings.exploring_steps = config.within_or(&EXPLORING_STEPS, STEP_COUNT, exploring_steps)?;
        settings.epsilon = config.within_or(&EPSILON, 0.0..=1.0, settings.epsilon)?;
    } else {
        settings.temperature = config.within_or(&TEMPERATURE, 1e-9..=1e9, settings.temperature)?;
        settings.target_entropy = config.within(&TARGET_ENTROPY, -100.0..=1.0)?;
    }
    Ok(())
}

/// The caller has checked that the learner can take the environment's actions.
pub(super) fn recipe<'e, M: Batched + 'e>(environment: M, choice: Choice, config: &mut Config) -> Result<Recipe<'e>> {
    let settings = read(config, &choice, &environment)?;
    let seed = config.get_or(&SEED, 0)?;
    check_size(config, &settings.hidden, &environment)?;
    match choice.family {
        Family::Ppo => finish(Deep::new(environment, settings, seed, OnPolicy::ppo), choice, config),
        Family::A2c => finish(Deep::new(environment, settings, seed, OnPolicy::a2c), choice, config),
        Family::Dqn => finish(Deep::new(environment, settings, seed, Dqn::new), choice, config),
        Family::Sac(_) if environment.actions().is_bounded_box() => {
            finish(Deep::new(environment, settings, seed, ContinuousSac::new), choice, config)
        }
        Family::Sac(sampling) => finish(Deep::new(environment, settings, seed, Sac::with(sampling)), choice, config),
    }
}

/// Refuses a network that is too large to build, or gives about the number of its weights.
pub(super) fn check_size(config: &Config, hidden: &[usize], environment: &impl Batched) -> Result<usize> {
    let actions = environment.actions();
    let widths = [&[environment.sizes().0], hidden, &[actions.options().max(2 * actions.width())]].concat();
    let weights = widths.windows(2).map(|pair| (pair[0] + 1) * pair[1]).sum();
    if weights > MAX_WEIGHTS {
        return Err(
            config.fault(&HIDDEN, format!("the network would have more than the limit of {MAX_WEIGHTS} weights"))
        );
    }
    Ok(weights)
}

fn finish<'e, M: Batched + 'e, A: Agent>(
    mut learner: Deep<M, A>,
    Choice { algo, workers, default_steps, lanes_in_format_1, .. }: Choice,
    config: &mut Config,
) -> Result<Recipe<'e>> {
    if let Some(policy) = config.take_initial_policy() {
        learner = learner.starting_from(&policy).map_err(|cause| config.fault(&INIT, cause))?;
    }
    // Recorded, because the form of the checkpoint follows from it.
    config.record(&LEARNERS, learner.learners());
    let settings = learner.settings();
    let first_update =
        if A::IS_OFF_POLICY { settings.learning_starts + settings.update_every } else { settings.batch as u64 };
    if let Some(steps) = settings.horizon.filter(|&steps| steps < first_update) {
        config.note(format!("the run has {steps} steps, and its first update comes after {first_update}"));
    }
    let share = learner.share_of_steps(workers);
    let interval = if A::IS_OFF_POLICY { LEAST_ROUND.div_ceil(workers as u64).next_multiple_of(share) } else { share };
    Ok(Recipe {
        bytes_per_worker: bytes_per_worker(&learner, workers),
        logs_diagnostics: true,
        upgrade: migrate::networks(&learner, Some(lanes_in_format_1)),
        ..Recipe::new(algo, workers, Work::steps(interval), Work::steps(default_steps), build(learner))
    })
}

/// The memory that a worker needs, on average.
fn bytes_per_worker<M, A: Agent>(learner: &Deep<M, A>, workers: usize) -> usize {
    let (settings, Spaces { inputs, actions }) = (learner.settings(), learner.spaces());
    let stored = settings.capacity.min(settings.horizon.unwrap_or(u64::MAX) as usize);
    let transitions = 3 * settings.batch + if A::IS_OFF_POLICY { stored } else { 0 };
    let bytes_of_transition = 8 * inputs + 2 * actions.options() + 4 * actions.width() + 24;
    // Up to three networks, each with a gradient and Adam's two moments, and their copies.
    let bytes_of_networks = 64 * learner.initial_agent().actor().weights.len();
    (transitions * bytes_of_transition).div_ceil(workers) + bytes_of_networks
}
