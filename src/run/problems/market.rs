//! `train market`: the learner, the policies and the evaluation.

use std::sync::OnceLock;

use rayon::prelude::*;

use super::market_settings::{self, CONVERSATION};
use super::td::{self, ALPHA, EPSILON, GAMMA, LAMBDA, TRACES};
use crate::engine::{Rng, Work, stream};
use crate::env::market::{Ending, Fate, Pricing, Record, Scenario, Simulation, Situation, Strategy};
use crate::input::Inputs;
use crate::learn::net::Net;
use crate::learn::sarsa::{Parallel, pricing};
use crate::learn::{Instructions, Td, Traces};
use crate::report::{Picture, market_picture};
use crate::run::keys::{Key, SEED};
use crate::run::problem::{Decider, Policy, Problem, Recipe, Sample, build, decider, read_workers};
use crate::run::setting::choices;
use crate::run::{Config, Kind, Metric, Metrics};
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
    learner_keys: &[ALGO, ALPHA, GAMMA, LAMBDA, EPSILON, TRACES],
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

    fn play(&self, players: &Players, seed: u64, index: u64, record: Option<Record>) -> Simulation {
        let (scenario, rng) = (&self.scenario, &mut stream(seed, "evaluation", index));
        let mut episode = Simulation::new(scenario, players.strategy, scenario.conditions().demand, rng);
        episode.record = record;
        episode.play(scenario, |situation| {
            players.learned.as_ref().map_or(players.pricing, |policy| Pricing::Fixed(policy.markup(situation)))
        });
        episode
    }

    fn play_all(&self, players: &Players, sample: Sample) -> Vec<Played> {
        let play = |index| {
            let episode = self.play(players, sample.seed, index, None);
            let seller = self.scenario.conditions().seller;
            let (earned, markup) = (episode.earned(seller), episode.mean_markup(seller));
            Played { fates: episode.fates().to_vec(), earned, markup, messages: episode.messages() }
        };
        (0..sample.episodes).into_par_iter().map(play).collect()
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
        let learner = Parallel::new(pricing::Training(&self.scenario), td, seed).annealed_over(20_000);
        Ok(Recipe::new(algo, workers, Work::steps((steps / 400).max(1)), Work::steps(steps), build(learner)))
    }

    fn evaluation_episodes(&self) -> u64 {
        20
    }

    fn curve_sample(&self, sample: Sample) -> Sample {
        Sample { episodes: sample.episodes.div_ceil(10), ..sample }
    }

    fn evaluate(&self, policy: Policy, sample: Sample) -> Result<Metrics> {
        Ok(self.evaluate_together(&[policy], sample)?.remove(0))
    }

    fn evaluate_together(&self, policies: &[Policy], sample: Sample) -> Result<Vec<Metrics>> {
        let played = policies.iter().map(|&policy| Ok(self.play_all(&self.players(policy, sample)?, sample)));
        let played = played.collect::<Result<Vec<_>>>()?;
        let all_completed =
            |episode: usize, order: usize| played.iter().all(|own| own[episode].fates[order].is_completed());
        let metrics = |episodes: &Vec<Played>| {
            let each = |name, measure: &dyn Fn(&Played) -> f64| Metric::of_samples(name, episodes.iter().map(measure));
            let share = |name, holds: fn(&Fate) -> bool| {
                each(name, &|own| mean(own.fates.iter().map(|fate| holds(fate).into())))
            };
            let total =
                |name, count: fn(&Fate) -> usize| each(name, &|own| own.fates.iter().map(count).sum::<usize>() as f64);
            let over_shared = |name, measure: fn(&Fate) -> f64| {
                let of_episode = |(episode, own): (usize, &Played)| {
                    let shared = own.fates.iter().enumerate().filter(|(order, _)| all_completed(episode, *order));
                    mean(shared.map(|(_, fate)| measure(fate)))
                };
                Metric::of_samples(name, episodes.iter().enumerate().map(of_episode))
            };
            Metrics(vec![
                share("sla_met", Fate::is_met),
                over_shared("mean_cost", |fate| fate.cost),
                over_shared("mean_makespan", |fate| fate.makespan),
                total("tasks_submitted", Fate::tasks),
                total("tasks_completed", |fate| fate.completed),
                share("deadline_met", Fate::is_on_time),
                share("declined", |fate| matches!(fate.ending, Some(Ending::Declined(_)))),
                share("violated", |fate| fate.planned.is_some() && !fate.is_met()),
                each("seller_earned", &|own| own.earned),
                each("seller_markup", &|own| own.markup),
                each("messages", &|own| own.messages as f64),
            ])
        };
        Ok(played.iter().map(metrics).collect())
    }

    fn decider(&self, policy: Policy, _rng: Rng) -> Result<Decider<'_>> {
        let Players { pricing, learned, .. } =
            self.players(policy, Sample { episodes: self.evaluation_episodes(), seed: 0 })?;
        Ok(decider(move |mut request: serde_json::Map<_, _>| {
            request.remove("id");
            let situation: Situation = serde_json::from_value(request.into()).map_err(|cause| cause.to_string())?;
            let markup =
                learned.as_ref().map_or_else(|| pricing.markup(&situation), |policy| policy.markup(&situation));
            Ok(serde_json::json!({ "markup": markup }))
        }))
    }

    fn draw(&self, policies: &[(&str, Policy)], sample: Sample) -> Result<Picture> {
        let play = |(place, &(name, policy)): (usize, &(_, Policy))| {
            let conversation = (self.keeps_conversation && place == 0).then(String::new);
            let record = Record { conversation, ..Record::default() };
            Ok((name, self.play(&self.players(policy, sample)?, sample.seed, 0, Some(record))))
        };
        Ok(market_picture(&self.scenario, &policies.par_iter().enumerate().map(play).collect::<Result<Vec<_>>>()?))
    }
}
