//! `sarsa`: one small network values each resource, so a policy fits any number of them.
//!
//! Q is the mean of the resources' values once a period's jobs are placed. A job goes where it lowers
//! that mean least. As in the paper, the update comes with each report.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::rule::discount_over;
use super::{Rollout, Sarsa};
use crate::engine::{Rng, Work};
use crate::env::below;
use crate::env::jobs::{Choice, Event, Scheduler, Scheduling, Seen, Usage, View};
use crate::learn::net::{MAX_HIDDEN, Net};
use crate::learn::{Instructions, Td};
use crate::{Error, Result};

const FEATURES: usize = 14;
type Features = [f32; FEATURES];
/// An action is updated at the latest when the discount since it has fallen to this.
const LEAST_DISCOUNT: f32 = 0.25;

pub(crate) fn knob(name: &str, default: f64) -> f64 {
    std::env::var(name).map_or(default, |x| x.parse().unwrap())
}

/// The whole grid as of the last report, which makes the features free of units.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Context {
    mean_load: f64,
    /// 1 over the mean resource's processors.
    per_mean_cpu: f64,
    /// 1 over the typical jobs that fill the mean resource.
    per_full: f64,
}

impl Context {
    fn of(view: &View) -> Self {
        let (loads, present) = view
            .present()
            .fold((0.0, 0.0), |(sum, count), (_, seen)| (sum + seen.load(seen.reported).min(1.0), count + 1.0));
        let per_mean_cpu =
            view.resources.len() as f64 / view.resources.iter().map(|seen| 1.0 / seen.per_cpu).sum::<f64>();
        Self { mean_load: loads / f64::max(present, 1.0), per_mean_cpu, per_full: view.typical.cpu * per_mean_cpu }
    }

    /// A resource that holds `usage`.
    #[inline(always)]
    fn features(&self, seen: &Seen, usage: Usage) -> Features {
        let load = seen.load(usage) as f32;
        let (capped, sent) = (load.min(1.0), load - seen.load(seen.reported) as f32);
        let other = (usage.cpu * seen.per_cpu + usage.mem * seen.per_mem) as f32 - load;
        let (jobs, long_jobs) = ((usage.jobs * self.per_full) as f32, (usage.long_jobs * self.per_full) as f32);
        let stalled = 1.0 - 1.0 / load.max(1.0);
        let tame = |x: f32| 2.0 * ((1.0 + x).sqrt() - 1.0);
        let deviation = capped - self.mean_load as f32;
        [
            4.0 * deviation,
            8.0 * deviation * deviation,
            2.0 * self.mean_load as f32 - 1.0,
            tame(load),
            2.0 * (capped - other.min(1.0)),
            2.0 * sent.min(1.0),
            2.0 * stalled,
            tame(jobs),
            jobs * stalled,
            jobs * tame(load - capped) * 0.5,
            tame(2.0 * (usage.long_cpu * seen.per_cpu) as f32),
            long_jobs * stalled * 2.0,
            tame((seen.per_cpu / self.per_mean_cpu) as f32) * 2.0 - 2.0,
            tame(2.0 * long_jobs),
        ]
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Scored {
    usage: Usage,
    /// What the jobs sent to it since the last report have taken off its value.
    value_lost: f32,
    features: Features,
    value: f32,
    /// The same with the job on offer added.
    features_with_job: Features,
    value_with_job: f32,
}

/// Every resource's value with and without the job. A dispatch changes only one resource's, so while
/// the jobs look alike a decision costs one pass through the network.
#[derive(Default, Serialize, Deserialize)]
struct Scores {
    context: Context,
    resources: Vec<Scored>,
    /// What the job adds to each resource's value, or −∞ while it is away.
    gains: Vec<f32>,
    /// The view's edition that `features` are for, and whether `value` is up to date too.
    edition: Option<u64>,
    has_values: bool,
    job: Option<Usage>,
    last_choice: usize,
}

impl Scores {
    #[inline(always)]
    fn look(&mut self, view: &View) {
        if self.edition.replace(view.edition) != Some(view.edition) {
            (self.context, self.has_values, self.job) = (Context::of(view), false, None);
            self.resources.resize(view.resources.len(), Scored::default());
            self.gains.resize(view.resources.len(), 0.0);
            for (scored, seen) in self.resources.iter_mut().zip(&view.resources) {
                (scored.usage, scored.features) = (seen.tracked, self.context.features(seen, seen.tracked));
                if seen.tracked == seen.reported {
                    scored.value_lost = 0.0;
                }
            }
        }
    }

    #[inline(always)]
    fn best(&mut self, view: &View, net: &Net) -> usize {
        self.look(view);
        if !std::mem::replace(&mut self.has_values, true) {
            for scored in &mut self.resources {
                scored.value = net.output(&net.hidden(&scored.features), 0);
            }
        }
        let is_same_job = self.job.replace(view.job) == Some(view.job);
        for index in if is_same_job { self.last_choice..self.last_choice + 1 } else { 0..self.resources.len() } {
            let (scored, seen) = (&mut self.resources[index], &view.resources[index]);
            scored.features_with_job = self.context.features(seen, seen.tracked.plus(1.0, view.job));
            scored.value_with_job = net.output(&net.hidden(&scored.features_with_job), 0);
            // `max` also turns the NaN of a diverging network into a number.
            self.gains[index] =
                if seen.is_present { (scored.value_with_job - scored.value).max(f32::MIN) } else { f32::NEG_INFINITY };
        }
        let mut best = (0, self.gains[0]);
        for (index, &gain) in self.gains.iter().enumerate() {
            best = std::hint::select_unpredictable(gain > best.1, (index, gain), best);
        }
        best.0
    }

    #[inline(always)]
    fn send_to(&mut self, index: usize) -> Choice {
        let scored = &mut self.resources[index];
        scored.usage = scored.usage.plus(1.0, self.job.unwrap_or_default());
        scored.value_lost += scored.value - scored.value_with_job;
        (scored.features, scored.value, self.last_choice) = (scored.features_with_job, scored.value_with_job, index);
        Choice::Resource(index)
    }
}

/// Training. Give it to [`Parallel`](super::Parallel).
pub struct Training<'e, E> {
    /// The problem.
    pub problem: &'e E,
    /// The reward is minus the progress that jobs lose, as a share of a full grid's, and minus this
    /// weight times the variance of the loads.
    pub balance_weight: f32,
}

/// A resource's last action, whose update waits for the value of its next.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Pending {
    usage: Usage,
    value: f32,
    steepness: f32,
    /// The discounted rewards since, and the discount that has built up.
    reward: f32,
    discount: f32,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct State<Episode> {
    episode: Episode,
    scores: Scores,
    pending: Vec<Pending>,
}

static KAPPA: std::sync::LazyLock<f32> = std::sync::LazyLock::new(|| knob("K", 0.75) as f32);

impl<E: Scheduling> Training<'_, E> {
    /// `scores` still holds the period's placements, which are the actions that earned the report.
    #[inline(always)]
    fn learn(&self, state: &mut State<E::Episode>, periods: u64, sarsa: &mut Sarsa, td: &Td) {
        let view = self.problem.view(&state.episode);
        let (context, discount) = (Context::of(view), discount_over(td.gamma, periods).0);
        for (chain, (pending, scored)) in state.pending.iter_mut().zip(&state.scores.resources).enumerate() {
            // While a resource holds the same jobs, its last action simply lasts longer.
            if scored.usage != pending.usage || pending.discount < LEAST_DISCOUNT {
                let hidden = sarsa.net.hidden(&scored.features);
                let value = sarsa.net.output(&hidden, 0);
                let rebate = *KAPPA * scored.value_lost;
                let error = pending.reward + pending.discount * (rebate + value) - pending.value;
                // Rare states of heavy overload have steep gradients, which a plain step would overshoot.
                sarsa.update(chain, td.alpha / (1.0 + pending.steepness) * error, pending.discount * td.lambda);
                let steepness = sarsa.take_action(chain, &scored.features, &hidden, 0, td.traces);
                *pending = Pending { usage: scored.usage, value, steepness, reward: 0.0, discount: 1.0 };
            }
            let seen = &view.resources[chain];
            let deviation =
                if seen.is_present { (seen.load(seen.reported).min(1.0) - context.mean_load) as f32 } else { 0.0 };
            let reward = -(seen.held_up * context.per_full) as f32 - self.balance_weight * deviation * deviation;
            // Values are means over the horizon, not sums, so their size does not depend on γ.
            pending.reward += pending.discount * (1.0 - discount) * reward;
            pending.discount *= discount;
        }
    }
}

impl<E: Scheduling> Rollout for Training<'_, E> {
    type State = State<E::Episode>;
    const AVERAGES: bool = true;

    fn untrained(&self, rng: &mut Rng) -> Sarsa {
        Sarsa::new(Net::new(FEATURES, MAX_HIDDEN, 1, rng), self.problem.resources())
    }

    fn begin(&self, rng: &mut Rng) -> Self::State {
        State {
            episode: self.problem.begin(rng),
            scores: Scores::default(),
            pending: vec![Pending::default(); self.problem.resources()],
        }
    }

    fn play(&self, state: &mut Self::State, sarsa: &mut Sarsa, td: &Td, rng: &mut Rng, steps: u64) -> Work {
        td.instructions.run(
            #[inline(always)]
            || {
                let mut done = Work::default();
                // The weights may be the master's by now.
                (state.scores.has_values, state.scores.job) = (false, None);
                while done.steps < steps {
                    state.scores.look(self.problem.view(&state.episode));
                    match self.problem.advance(&mut state.episode) {
                        Event::Offer => {
                            let view = self.problem.view(&state.episode);
                            let mut index = state.scores.best(view, &sarsa.net);
                            if rng.random::<f32>() < td.epsilon {
                                index = view
                                    .present()
                                    .nth(below(rng, view.present().count()))
                                    .map_or(index, |(index, _)| index);
                            }
                            self.problem.decide(&mut state.episode, state.scores.send_to(index));
                            done.steps += 1;
                        }
                        Event::Report(report) => self.learn(state, report.periods, sarsa, td),
                        Event::Cutoff | Event::Drained => return Work { episodes: 1, ..done },
                    }
                }
                done
            },
        )
    }
}

/// The greedy policy of a trained network.
pub struct Policy {
    net: Net,
    scores: Scores,
}

impl Policy {
    /// Refuses a network of another learner.
    pub fn new(net: Net) -> Result<Self> {
        if net.shape() != (FEATURES, 1) {
            return Err(Error::input("the policy's network has the wrong shape"));
        }
        Ok(Self { net, scores: Scores::default() })
    }
}

impl Scheduler for Policy {
    fn choose(&mut self, view: &View) -> Choice {
        let best = Instructions::Detected.run(
            #[inline(always)]
            || self.scores.best(view, &self.net),
        );
        self.scores.send_to(best)
    }
}
