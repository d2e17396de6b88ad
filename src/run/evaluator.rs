//! Plays an evaluation's parts on all ranks and threads.
//!
//! The master sends the policies, and each rank plays the parts that are dealt to it and posts back what
//! came of them. The master posts each rank exactly one letter, to say that the evaluation is over: at the
//! end, or early if it is interrupted.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Metrics;
use super::episodes::{Episodes, Limit, Outcomes, Part};
use super::problem::{Policy, Problem, Sample};
use crate::engine::{Cluster, EvaluationCost, Stopwatch, Weights, bytes_of_broadcast, tree_levels};
use crate::{Error, Result};

/// How often a rank that is playing looks for an interruption.
const POLL: Duration = Duration::from_millis(10);

#[derive(Serialize, Deserialize)]
enum SentPolicy {
    Heuristic(String),
    /// In safetensors form.
    Learned(#[serde(with = "crate::engine::wire::packed")] Vec<u8>),
}

#[derive(Serialize, Deserialize)]
struct Request {
    /// None for the policy that the rank holds.
    policies: Vec<SentPolicy>,
    sample: Sample,
    steps_per_part: u64,
}

#[derive(Serialize, Deserialize)]
struct Timed {
    number: u64,
    part: Part<Vec<u8>>,
    own_core_seconds: f64,
}

/// The policies to evaluate.
#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    Sent(&'a [Policy<'a>]),
    /// The one policy that every rank has just collected from the engine.
    Held(&'a [Policy<'a>]),
}

/// When an evaluation gives up.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    /// The most steps that any worker's share of it may take.
    pub span_steps: u64,
    /// An interruption ends it once it has lasted this long.
    pub grace: Duration,
}

impl Patience {
    /// A quick evaluation still gives its figures after Ctrl-C.
    pub const FINAL: Self = Self { span_steps: u64::MAX, grace: Duration::from_secs(2) };
}

pub(super) enum Ending {
    /// Each policy's metrics, and what they were made from.
    Done(Vec<Metrics>, Outcomes),
    OutOfSteps,
    Interrupted,
}

pub(super) struct Evaluated {
    pub ending: Ending,
    /// The steps of the busiest worker, if each had a core and the parts were dealt to them in turn.
    pub span_steps: u64,
    pub cost: EvaluationCost,
}

pub(super) struct Evaluator<'a> {
    cluster: &'a Cluster,
    problem: &'a dyn Problem,
    /// Threads in each rank, or `None` for the rank's share of the cores.
    threads: Option<usize>,
    pool: OnceLock<rayon::ThreadPool>,
}

impl<'a> Evaluator<'a> {
    pub fn new(cluster: &'a Cluster, problem: &'a dyn Problem, threads: Option<usize>) -> Self {
        Self { cluster, problem, threads, pool: OnceLock::new() }
    }

    /// On the master. `send` must bring its bytes to [`assist`](Self::assist) on every other rank. The cost
    /// is counted for a cluster of `workers`.
    pub fn evaluate(
        &self,
        subject: Subject,
        sample: Sample,
        patience: Patience,
        workers: usize,
        interrupt: &AtomicBool,
        send: impl FnOnce(&mut Vec<u8>),
    ) -> Result<Evaluated> {
        let (began, stopwatch) = (Instant::now(), Stopwatch::start());
        let (policies, sent) = match subject {
            Subject::Sent(policies) => (policies, policies),
            Subject::Held(policies) => (policies, &[][..]),
        };
        let episodes = self.problem.episodes(policies, sample)?;
        let preparing_seconds = stopwatch.own_core_seconds();
        let steps_per_part =
            patience.span_steps.saturating_sub(episodes.serial_steps) / episodes.parts.div_ceil(workers as u64).max(1);
        let is_interrupted = || interrupt.load(Ordering::Relaxed) && began.elapsed() >= patience.grace;
        let limit = Limit { steps: steps_per_part, is_interrupted: &is_interrupted };

        let mut played = if self.cluster.ranks() > 1 && episodes.parts > 1 {
            let policies = sent.iter().map(SentPolicy::of).collect();
            send(&mut postcard::to_stdvec(&Request { policies, sample, steps_per_part }).expect("it goes to memory"));
            self.play_on_all_ranks(&episodes, &limit)?
        } else {
            self.play(&episodes, &Vec::from_iter(0..episodes.parts), &limit, None)?
        };
        played.sort_by_key(|timed| timed.number);

        let span_steps = episodes.serial_steps + busiest(&played, workers, |timed| timed.part.steps as f64) as u64;
        let mut cost = EvaluationCost {
            own_core_seconds: preparing_seconds + busiest(&played, workers, |timed| timed.own_core_seconds),
            ..messages(sent, &played, workers)
        };
        let ending = match played.into_iter().map(|timed| timed.part.outcome).collect::<Option<_>>().map(Outcomes) {
            Some(outcomes) => Ending::Done((episodes.summarise)(&outcomes), outcomes),
            None if is_interrupted() => Ending::Interrupted,
            None => Ending::OutOfSteps,
        };
        cost.seconds = began.elapsed().as_secs_f64();
        Ok(Evaluated { ending, span_steps, cost })
    }

    fn play_on_all_ranks(&self, episodes: &Episodes, limit: &Limit) -> Result<Vec<Timed>> {
        let mut is_over = false;
        let mut declare_over = |if_so: bool| {
            if if_so && !std::mem::replace(&mut is_over, true) {
                (1..self.cluster.ranks()).for_each(|rank| self.cluster.post(rank, &[]));
            }
        };
        let mut poll = || declare_over((limit.is_interrupted)());
        let mut played = self.play(episodes, &self.own_parts(episodes), limit, Some(&mut poll));
        for _ in 1..self.cluster.ranks() {
            let theirs: Result<Vec<Timed>> =
                postcard::from_bytes(&self.cluster.await_letter(&mut poll)).expect("a rank posts its parts whole");
            played = played.and_then(|played| Ok(played.into_iter().chain(theirs?).collect()));
        }
        declare_over(true);
        played
    }

    /// On every other rank: plays its share of what the master has sent, or of the policy that it `holds`.
    pub fn assist(&self, request: &[u8], holds: Option<&Weights>) -> Result<()> {
        let Request { policies, sample, steps_per_part } = postcard::from_bytes(request).map_err(Error::input)?;
        let read = |policy: &SentPolicy| match policy {
            SentPolicy::Heuristic(_) => Ok(Weights::default()),
            SentPolicy::Learned(bytes) => Weights::from_safetensors(bytes).map(|(weights, _)| weights),
        };
        let weights = policies.iter().map(read).collect::<Result<Vec<_>>>()?;
        let held = holds.filter(|_| policies.is_empty()).map(|policy| self.problem.for_evaluation(policy.clone()));
        let mut policies = Vec::from_iter(policies.iter().zip(&weights).map(|(policy, weights)| match policy {
            SentPolicy::Heuristic(name) => Policy::Heuristic(name),
            SentPolicy::Learned(_) => Policy::Learned(weights),
        }));
        policies.extend(held.iter().map(Policy::Learned));

        let is_over = AtomicBool::new(false);
        let limit = Limit { steps: steps_per_part, is_interrupted: &|| is_over.load(Ordering::Relaxed) };
        let mut poll = || _ = is_over.fetch_or(self.cluster.fetch().is_some(), Ordering::Relaxed);
        let played = (self.problem.episodes(&policies, sample))
            .and_then(|episodes| self.play(&episodes, &self.own_parts(&episodes), &limit, Some(&mut poll)));
        self.cluster.post(0, &postcard::to_stdvec(&played).expect("it goes to memory"));
        if !is_over.load(Ordering::Relaxed) {
            self.cluster.await_letter(|| ());
        }
        Ok(())
    }

    fn own_parts(&self, episodes: &Episodes) -> Vec<u64> {
        let homes = self.cluster.deal(episodes.parts as usize, self.threads);
        (0..).zip(homes).filter(|&(_, home)| home == self.cluster.rank()).map(|(part, _)| part).collect()
    }

    /// Plays `parts` on this rank's threads. Only the calling thread may talk to MPI, so it stays free to `poll`.
    fn play(
        &self,
        episodes: &Episodes,
        parts: &[u64],
        limit: &Limit,
        poll: Option<&mut dyn FnMut()>,
    ) -> Result<Vec<Timed>> {
        let play = |&number: &u64| {
            let stopwatch = Stopwatch::start();
            let skipped = Part { outcome: None, steps: 0 };
            let part = if limit.allows(0) { (episodes.play)(number, limit)? } else { skipped };
            Ok(Timed { number, part, own_core_seconds: stopwatch.own_core_seconds() })
        };
        let threads = self.cluster.threads(self.threads)[self.cluster.rank()];
        if parts.is_empty() || (poll.is_none() && threads.min(parts.len()) == 1) {
            return parts.iter().map(play).collect();
        }
        let (sender, receiver) = mpsc::channel();
        let mut poll = poll.into_iter().collect::<Vec<_>>();
        let played = self.pool(threads)?.in_place_scope(|scope| {
            scope.spawn(move |_| drop(sender.send(parts.par_iter().with_max_len(1).map(play).collect())));
            loop {
                match receiver.recv_timeout(POLL) {
                    Err(mpsc::RecvTimeoutError::Timeout) => poll.iter_mut().for_each(|poll| poll()),
                    received => break received,
                }
            }
        });
        played.expect("a panic in a part has been passed on")
    }

    fn pool(&self, threads: usize) -> Result<&rayon::ThreadPool> {
        if let Some(pool) = self.pool.get() {
            return Ok(pool);
        }
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        let pool = pool.map_err(|cause| Error::Failed(format!("cannot start {threads} threads: {cause}")))?;
        Ok(self.pool.get_or_init(|| pool))
    }
}

impl SentPolicy {
    fn of(policy: &Policy) -> Self {
        match *policy {
            Policy::Heuristic(name) => Self::Heuristic(name.to_owned()),
            Policy::Learned(weights) => Self::Learned(weights.to_safetensors(Default::default())),
        }
    }
}

/// The largest sum of `cost` that one of `workers` gets, if the parts are dealt to them in turn.
fn busiest(played: &[Timed], workers: usize, cost: fn(&Timed) -> f64) -> f64 {
    let of_worker = |worker: usize| played[worker..].iter().step_by(workers).map(cost).sum();
    (0..workers.min(played.len())).map(of_worker).fold(0.0, f64::max)
}

/// With a rank for each worker, the policies are broadcast, and the outcomes come back to the master.
fn messages(policies: &[Policy], played: &[Timed], workers: usize) -> EvaluationCost {
    if workers == 1 || played.len() == 1 {
        return EvaluationCost::default();
    }
    let size = |policy: &Policy| if let Policy::Learned(weights) = policy { weights.bytes() } else { 0 };
    let down = policies.iter().map(size).sum();
    let up = played.iter().filter_map(|timed| timed.part.outcome.as_ref()).map(Vec::len).sum::<usize>() as u64;
    let levels = tree_levels(workers);
    EvaluationCost {
        link_bytes: bytes_of_broadcast(down, workers) + up,
        hops: 2 * levels + 2,
        ..EvaluationCost::default()
    }
}
