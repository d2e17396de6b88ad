//! `train market`: the learner, the policies and the evaluation.

use std::sync::OnceLock;

use rayon::prelude::*;

use super::market_settings::{self, CONVERSATION};
use super::td::{self, ALPHA, EPSILON, GAMMA, LAMBDA, MOMENTUM, TRACES};
use crate::engine::{Rng, Weights, Work, stream};
use crate::env::market::{Ending, Fate, Pricing, Record, Scenario, Simulation, Situation, Strategy};
use crate::input::Inputs;
use crate::learn::net::Net;
use crate::learn::sarsa::{Accelerated, Parallel, pricing};
use crate::learn::{Instructions, Td, Traces};
use crate::report::{Picture, market_picture};
use crate::run::episodes::{Episodes, Part};
use crate::run::keys::{Key, SEED};
use crate::run::problem::{Decider, Policy, Problem, Recipe, Sample, build, decider, read_workers};
use crate::run::setting::choices;
use crate::run::{Config, Kind, Metric, Metrics, migrate};
use crate::{Error, Result};

const ALGO: Key = Key::new("algo", "NAME", "sarsa [default: sarsa]");
/// The broker `contract-net`, with the seller at the one price that earns it most.
const BEST_FIXED: &str = "best-fixed-price";

pub(super) const KIND: Kind = Kind {
    name: "market",
    about: "Buy time for workflows on a grid market, and learn to price it",
    examples: "dividend compare market --workflow montage.json --deadline 10m
dividend train market --conversation",
    problem_keys: market_settings::KEYS,
    learner_keys: &[ALGO, ALPHA, GAMMA, LAMBDA, EPSILON, TRACES, MOMENTUM],
    heuristics: &["contract-net", "cheapest", "fastest", "random", "heft", BEST_FIXED],
    quality: &[("seller_earned", true), ("sla_met", true)],
    trade_off: Some(("mean_cost", "sla_met")),
    files: &["market.svg", "orders.csv", "slas.csv", "conversation.acl"],
    load,
};

/// Chosen on generated orders with training's own demand.
const DEFAULTS: Td = Td {
    alpha: 1.0,
    gamma: 0.8,
    lambda: 0.3,
    epsilon: 0.1,
    traces: Traces::Accumulating,
    instructions: Instructions::Detected,
};
/// The default budget, in tasks of the orders that the seller is called for.
const TASKS_TO_TRAIN_ON: u64 = 2_400_000;
/// The default budget is cut into this many rounds, however many workers share them.
const ROUNDS: u64 = 400;
/// One worker's steps after which the step size has halved.
const ANNEAL_STEPS: u64 = 20_000;

#[derive(Clone, Copy, strum::EnumString, strum::Display, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
enum Algo {
    Sarsa,
}
choices!(Algo);

struct MarketProblem {
    scenario: Scenario,
    workload: String,
    tasks_per_order: usize,
    keeps_conversation: bool,
    /// It takes twenty evaluations to find, and the picture needs it again. A problem has one sample.
    best_markup: OnceLock<f64>,
}

fn load(config: &mut Config, inputs: &mut Inputs) -> Result<Box<dyn Problem>> {
    let (scenario, workload, tasks_per_order) = market_settings::read(config, inputs)?;
    let keeps_conversation = config.get_or(&CONVERSATION, false)?;
    Ok(Box::new(MarketProblem {
        scenario,
        workload,
        tasks_per_order,
        keeps_conversation,
        best_markup: OnceLock::new(),
    }))
}

/// How the brokers choose, and how the seller prices.
struct Players {
    strategy: Strategy,
    pricing: Pricing,
    learned: Option<pricing::Policy>,
}

/// What is kept of an episode.
struct Played {
    fates: Vec<Fate>,
    earned: f64,
    markup: f64,
    messages: u64,
    /// How often the seller named a price.
    quotes: u64,
}

const MEASURES: [&str; 11] = [
    "sla_met",
    "mean_cost",
    "mean_makespan",
    "tasks_submitted",
    "tasks_completed",
    "deadline_met",
    "declined",
    "violated",
    "seller_earned",
    "seller_markup",
    "messages",
];

impl Played {
    /// In the order of [`MEASURES`]. Cost and makespan are over the orders that all `rivals` completed.
    fn measures(&self, rivals: &[Self]) -> [f64; MEASURES.len()] {
        let share = |holds: fn(&Fate) -> bool| mean(self.fates.iter().map(|fate| holds(fate).into()));
        let total = |count: fn(&Fate) -> usize| self.fates.iter().map(count).sum::<usize>() as f64;
        let all_completed = |order: &usize| rivals.iter().all(|rival| rival.fates[*order].is_completed());
        let over_shared = |measure: fn(&Fate) -> f64| {
            mean((0..self.fates.len()).filter(all_completed).map(|order| measure(&self.fates[order])))
        };
        [
            share(Fate::is_met),
            over_shared(|fate| fate.cost),
            over_shared(|fate| fate.makespan),
            total(Fate::tasks),
            total(|fate| fate.completed),
            share(Fate::is_on_time),
            share(|fate| matches!(fate.ending, Some(Ending::Declined(_)))),
            share(|fate| fate.planned.is_some() && !fate.is_met()),
            self.earned,
            self.markup,
            self.messages as f64,
        ]
    }
}

impl MarketProblem {
    fn players(&self, policy: Policy, sample: Sample) -> Result<Players> {
        let usual =
            Players { strategy: Strategy::ContractNet, pricing: self.scenario.conditions().pricing, learned: None };
        Ok(match policy {
            Policy::Heuristic(BEST_FIXED) => Players { pricing: Pricing::Fixed(self.best_markup(sample)), ..usual },
            Policy::Heuristic(name) => Players { strategy: name.parse().map_err(Error::input)?, ..usual },
            Policy::Learned(weights) => {
                Players { learned: Some(pricing::Policy::new(Net::from_weights(weights)?)?), ..usual }
            }
        })
    }

    /// With hindsight, on the evaluation episodes themselves: the learner's markups, and then those near the best.
    fn best_markup(&self, sample: Sample) -> f64 {
        if let Some(&markup) = self.best_markup.get() {
            return markup;
        }
        let earned = |markup: f64| {
            let players = Players { strategy: Strategy::ContractNet, pricing: Pricing::Fixed(markup), learned: None };
            (self.play_all(&players, sample).iter().map(|played| played.earned).sum::<f64>(), markup)
        };
        let better = |best: (f64, f64), other: (f64, f64)| if other.0 > best.0 { other } else { best };
        let coarse = pricing::MARKUPS.into_iter().map(earned).fold((-1.0, 1.0), better);
        let near = [0.92, 0.95, 0.98, 1.02, 1.05, 1.08].into_iter().map(|near| earned(near * coarse.1));
        let (_, markup) = near.fold(coarse, better);
        *self.best_markup.get_or_init(|| markup)
    }

    /// An evaluation episode, and how often the seller named a price in it.
    fn play(&self, players: &Players, seed: u64, index: u64, record: Option<Record>) -> (Simulation, u64) {
        let (scenario, rng) = (&self.scenario, &mut stream(seed, "evaluation", index));
        let mut episode = Simulation::new(scenario, players.strategy, scenario.conditions().demand, rng);
        episode.record = record;
        let mut quotes = 0;
        episode.play(scenario, |situation| {
            quotes += 1;
            players.learned.as_ref().map_or(players.pricing, |policy| Pricing::Fixed(policy.markup(situation)))
        });
        (episode, quotes)
    }

    fn play_one(&self, players: &Players, seed: u64, index: u64) -> Played {
        let (episode, quotes) = self.play(players, seed, index, None);
        let seller = self.scenario.conditions().seller;
        let (earned, markup) = (episode.earned(seller), episode.mean_markup(seller));
        Played { fates: episode.fates().to_vec(), earned, markup, messages: episode.messages(), quotes }
    }

    fn play_all(&self, players: &Players, sample: Sample) -> Vec<Played> {
        (0..sample.episodes).into_par_iter().map(|index| self.play_one(players, sample.seed, index)).collect()
    }
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

impl Problem for MarketProblem {
    fn describe(&self) -> String {
        format!("{} providers with {}", self.scenario.providers().len(), self.workload)
    }

    fn recipe(&self, config: &mut Config, workers: usize) -> Result<Recipe<'_>> {
        let (algo, workers) = (config.get_or(&ALGO, Algo::Sarsa)?, read_workers(config, workers)?);
        if !self.scenario.has_work_for_seller() {
            return Err(Error::input(
                "the seller has the type of no task, so it has nothing to price: choose another --seller",
            ));
        }
        let (td, seed) = (td::read_with_traces(config, DEFAULTS)?, config.get_or(&SEED, 0)?);
        // In a large grid most orders never reach the seller, and each order costs more.
        let dilution = self.scenario.providers().len().div_ceil(32) as u64;
        let steps = (TASKS_TO_TRAIN_ON / self.tasks_per_order.max(12) as u64 / dilution).max(1);
        let momentum = td::read_momentum(config, workers)?;
        let parallel = Parallel::new(pricing::Training(&self.scenario), td, seed)
            .annealed_over(td::steps_with_momentum(ANNEAL_STEPS, momentum));
        // Within the default budget prices still improve, by less than the noise of the rewards would show.
        let learner = Accelerated { parallel, momentum, least_steps: steps };
        let interval = steps.div_ceil(ROUNDS * workers as u64);
        Ok(Recipe {
            upgrade: Some(Box::new(migrate::sarsa::<pricing::Training<Scenario>>)),
            ..Recipe::new(algo, workers, Work::steps(interval), Work::steps(steps), build(learner))
        })
    }

    fn evaluation_episodes(&self) -> u64 {
        20
    }

    fn curve_sample(&self, sample: Sample) -> Sample {
        Sample { episodes: sample.episodes.div_ceil(10), ..sample }
    }

    fn episodes<'a>(&'a self, policies: &'a [Policy], sample: Sample) -> Result<Episodes<'a>> {
        let players = policies.iter().map(|&policy| self.players(policy, sample)).collect::<Result<Vec<_>>>()?;
        let play = move |index| {
            let played = Vec::from_iter(players.iter().map(|players| self.play_one(players, sample.seed, index)));
            let measures = Vec::from_iter(played.iter().map(|own| own.measures(&played)));
            Ok(Part::whole(measures, played.iter().map(|own| own.quotes).sum()))
        };
        let summarise = |episodes: Vec<Vec<[f64; MEASURES.len()]>>| {
            let metric = |policy: usize, measure: usize| {
                Metric::of_samples(MEASURES[measure], episodes.iter().map(|measures| measures[policy][measure]))
            };
            let of_policy = |policy| Metrics((0..MEASURES.len()).map(|measure| metric(policy, measure)).collect());
            (0..policies.len()).map(of_policy).collect()
        };
        Ok(Episodes::new(sample.episodes, move |index, _| play(index), summarise))
    }

    fn decider(&self, policy: Policy, _rng: Rng) -> Result<Decider<'_>> {
        let Players { pricing, learned, .. } =
            self.players(policy, Sample { episodes: self.evaluation_episodes(), seed: 0 })?;
        Ok(pricer(move |situation| {
            learned.as_ref().map_or_else(|| pricing.markup(situation), |policy| policy.markup(situation))
        }))
    }

    fn draw(&self, policies: &[(&str, Policy)], sample: Sample) -> Result<Picture> {
        let play = |(place, &(name, policy)): (usize, &(_, Policy))| {
            let conversation = (self.keeps_conversation && place == 0).then(String::new);
            let record = Record { conversation, ..Record::default() };
            Ok((name, self.play(&self.players(policy, sample)?, sample.seed, 0, Some(record)).0))
        };
        Ok(market_picture(&self.scenario, &policies.par_iter().enumerate().map(play).collect::<Result<Vec<_>>>()?))
    }
}

fn pricer(markup: impl Fn(&Situation) -> f64 + 'static) -> Decider<'static> {
    decider(move |mut request: serde_json::Map<_, _>| {
        request.remove("id");
        let situation: Situation = serde_json::from_value(request.into()).map_err(|cause| cause.to_string())?;
        Ok(serde_json::json!({ "markup": markup(&situation) }))
    })
}

pub(super) fn standalone_decider(weights: &Weights) -> Result<Decider<'static>> {
    let policy = pricing::Policy::new(Net::from_weights(weights)?)?;
    Ok(pricer(move |situation| policy.markup(situation)))
}
