//! `train gym`.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use super::gym_networks::{self, POPULATION};
use super::gym_policy::{self, MAX_TABLE, Player};
use super::gym_tables;
use super::networks::{self, Family};
use super::td::{ALPHA, EPSILON, GAMMA, LAMBDA, TRACES};
use super::vm_learners::NOISE;
use crate::Result;
use crate::engine::{Rng, Weights};
use crate::env::ActionSpace;
use crate::env::gym::{Gym, Played, Setup};
use crate::input::Inputs;
use crate::learn::deep::Sampling;
use crate::learn::table::Target;
use crate::report::{Chart, Picture};
use crate::run::episodes::{Episodes, Limit, Outcomes, Part};
use crate::run::keys::{Form, Key};
use crate::run::problem::{Decider, Policy, Problem, Recipe, Sample, read_workers};
use crate::run::setting::{Program, choices};
use crate::run::{Config, Kind, Metric, Metrics};

const ID: Key = Key::new(
    "id",
    "ID",
    "A registered environment, or your own as module:Name-v0, module:Class or module:function [default: CartPole-v1]",
);
const ENV_ARGS: Key = Key::new("env-args", "JSON", "Keyword arguments for it, such as '{\"map_name\": \"8x8\"}'");
const WRAPPERS: Key = Key::new(
    "wrappers",
    "LIST",
    "Put around it, innermost first, such as 'FrameStackObservation(3), my_module:Shaped'",
);
const VECTOR: Key = Key::new("vector", "", "Make it with gymnasium.make_vec").form(Form::Switch);
const PYTHON: Key = Key::new("python", "PATH", "A Python that has Gymnasium [default: python3]").form(Form::Program);
const LANES: Key =
    Key::new("lanes", "N", "Episodes in flight: in each worker for a table, over all for a network [default: 16]");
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
    "q-learning, sarsa, ppo, a2c, dqn, sac or evolution [default: q-learning where a table will do, sac for a Box, or else ppo]",
);
const UNTIL_RETURN: Key = Key::new("until-return", "R", "Stop once this mean return is reached on 100 episodes");

pub(super) const KIND: Kind = Kind {
    name: "gym",
    about: "Learn a Gymnasium environment",
    examples: "dividend train gym --id FrozenLake-v1
dividend train gym --id Pendulum-v1 --steps 20000
dividend train gym --id my_module:MyEnv-v0 --algo ppo --steps 1e6 --python .venv/bin/python",
    problem_keys: &[
        ID,
        ENV_ARGS,
        WRAPPERS,
        VECTOR,
        OBSERVE,
        PYTHON,
        LANES,
        STEP_CAP,
        OWN_LIMIT,
        SEED_BITS,
        STEP_TIMEOUT,
    ],
    learner_keys: networks::with_keys![ALGO, UNTIL_RETURN, ALPHA, GAMMA, LAMBDA, EPSILON, TRACES, NOISE, POPULATION],
    heuristics: &["random"],
    quality: &[("mean_return", true)],
    trade_off: None,
    files: &["returns.svg"],
    load,
};

const CURVE_EPISODES: u64 = 8;
const MAX_INPUTS: usize = 1 << 20;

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
    Evolution,
}
choices!(Algo);

struct GymProblem {
    gym: Gym,
    id: String,
}

fn load(config: &mut Config, _inputs: &mut Inputs) -> Result<Box<dyn Problem>> {
    let arguments = config.get::<String>(&ENV_ARGS)?.unwrap_or("{}".to_owned());
    serde_json::from_str::<serde_json::Map<_, _>>(&arguments)
        .map_err(|cause| config.fault(&ENV_ARGS, format!("expected a JSON object: {cause}")))?;
    let setup = Setup {
        id: config.get_or(&ID, "CartPole-v1".to_owned())?,
        arguments,
        wrappers: config.get(&WRAPPERS)?.unwrap_or_default(),
        is_vector: config.get(&VECTOR)?.unwrap_or(false),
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
    Ok(Box::new(GymProblem { id, gym }))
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

impl GymProblem {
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
            let mut player = Player::new(policy, self.gym.spaces())?;
            let observed = self.gym.observed(player.is_numbered(self.gym.spaces()));
            let choose = |sight: &_, rng: &mut _, action: &mut _| player.act(sight, rng, action);
            let Some(played) = observed.evaluate(episodes.clone(), seed, choose, |own| limit.allows(steps + own))?
            else {
                return Ok(Part::unfinished(limit));
            };
            steps += played.iter().map(|episode| episode.length).sum::<u64>();
            results.push(played);
        }
        Ok(Part::whole(results, steps))
    }

    fn default_algo(&self) -> Algo {
        match self.gym.spaces() {
            spaces if gym_policy::states(spaces).is_some() => Algo::QLearning,
            spaces if spaces.actions.is_bounded_box() => Algo::Sac,
            _ => Algo::Ppo,
        }
    }

    /// Refuses actions that the learner cannot take.
    fn check_actions(&self, algo: Algo, config: &Config) -> Result<()> {
        let actions = &self.gym.spaces().actions;
        let needed = match algo {
            _ if matches!(actions, ActionSpace::Discrete(_)) => return Ok(()),
            Algo::Ppo | Algo::A2c | Algo::Evolution => return Ok(()),
            Algo::Sac if actions.is_bounded_box() => return Ok(()),
            Algo::Sac => "Discrete actions, or a Box with bounds",
            Algo::QLearning | Algo::Sarsa | Algo::Dqn => "Discrete actions",
        };
        Err(config.fault(&ALGO, format!("it needs {needed}; {} has {:.200}: try ppo", self.id, actions.to_string())))
    }

    fn table_recipe(&self, target: Target, config: &mut Config, workers: usize) -> Result<Recipe<'_>> {
        let states = gym_policy::states(self.gym.spaces()).ok_or_else(|| {
            let limit = format!("discrete observations, with at most {MAX_TABLE} pairs of a state and an action");
            let space = &self.gym.spaces().space;
            config.fault(&ALGO, format!("a table needs {limit}; {} has {space:.200}: try ppo", self.id))
        })?;
        gym_tables::recipe(self.gym.observed(true), states, target, config, workers)
    }

    fn network_recipe(&self, algo: Algo, config: &mut Config, workers: usize) -> Result<Recipe<'_>> {
        if !(1..=MAX_INPUTS).contains(&self.gym.spaces().inputs) {
            return Err(config.fault(&ID, format!("a network takes observations of 1 to {MAX_INPUTS} numbers")));
        }
        let observed = self.gym.observed(false);
        let learn = |family, config| {
            let choice = gym_networks::choice(algo.to_string(), family, workers, &observed);
            networks::recipe(observed.shared_by(workers), choice, config)
        };
        let recipe = match algo {
            Algo::Ppo => learn(Family::Ppo, config),
            Algo::A2c => learn(Family::A2c, config),
            Algo::Dqn => learn(Family::Dqn, config),
            Algo::Sac => learn(Family::Sac(Sampling::UNIFORM), config),
            _ => gym_networks::evolution(observed.shared_by(workers), config, workers),
        };
        // Workers beyond the curve's episodes shorten training and not a check. At the usual share, sixteen would
        // check half as often in their learning as eight, and lose more by running past the target than they saved.
        let checking_share = (workers as u64 / CURVE_EPISODES).clamp(1, 2);
        Ok(Recipe { keeps_best: true, checking_share, ..recipe? })
    }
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
        let algo = config.get_or(&ALGO, self.default_algo())?;
        self.check_actions(algo, config)?;
        let workers = read_workers(config, workers)?;
        let recipe = match algo {
            Algo::QLearning => self.table_recipe(Target::Best, config, workers)?,
            Algo::Sarsa => self.table_recipe(Target::Taken, config, workers)?,
            _ => self.network_recipe(algo, config, workers)?,
        };
        let target = config.get::<f64>(&UNTIL_RETURN)?.map(|target| ("mean_return", target));
        // Each worker has a Python process, with NumPy.
        Ok(Recipe { target, bytes_per_worker: recipe.bytes_per_worker + (40 << 20), ..recipe })
    }

    fn fingerprint(&self) -> Result<String> {
        self.gym.fingerprint()
    }

    fn evaluation_episodes(&self) -> u64 {
        100
    }

    /// The curve picks a policy, so it must not see the evaluation's episodes.
    fn curve_sample(&self, sample: Sample) -> Sample {
        Sample { episodes: CURVE_EPISODES, seed: !sample.seed }
    }

    fn checking_sample(&self, sample: Sample) -> Option<Sample> {
        Some(Sample { episodes: 100, seed: sample.seed ^ (1 << 63) })
    }

    fn complete(&self, weights: Weights) -> Weights {
        gym_policy::with_spaces(weights, self.gym.spaces())
    }

    fn promises(&self, (_, target): (&str, f64), diagnostics: &[(&str, f64)]) -> bool {
        diagnostics.iter().any(|&(name, value)| name == "training_return" && value >= target)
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
            let returns = |played: Vec<Played>| played.iter().map(|episode| episode.total).collect();
            let samples: Vec<(&str, Vec<f64>)> =
                names.iter().copied().zip(by_policy(outcomes.decode()).into_iter().map(returns)).collect();
            let chart = Chart::histogram("share of episodes", "return", &samples);
            Picture::svg(
                "Returns",
                "How the evaluation episodes' returns are distributed.",
                Chart::svg(&[chart], 1, 800),
            )
        })
    }

    fn decider(&self, policy: Policy, rng: Rng) -> Result<Decider<'_>> {
        gym_policy::decider_for(policy, self.gym.spaces().clone(), rng)
    }
}
