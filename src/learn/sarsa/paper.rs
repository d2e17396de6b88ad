//! `sarsa-paper`: load balancing as Senobari Vayghan and Moghaddam Charkari publish it.
//!
//! The network sees every resource's load and the queue, and has an output for each resource and one
//! for delay. As in their Figure 4, a decision only adds to the traces, and each report updates.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::{Rollout, Sarsa};
use crate::engine::{Rng, Work};
use crate::env::jobs::{Choice, Event, Scheduler, Scheduling, View};
use crate::env::{any_of, below};
use crate::learn::net::{Hidden, Net};
use crate::learn::td::discount_over;
use crate::learn::{Instructions, Td, Traces};
use crate::{Error, Result};

const HIDDEN: usize = 30;
/// Loads are reported in twentieths.
const LEVELS: f64 = 20.0;
/// A resource above this load takes no job.
const THRESHOLD: f32 = 0.9;
/// A report earns 1 if the standard deviation of the loads is below this.
const BALANCED: f64 = 0.05;
/// Steps are scaled down where |e|² passes this, since the paper's α would then overshoot and diverge.
const STEEPEST: f32 = 15.0;
/// The queue length that is shown to the network as ½.
const HALF_QUEUE: f32 = 10.0;

/// The paper gives α and ε, but not γ or λ. Accumulating traces diverge at its α, because some thirty
/// decisions add nearly the same gradient before each update.
pub const DEFAULTS: Td = Td {
    alpha: 0.03,
    gamma: 0.9,
    lambda: 0.5,
    epsilon: 0.05,
    traces: Traces::Replacing,
    instructions: Instructions::Detected,
};

/// The state, and the actions that it allows. Action `resources` is the delay.
#[derive(Default, Serialize, Deserialize)]
struct Sight {
    edition: Option<u64>,
    /// The loads, then the queue.
    input: Vec<f32>,
    open_resources: Vec<usize>,
}

impl Sight {
    #[inline(always)]
    fn look(&mut self, view: &View) {
        if self.edition.replace(view.edition) != Some(view.edition) {
            let loads =
                view.resources.iter().map(|seen| if seen.is_present { seen.load(seen.reported).min(1.0) } else { 1.0 });
            self.input.clear();
            self.input.extend(loads.map(|load| ((load * LEVELS).round() / LEVELS) as f32));
            self.open_resources.clear();
            self.open_resources.extend((0..self.input.len()).filter(|&resource| self.input[resource] <= THRESHOLD));
            self.input.push(0.0);
        }
        self.input[view.resources.len()] = view.queue as f32 / (view.queue as f32 + HALF_QUEUE);
    }

    /// After the last arrival, delay is left only as the last resort, so that every episode drains.
    #[inline(always)]
    fn actions(&self, view: &View) -> impl Iterator<Item = usize> + Clone {
        let may_delay = view.is_arriving || self.open_resources.is_empty();
        self.open_resources.iter().copied().chain(may_delay.then_some(view.resources.len()))
    }

    #[inline(always)]
    fn greedy(&self, view: &View, net: &Net, hidden: &Hidden) -> usize {
        let mut best = None;
        for action in self.actions(view) {
            let value = net.output(hidden, action);
            if best.is_none_or(|(_, best)| value > best) {
                best = Some((action, value));
            }
        }
        best.expect("there is always an action").0
    }

    /// Looks, and picks an ε-greedy action.
    #[inline(always)]
    fn explore(&mut self, view: &View, net: &Net, epsilon: f32, rng: &mut Rng) -> (Hidden, usize) {
        self.look(view);
        let hidden = net.hidden(&self.input);
        let actions = self.actions(view);
        let random = (rng.random::<f32>() < epsilon).then(|| any_of(actions, rng)).flatten();
        let action = match random {
            Some(action) => action,
            None => self.greedy(view, net, &hidden),
        };
        (hidden, action)
    }
}

fn choice(action: usize, view: &View) -> Choice {
    if action < view.resources.len() { Choice::Resource(action) } else { Choice::Delay }
}

/// Training. Give it to [`Parallel`](super::Parallel).
pub struct Training<'e, E>(pub &'e E);

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct State<Episode> {
    episode: Episode,
    sight: Sight,
    /// The latest state and action: of the last decision, or else of the last report.
    last_input: Vec<f32>,
    last_action: usize,
    /// |e|² after the last decision.
    steepness: f32,
}

impl<E: Scheduling> Rollout for Training<'_, E> {
    type State = State<E::Episode>;

    fn untrained(&self, rng: &mut Rng) -> Sarsa {
        Sarsa::new(Net::new(self.0.resources() + 1, HIDDEN, self.0.resources() + 1, rng), 1)
    }

    fn begin(&self, rng: &mut Rng) -> Self::State {
        let (episode, actions) = (self.0.begin(rng), self.0.resources() + 1);
        State {
            episode,
            sight: Sight::default(),
            last_input: vec![0.0; actions],
            last_action: below(rng, actions),
            steepness: 0.0,
        }
    }

    fn play(&self, state: &mut Self::State, sarsa: &mut Sarsa, td: &Td, rng: &mut Rng, steps: u64) -> Work {
        let State { episode, sight, last_input, last_action, steepness } = state;
        td.instructions.run(
            #[inline(always)]
            || {
                let mut done = Work::default();
                while done.steps < steps {
                    let event = self.0.advance(episode);
                    let view = self.0.view(episode);
                    let (hidden, action) = sight.explore(view, &sarsa.net, td.epsilon, rng);
                    match event {
                        Event::Offer => {
                            *steepness = sarsa.take_action(0, &sight.input, &hidden, action, td.traces);
                            self.0.decide(episode, choice(action, view));
                            done.steps += 1;
                        }
                        Event::Report(report) => {
                            // A run of identical reports is one update, with their discounted rewards.
                            let (discount, periods) = discount_over(td.gamma, report.periods);
                            let reward = if report.load_variance.sqrt() < BALANCED { periods } else { 0.0 };
                            let last_value = sarsa.net.output(&sarsa.net.hidden(last_input), *last_action);
                            let error = reward + discount * sarsa.net.output(&hidden, action) - last_value;
                            sarsa.update(
                                0,
                                td.alpha * error / (*steepness / STEEPEST).max(1.0),
                                discount_over(td.gamma * td.lambda, report.periods).0,
                            );
                        }
                        Event::Cutoff | Event::Drained => return Work { episodes: 1, ..done },
                    }
                    last_input.copy_from_slice(&sight.input);
                    *last_action = action;
                }
                done
            },
        )
    }
}

/// The greedy policy of a trained network.
pub struct Policy {
    net: Net,
    sight: Sight,
}

impl Policy {
    /// Refuses a network that was trained on another number of resources.
    pub fn new(net: Net, resources: usize) -> Result<Self> {
        if net.shape() != (resources + 1, resources + 1) {
            return Err(Error::Input(format!(
                "this sarsa-paper policy fits {} resources only, not {resources}",
                net.shape().1 - 1
            )));
        }
        Ok(Self { net, sight: Sight::default() })
    }
}

impl Scheduler for Policy {
    fn choose(&mut self, view: &View) -> Choice {
        Instructions::Detected.run(
            #[inline(always)]
            || {
                self.sight.look(view);
                choice(self.sight.greedy(view, &self.net, &self.net.hidden(&self.sight.input)), view)
            },
        )
    }
}
