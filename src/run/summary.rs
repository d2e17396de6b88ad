//! What a run reports when it ends.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Metrics;
use crate::engine::{Network, Totals};
use crate::report::{Table, number};

/// Why training stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Stop {
    /// The episodes, steps or rounds were used up.
    Budget,
    /// The learner saw that its policy cannot change.
    Converged,
    /// The learner stopped making progress.
    Stalled,
    /// `--until-success` was met.
    Target,
    /// `--time-limit` passed.
    TimeLimit,
    /// A signal, such as Ctrl-C.
    Interrupted,
}

/// A point of the learning curve.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct CurvePoint {
    pub totals: Totals,
    pub metrics: Metrics,
}

/// The result of `train` or `resume`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    /// The learner's name.
    pub algo: String,
    /// The seed.
    pub seed: u64,
    /// Logical workers.
    pub workers: usize,
    /// MPI ranks, or 1.
    pub ranks: usize,
    /// The most threads in a rank.
    pub threads: usize,
    /// All rounds, from every sitting.
    pub totals: Totals,
    /// Time spent writing checkpoints, with the policy and the curve that go with each, in this sitting.
    pub checkpoint_seconds: f64,
    /// A hash of the learned weights.
    pub model_digest: String,
    /// The final policy's evaluation.
    pub metrics: Metrics,
    /// Why training stopped.
    pub stopped: Stop,
    /// The run folder.
    pub out: Option<PathBuf>,
    pub(super) curve: Vec<CurvePoint>,
}

impl Summary {
    /// The object that `--json` prints.
    pub fn to_json(&self) -> Value {
        let totals = &self.totals;
        let mut object = json!({
            "algo": self.algo,
            "seed": self.seed,
            "workers": self.workers,
            "ranks": self.ranks,
            "threads": self.threads,
            "rounds": totals.rounds,
            "episodes": totals.work.episodes,
            "steps": totals.work.steps,
            "span_steps": totals.span_steps,
            "exchanges": totals.exchanges,
            "link_bytes": totals.link_bytes,
            "learn_seconds": totals.seconds,
            "eval_seconds": totals.evaluation.seconds,
            "curve_seconds": self.curve.last().map_or(0.0, |point| point.totals.evaluation.seconds),
            "projected_seconds": {
                "fast": Network::FAST.project(totals).seconds(),
                "paper": Network::PAPER.project(totals).seconds(),
            },
            "exchange_seconds": totals.exchange_seconds + totals.merging_seconds,
            "merge_seconds": totals.merging_seconds,
            "wait_seconds": totals.waiting_seconds(),
            "checkpoint_seconds": self.checkpoint_seconds,
            "bytes_up": totals.bytes_up,
            "bytes_down": totals.bytes_down,
            "model_digest": self.model_digest,
            "stopped": self.stopped.to_string(),
            "out": self.out.as_ref().map(|out| out.display().to_string()),
        });
        object.as_object_mut().expect("an object").extend(self.metrics.to_json());
        object
    }

    /// The same for people.
    pub fn to_table(&self) -> Table {
        let mut facts = facts(&self.totals);
        facts.extend([("stopped", self.stopped.to_string()), ("model_digest", self.model_digest.clone())]);
        let facts = facts.into_iter().map(|(name, value)| vec![name.to_owned(), value]);
        Table::new(["result", "value"], self.metrics.to_table().rows.into_iter().chain(facts))
    }
}

pub(super) fn facts(totals: &Totals) -> Vec<(&'static str, String)> {
    vec![
        ("rounds", totals.rounds.to_string()),
        ("episodes", totals.work.episodes.to_string()),
        ("steps", totals.work.steps.to_string()),
        ("span_steps", totals.span_steps.to_string()),
        ("learn_seconds", number(totals.seconds)),
        ("eval_seconds", number(totals.evaluation.seconds)),
        ("bytes up, down", format!("{}, {}", totals.bytes_up, totals.bytes_down)),
    ]
}
