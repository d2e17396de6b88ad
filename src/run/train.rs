//! The master's loop: rounds, the learning curve, checkpoints, and the files of a finished run.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::champion::Champion;
use super::checkpoint::{self, Header};
use super::folder::{CHECKPOINT, CONFIG, Folder, METRICS, REPORT};
use super::plan::{Plan, has_few_bits};
use super::problem::{Policy, Problem};
use super::summary::CurvePoint;
use super::{Driver, Event, Kind, Metrics, Stop, Summary, evaluate};
use crate::engine::{Engine, Verdict, Weights, Work};
use crate::report::Table;
use crate::{Error, Result};

/// By default, training runs this many times as long as a checkpoint took before the next one.
const TRAINING_PER_CHECKPOINT: u32 = 200;
const LEAST_CHECKPOINT_PERIOD: Duration = Duration::from_secs(10);

pub(super) struct Training<'a> {
    pub engine: Engine<'a>,
    pub problem: &'a dyn Problem,
    pub kind: &'static Kind,
    pub plan: Plan,
    pub target: Option<(&'static str, f64)>,
    pub champion: Option<Champion>,
    pub header: Header,
    pub folder: Option<Folder>,
    /// Whether the config differs from the checkpoint's, as after a new budget.
    pub is_unsaved: bool,
}

impl Training<'_> {
    pub fn run(mut self, driver: &mut Driver, algo: String, threads: usize) -> Result<(Summary, Weights)> {
        let mut checkpointing = Duration::ZERO;
        let stopped = self.learn(driver, &mut checkpointing)?;
        let weights = self.engine.weights()?;
        let (mut model_digest, mut policy) = (weights.digest(), self.problem.complete(weights));
        let (curve, better) = self.conclude(&policy).or_else(|error| self.save(&policy).and(Err(error)))?;
        if let Some((better, champion)) = better.zip(self.champion.as_ref()) {
            let note = format!("the policy is that of step {}, which did better than the last", champion.steps);
            (driver.observe)(Event::Note(&note));
            (model_digest, policy) = (better.digest(), better);
        }
        let (problem, sample, is_kept) = (self.problem, self.plan.sample, self.folder.is_some());
        let judge = || -> Result<_> {
            let picture = is_kept.then(|| problem.draw(&[(&algo, Policy::Learned(&policy))], sample));
            Ok((problem.evaluate(Policy::Learned(&policy), sample)?, picture.transpose()?))
        };
        // Saving mostly waits for the disk, so the policy is judged meanwhile.
        let (saved, judged) = std::thread::scope(|scope| {
            let judged = scope.spawn(judge);
            (self.save(&policy), judged.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        checkpointing += saved?;
        let (metrics, picture) = judged?;
        let summary = Summary {
            algo,
            seed: self.plan.team.seed,
            workers: self.plan.team.workers,
            ranks: driver.cluster.ranks(),
            threads,
            totals: self.header.totals,
            checkpoint_seconds: checkpointing.as_secs_f64(),
            model_digest,
            metrics,
            stopped,
            out: self.folder.as_ref().map(|folder| folder.path().to_owned()),
            curve,
        };
        drop(self.engine);
        if let (Some(folder), Some(picture)) = (&self.folder, picture) {
            let mut config = self.header.config;
            if matches!(stopped, Stop::TimeLimit | Stop::Interrupted) {
                config = with_rounds(&config, summary.totals.rounds);
            }
            folder.write(CONFIG, &config)?;
            folder.write(METRICS, curve_table(&summary.curve).to_csv())?;
            folder.write_picture(self.kind, &picture)?;
            folder
                .write(REPORT, evaluate::page(folder.path(), summary.to_table(), &summary.curve, &picture, &config))?;
            folder.log(&format!("stopped at round {}: {stopped}", summary.totals.rounds))?;
        }
        Ok((summary, policy))
    }

    /// The whole curve, and an earlier policy if one is better than the `last`.
    fn conclude(&self, last: &Weights) -> Result<(Vec<CurvePoint>, Option<Weights>)> {
        let mut curve = self.header.curve.clone();
        // Not in the checkpoint: a run that is resumed must get the rows of one that was never stopped.
        if curve.last().is_none_or(|point| point.totals.rounds < self.header.totals.rounds) {
            curve.push(self.curve_point(last)?);
        }
        let defend = |best: &Champion| best.defend(&curve[curve.len() - 1], last, self.problem, self.plan.sample);
        let better = self.champion.as_ref().map_or(Ok(None), defend)?;
        Ok((curve, better))
    }

    fn learn(&mut self, driver: &mut Driver, checkpointing: &mut Duration) -> Result<Stop> {
        let began = Instant::now();
        let mut next_checkpoint = if self.is_unsaved {
            Duration::ZERO
        } else {
            self.plan.checkpoint_every.unwrap_or(LEAST_CHECKPOINT_PERIOD)
        };
        loop {
            if let Some(stop) = self.reason_to_stop(driver, began) {
                return Ok(stop);
            }
            if self.folder.is_some() && began.elapsed() >= next_checkpoint {
                let policy = self.policy()?;
                let cost = self.save(&policy)?;
                *checkpointing += cost;
                let adapted = (cost * TRAINING_PER_CHECKPOINT).max(LEAST_CHECKPOINT_PERIOD);
                next_checkpoint = began.elapsed().saturating_add(self.plan.checkpoint_every.unwrap_or(adapted));
            }
            let verdict =
                self.engine.round(self.plan.interval, self.plan.budget).map_err(|error| self.keep_policy(error))?;
            self.header.totals = *self.engine.totals();
            self.header.settled = match verdict {
                Verdict::Learning => None,
                Verdict::Converged => Some(Stop::Converged),
                Verdict::Stalled => Some(Stop::Stalled),
            };
            self.follow_curve().map_err(|error| self.keep_policy(error))?;
            let metrics = self.header.curve.last().map(|point| &point.metrics);
            (driver.observe)(Event::Progress { totals: &self.header.totals, done: self.share_done(began), metrics });
        }
    }

    fn reason_to_stop(&self, driver: &Driver, began: Instant) -> Option<Stop> {
        let (plan, totals) = (&self.plan, &self.header.totals);
        // A budget that is given is used up, so that runs can be compared on equal work.
        let is_open_ended = plan.budget == Work::UNLIMITED && plan.rounds.is_none();
        let spent = totals.work.reaches(plan.budget) || plan.rounds.is_some_and(|rounds| totals.rounds >= rounds);
        (self.header.settled.filter(|&stop| stop == Stop::Target || is_open_ended))
            .or(spent.then_some(Stop::Budget))
            .or(driver.interrupt.load(Ordering::Relaxed).then_some(Stop::Interrupted))
            .or(plan.time_limit.is_some_and(|limit| began.elapsed() >= limit).then_some(Stop::TimeLimit))
    }

    fn share_done(&self, began: Instant) -> Option<f64> {
        let (plan, totals) = (&self.plan, &self.header.totals);
        let counts = [
            (totals.work.steps, plan.budget.steps),
            (totals.work.episodes, plan.budget.episodes),
            (totals.rounds, plan.rounds.unwrap_or(u64::MAX)),
        ];
        let shares =
            counts.into_iter().filter(|&(_, limit)| limit != u64::MAX).map(|(done, limit)| done as f64 / limit as f64);
        shares
            .chain(plan.time_limit.map(|limit| began.elapsed().div_duration_f64(limit)))
            .reduce(f64::max)
            .map(|share| share.min(1.0))
    }

    fn follow_curve(&mut self) -> Result<()> {
        let is_on_curve = self.plan.is_on_curve(self.header.totals.rounds);
        // A target is checked after every round at first, and then after each 1% or so of them.
        if is_on_curve || (self.target.is_some() && has_few_bits(self.header.totals.rounds, 7)) {
            let policy = self.policy()?;
            let point = self.curve_point(&policy)?;
            if self.meets_target(&point, &policy)? {
                self.header.settled = Some(Stop::Target);
            }
            self.champion.iter_mut().for_each(|champion| champion.challenge(&point, &policy));
            self.header.curve.extend(is_on_curve.then_some(point));
        }
        Ok(())
    }

    fn meets_target(&self, point: &CurvePoint, policy: &Weights) -> Result<bool> {
        let is_met = |metrics: &Metrics| self.target.is_some_and(|(name, target)| metrics.mean(name) >= Some(target));
        match self.problem.checking_sample(self.plan.sample).filter(|_| is_met(&point.metrics)) {
            Some(sample) => Ok(is_met(&self.problem.evaluate(Policy::Learned(policy), sample)?)),
            None => Ok(is_met(&point.metrics)),
        }
    }

    fn policy(&mut self) -> Result<Weights> {
        Ok(self.problem.complete(self.engine.weights()?))
    }

    fn curve_point(&self, policy: &Weights) -> Result<CurvePoint> {
        let sample = self.problem.curve_sample(self.plan.sample);
        Ok(CurvePoint { totals: self.header.totals, metrics: self.problem.evaluate(Policy::Learned(policy), sample)? })
    }

    /// Writes the checkpoint, and then the files that follow from it. Returns the time taken.
    fn save(&mut self, policy: &Weights) -> Result<Duration> {
        let began = Instant::now();
        if let Some(folder) = &self.folder {
            let state = Some((&mut self.engine, self.champion.as_ref())).filter(|_| self.header.totals.rounds > 0);
            checkpoint::write(&folder.path().join(CHECKPOINT), &self.header, state)?;
            folder.write_policy(policy, self.kind.name)?;
            folder.write(METRICS, curve_table(&self.header.curve).to_csv())?;
        }
        Ok(began.elapsed())
    }

    /// After a failed round the workers are spoilt, but the master still has the last good model.
    fn keep_policy(&mut self, error: Error) -> Error {
        let policy = self.policy();
        let Some(folder) = &self.folder else { return error };
        let (round, metrics) = (self.header.totals.rounds, curve_table(&self.header.curve).to_csv());
        match policy
            .and_then(|policy| folder.write_policy(&policy, self.kind.name))
            .and_then(|()| folder.write(METRICS, metrics))
        {
            Ok(()) => Error::Failed(format!(
                "{error}; the last good policy, of round {round}, is in {}",
                folder.path().display()
            )),
            Err(also) => Error::Failed(format!("{error}; {also}")),
        }
    }
}

/// A config that repeats a run which a clock ended.
fn with_rounds(config: &str, rounds: u64) -> String {
    let mut table: toml::Table = config.parse().expect("a resolved config is TOML");
    table.remove(super::keys::TIME_LIMIT.name);
    table.insert(super::keys::ROUNDS.name.to_owned(), (rounds as i64).into());
    table.to_string()
}

/// Times are left out, so that the file is the same on every layout.
fn curve_table(curve: &[CurvePoint]) -> Table {
    let names = curve.iter().take(1).flat_map(|point| &point.metrics.0).map(|metric| metric.name.as_str());
    let row = |point: &CurvePoint| {
        let counts = [point.totals.work.steps, point.totals.work.episodes].map(|count| count.to_string());
        counts.into_iter().chain(point.metrics.0.iter().map(|metric| crate::report::exact(metric.mean))).collect()
    };
    Table::new(["steps", "episodes"].into_iter().chain(names), curve.iter().map(row))
}
