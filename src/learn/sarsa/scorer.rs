//! `sarsa`: one small network values each resource, so a policy fits any number of them.
//!
//! Q is the sum of the resources' values once a period's jobs are placed, and a job goes where it
//! lowers that sum least. Each resource is a chain of its own, whose action is the jobs it was sent and
//! whose reward is what it costs the grid. As in the paper, updates come with the reports.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::scores::{Context, FRESH, Features, INPUTS, Scores};
use super::{Rollout, Sarsa};
use crate::engine::{Rng, Work};
use crate::env::any_of;
use crate::env::jobs::{Choice, Event, Scheduler, Scheduling, Seen, Usage, View};
use crate::learn::net::{MAX_HIDDEN, Net};
use crate::learn::td::discount_over;
use crate::learn::{Instructions, Td};
use crate::{Error, Result};

/// Loads count towards imbalance up to this. With a cap of 1, piling jobs on one resource would be free.
const MOST_LOAD: f64 = 1.5;
/// An action is updated at the latest when the discount since it has fallen to this.
const LEAST_DISCOUNT: f32 = 0.25;

/// Training. Give it to [`Parallel`](super::Parallel).
pub struct Training<'e, E> {
    /// The problem.
    pub problem: &'e E,
    /// What is rewarded.
    pub rewards: Rewards,
}

/// What a resource earns.
#[derive(Debug, Clone, Copy)]
pub struct Rewards {
    /// A resource's reward is minus the progress that its jobs lose, as a share of a full resource's,
    /// and minus this weight times the squared deviation of its load from the mean.
    pub balance_weight: f32,
    /// The share of a job's cost that the resource which takes it gets back, from 0 to 1. Without it
    /// a resource gains by looking full, although the jobs that it puts off cost as much elsewhere.
    pub rebate: f32,
}

/// One resource's last action, whose update waits for the value of its next.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Chain {
    /// What the resource held after that action, at the last report, and after the jobs sent since.
    acted: Usage,
    reported: Usage,
    tracked: Usage,
    value: f32,
    /// Divides the step, so that α is the share of the error that one update removes at most.
    normaliser: f32,
    /// The discounted rewards since the action, and the discount that has built up.
    reward: f32,
    discount: f32,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct State<Episode> {
    episode: Episode,
    memory: Memory,
    #[serde(skip)]
    reward: f64,
}

/// What is remembered of the resources between updates.
#[derive(Serialize, Deserialize)]
struct Memory {
    scores: Scores,
    chains: Vec<Chain>,
}

impl Memory {
    fn new(resources: usize) -> Self {
        Self { scores: Scores::default(), chains: vec![Chain::default(); resources] }
    }

    #[inline(always)]
    fn send_to(&mut self, index: usize, view: &View) -> Choice {
        self.chains[index].tracked = view.resources[index].tracked.plus(1.0, view.job);
        self.scores.send_to(index)
    }
}

impl Rewards {
    /// A rebate leans on the value of a busy resource that was sent nothing, which is seldom seen. It
    /// is learned from those that were sent something, so the network must not tell the two apart.
    #[inline(always)]
    fn features(&self, context: &Context, seen: &Seen, reported: Usage, usage: Usage) -> Features {
        context.features(seen, if self.rebate > 0.0 { usage } else { reported }, usage)
    }

    /// Learns from a report, and returns what all resources earned in each of its `periods`.
    #[inline(always)]
    fn learn(&self, chains: &mut [Chain], view: &View, periods: u64, sarsa: &mut Sarsa, td: &Td) -> f32 {
        let before = Context::of(view, chains.iter().map(|chain| chain.tracked));
        let context = Context::of(view, view.resources.iter().map(|seen| seen.reported));
        let discount = discount_over(td.gamma, periods).0;
        // No true value lies outside this range, and targets kept within it cannot run away.
        let plausible = |features: &Features, output: f32| {
            features.scale * output.clamp(-2.0 - (MOST_LOAD * MOST_LOAD) as f32 * self.balance_weight, 0.0)
        };
        let mut earned = 0.0;
        for (index, (chain, seen)) in chains.iter_mut().zip(&view.resources).enumerate() {
            // While a resource holds the same jobs, its last action simply lasts longer.
            if chain.tracked != chain.acted || chain.discount < LEAST_DISCOUNT {
                let features = self.features(&before, seen, chain.reported, chain.tracked);
                let hidden = sarsa.net.hidden(&features.input);
                let output = sarsa.net.output(&hidden, 0);
                let (mut next_value, mut decay) = (plausible(&features, output), chain.discount * td.lambda);
                if self.rebate > 0.0 && chain.tracked != chain.reported {
                    let unburdened = self.features(&before, seen, chain.reported, chain.reported);
                    next_value += self.rebate * (plausible(&unburdened, unburdened.output(&sarsa.net)) - next_value);
                    decay *= 1.0 - self.rebate;
                }
                let error = chain.reward + chain.discount * next_value - chain.value;
                sarsa.update(index, td.alpha * error / chain.normaliser.max(1.0), decay);
                let normaliser =
                    features.scale * (1.0 + sarsa.take_action(index, &features.input, &hidden, 0, td.traces));
                *chain = Chain {
                    acted: chain.tracked,
                    value: features.scale * output,
                    normaliser,
                    reward: 0.0,
                    discount: 1.0,
                    ..*chain
                };
            }
            let deviation = if seen.is_present {
                (seen.load(seen.reported).min(MOST_LOAD) - context.mean_load) as f32
            } else {
                0.0
            };
            let reward = -(seen.held_up * context.per_full) as f32 - self.balance_weight * deviation * deviation;
            // Values are means over the horizon, not sums, so their size does not depend on γ.
            chain.reward += chain.discount * (1.0 - discount) * reward;
            chain.discount *= discount;
            (chain.reported, chain.tracked) = (seen.reported, seen.reported);
            earned += reward;
        }
        earned
    }
}

impl<E: Scheduling> Rollout for Training<'_, E> {
    type State = State<E::Episode>;

    fn untrained(&self, rng: &mut Rng) -> Sarsa {
        let mut net = Net::new(INPUTS, MAX_HIDDEN, 1, rng);
        net.rows_mut()[FRESH].fill(0.0);
        Sarsa::new(net, self.problem.resources())
    }

    fn begin(&self, rng: &mut Rng) -> Self::State {
        State { episode: self.problem.begin(rng), memory: Memory::new(self.problem.resources()), reward: 0.0 }
    }

    fn play(&self, state: &mut Self::State, sarsa: &mut Sarsa, td: &Td, rng: &mut Rng, steps: u64) -> Work {
        // The weights may be the master's by now.
        state.memory.scores.discard();
        td.instructions.run(
            #[inline(always)]
            || {
                let mut done = Work::default();
                while done.steps < steps {
                    match self.problem.advance(&mut state.episode) {
                        Event::Offer => {
                            let view = self.problem.view(&state.episode);
                            let mut index = state.memory.scores.best(view, &sarsa.net);
                            if rng.random::<f32>() < td.epsilon {
                                index = any_of(view.present(), rng).map_or(index, |(index, _)| index);
                            }
                            let choice = state.memory.send_to(index, view);
                            self.problem.decide(&mut state.episode, choice);
                            done.steps += 1;
                        }
                        Event::Report(report) => {
                            let view = self.problem.view(&state.episode);
                            let earned = self.rewards.learn(&mut state.memory.chains, view, report.periods, sarsa, td);
                            state.reward += f64::from(earned) * report.periods as f64;
                        }
                        Event::Cutoff | Event::Drained => return Work { episodes: 1, ..done },
                    }
                }
                done
            },
        )
    }

    fn take_reward(&self, state: &mut Self::State) -> f64 {
        std::mem::take(&mut state.reward)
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
        if net.shape() != (INPUTS, 1) {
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

/// A greedy policy that goes on learning from real reports, by the same updates as in training.
pub struct Online {
    sarsa: Sarsa,
    memory: Memory,
    rewards: Rewards,
    td: Td,
}

impl Online {
    /// Refuses a network of another learner.
    pub fn new(net: Net, resources: usize, rewards: Rewards, td: Td) -> Result<Self> {
        Ok(Self { sarsa: Sarsa::new(Policy::new(net)?.net, resources), memory: Memory::new(resources), rewards, td })
    }

    /// Learns from the report that `view` holds.
    pub fn learn(&mut self, view: &View) {
        self.rewards.learn(&mut self.memory.chains, view, 1, &mut self.sarsa, &self.td);
        self.memory.scores.discard();
    }

    /// The network so far.
    pub fn net(&self) -> &Net {
        &self.sarsa.net
    }
}

impl Scheduler for Online {
    fn choose(&mut self, view: &View) -> Choice {
        let best = self.memory.scores.best(view, &self.sarsa.net);
        self.memory.send_to(best, view)
    }
}
