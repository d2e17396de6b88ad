//! The learners of `train maze`, and their defaults.

use super::td::{self, ALPHA, EPSILON, GAMMA, LAMBDA, TRACES};
use crate::Result;
use crate::engine::Work;
use crate::env::MoveWorld;
use crate::env::maze::Maze;
use crate::learn::dyna::Dyna;
use crate::learn::profit_sharing::{self, BestCredit, BorderValue, MAX_LANES, Partitioned, Shared};
use crate::learn::tabular::{QLearning, SarsaLambda, Tabular};
use crate::learn::{Instructions, Td, Traces};
use crate::run::keys::{EPISODES, Key, STEPS, WORKERS};
use crate::run::problem::{Recipe, build, read_workers};
use crate::run::setting::choices;
use crate::run::{Config, migrate};

pub(super) const FROM: Key = Key::new("from", "X,Y", "One fixed start [default: every cell that can reach a goal]");
const ALGO: Key = Key::new(
    "algo",
    "NAME",
    "ps-best, ps, ps-v1 to ps-v5, dyna, sarsa or q-learning [default: ps-best; with --slip, dyna; with --from too, q-learning]",
);
const UNTIL_SUCCESS: Key = Key::new("until-success", "RATE", "Stop once this share of starts reaches the goal");
const STEP_CAP: Key =
    Key::new("step-cap", "N", "Cut an episode off after this many steps [default: follows the maze and the workers]");
const LANES: Key = Key::new("lanes", "N", "Episodes in flight in a worker; 1 gives the paper's order [default: 8]");
const DECAY: Key = Key::new("decay", "D", "Profit Sharing's 1/S [default: 0.5]");

pub(super) const KEYS: &[Key] = &[ALGO, UNTIL_SUCCESS, STEP_CAP, LANES, DECAY, ALPHA, GAMMA, LAMBDA, EPSILON, TRACES];

/// The Profit Sharing paper's budget, and its most workers.
const PAPER_EPISODES: u64 = 32_000;
const PAPER_WORKERS: u64 = 15;
/// Up to this size, which is an open grid as large as the paper's maze, the paper's budget is the default.
const PAPER_STATES: u64 = 101 * 101;

#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::Display, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
enum Algo {
    PsBest,
    Ps,
    PsV1,
    PsV2,
    PsV3,
    PsV4,
    PsV5,
    Dyna,
    Sarsa,
    QLearning,
}
choices!(Algo);

/// What the defaults follow.
struct Setup<'m> {
    maze: &'m Maze,
    algo: Algo,
    states: u64,
    workers: usize,
    has_target: bool,
    /// Each state's region. It is empty if the learner has no regions.
    regions: Vec<u32>,
}

/// Also gives each state's region, if the learner has regions.
pub(super) fn recipe<'m>(
    maze: &'m Maze,
    config: &mut Config,
    workers: usize,
) -> Result<(Recipe<'m>, Option<Vec<u32>>)> {
    let world = maze.moves();
    if world.fixed_start().is_some_and(|start| start as usize >= world.states()) {
        return Err(config.fault(&FROM, "this is a goal, so there is nothing to learn"));
    }
    let usual = match (world.is_deterministic(), world.fixed_start()) {
        (true, _) => Algo::PsBest,
        (false, None) => Algo::Dyna,
        (false, Some(_)) => Algo::QLearning,
    };
    let algo = config.get_or(&ALGO, usual)?;
    let mut workers = read_workers(config, workers.min(world.states()))?;
    if algo == Algo::Ps {
        if config.given_keys().any(|key| key.name == WORKERS.name) && workers > 1 {
            return Err(config.fault(&WORKERS, "ps is sequential; ps-v4 is the same with several workers"));
        }
        workers = config.record(&WORKERS, 1) as usize;
    }
    let target = config.within(&UNTIL_SUCCESS, 0.0..=1.0)?.map(|rate| ("success_rate", rate));
    let regions = match algo {
        Algo::PsV1 | Algo::PsV2 | Algo::PsV3 | Algo::PsV5 => maze.regions(workers),
        Algo::Dyna => maze.regions_along_paths(workers),
        _ => Ok(Vec::new()),
    };
    let regions = regions.map_err(|cause| config.fault(&WORKERS, cause))?;
    let setup = Setup { maze, algo, states: world.states() as u64, workers, has_target: target.is_some(), regions };
    let recipe = match algo {
        Algo::PsBest => setup.best_credit(config),
        Algo::Ps | Algo::PsV4 | Algo::PsV5 => setup.shared(config),
        Algo::PsV1 => setup.partitioned(config, BorderValue::Latest),
        Algo::PsV2 => setup.partitioned(config, BorderValue::LargestInInterval),
        Algo::PsV3 => setup.partitioned(config, BorderValue::LargestEver),
        Algo::Dyna => setup.dyna(config),
        Algo::QLearning | Algo::Sarsa => setup.tabular(config),
    };
    Ok((Recipe { target, ..recipe? }, Some(setup.regions).filter(|regions| !regions.is_empty())))
}

impl<'m> Setup<'m> {
    fn best_credit(&self, config: &mut Config) -> Result<Recipe<'m>> {
        let settings = read_profit_sharing(config, self.long_step_cap())?;
        let learner = BestCredit::new(self.maze.moves(), settings).map_err(|cause| config.fault(&ALGO, cause))?;
        let states = self.states as usize;
        Ok(Recipe {
            bytes_per_worker: 17 * states,
            upgrade: Some(Box::new(move |stored| migrate::profit_sharing::best(stored, states))),
            ..Recipe::new(self.algo, self.workers, self.interval(2, 256), Work::UNLIMITED, build(learner))
        })
    }

    fn shared(&self, config: &mut Config) -> Result<Recipe<'m>> {
        let mut learner = Shared::new(self.maze.moves(), read_profit_sharing(config, self.long_step_cap())?);
        let mut interval = self.interval(64, 1 << 14);
        if self.algo == Algo::PsV5 {
            learner = learner.with_regions(self.regions.clone());
            interval = self.interval(256, 1 << 14);
        }
        let states = self.states as usize;
        Ok(Recipe {
            bytes_per_worker: 45 * states,
            upgrade: Some(Box::new(move |stored| migrate::profit_sharing::shared(stored, states))),
            ..Recipe::new(self.algo, self.workers, interval, self.budget(1), build(learner))
        })
    }

    fn partitioned(&self, config: &mut Config, border_value: BorderValue) -> Result<Recipe<'m>> {
        if self.workers > 1 {
            self.refuse_fixed_start(config)?;
        }
        let (world, regions) = (self.maze.moves(), self.regions.clone());
        // An episode that has left the reinforced states behind seldom comes back, and only delays the next border
        // value. But it must be long enough to cross its region, or states behind it can never be rewarded.
        let is_shortened = self.workers > 1 && self.states > PAPER_STATES;
        let step_cap =
            if is_shortened { (self.states / self.workers as u64 / 4).max(1024) } else { self.long_step_cap() };
        let learner = Partitioned::new(world, &regions, border_value, read_profit_sharing(config, step_cap)?);
        // The paper's results need its whole budget in each of its workers.
        let budget = self.budget(PAPER_WORKERS);
        // In rounds of equal steps, the regions with short episodes would spend the others' share of them.
        let counts_episodes = match config.given_keys().find(|key| key.is_among(&[STEPS, EPISODES])) {
            Some(given) => given.name == EPISODES.name,
            None => budget.episodes != u64::MAX,
        };
        let interval = if counts_episodes { Work::episodes(100) } else { self.interval(64, 1 << 14) };
        Ok(Recipe {
            bytes_per_worker: 64 * self.states as usize / self.workers,
            upgrade: Some(Box::new(move |stored| migrate::profit_sharing::partitioned(stored, world, &regions))),
            ..Recipe::new(self.algo, self.workers, interval, budget, build(learner))
        })
    }

    fn dyna(&self, config: &mut Config) -> Result<Recipe<'m>> {
        self.refuse_fixed_start(config)?;
        let learner = Dyna::new(self.maze.moves(), &self.regions, Instructions::Detected);
        // The tries that it takes to tell a move's direction grow as the square of its chance to slip.
        let passes = (0.6 / (1.0 - self.maze.slip()).powi(2)).ceil() as u64;
        let interval = Work::steps(passes * learner.steps_in_a_pass());
        // In wide open space, moves that are almost equally good can go on changing places. Sixteen rounds of 32
        // tries of four moves are enough there too.
        let budget = Work::steps(16 * passes * 32 * 4 * self.states);
        Ok(Recipe {
            bytes_per_worker: 110 * self.states as usize / self.workers,
            ..Recipe::new(self.algo, self.workers, interval, budget, build(learner))
        })
    }

    fn tabular(&self, config: &mut Config) -> Result<Recipe<'m>> {
        let world = self.maze.moves();
        let step_cap = read_step_cap(config, self.long_step_cap())? as u32;
        let td = Td {
            alpha: if world.is_deterministic() && self.algo == Algo::QLearning { 1.0 } else { 0.1 },
            gamma: 1.0,
            lambda: 0.5,
            epsilon: 0.1,
            traces: Traces::Replacing,
            instructions: Instructions::Detected,
        };
        let (learner, bytes_per_state) = if self.algo == Algo::QLearning {
            let rule = QLearning { lanes: read_lanes(config)?, step_cap };
            (build(Tabular::new(world, rule, td::read(config, td)?)), 37)
        } else {
            (build(Tabular::new(world, SarsaLambda { step_cap }, td::read_with_traces(config, td)?)), 69)
        };
        // Workers that all visit a state repeat each other, so the more there are, the sooner they merge.
        let interval = Work::steps((256 * self.states / (self.workers as u64).pow(3).max(4)).max(32));
        Ok(Recipe {
            bytes_per_worker: bytes_per_state * self.states as usize,
            ..Recipe::new(self.algo, self.workers, interval, Work::UNLIMITED, learner)
        })
    }

    /// Each worker's share of `steps_per_state`. The intervals that reach a policy soonest in
    /// experiments/interval.toml grow with the maze.
    fn interval(&self, steps_per_state: u64, least: u64) -> Work {
        Work::steps((steps_per_state * self.states / self.workers as u64).max(least))
    }

    /// The budget of Profit Sharing, `times` over. A target may be out of reach, so it too comes with one.
    fn budget(&self, times: u64) -> Work {
        let times = if self.has_target { 8 * PAPER_WORKERS } else { times };
        if self.states <= PAPER_STATES {
            return Work::episodes(times * PAPER_EPISODES);
        }
        // An episode in a larger maze may take a hundred steps or a million, so episodes say little.
        Work::steps(times * 8192 * self.states)
    }

    /// Long enough to walk every corridor of the maze both ways.
    fn long_step_cap(&self) -> u64 {
        profit_sharing::Settings::default().step_cap.max(4 * self.states)
    }

    fn refuse_fixed_start(&self, config: &Config) -> Result<()> {
        if self.maze.moves().fixed_start().is_some() {
            let cause = format!("{} starts episodes in every region; give --from to `eval` instead", self.algo);
            return Err(config.fault(&FROM, cause));
        }
        Ok(())
    }
}

fn read_lanes(config: &mut Config) -> Result<usize> {
    Ok(config.within_or(&LANES, 1..=MAX_LANES as u64, profit_sharing::Settings::default().lanes as u64)? as usize)
}

fn read_step_cap(config: &mut Config, default: u64) -> Result<u64> {
    config.within_or(&STEP_CAP, 1..=1 << 30, default)
}

fn read_profit_sharing(config: &mut Config, step_cap: u64) -> Result<profit_sharing::Settings> {
    let defaults = profit_sharing::Settings::default();
    let step_cap = read_step_cap(config, step_cap)?;
    let decay = config.within_or(&DECAY, 1e-6..=1.0, defaults.decay)?;
    if decay > 0.5 {
        config.note(format!(
            "a decay of {decay} is above 1/2, so it is not rational in any maze: summed weights can favour a loop"
        ));
    }
    Ok(profit_sharing::Settings { decay, step_cap, lanes: read_lanes(config)?, ..defaults })
}
