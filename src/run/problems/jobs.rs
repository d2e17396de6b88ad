//! `train jobs`.

use std::path::PathBuf;
use std::time::Duration;

use rayon::prelude::*;
use serde::Deserialize;
use strum::VariantNames;

use super::outages::{self, DOWNTIME, LONGEST, Outages};
use super::td::{self, ALPHA, EPSILON, GAMMA, LAMBDA, MOMENTUM, TRACES};
use crate::engine::{Rng, Weights, Work, stream};
use crate::env::jobs::{
    Desk, Heuristic, Log, Outcome, Resource, Scenario, Scheduler, Scheduling, Snapshot, Span, Workload, play,
};
use crate::input::Inputs;
use crate::learn::net::Net;
use crate::learn::sarsa::{Accelerated, Parallel, paper, scorer};
use crate::learn::{Td, Traces};
use crate::report::{LoadHistory, Picture, load_picture};
use crate::run::episodes::{Episodes, Part};
use crate::run::keys::{Form, Key, SEED};
use crate::run::problem::{Decider, Policy, Problem, Recipe, Sample, build, decider, read_workers};
use crate::run::setting::choices;
use crate::run::{Config, Kind, Metric, Metrics, migrate};
use crate::{Error, Result};

const TRACE: Key =
    Key::new("trace", "FILE", "A job log: SWF, sacct --parsable2 or CSV, plain or gzipped [default: generated jobs]")
        .form(Form::Path);
const RESOURCES: Key = Key::new("resources", "N", "Resources, with the paper's unequal sizes [default: 8]");
const RESOURCE: Key = Key::new("resource", "", "Your own resources").form(Form::Tables).instead_of(&["resources"]);
const LOAD: Key = Key::new("load", "SHARE", "Offered work as a share of the capacity [default: 0.6]");
const REPORT_EVERY: Key = Key::new("report-every", "TIME", "Time between load reports [default: 120s]");
const UPTIME: Key = outages::uptime("Mean time until a resource leaves [default: 24h]");
const EPISODE_LENGTH: Key = Key::new("episode-length", "TIME", "Length of a generated training episode [default: 48h]");

const ALGO: Key = Key::new("algo", "NAME", "sarsa or sarsa-paper [default: sarsa]");
const BALANCE_WEIGHT: Key = Key::new("balance-weight", "W", "What sarsa pays for uneven loads, beside lost time");

const REBATE: Key =
    Key::new("rebate", "SHARE", "The share of a job's cost that sarsa gives back to the resource that takes it");
const ANNEAL_STEPS: Key = Key::new("anneal-steps", "N", "A worker's steps after which sarsa's step size has halved");

pub(super) const KIND: Kind = Kind {
    name: "jobs",
    about: "Place jobs on a grid of resources",
    examples: "dividend train jobs --trace cluster.swf --out runs/cluster
dividend compare jobs --policies llf,llf-tracked,runs/cluster",
    problem_keys: &[TRACE, RESOURCES, RESOURCE, LOAD, REPORT_EVERY, UPTIME, DOWNTIME, EPISODE_LENGTH],
    learner_keys: &[ALGO, ALPHA, GAMMA, LAMBDA, EPSILON, TRACES, BALANCE_WEIGHT, REBATE, ANNEAL_STEPS, MOMENTUM],
    heuristics: Heuristic::VARIANTS,
    quality: &[("load_std", false), ("mean_response", false)],
    trade_off: None,
    files: &["load.svg"],
    load,
};

const LOG_LIMIT_MIB: u64 = 4096;
const MAX_RESOURCES: u64 = 4096;
/// By default, training replays a short log no more often than this.
const MOST_REPLAYS: u64 = 2000;
/// A small default budget is still cut into this many rounds, so that momentum has time to build up,
const LEAST_ROUNDS: u64 = 256;
/// unless a worker would then hardly see a report in a round.
const LEAST_INTERVAL: u64 = 32;
/// Momentum takes 1 / (1 − momentum) rounds to turn. The first swings have died down after so many turns.
const SETTLING_TURNS: f32 = 8.0;

/// The defaults of `sarsa`. Those for logs were chosen within the first 70% of three public logs.
struct Tuning {
    alpha: f32,
    /// The most resources for which `alpha` holds. At each report every resource's chain moves the same
    /// weights, all from errors that are older than those moves. On a larger grid they would overshoot.
    alpha_resources: f32,
    /// For one worker.
    anneal_steps: u64,
    epsilon: f32,
    /// How far ahead γ looks, in typical run times.
    horizon: f64,
    balance_weight: f32,
    rebate: f32,
    /// The steps of a round, which the workers share.
    round_steps: u64,
    /// Training may stop by itself after this many steps,
    least_steps: u64,
    /// and stops at the latest after this many.
    steps: u64,
}

/// Generated jobs are small and rarely slowed, so the task is balance, as in the paper.
const FOR_GENERATED: Tuning = Tuning {
    alpha: 0.1,
    alpha_resources: 16.0,
    anneal_steps: 1_000_000,
    epsilon: 0.03,
    horizon: 0.5,
    balance_weight: 40.0,
    rebate: 0.0,
    round_steps: 1 << 16,
    least_steps: 3_600_000,
    steps: 40_000_000,
};
/// A log's large jobs overload any resource, so the task is response time.
const FOR_LOGS: Tuning = Tuning {
    alpha: 0.3,
    alpha_resources: 8.0,
    anneal_steps: 200_000,
    epsilon: 0.01,
    horizon: 2.0,
    balance_weight: 0.02,
    rebate: 0.9,
    round_steps: 1 << 14,
    least_steps: 3_600_000,
    steps: 20_000_000,
};

#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::Display, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
enum Algo {
    Sarsa,
    SarsaPaper,
}
choices!(Algo);

/// A `[[resource]]` table of a config file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResourceTable {
    #[serde(alias = "cpus")]
    cpu: f64,
    #[serde(alias = "memory")]
    mem: f64,
    count: Option<u64>,
    uptime: Option<toml::Value>,
    downtime: Option<toml::Value>,
}

struct JobsProblem {
    scenario: Scenario,
    workload: String,
}

/// The resources, and whether they are the user's own.
fn read_resources(config: &mut Config) -> Result<(Vec<Resource>, bool)> {
    let outages = Outages::read(config, &UPTIME, 86_400.0)?;
    let Some(tables) = config.tables::<ResourceTable>(&RESOURCE)? else {
        let count = config.within_or(&RESOURCES, 1..=MAX_RESOURCES, 8)? as usize;
        return Ok((Resource::paper_grid(count, outages.uptime, outages.downtime), false));
    };
    let mut resources = Vec::new();
    for (number, table) in (1..).zip(tables) {
        let fault = |cause: &str| config.fault(&RESOURCE, format!("number {number}: {cause}"));
        let Outages { uptime, downtime } =
            outages.overridden(table.uptime.as_ref(), table.downtime.as_ref()).map_err(|cause| fault(&cause))?;
        let count = table.count.unwrap_or(1);
        if ![table.cpu, table.mem].iter().all(|size| (1e-3..=1e9).contains(size)) || count == 0 {
            return Err(fault("cpu and mem must be from 0.001 to 1e9, and count at least 1"));
        }
        if count > MAX_RESOURCES - resources.len() as u64 {
            return Err(fault(&format!("past the limit of {MAX_RESOURCES} resources")));
        }
        resources
            .extend(std::iter::repeat_n(Resource { cpu: table.cpu, mem: table.mem, uptime, downtime }, count as usize));
    }
    if resources.is_empty() { Err(config.fault(&RESOURCE, "there is none")) } else { Ok((resources, true)) }
}

fn load(config: &mut Config, inputs: &mut Inputs) -> Result<Box<dyn Problem>> {
    let trace = config.get::<PathBuf>(&TRACE)?;
    let (resources, are_own) = read_resources(config)?;
    let period = Duration::from_millis(100)..=Duration::from_secs(86_400);
    let report_every = config.within_or(&REPORT_EVERY, period, Duration::from_secs(120))?.as_secs_f64();
    let load = config.within(&LOAD, 0.01..=10.0)?;
    let Some(path) = trace else {
        let scenario = Scenario::generated(resources, report_every, config.record(&LOAD, load.unwrap_or(0.6)));
        let length =
            config.within_or(&EPISODE_LENGTH, Duration::from_secs(3600)..=LONGEST, Duration::from_secs(48 * 3600))?;
        let scenario =
            scenario.map_err(|cause| config.fault(&RESOURCE, cause))?.with_training_seconds(length.as_secs_f64());
        return Ok(Box::new(JobsProblem { scenario, workload: "generated jobs".to_owned() }));
    };
    let log = Log::parse(inputs.text(&path, LOG_LIMIT_MIB)?, &path)?;
    let name = path.file_name().unwrap_or_default().display();
    if let Some(skipped) = log.skipped() {
        config.note(format!("{name}: {skipped}"));
    }
    let load = load.or_else(|| (!are_own).then(|| config.record(&LOAD, 0.6)));
    let scenario =
        Scenario::logged(resources, report_every, log, load).map_err(|cause| Error::in_file(&path, cause))?;
    let [training, evaluation] = [Span::Training, Span::Evaluation].map(|span| scenario.part(span).len());
    Ok(Box::new(JobsProblem {
        scenario,
        workload: format!("{name}, {training} jobs to train on and {evaluation} to evaluate on"),
    }))
}

/// The one scheduler of a policy, for evaluation, `decide` and `dispatch`. Only `sarsa-paper` is tied to `resources`.
pub(crate) fn scheduler(policy: Policy, resources: usize, rng: Rng) -> Result<Box<dyn Scheduler>> {
    Ok(match policy {
        Policy::Heuristic(name) => Box::new(name.parse::<Heuristic>().map_err(Error::input)?.scheduler(rng)),
        Policy::Learned(weights) => match Net::from_weights(weights)? {
            net if net.shape().1 == 1 => Box::new(scorer::Policy::new(net)?),
            net => Box::new(paper::Policy::new(net, resources)?),
        },
    })
}

/// A run's policy that goes on learning, with a tenth of the run's first step size and no random choices.
pub(crate) fn learning_scheduler(config: &mut Config, weights: &Weights, resources: usize) -> Result<scorer::Online> {
    if config.get_or(&ALGO, Algo::Sarsa)? != Algo::Sarsa {
        return Err(config.fault(&ALGO, "only sarsa can go on learning"));
    }
    let td = td::read_with_traces(config, paper::DEFAULTS)?;
    let rewards = read_rewards(config, &FOR_GENERATED)?;
    scorer::Online::new(
        Net::from_weights(weights)?,
        resources,
        rewards,
        Td { alpha: td.alpha / 10.0, epsilon: 0.0, ..td },
    )
}

fn read_rewards(config: &mut Config, tuning: &Tuning) -> Result<scorer::Rewards> {
    Ok(scorer::Rewards {
        balance_weight: config.within_or(&BALANCE_WEIGHT, 0.0..=1e3, tuning.balance_weight)?,
        rebate: config.within_or(&REBATE, 0.0..=1.0, tuning.rebate)?,
    })
}

impl JobsProblem {
    fn is_logged(&self) -> bool {
        !self.scenario.part(Span::Training).is_empty()
    }

    fn paper_recipe(&self, config: &mut Config, workers: usize) -> Result<Recipe<'_>> {
        let td = td::read_with_traces(config, paper::DEFAULTS)?;
        let learner = Parallel::new(paper::Training(&self.scenario), td, config.get_or(&SEED, 0)?);
        let interval = Work::steps(if self.is_logged() { 1 << 16 } else { 1 << 18 });
        // The paper trains each worker for 48 hours.
        Ok(Recipe::new(Algo::SarsaPaper, workers, interval, Work::episodes(workers as u64), build(learner)))
    }

    fn sarsa_recipe(&self, config: &mut Config, workers: usize) -> Result<Recipe<'_>> {
        let scenario = &self.scenario;
        let tuning = if self.is_logged() { FOR_LOGS } else { FOR_GENERATED };
        let horizon = tuning.horizon * scenario.job_seconds();
        let crowding = (scenario.resources() as f32 / tuning.alpha_resources).max(1.0);
        let defaults = Td {
            alpha: tuning.alpha / crowding,
            gamma: (horizon / (horizon + scenario.report_every())) as f32,
            lambda: 0.7,
            epsilon: tuning.epsilon,
            traces: Traces::Accumulating,
            ..paper::DEFAULTS
        };
        let seed = config.get_or(&SEED, 0)?;
        let training = scorer::Training { problem: scenario, rewards: read_rewards(config, &tuning)? };
        let td = td::read_with_traces(config, defaults)?;
        let momentum = td::read_momentum(config, workers)?;
        // Generated jobs come faster on a larger grid, so as many reports take more steps.
        let anneal_steps = tuning.anneal_steps * if self.is_logged() { 1 } else { crowding as u64 };
        let anneal_steps =
            config.within_or(&ANNEAL_STEPS, 1..=u64::MAX, td::steps_with_momentum(anneal_steps, momentum))?;

        let mut budget = tuning.steps;
        if self.is_logged() {
            // With a log, each step teaches every resource's chain, and costs as much.
            let dilution = scenario.resources().div_ceil(8) as u64;
            budget = (budget / dilution).min(MOST_REPLAYS * scenario.part(Span::Training).len() as u64);
        }
        let interval = tuning.round_steps.min(budget / LEAST_ROUNDS).div_ceil(workers as u64).max(LEAST_INTERVAL);
        let settling_rounds = (SETTLING_TURNS / (1.0 - momentum)).round() as u64;
        let least_steps = tuning.least_steps.max(settling_rounds * interval * workers as u64);
        let parallel = Parallel::new(training, td, seed).annealed_over(anneal_steps);
        let learner = Accelerated { parallel, momentum, least_steps };
        Ok(Recipe {
            upgrade: Some(Box::new(migrate::sarsa::<scorer::Training<Scenario>>)),
            ..Recipe::new(Algo::Sarsa, workers, Work::steps(interval), Work::steps(budget), build(learner))
        })
    }

    /// Plays evaluation episode `index`, whose arrivals and outages are the same for every policy.
    fn play(&self, policy: Policy, seed: u64, index: u64, watch: impl FnMut(Snapshot)) -> Result<Outcome> {
        let mut scheduler = scheduler(policy, self.scenario.resources(), stream(seed, "heuristic", index))?;
        let mut simulation = self.scenario.episode(Span::Evaluation, &mut stream(seed, "evaluation", index));
        Ok(play(&self.scenario, &mut simulation, &mut *scheduler, watch))
    }
}

impl Problem for JobsProblem {
    fn describe(&self) -> String {
        format!("{} resources with {}", self.scenario.resources(), self.workload)
    }

    fn recipe(&self, config: &mut Config, workers: usize) -> Result<Recipe<'_>> {
        let (algo, workers) = (config.get_or(&ALGO, Algo::Sarsa)?, read_workers(config, workers)?);
        match algo {
            Algo::Sarsa => self.sarsa_recipe(config, workers),
            Algo::SarsaPaper => self.paper_recipe(config, workers),
        }
    }

    fn evaluation_episodes(&self) -> u64 {
        10
    }

    fn curve_sample(&self, sample: Sample) -> Sample {
        Sample { episodes: 1, ..sample }
    }

    fn episodes<'a>(&'a self, policies: &'a [Policy], sample: Sample) -> Result<Episodes<'a>> {
        let play = move |index| {
            let outcomes = policies.iter().map(|&policy| self.play(policy, sample.seed, index, |_| ()));
            let outcomes = outcomes.collect::<Result<Vec<Outcome>>>()?;
            let decisions = outcomes.iter().map(|outcome| outcome.submitted).sum();
            Ok(Part::whole(outcomes, decisions))
        };
        let summarise = |episodes: Vec<Vec<Outcome>>| {
            let of_policy = |policy: usize| {
                let metric = |name, part: fn(&Outcome) -> f64| {
                    Metric::of_samples(name, episodes.iter().map(|outcomes| part(&outcomes[policy])))
                };
                Metrics(vec![
                    metric("load_std", |outcome| outcome.load_std),
                    metric("overloaded_share", |outcome| outcome.overloaded_share),
                    metric("mean_response", |outcome| outcome.mean_response),
                    metric("submitted", |outcome| outcome.submitted as f64),
                    metric("completed", |outcome| outcome.completed as f64),
                ])
            };
            (0..policies.len()).map(of_policy).collect()
        };
        Ok(Episodes::new(sample.episodes, move |index, _| play(index), summarise))
    }

    fn steps_in_a_millisecond(&self) -> u64 {
        20_000 / self.scenario.resources().max(8) as u64
    }

    fn decider(&self, policy: Policy, rng: Rng) -> Result<Decider<'_>> {
        decider_for(policy, Workload::of(&self.scenario), rng)
    }

    fn complete(&self, weights: Weights) -> Weights {
        weights.with_label(WORKLOAD, &Workload::of(&self.scenario))
    }

    fn draw(&self, policies: &[(&str, Policy)], sample: Sample) -> Result<Picture> {
        let history = |&(name, policy): &(&str, Policy)| {
            let mut history = LoadHistory::new(name, self.scenario.report_every());
            self.play(policy, sample.seed, 0, |snapshot| history.add(&snapshot)).map(|_| history)
        };
        Ok(load_picture(&policies.par_iter().map(history).collect::<Result<Vec<_>>>()?))
    }
}

/// The label of a policy that holds its [`Workload`].
const WORKLOAD: &str = "workload";

fn decider_for(policy: Policy, workload: Workload, rng: Rng) -> Result<Decider<'static>> {
    let is_tied = matches!(policy, Policy::Learned(weights) if Net::from_weights(weights)?.shape().1 > 1);
    let scheduler = scheduler(policy, workload.resources, rng)?;
    let mut desk = Desk::new(workload, scheduler, is_tied.then_some(workload.resources));
    Ok(decider(move |request| desk.answer(request)))
}

pub(super) fn standalone_decider(policy: &Weights, rng: Rng) -> Result<Option<Decider<'static>>> {
    policy.described(WORKLOAD)?.map(|workload| decider_for(Policy::Learned(policy), workload, rng)).transpose()
}
