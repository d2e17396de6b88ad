//! The master's loop: rounds, the learning curve, checkpoints, and the files of a finished run.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::champion::Champion;
use super::checkpoint::{self, Header};
use super::curve::Purpose;
use super::evaluator::{Ending, Evaluated, Evaluator, Patience, Subject};
use super::folder::{CHECKPOINT, Folder, METRICS, REPORT};
use super::incumbent::{Incumbent, best_known};
use super::plan::{Plan, has_few_bits};
use super::problem::{Policy, Problem, Sample};
use super::summary::CurvePoint;
use super::{Driver, Event, Kind, Metrics, Stop, Summary, evaluate};
use crate::engine::{Engine, Verdict, Weights};
use crate::report::Picture;
use crate::{Error, Result};

/// By default, training runs this many times as long as a checkpoint took before the next one.
const TRAINING_PER_CHECKPOINT: u32 = 200;
const LEAST_CHECKPOINT_PERIOD: Duration = Duration::from_secs(10);
/// How often `metrics.csv` is written between checkpoints, for those who watch the diagnostics.
const TABLE_PERIOD: Duration = Duration::from_secs(2);

pub(super) struct Training<'a> {
    pub engine: Engine<'a>,
    pub problem: &'a dyn Problem,
    pub evaluator: Evaluator<'a>,
    pub interrupt: &'a AtomicBool,
    pub kind: &'static Kind,
    pub plan: Plan,
    pub champion: Option<Champion>,
    pub incumbent: Option<Incumbent>,
    pub header: Header,
    pub folder: Option<Folder>,
    /// Whether the config differs from the checkpoint's, as after a new budget.
    pub is_unsaved: bool,
    /// The last evaluation of the curve's sample in this sitting, whether or not it is on the curve.
    pub latest: Option<CurvePoint>,
    /// The policy that was last collected, if every rank got it, so that it need not be sent again.
    pub held_by_all: Option<Weights>,
}

/// What the evaluations after the last round found.
#[derive(Default)]
struct Conclusion {
    /// Empty if the evaluation was interrupted.
    metrics: Metrics,
    /// An earlier policy, if it is better than the last.
    better: Option<Weights>,
    picture: Option<Picture>,
}

impl Training<'_> {
    pub fn run(mut self, driver: &mut Driver, algo: String, threads: usize) -> Result<(Summary, Weights)> {
        let mut checkpointing = Duration::ZERO;
        let mut stopped = self.learn(driver, &mut checkpointing)?;
        let weights = self.engine.weights()?;
        let (mut model_digest, mut policy) = (weights.digest(), self.problem.complete(weights));

        // The run is saved before it is evaluated, which can take long or fail. Saving mostly waits for the
        // disk, so the picture is drawn meanwhile where it needs no evaluation.
        let (problem, sample) = (self.problem, self.plan.sample);
        let draw = |policy: &Weights| problem.draw(&[(&algo, Policy::Learned(policy))], sample);
        let draws_now = self.folder.is_some() && self.champion.is_none() && problem.draws_outcomes().is_none();
        let (saved, drawn) = std::thread::scope(|scope| {
            let drawing = draws_now.then(|| scope.spawn(|| draw(&policy)));
            let saved = self.save(&policy);
            (saved, drawing.map(|drawing| drawing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
        });
        checkpointing += saved?;

        // The last row is not in the checkpoint, like the curve's last point.
        self.record_diagnostics();
        let diagnostics = self.header.diagnostics.clone();
        let mut curve = self.header.curve.clone();
        let Conclusion { metrics, better, picture } = self.conclude(&algo, &mut curve)?;
        if let Some(champion) = &self.champion {
            if let Some(better) = better.filter(|better| better.digest() != policy.digest()) {
                let is_champions = champion.policy().is_ok_and(|own| own.digest() == better.digest());
                let origin =
                    if is_champions { format!("step {}", champion.steps) } else { "an earlier sitting".into() };
                (driver.observe)(Event::Note(&format!(
                    "the policy is that of {origin}, which did better than the last"
                )));
                (model_digest, policy) = (better.digest(), better);
            }
            self.folder.iter().try_for_each(|folder| folder.write_policy(&policy, self.kind.name))?;
        }
        let was_cut_short = matches!(stopped, Stop::TimeLimit | Stop::Interrupted);
        if metrics.0.is_empty() && self.interrupt.load(Ordering::Relaxed) {
            (driver.observe)(Event::Note("the evaluation was interrupted: `dividend eval` makes it"));
            stopped = Stop::Interrupted;
        }
        let summary = Summary {
            algo: algo.clone(),
            seed: self.plan.team.seed,
            workers: self.plan.team.workers,
            ranks: driver.cluster.ranks(),
            threads,
            totals: *self.engine.totals(),
            checkpoint_seconds: checkpointing.as_secs_f64(),
            model_digest,
            metrics,
            stopped,
            out: self.folder.as_ref().map(|folder| folder.path().to_owned()),
            curve,
        };
        drop(self.engine);
        if let Some(folder) = &self.folder {
            let mut config = self.header.config;
            if was_cut_short {
                config = with_rounds(&config, summary.totals.rounds);
            }
            super::kept_config::write(folder, &config)?;
            folder.write(METRICS, diagnostics.table(&summary.curve).to_csv())?;
            let is_undrawn = problem.draws_outcomes().is_none();
            if let Some(picture) = drawn.or(picture.map(Ok)).or_else(|| is_undrawn.then(|| draw(&policy))) {
                let picture = picture?;
                folder.write_picture(self.kind, &picture)?;
                let progress = (&summary.curve[..], &diagnostics);
                let page = evaluate::page(folder.path(), problem, summary.to_table(), progress, &picture, &config);
                folder.write(REPORT, page)?;
            }
            folder.log(&format!("stopped at round {}: {stopped}", summary.totals.rounds))?;
        }
        Ok((summary, policy))
    }

    /// Ends `curve` at the last round, chooses the policy, and evaluates it. The last point is not in the
    /// checkpoint, since a run that is resumed must get the rows of one that was never stopped.
    fn conclude(&mut self, algo: &str, curve: &mut Vec<CurvePoint>) -> Result<Conclusion> {
        let (sample, rounds) = (self.plan.sample, self.header.totals.rounds);
        let curve_sample = self.problem.curve_sample(sample);
        let is_last = |point: &CurvePoint| point.totals.rounds == rounds;
        if !curve.last().is_some_and(is_last) {
            curve.extend(self.latest.take().filter(is_last));
        }
        // Where the curve's sample is the evaluation's, one evaluation serves both.
        let serves_both = curve_sample == sample && self.champion.is_none();
        if let Some(point) = curve.last().filter(|point| serves_both && is_last(point)) {
            return Ok(Conclusion { metrics: point.metrics.clone(), ..Conclusion::default() });
        }
        let last = self.policy()?;
        if !curve.last().is_some_and(is_last) {
            let Some(metrics) = self.score(&last, curve_sample)? else {
                return Ok(Conclusion { better: self.best_known()?, ..Conclusion::default() });
            };
            curve.push(CurvePoint { totals: *self.engine.totals(), metrics });
        }
        let point = &curve[curve.len() - 1];
        if serves_both {
            return Ok(Conclusion { metrics: point.metrics.clone(), ..Conclusion::default() });
        }

        let better = self.better_than(&last, point)?;
        let Ending::Done(mut metrics, outcomes) =
            self.evaluate(better.as_ref().unwrap_or(&last), sample, Patience::FINAL)?.ending
        else {
            return Ok(Conclusion { better, ..Conclusion::default() });
        };
        let picture = self.problem.draws_outcomes().map(|draw| draw(&[algo], &outcomes));
        Ok(Conclusion { metrics: metrics.remove(0), better, picture })
    }

    /// The policy that beats `last`, which is at `point`, on the checking sample: the incumbent, or the champion if
    /// it is also above `last` on the curve.
    fn better_than(&mut self, last: &Weights, point: &CurvePoint) -> Result<Option<Weights>> {
        let Some(sample) = self.problem.checking_sample(self.plan.sample) else { return Ok(None) };
        let challenger = self.champion.as_ref().filter(|champion| champion.is_above(point)).map(Champion::policy);
        let incumbent = self.incumbent.as_ref().map(|incumbent| incumbent.policy.clone());
        let mut rivals = Vec::from_iter(challenger.transpose()?.into_iter().chain(incumbent));
        rivals.retain(|rival| rival.digest() != last.digest());
        rivals.dedup_by_key(|rival| rival.digest());
        if rivals.is_empty() {
            return Ok(None);
        }
        let (mut best, mut best_score) = (None, None);
        for candidate in [None].into_iter().chain(rivals.into_iter().map(Some)) {
            // Without the check, the curve decides.
            let Some(metrics) = self.score(candidate.as_ref().unwrap_or(last), sample)? else {
                return self.best_known();
            };
            if Some(metrics.0[0].mean) > best_score {
                (best, best_score) = (candidate, Some(metrics.0[0].mean));
            }
        }
        Ok(best)
    }

    fn best_known(&self) -> Result<Option<Weights>> {
        best_known(self.champion.as_ref(), self.incumbent.as_ref())
    }

    /// Scores the incumbent on the curve's episodes, once there is a new champion to compare it with.
    fn score_incumbent(&mut self) -> Result<()> {
        let is_due = |(incumbent, champion): &(&Incumbent, &Champion)| {
            incumbent.score.is_none() && incumbent.is_challenged_by(champion)
        };
        if let Some((incumbent, _)) = self.incumbent.as_ref().zip(self.champion.as_ref()).filter(is_due) {
            let metrics = self.score(&incumbent.policy.clone(), self.problem.curve_sample(self.plan.sample))?;
            let score = metrics.map(|metrics| metrics.0[0].mean);
            self.incumbent.iter_mut().for_each(|incumbent| incumbent.score = score);
        }
        Ok(())
    }

    fn learn(&mut self, driver: &mut Driver, checkpointing: &mut Duration) -> Result<Stop> {
        let began = Instant::now();
        let mut next_checkpoint = if self.is_unsaved {
            Duration::ZERO
        } else {
            self.plan.checkpoint_every.unwrap_or(LEAST_CHECKPOINT_PERIOD)
        };
        let mut next_table = TABLE_PERIOD;
        loop {
            self.follow_curve().map_err(|error| self.keep_policy(error))?;
            if let Some(stop) = self.reason_to_stop(began) {
                return Ok(stop);
            }
            if self.folder.is_some() && began.elapsed() >= next_checkpoint {
                self.score_incumbent().map_err(|error| self.keep_policy(error))?;
                let policy = self.problem.complete(self.engine.weights()?);
                let cost = self.save(&policy)?;
                *checkpointing += cost;
                let adapted = (cost * TRAINING_PER_CHECKPOINT).max(LEAST_CHECKPOINT_PERIOD);
                next_checkpoint = began.elapsed().saturating_add(self.plan.checkpoint_every.unwrap_or(adapted));
            }
            if let Some(folder) = &self.folder
                && self.plan.logs_diagnostics
                && began.elapsed() >= next_table
            {
                folder.write(METRICS, self.header.diagnostics.table(&self.header.curve).to_csv())?;
                next_table = began.elapsed() + TABLE_PERIOD;
            }
            let verdict =
                self.engine.round(self.plan.interval, self.plan.budget).map_err(|error| self.keep_policy(error))?;
            self.header.totals = *self.engine.totals();
            self.header.settled = match verdict {
                Verdict::Learning => None,
                Verdict::Converged => Some(Stop::Converged),
                Verdict::Stalled => Some(Stop::Stalled),
            };
            let metrics = self.header.curve.last().map(|point| &point.metrics);
            (driver.observe)(Event::Progress { totals: &self.header.totals, done: self.share_done(began), metrics });
        }
    }

    fn reason_to_stop(&self, began: Instant) -> Option<Stop> {
        let (plan, totals) = (&self.plan, &self.header.totals);
        let spent = totals.work.reaches(plan.budget) || plan.rounds.is_some_and(|rounds| totals.rounds >= rounds);
        (self.header.settled.filter(|&stop| stop == Stop::Target || plan.stops_when_settled))
            .or(spent.then_some(Stop::Budget))
            .or(self.interrupt.load(Ordering::Relaxed).then_some(Stop::Interrupted))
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

    /// Evaluates the last round's policy if a point of the curve or a check of the target is due.
    fn follow_curve(&mut self) -> Result<()> {
        let round = self.header.totals.rounds;
        if self.header.allowance.settled_round == round {
            return Ok(());
        }
        let mut allowance = self.header.allowance;
        let due = self.evaluation_that_is_due();
        // By default, sixteen rows to each doubling of the rounds.
        let is_row = self.plan.eval_every.map_or(has_few_bits(round, 5), |every| round.is_multiple_of(every));
        if is_row || due.is_some_and(|(_, is_on_curve)| is_on_curve) {
            self.record_diagnostics();
        }
        if let Some((span_steps, is_on_curve)) = due {
            let patience = Patience { span_steps, grace: Duration::ZERO };
            let policy = self.policy()?;
            let evaluated = self.evaluate(&policy, self.problem.curve_sample(self.plan.sample), patience)?;
            let cost = evaluated.span_steps / self.plan.evaluation_steps_per_step;
            allowance.charge_sample(cost, matches!(evaluated.ending, Ending::Done(..)));
            match evaluated.ending {
                Ending::Interrupted => return Ok(()),
                Ending::OutOfSteps => {}
                Ending::Done(mut metrics, _) => {
                    let metrics = metrics.remove(0);
                    let mut is_met = self.meets_target(&metrics);
                    if let Some(sample) = self.problem.checking_sample(self.plan.sample).filter(|_| is_met) {
                        let check = self.evaluate(&policy, sample, Patience { span_steps: u64::MAX, ..patience })?;
                        let Ending::Done(metrics, _) = check.ending else { return Ok(()) };
                        allowance.charge(check.span_steps / self.plan.evaluation_steps_per_step);
                        is_met = self.meets_target(&metrics[0]);
                    }
                    if is_met {
                        self.header.settled = Some(Stop::Target);
                    }
                    let point = CurvePoint { totals: *self.engine.totals(), metrics };
                    self.champion.iter_mut().for_each(|champion| champion.challenge(&point, &policy));
                    self.header.curve.extend(is_on_curve.then(|| point.clone()));
                    self.latest = Some(point);
                }
            }
        }
        allowance.settled_round = round;
        (self.header.allowance, self.header.totals) = (allowance, *self.engine.totals());
        Ok(())
    }

    /// The most steps that an evaluation may take now, and whether it is a point of the curve.
    fn evaluation_that_is_due(&self) -> Option<(u64, bool)> {
        let (plan, totals) = (&self.plan, &self.header.totals);
        let is_on_curve = plan.is_on_curve(totals.rounds);
        if is_on_curve && plan.eval_every.is_some() {
            return Some((u64::MAX, true));
        }
        // A check that will probably end the run is no waste. In case it does not, these thin out like the curve.
        if plan.target.is_some_and(|target| self.problem.promises(target, &self.engine.diagnostics()))
            && has_few_bits(totals.rounds, 3)
        {
            return Some((u64::MAX, plan.eval_every.is_none()));
        }
        // A target is checked after every round at first, and then after each 1% or so of them.
        let is_worth_a_check = |target| self.problem.may_meet(target, &self.engine.diagnostics());
        let purpose = match plan.target {
            Some(target) if has_few_bits(totals.rounds, 7) && is_worth_a_check(target) => Purpose::Target,
            _ if is_on_curve => Purpose::Curve,
            _ => return None,
        };
        let scale = plan.evaluation_steps_per_step;
        let guess = self.problem.expected_span(self.problem.curve_sample(plan.sample), totals, plan.team.workers);
        let free_steps = self.problem.steps_in_a_millisecond() / scale;
        let share = if purpose == Purpose::Target { plan.checking_share } else { 1 };
        let granted = self.header.allowance.grant(purpose, share * totals.span_steps, free_steps, guess / scale)?;
        Some((granted.saturating_mul(scale), plan.eval_every.is_none()))
    }

    fn record_diagnostics(&mut self) {
        let totals = &self.header.totals;
        if self.plan.logs_diagnostics && totals.rounds > 0 {
            self.header.diagnostics.record(totals.rounds, totals.work, self.engine.diagnostics());
        }
    }

    fn meets_target(&self, metrics: &Metrics) -> bool {
        self.plan.target.is_some_and(|(name, target)| metrics.mean(name) >= Some(target))
    }

    /// The last round's policy, to be evaluated.
    fn policy(&mut self) -> Result<Weights> {
        let policy = self.problem.for_evaluation(self.engine.policy()?);
        self.held_by_all = self.engine.shares_policy().then(|| policy.clone());
        Ok(policy)
    }

    fn evaluate(&mut self, policy: &Weights, sample: Sample, patience: Patience) -> Result<Evaluated> {
        let (policies, workers) = ([Policy::Learned(policy)], self.plan.team.workers);
        let subject =
            if self.held_by_all.as_ref() == Some(policy) { Subject::Held(&policies) } else { Subject::Sent(&policies) };
        let send = |request: &mut Vec<u8>| self.engine.request(request);
        let evaluated = self.evaluator.evaluate(subject, sample, patience, workers, self.interrupt, send)?;
        self.engine.count_evaluation(evaluated.cost);
        Ok(evaluated)
    }

    /// `None` if it was interrupted.
    fn score(&mut self, policy: &Weights, sample: Sample) -> Result<Option<Metrics>> {
        let Ending::Done(mut metrics, _) = self.evaluate(policy, sample, Patience::FINAL)?.ending else {
            return Ok(None);
        };
        Ok(metrics.pop())
    }

    /// Writes the checkpoint, and then the files that follow from it. Returns the time taken.
    fn save(&mut self, policy: &Weights) -> Result<Duration> {
        let began = Instant::now();
        if let Some(folder) = &self.folder {
            let state = Some((&mut self.engine, self.champion.as_ref())).filter(|_| self.header.totals.rounds > 0);
            let write = || checkpoint::write(&folder.path().join(CHECKPOINT), &self.header, state);
            if std::mem::take(&mut self.is_unsaved) {
                super::kept_config::change(folder, &self.header.config, write)?;
            } else {
                write()?;
            }
            folder.write_policy(self.best_known()?.as_ref().unwrap_or(policy), self.kind.name)?;
            folder.write(METRICS, self.header.diagnostics.table(&self.header.curve).to_csv())?;
        }
        Ok(began.elapsed())
    }

    /// After a failed round the workers are spoilt, but the learner still has the last good model.
    fn keep_policy(&mut self, error: Error) -> Error {
        let last = self.engine.weights().map(|weights| self.problem.complete(weights));
        let (policy, which) = match self.best_known().transpose() {
            Some(best) => (best, "the best policy so far".to_owned()),
            None => (last, format!("the last good policy, of round {},", self.header.totals.rounds)),
        };
        let Some(folder) = &self.folder else { return error };
        let metrics = self.header.diagnostics.table(&self.header.curve).to_csv();
        match policy
            .and_then(|policy| folder.write_policy(&policy, self.kind.name))
            .and_then(|()| folder.write(METRICS, metrics))
        {
            Ok(()) => Error::Failed(format!("{error}; {which} is in {}", folder.path().display())),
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
