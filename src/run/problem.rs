//! What a problem supplies to be trained on, evaluated and drawn.

use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::episodes::{Episodes, Limit, Outcomes};
use super::keys::{self, Key};
use super::migrate::Upgrade;
use super::{Config, Metrics};
use crate::Result;
use crate::engine::{Cluster, Engine, PeerLearner, Rng, Team, Totals, Weights, Work};
use crate::input::{Inputs, json_fault};
use crate::report::Picture;

/// A problem as the command line offers it.
pub struct Kind {
    /// The word after `train`.
    pub name: &'static str,
    /// One line of help.
    pub about: &'static str,
    /// Commands for its help, one a line.
    pub examples: &'static str,
    /// The settings that describe the problem.
    pub problem_keys: &'static [Key],
    /// The settings of its learners.
    pub learner_keys: &'static [Key],
    /// The policies that need no training.
    pub heuristics: &'static [&'static str],
    /// The metrics that say how good a policy is, each with whether more is better.
    pub(super) quality: &'static [(&'static str, bool)],
    /// Two metrics that a comparison plots against each other.
    pub(super) trade_off: Option<(&'static str, &'static str)>,
    /// The names of the picture that [`Problem::draw`] makes, and then of its sources.
    pub(super) files: &'static [&'static str],
    pub(super) load: fn(&mut Config, &mut Inputs) -> Result<Box<dyn Problem>>,
}

impl Kind {
    pub(super) fn keys(&self) -> impl Iterator<Item = &'static Key> + use<> {
        [self.problem_keys, self.learner_keys, keys::EVALUATION, keys::TRAINING, keys::BUDGET, keys::OUTPUT]
            .into_iter()
            .flatten()
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Policy<'a> {
    /// One of [`Kind::heuristics`].
    Heuristic(&'a str),
    Learned(&'a Weights),
}

/// Which episodes to evaluate on. None of them is trained on.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Sample {
    pub episodes: u64,
    pub seed: u64,
}

impl Sample {
    pub fn read(config: &mut Config, problem: &dyn Problem) -> Result<Self> {
        let seed = config.get_or(&keys::SEED, 0)?;
        Ok(Self {
            seed,
            episodes: config.within_or(&keys::EVAL_EPISODES, 1..=1_000_000, problem.evaluation_episodes())?,
        })
    }
}

pub(super) trait Problem: Sync {
    /// A few words for the first line of output.
    fn describe(&self) -> String;

    /// Reads the learner's settings. `workers` is the number to use if the config gives none.
    fn recipe(&self, config: &mut Config, workers: usize) -> Result<Recipe<'_>>;

    /// Changes with anything that defines the problem beyond its settings and input files, such as its code.
    fn fingerprint(&self) -> Result<String> {
        Ok(String::new())
    }

    /// The default for `--eval-episodes`.
    fn evaluation_episodes(&self) -> u64;

    /// The episodes for a point of the learning curve, given those of the evaluation.
    fn curve_sample(&self, sample: Sample) -> Sample {
        sample
    }

    /// Where the curve has so few episodes that it can be lucky: others, none of them the evaluation's, on
    /// which to check it before a policy is chosen.
    fn checking_sample(&self, _sample: Sample) -> Option<Sample> {
        None
    }

    /// Adds to a learner's weights what is needed to use them without the run.
    fn complete(&self, weights: Weights) -> Weights {
        weights
    }

    /// The same for a policy that is only to be evaluated, and so may be smaller.
    fn for_evaluation(&self, policy: Weights) -> Weights {
        self.complete(policy)
    }

    /// How `policies` are evaluated on the same episodes. Some metrics are only fair between several.
    fn episodes<'a>(&'a self, policies: &'a [Policy], sample: Sample) -> Result<Episodes<'a>>;

    /// Evaluates one policy in this process alone.
    fn evaluate(&self, policy: Policy, sample: Sample) -> Result<Metrics> {
        let policies = [policy];
        let episodes = self.episodes(&policies, sample)?;
        Ok((episodes.summarise)(&play_here(&episodes)?).remove(0))
    }

    /// A guess at the steps of the busiest of `workers` in an evaluation, before any has been made.
    fn expected_span(&self, sample: Sample, totals: &Totals, workers: usize) -> u64 {
        let episode_steps = totals.work.steps.checked_div(totals.work.episodes).unwrap_or(totals.span_steps);
        sample.episodes.div_ceil(workers as u64) * episode_steps
    }

    /// Roughly how many steps of evaluation take a millisecond, if it is known. No run is so short that this
    /// much would show, so the learning curve gets them free.
    fn steps_in_a_millisecond(&self) -> u64 {
        0
    }

    /// False if the learner's diagnostics show, without an evaluation, that its policy is short of `target`.
    fn may_meet(&self, _target: (&str, f64), _diagnostics: &[(&str, f64)]) -> bool {
        true
    }

    /// True if they show that it has probably reached `target`, so that a check would not be wasted.
    fn promises(&self, _target: (&str, f64), _diagnostics: &[(&str, f64)]) -> bool {
        false
    }

    /// Where the picture shows the evaluation's own episodes: what draws it from the policies' names and those.
    fn draws_outcomes(&self) -> Option<fn(&[&str], &Outcomes) -> Picture> {
        None
    }

    /// Shows what the named policies do.
    fn draw(&self, policies: &[(&str, Policy)], sample: Sample) -> Result<Picture> {
        let Some(draw) = self.draws_outcomes() else { return Ok(Picture::default()) };
        let (names, policies): (Vec<&str>, Vec<Policy>) = policies.iter().copied().unzip();
        Ok(draw(&names, &play_here(&self.episodes(&policies, sample)?)?))
    }

    /// The policy at another program's service. `rng` is that of a heuristic's first evaluation episode.
    fn decider(&self, policy: Policy, rng: Rng) -> Result<Decider<'_>>;
}

fn play_here(episodes: &Episodes) -> Result<Outcomes> {
    let play = |part| Ok((episodes.play)(part, &Limit::NONE)?.outcome.expect("a part without a limit is finished"));
    (0..episodes.parts).into_par_iter().map(play).collect::<Result<_>>().map(Outcomes)
}

type Build<'a> = Box<dyn FnOnce(&'a Cluster, Team) -> Result<Engine<'a>> + 'a>;

/// A learner with its defaults.
pub(super) struct Recipe<'a> {
    pub algo: String,
    pub workers: usize,
    pub interval: Work,
    /// Unlimited for a learner that stops by itself.
    pub budget: Work,
    /// A metric with the value at which to stop.
    pub target: Option<(&'static str, f64)>,
    /// Checks of the target may take this many times their usual share of the run.
    pub checking_share: u64,
    /// Whether the run ends with its [`Champion`](super::champion::Champion), if that is better than its last policy.
    pub keeps_best: bool,
    /// Whether the learner's diagnostics go into `metrics.csv` and the report.
    pub logs_diagnostics: bool,
    pub bytes_per_worker: usize,
    /// How many steps of evaluation take as long as one of training.
    pub evaluation_steps_per_step: u64,
    pub upgrade: Option<Upgrade<'a>>,
    pub build: Build<'a>,
}

impl<'a> Recipe<'a> {
    pub fn new(algo: impl ToString, workers: usize, interval: Work, budget: Work, build: Build<'a>) -> Self {
        Self {
            algo: algo.to_string(),
            workers,
            interval,
            budget,
            target: None,
            checking_share: 1,
            keeps_best: false,
            logs_diagnostics: false,
            bytes_per_worker: 0,
            evaluation_steps_per_step: 1,
            upgrade: None,
            build,
        }
    }
}

/// Answers one line of `decide` with a JSON object, or says what is wrong with it and changes nothing.
pub(crate) type Decider<'a> = Box<dyn FnMut(&[u8]) -> std::result::Result<Value, String> + 'a>;

/// Hides the type of a problem's requests.
pub(super) fn decider<'a, R: DeserializeOwned>(
    mut answer: impl FnMut(R) -> std::result::Result<Value, String> + 'a,
) -> Decider<'a> {
    Box::new(move |line| answer(serde_json::from_slice(line).map_err(|cause| json_fault(&cause))?))
}

/// Hides the learner's type for [`Recipe::build`].
pub(super) fn build<'a>(learner: impl PeerLearner + 'a) -> Build<'a> {
    Box::new(|cluster, team| Engine::new(cluster, learner, team))
}

pub(super) fn read_workers(config: &mut Config, default: usize) -> Result<usize> {
    Ok(config.within_or(&keys::WORKERS, 1..=4096, default as u64)? as usize)
}
