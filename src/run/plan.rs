//! A config, validated: how long to train, in what rounds, and when to look at the result.

use std::time::Duration;

use super::keys::{
    CHECKPOINT_EVERY, EPISODES, EVAL_EVERY, INTERVAL, INTERVAL_STEPS, ROUNDS, STEPS, THREADS, TIME_LIMIT,
    UNTIL_CONVERGED, WORKERS,
};
use super::problem::{Problem, Recipe, Sample};
use super::{Config, keys::Key};
use crate::engine::{Cluster, Team, Work};
use crate::{Result, memory};

const COUNT: std::ops::RangeInclusive<u64> = 1..=i64::MAX as u64;

pub(super) struct Plan {
    pub team: Team,
    pub interval: Work,
    pub budget: Work,
    pub rounds: Option<u64>,
    pub time_limit: Option<Duration>,
    pub checkpoint_every: Option<Duration>,
    pub sample: Sample,
    pub eval_every: Option<u64>,
    /// Whether a learner that has converged or stalled ends the run.
    pub stops_when_settled: bool,
    /// See [`Recipe::logs_diagnostics`].
    pub logs_diagnostics: bool,
    /// See [`Recipe::checking_share`].
    pub checking_share: u64,
    /// See [`Recipe::target`].
    pub target: Option<(&'static str, f64)>,
    /// See [`Recipe::evaluation_steps_per_step`].
    pub evaluation_steps_per_step: u64,
}

impl Plan {
    pub fn read<'p>(config: &mut Config, problem: &'p dyn Problem, cluster: &Cluster) -> Result<(Self, Recipe<'p>)> {
        let threads = read_threads(config)?;
        let recipe = problem.recipe(config, cluster.threads(threads).iter().sum())?;
        let sample = Sample::read(config, problem)?;
        let given_interval = read_work(config, &INTERVAL_STEPS, &INTERVAL)?;
        let interval = record_work(config, &INTERVAL_STEPS, &INTERVAL, given_interval.unwrap_or(recipe.interval));

        let (rounds, time_limit) = (config.within(&ROUNDS, 0..=*COUNT.end())?, config.get(&TIME_LIMIT)?);
        let default_budget = if rounds.is_some() || time_limit.is_some() { Work::UNLIMITED } else { recipe.budget };
        let given_budget = read_work(config, &STEPS, &EPISODES)?;
        let budget = given_budget.unwrap_or(default_budget);
        // A budget that is given is used up, so that runs can be compared on equal work. A default one is
        // recorded too, so the config must say that it was only a limit.
        let stops_when_settled = config.get_or(&UNTIL_CONVERGED, given_budget.is_none() && rounds.is_none())?;
        record_work(config, &STEPS, &EPISODES, budget);
        if budget != Work::UNLIMITED || rounds.is_some() {
            // Beside another budget, a time limit belongs to this sitting and not to the run.
            config.forget(&TIME_LIMIT);
        }
        let plan = Self {
            team: Team { workers: recipe.workers, seed: sample.seed, threads },
            interval,
            budget,
            rounds,
            time_limit,
            checkpoint_every: config.get(&CHECKPOINT_EVERY)?,
            sample,
            eval_every: config.within(&EVAL_EVERY, COUNT)?,
            stops_when_settled,
            logs_diagnostics: recipe.logs_diagnostics,
            checking_share: recipe.checking_share,
            target: recipe.target,
            evaluation_steps_per_step: recipe.evaluation_steps_per_step,
        };
        Ok((plan, recipe))
    }

    /// Whether the learning curve has a point after this round.
    pub fn is_on_curve(&self, round: u64) -> bool {
        // By default, the rounds with three significant bits: 1 to 8, 10, 12, 14, 16, 20, …
        self.eval_every.map_or(has_few_bits(round, 3), |every| round.is_multiple_of(every))
    }

    /// Refuses a run whose workers would not fit on this host, or in the share of it that a job or container has.
    pub fn check_memory(config: &Config, recipe: &Recipe, cluster: &Cluster) -> Result<()> {
        let on_host = (recipe.workers * cluster.ranks_on_this_host()).div_ceil(cluster.ranks());
        let needed = (recipe.bytes_per_worker as u64).saturating_mul(on_host as u64);
        let present = memory::of_host();
        if needed > present {
            let (needed, present) = (memory::shown(needed), memory::shown(present));
            return Err(config.fault(&WORKERS, format!("this host's workers need {needed}, and may have {present}")));
        }
        Ok(())
    }
}

/// The threads do not define a run, so they stay out of its config.
pub(super) fn read_threads(config: &mut Config) -> Result<Option<usize>> {
    let threads = config.within(&THREADS, 1..=1024)?;
    config.forget(&THREADS);
    Ok(threads.map(|threads| threads as usize))
}

/// Whether `round` has at most `bits` significant bits. Such rounds thin out geometrically.
pub(super) fn has_few_bits(round: u64, bits: u32) -> bool {
    round.checked_shr(round.trailing_zeros()) < Some(1 << bits)
}

fn read_work(config: &mut Config, steps: &Key, episodes: &Key) -> Result<Option<Work>> {
    Ok(config.within(steps, COUNT)?.map(Work::steps).or(config.within(episodes, COUNT)?.map(Work::episodes)))
}

fn record_work(config: &mut Config, steps: &Key, episodes: &Key, work: Work) -> Work {
    for (key, limit) in [(steps, work.steps), (episodes, work.episodes)] {
        if limit != u64::MAX {
            config.record(key, limit);
        }
    }
    work
}
