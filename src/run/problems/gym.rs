//! `train gym`.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::gym_tables;
use super::networks::{self, BATCH, BUFFER, HIDDEN, UPDATE_EVERY};
use super::td::{ALPHA, EPSILON, GAMMA, LAMBDA, TRACES};
use crate::Result;
use crate::engine::{Rng, Weights, Work};
use crate::env::gym::{Gym, Observed, Played, Scaling, Setup};
use crate::env::{Batched, Sight};
use crate::input::Inputs;
use crate::learn::deep::{self, Deep, Dqn, OnPolicy, Sac, Sampling};
use crate::learn::table::{self, Target};
use crate::report::{Chart, Picture, Series};
use crate::run::episodes::{Episodes, Limit, Outcomes, Part};
use crate::run::keys::{Form, Key, SEED};
use crate::run::problem::{Decider, Policy, Problem, Recipe, Sample, build, decider, read_workers};
use crate::run::setting::{Program, choices};
use crate::run::{Config, Kind, Metric, Metrics};

const ID: Key = Key::new("id", "ID", "A registered environment, or module:Name-v0 for your own [default: CartPole-v1]");
const ENV_ARGS: Key =
    Key::new("env-args", "JSON", "Keyword arguments for gymnasium.make, such as '{\"map_name\": \"8x8\"}'");
const PYTHON: Key = Key::new("python", "PATH", "A Python that has Gymnasium [default: python3]").form(Form::Program);
const LANES: Key = Key::new("lanes", "N", "Episodes in flight in a worker [default: 16]");
const STEP_CAP: Key =
    Key::new("step-cap", "N", "Cut an episode off after this many steps, if the environment does not [default: 10000]");
const OWN_LIMIT: Key =
    Key::new("own-limit", "BOOL", "Whether it ends its episodes itself, later than --step-cap [default: measured]");
const OBSERVE: Key = Key::new("observe", "KEY,KEY", "The parts of a Dict or Tuple observation to use [default: all]");
const SEED_BITS: Key = Key::new("seed-bits", "N", "The size of the seeds that reset() gets [default: 31]");
const STEP_TIMEOUT: Key =
    Key::new("step-timeout", "TIME", "Give up on a silent environment after this long [default: 5m]");
const ALGO: Key = Key::new(
    "algo",
    "NAME",
    "q-learning, sarsa, ppo, a2c, dqn or sac [default: q-learning for discrete observations, or else ppo]",
);
const UNTIL_RETURN: Key = Key::new("until-return", "R", "Stop once this mean return is reached on 100 episodes");
const CENTER: Key =
    Key::new("center", "X,X", "Taken from a network's inputs; one for all, or one each [default: measured]");
const SCALE: Key = Key::new("scale", "X,X", "Then divides them; 1 leaves them as they are [default: measured]");

pub(super) const KIND: Kind = Kind {
    name: "gym",
    about: "Learn a Gymnasium environment with discrete actions",
    examples: "dividend train gym --id FrozenLake-v1
dividend train gym --id my_module:MyEnv-v0 --algo ppo --steps 1e6 --python .venv/bin/python",
    problem_keys: &[ID, ENV_ARGS, OBSERVE, PYTHON, LANES, STEP_CAP, OWN_LIMIT, SEED_BITS, STEP_TIMEOUT],
    learner_keys: &[
        ALGO,
        UNTIL_RETURN,
        ALPHA,
        GAMMA,
        LAMBDA,
        EPSILON,
        TRACES,
        HIDDEN,
        BATCH,
        BUFFER,
        UPDATE_EVERY,
        CENTER,
        SCALE,
    ],
    heuristics: &["random"],
    quality: &[("mean_return", true)],
    trade_off: None,
    files: &["returns.svg"],
    load,
};

/// A state's number travels as an `f32`, which counts this far.
const MAX_TABLE: u64 = 1 << 24;
const MAX_INPUTS: usize = 1 << 20;
const FIRST_LAYER: &str = "layer0";

#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::Display, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
enum Algo {
    QLearning,
    Sarsa,
    Ppo,
    #[strum(serialize = "a2c")]
    A2c,
    Dqn,
    Sac,
}
choices!(Algo);

struct GymProblem {
    gym: Gym,
    id: String,
    /// Of the network in training. A policy has it folded in, and takes observations as they come.
    scaling: OnceLock<Scaling>,
}

fn load(config: &mut Config, _inputs: &mut Inputs) -> Result<Box<dyn Problem>> {
    let arguments = config.get::<String>(&ENV_ARGS)?.unwrap_or("{}".to_owned());
    serde_json::from_str::<serde_json::Map<_, _>>(&arguments)
        .map_err(|cause| config.fault(&ENV_ARGS, format!("expected a JSON object: {cause}")))?;
    let setup = Setup {
        id: config.get_or(&ID, "CartPole-v1".to_owned())?,
        arguments,
        observed: config.get(&OBSERVE)?.unwrap_or_default(),
        python: config.get_or(&PYTHON, Program(PathBuf::from("python3")))?.0,
        lanes: config.within_or(&LANES, 1..=1024, 16)? as usize,
        step_cap: config.within_or(&STEP_CAP, 1..=1 << 40, 10_000)?,
        // NumPy's legacy generator takes 32 bits, and a simulator in C often takes an `int`.
        seed_bits: config.within_or(&SEED_BITS, 8..=63, 31)? as u32,
        timeout: config.get_or(&STEP_TIMEOUT, Duration::from_secs(300))?,
    };
    let id = setup.id.clone();
    let mut gym = Gym::new(setup)?;
    if read_own_limit(config, &gym, &id)? {
        gym.lift_step_cap();
    }
    Ok(Box::new(GymProblem { id, gym, scaling: OnceLock::new() }))
}

/// It is recorded, so that the trial is held once for a run, and not by every rank and in every sitting.
fn read_own_limit(config: &mut Config, gym: &Gym, id: &str) -> Result<bool> {
    if let Some(has_own_limit) = config.get(&OWN_LIMIT)? {
        return Ok(has_own_limit);
    }
    let trial = gym.hold_trial()?;
    if trial.has_own_limit {
        config.note(format!("{id} ends its episodes itself, so no step cap applies; --own-limit false imposes it"));
    }
    if !trial.keeps_to_its_seed {
        config.note(format!(
            "{id} gave two different episodes for one seed, so its results will vary: reset(seed=) should seed every \
             generator, and nothing, such as a running mean, should carry over from earlier episodes"
        ));
    }
    Ok(config.record(&OWN_LIMIT, trial.has_own_limit))
}

type Choose = Box<dyn FnMut(&Sight, &mut Rng) -> usize>;

impl GymProblem {
    /// The number of states, if a table can hold them.
    fn states(&self) -> Option<usize> {
        let spaces = self.gym.spaces();
        spaces
            .states
            .filter(|states| states.saturating_mul(spaces.actions as u64) <= MAX_TABLE)
            .map(|states| states as usize)
    }

    fn player(&self, policy: Policy) -> Result<(Observed<'_>, Choose)> {
        let observed = |is_numbered| Observed { gym: &self.gym, is_numbered, scaling: None };
        Ok(match policy {
            Policy::Heuristic(_) => (observed(self.states().is_some()), Box::new(Sight::random_action)),
            Policy::Learned(model) if model.shape("q").is_some() => {
                let greedy = table::Greedy::new(model, self.states().unwrap_or(0), self.gym.spaces().actions)?;
                (observed(true), Box::new(move |sight, _| greedy.choose(sight)))
            }
            Policy::Learned(model) => {
                let mut greedy = deep::Greedy::new(model, observed(false).sizes())?;
                (observed(false), Box::new(move |sight, _| greedy.choose(sight)))
            }
        })
    }

    /// Each policy's results in these episodes, unless `limit` ends them.
    fn play(
        &self,
        policies: &[Policy],
        episodes: Range<u64>,
        seed: u64,
        limit: &Limit,
    ) -> Result<Part<Vec<Vec<Played>>>> {
        let (mut results, mut steps) = (Vec::new(), 0);
        for &policy in policies {
            let (observed, choose) = self.player(policy)?;
            let Some(played) = observed.evaluate(episodes.clone(), seed, choose, |own| limit.allows(steps + own))?
            else {
                return Ok(Part::unfinished(limit));
            };
            steps += played.iter().map(|episode| episode.length).sum::<u64>();
            results.push(played);
        }
        Ok(Part::whole(results, steps))
    }

    fn table_recipe(&self, algo: Algo, config: &mut Config, workers: usize) -> Result<Recipe<'_>> {
        let states = self.states().ok_or_else(|| {
            let limit = format!("discrete observations, with at most {MAX_TABLE} pairs of a state and an action");
            let space = &self.gym.spaces().space;
            config.fault(&ALGO, format!("a table needs {limit}; {} has {space:.200}: try ppo", self.id))
        })?;
        let target = if algo == Algo::Sarsa { Target::Taken } else { Target::Best };
        let environment = Observed { gym: &self.gym, is_numbered: true, scaling: None };
        gym_tables::recipe(environment, states, target, config, workers)
    }

    /// It is recorded, so that every rank and every sitting has the same, even if the environment ignores its seed.
    fn read_scaling(&self, config: &mut Config, seed: u64) -> Result<Scaling> {
        let scaling = match (config.get(&CENTER)?, config.get(&SCALE)?) {
            (None, None) => Scaling::measure(&self.gym, seed)?,
            (center, scale) => Scaling { center: center.unwrap_or(vec![0.0]), scale: scale.unwrap_or(vec![1.0]) },
        };
        let inputs = self.gym.spaces().inputs;
        for (key, values, least) in [(&CENTER, &scaling.center, f32::MIN), (&SCALE, &scaling.scale, f32::MIN_POSITIVE)]
        {
            if ![1, inputs].contains(&values.len()) || !values.iter().all(|value| (least..=f32::MAX).contains(value)) {
                return Err(config.fault(key, format!("expected 1 or {inputs} numbers, and a scale above 0")));
            }
            config.record(key, values.clone());
        }
        Ok(scaling)
    }

    fn network_recipe(&self, algo: Algo, config: &mut Config, workers: usize) -> Result<Recipe<'_>> {
        if self.gym.spaces().inputs > MAX_INPUTS {
            return Err(config.fault(&ID, format!("an observation has more than the limit of {MAX_INPUTS} numbers")));
        }
        let (replays, seed) = (matches!(algo, Algo::Dqn | Algo::Sac), config.get_or(&SEED, 0)?);
        let scaling = Some(self.read_scaling(config, seed)?).filter(|scaling| !scaling.is_identity());
        let scaling = scaling.map(|scaling| self.scaling.get_or_init(|| scaling));
        let observed = Observed { gym: &self.gym, is_numbered: false, scaling };
        let (alpha, gamma, batch, steps) = match algo {
            Algo::Ppo => (1e-3, 0.99, 512, 200_000),
            Algo::A2c => (2e-3, 0.98, 256, 600_000),
            Algo::Dqn => (1e-3, 0.98, 64, 200_000),
            _ => (2e-3, 0.99, 64, 150_000),
        };
        let defaults = deep::Settings {
            hidden: vec![64, 64],
            alpha,
            gamma,
            batch,
            capacity: 100_000,
            update_every: 1,
            exploring_steps: 20_000,
            ..deep::Settings::default()
        };
        // Averaging the workers' changes does not make them larger, so each needs its share of rounds.
        let steps = steps * workers.div_ceil(2) as u64;
        let settings = networks::read(config, defaults, replays, workers)?;
        let interval = Work::steps(if replays { 64 * settings.update_every } else { settings.batch as u64 });
        let bytes_per_worker =
            networks::bytes_per_worker(config, &settings, observed.sizes(), replays, steps, workers)?;
        let learner = match algo {
            Algo::Ppo => build(Deep::new(observed, settings, seed, OnPolicy::ppo)),
            Algo::A2c => build(Deep::new(observed, settings, seed, OnPolicy::a2c)),
            Algo::Dqn => build(Deep::new(observed, settings, seed, Dqn::new)),
            _ => build(Deep::new(observed, settings, seed, Sac::with(Sampling::UNIFORM))),
        };
        Ok(Recipe {
            bytes_per_worker,
            keeps_best: true,
            ..Recipe::new(algo, workers, interval, Work::steps(steps), learner)
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    #[serde(rename = "id")]
    _id: Option<serde::de::IgnoredAny>,
    observation: Value,
    action_mask: Option<Vec<Value>>,
}

/// Each policy's episodes in order, from each part's episodes by policy.
fn by_policy(parts: Vec<Vec<Vec<Played>>>) -> Vec<Vec<Played>> {
    let of_policy = |policy: usize| parts.iter().flat_map(|part| &part[policy]).copied().collect();
    (0..parts[0].len()).map(of_policy).collect()
}

impl Problem for GymProblem {
    fn describe(&self) -> String {
        self.id.clone()
    }

    fn recipe(&self, config: &mut Config, workers: usize) -> Result<Recipe<'_>> {
        let algo = config.get_or(&ALGO, if self.states().is_some() { Algo::QLearning } else { Algo::Ppo })?;
        let workers = read_workers(config, workers)?;
        let recipe = match algo {
            Algo::QLearning | Algo::Sarsa => self.table_recipe(algo, config, workers)?,
            _ => self.network_recipe(algo, config, workers)?,
        };
        let target = config.get::<f64>(&UNTIL_RETURN)?.map(|target| ("mean_return", target));
        // Each worker has a Python process, with NumPy.
        Ok(Recipe { target, bytes_per_worker: recipe.bytes_per_worker + (40 << 20), ..recipe })
    }

    fn evaluation_episodes(&self) -> u64 {
        100
    }

    /// The curve picks a policy, so it must not see the evaluation's episodes.
    fn curve_sample(&self, sample: Sample) -> Sample {
        Sample { episodes: 8, seed: !sample.seed }
    }

    fn checking_sample(&self, sample: Sample) -> Option<Sample> {
        Some(Sample { episodes: 100, seed: sample.seed ^ (1 << 63) })
    }

    fn complete(&self, weights: Weights) -> Weights {
        let (Some(scaling), Some(&[rows, outputs]), Ok(mut layer)) =
            (self.scaling.get(), weights.shape(FIRST_LAYER), weights.values(FIRST_LAYER))
        else {
            return weights;
        };
        scaling.fold_into(&mut layer, outputs);
        weights.with(FIRST_LAYER, &[rows, outputs], &layer)
    }

    fn episodes<'a>(&'a self, policies: &'a [Policy], sample: Sample) -> Result<Episodes<'a>> {
        // A part's episodes share their calls to Python, and sixteen parts keep a cluster busy.
        let each = sample.episodes.div_ceil(16).min(32);
        let play = move |part: u64, limit: &Limit| {
            self.play(policies, part * each..sample.episodes.min((part + 1) * each), sample.seed, limit)
        };
        let metrics = |played: &Vec<Played>| {
            let metric = |name, part: fn(&Played) -> f64| Metric::of_samples(name, played.iter().map(part));
            Metrics(vec![
                metric("mean_return", |episode| episode.total),
                metric("mean_length", |episode| episode.length as f64),
                metric("cut_off", |episode| episode.is_cut_off.into()),
            ])
        };
        Ok(Episodes::new(sample.episodes.div_ceil(each), play, move |parts| {
            by_policy(parts).iter().map(metrics).collect()
        }))
    }

    fn draws_outcomes(&self) -> Option<fn(&[&str], &Outcomes) -> Picture> {
        Some(|names, outcomes| {
            let series = |(name, played): (&&str, Vec<Played>)| {
                Series::new(name, (0..32).zip(played).map(|(index, episode)| (f64::from(index), episode.total, 0.0)))
            };
            let chart =
                Chart::new("return", "episode", names.iter().zip(by_policy(outcomes.decode())).map(series).collect());
            Picture::svg("Returns", "The first evaluation episodes.", Chart::svg(&[chart], 1, 800))
        })
    }

    fn decider(&self, policy: Policy, mut rng: Rng) -> Result<Decider<'_>> {
        let ((observed, mut choose), spaces) = (self.player(policy)?, self.gym.spaces());
        Ok(decider(move |Request { observation, action_mask, .. }| {
            let observation = if observed.is_numbered {
                let state = spaces.state_of(&observation);
                vec![state.ok_or_else(|| format!("`observation` must be in {:.200}", spaces.space))? as f32]
            } else {
                let vector = Vec::deserialize(observation).ok().filter(|vector| vector.len() == spaces.inputs);
                vector.ok_or_else(|| format!("`observation` must be a list of {} numbers", spaces.inputs))?
            };
            let is_legal = |flag: &Value| *flag == true || flag.as_f64().is_some_and(|flag| flag != 0.0);
            let legal = action_mask.map_or(vec![true; spaces.actions], |mask| mask.iter().map(is_legal).collect());
            if legal.len() != spaces.actions || !legal.contains(&true) {
                return Err(format!("`action_mask` must have {} entries, and not all 0", spaces.actions));
            }
            Ok(json!({ "action": spaces.first_action + choose(&Sight { observation, legal }, &mut rng) as i64 }))
        }))
    }
}
