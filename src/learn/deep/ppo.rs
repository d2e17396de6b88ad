//! PPO and A2C: an actor and a critic that learn from each rollout, and then drop it.
//!
//! Schulman, Wolski, Dhariwal, Radford and Klimov 2017, "Proximal policy optimization algorithms", with the
//! generalised advantage of Schulman et al. 2016. With one step on the whole rollout it is A2C, the synchronous form of
//! Mnih et al. 2016. The critic learns standardised values, as in van Hasselt et al. 2016, "Learning values across
//! many orders of magnitude".

use std::collections::HashMap;

use ndarray::s;
use serde::{Deserialize, Serialize};

use super::{
    Agent, Context, Distribution, Mlp, Moments, Outcome, Pass, Row, Settings, Team, Trained, Transitions, Turn,
    distribution,
};
use crate::Result;
use crate::engine::{Rng, Weights};
use crate::env::{ActionSpace, Spaces, below};

/// A2C takes one step on a whole rollout. PPO takes several on parts of it, with a clipped objective.
#[derive(Clone, Serialize, Deserialize)]
pub struct OnPolicy {
    pub(crate) actor: Trained,
    pub(crate) critic: Trained,
    epochs: usize,
    minibatches: usize,
    /// Of all value targets so far. The critic's output is a value in their units.
    values: Moments,
    /// The step of the run at which the rollout began.
    rollout_start: u64,
}

/// One learning worker's part of the rollout.
#[derive(Default, Serialize, Deserialize)]
pub struct Rollout {
    transitions: Transitions,
    #[serde(skip)]
    buffers: Buffers,
}

#[derive(Default)]
struct Buffers {
    advantages: Vec<f32>,
    targets: Vec<f32>,
    /// The rows, as shuffled for this epoch.
    order: Vec<usize>,
    observations: Vec<f32>,
    pass: Pass,
}

impl OnPolicy {
    /// For [`Deep::new`](super::Deep::new).
    pub fn ppo(spaces: &Spaces, settings: &Settings, rng: &mut Rng) -> Self {
        // He's scale for the hidden layers, a policy that starts out nearly even, and values that start at 0.
        let mut network = |outputs, last_gain| {
            Mlp::new(spaces.inputs, &settings.hidden, outputs, rng).with_gains(6f32.sqrt(), last_gain)
        };
        let mut actor = network(distribution(&spaces.actions).parameters(), 0.01);
        if let ActionSpace::Box { low, .. } = &spaces.actions {
            // The deviation is the same in every state: its outputs have biases, and weights that stay 0.
            let (mut matrix, mut biases) = actor.layer_mut(actor.layers() - 1);
            matrix.slice_mut(s![.., low.len()..]).fill(0.0);
            biases.slice_mut(s![low.len()..]).fill(settings.initial_std.ln());
        }
        Self {
            actor: Trained::new(actor),
            critic: Trained::new(network(1, 0.0)),
            epochs: settings.epochs,
            minibatches: settings.minibatches.min(settings.batch),
            values: Moments::default(),
            rollout_start: 0,
        }
    }

    /// For [`Deep::new`](super::Deep::new).
    pub fn a2c(spaces: &Spaces, settings: &Settings, rng: &mut Rng) -> Self {
        Self { epochs: 1, minibatches: 1, ..Self::ppo(spaces, settings, rng) }
    }
}

impl Agent for OnPolicy {
    type Memory = Rollout;

    const IS_OFF_POLICY: bool = false;
    const DIAGNOSTICS: &[&str] =
        &["policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction", "explained_variance"];

    fn actor(&self) -> &Mlp {
        &self.actor.net
    }

    fn actor_mut(&mut self) -> &mut Mlp {
        &mut self.actor.net
    }

    fn act(turn: &mut Turn, action: &mut [f32]) -> f32 {
        turn.sample(action)
    }

    fn memory(&self, spaces: &Spaces, _settings: &Settings, _learners: usize) -> Rollout {
        Rollout { transitions: Transitions::new(spaces), buffers: Buffers::default() }
    }

    fn remember(rollout: &mut Rollout, row: Row) {
        rollout.transitions.push(row);
    }

    fn learn(&mut self, team: &mut impl Team<Rollout>, context: &Context) -> Result<Option<Vec<f32>>> {
        // Collect a whole rollout.
        let settings = context.settings;
        let rows = context.steps.end - self.rollout_start;
        if rows < settings.batch as u64 {
            return Ok(None);
        }
        let descent = settings.descent(self.rollout_start + rows / 2);
        self.rollout_start = context.steps.end;

        // Estimate the advantages, and with them the critic's targets.
        let (mut advantages, mut targets) = (Moments::default(), Moments::default());
        for [of_advantages, of_targets] in team.gather(|member| self.estimate(&mut member.memory, context))? {
            advantages = advantages.merged(of_advantages);
            targets = targets.merged(of_targets);
        }
        if context.reward_scale.is_some() {
            self.restandardise_values(targets);
        }

        // Step down the loss of each minibatch, epoch after epoch.
        let mut means = [0.0; 5];
        for _ in 0..self.epochs {
            means = [0.0; 5];
            for minibatch in 0..self.minibatches {
                let (mut gradient, sums) =
                    team.gradient(self.actor.size() + self.critic.size(), |member, gradient| {
                        if minibatch == 0 {
                            shuffle(&mut member.memory.buffers.order, &mut member.rng);
                        }
                        let weight = self.minibatches as f32 / rows as f32;
                        self.add_gradient(&mut member.memory, minibatch, advantages, weight, context, gradient)
                    })?;
                let (of_actor, of_critic) = gradient.split_at_mut(self.actor.size());
                if matches!(context.spaces.actions, ActionSpace::Box { .. }) {
                    self.hold_deviations(of_actor);
                }
                self.actor.step(of_actor, descent)?;
                self.critic.step(of_critic, descent)?;
                means.iter_mut().zip(sums).for_each(|(mean, sum)| *mean += sum / rows as f32);
            }
            let [_, _, _, approx_kl, _] = means;
            if settings.target_kl > 0.0 && approx_kl > settings.target_kl {
                break;
            }
        }
        team.gather(|member| member.memory.transitions.clear())?;

        // An advantage is what the critic left unexplained of its target.
        let explained_variance = 1.0 - advantages.variance() / targets.variance();
        Ok(Some([&means[..], &[explained_variance as f32]].concat()))
    }

    fn rows_in_a_step(&self, settings: &Settings) -> usize {
        settings.batch / self.minibatches
    }

    fn export(&self, policy: Weights) -> Weights {
        Moments::export(&[self.values], "training.value_moments", self.critic.net.export("training.value.", policy))
    }

    fn import(&mut self, policy: &Weights) {
        if let Some(&[values]) = Moments::import("training.value_moments", policy).as_deref()
            && self.critic.net.adopt("training.value.", policy)
        {
            self.values = values;
        }
    }
}

impl OnPolicy {
    /// Fills in each row's advantage and value target, and returns the moments of both.
    fn estimate(&self, Rollout { transitions, buffers }: &mut Rollout, context: &Context) -> [Moments; 2] {
        transitions.scale(context.scaling, 1.0);
        let (mean, spread) = (self.values.mean() as f32, self.values.spread());
        let [before, after] = [&transitions.from, &transitions.to].map(|observations| {
            let mut values = Vec::with_capacity(transitions.len());
            self.critic
                .net
                .predict(observations, &mut buffers.pass, |_, output| values.push(mean + spread * output[0]));
            values
        });
        buffers.advantages = advantages(&transitions.outcomes, &before, &after, context.settings.gae_lambda);
        buffers.targets = before.iter().zip(&buffers.advantages).map(|(value, advantage)| value + advantage).collect();
        buffers.order = (0..transitions.len()).collect();
        [&buffers.advantages, &buffers.targets].map(|values| Moments::of(values.iter().copied()))
    }

    /// Takes these targets into the critic's units, and changes its last layer so that its values stay as they were.
    fn restandardise_values(&mut self, targets: Moments) {
        let (old, new) = (self.values, self.values.merged(targets));
        self.values = new;
        // A critic that has learned nothing yet does best to start from the targets' mean.
        if !old.is_empty() {
            let (mut matrix, mut bias) = self.critic.net.layer_mut(self.critic.net.layers() - 1);
            matrix *= old.spread() / new.spread();
            bias[0] = (old.spread() * bias[0] + (old.mean() - new.mean()) as f32) / new.spread();
        }
    }

    /// Clears the gradient of the weights that would make a box's deviations depend on the state.
    fn hold_deviations(&self, of_actor: &mut [f32]) {
        let net = &self.actor.net;
        let rows_of_last_layer = of_actor[net.place(net.layers() - 1)].chunks_exact_mut(net.outputs());
        // The last row is the biases'.
        rows_of_last_layer.rev().skip(1).for_each(|row| row[net.outputs() / 2..].fill(0.0));
    }

    /// Adds `weight` times the actor's and the critic's gradient for each of this worker's rows in a minibatch.
    /// Returns the sums over those rows of the first five diagnostics.
    fn add_gradient(
        &self,
        Rollout { transitions, buffers }: &mut Rollout,
        minibatch: usize,
        all_advantages: Moments,
        weight: f32,
        context: &Context,
        gradient: &mut [f32],
    ) -> [f32; 5] {
        let Buffers { advantages, targets, order, observations, pass } = buffers;
        let rows = &order[order.len() * minibatch / self.minibatches..order.len() * (minibatch + 1) / self.minibatches];
        observations.clear();
        rows.iter().for_each(|&row| observations.extend_from_slice(transitions.row(row).from));
        let (of_actor, of_critic) = gradient.split_at_mut(self.actor.size());
        let [mut policy_loss, mut value_loss, mut entropy, mut approx_kl, mut clipped] = [0.0; 5];

        let mut policy = distribution(&context.spaces.actions);
        let standardise = all_advantages.standardiser();
        self.actor.net.differentiate(observations, pass, of_actor, |index, outputs, of_outputs| {
            let row = transitions.row(rows[index]);
            policy.set(outputs, row.legal);
            let advantage = standardise(advantages[rows[index]]);
            let surrogate = clipped_loss(&*policy, &row, advantage, context.settings, weight, of_outputs);
            policy_loss += surrogate.loss;
            entropy += surrogate.entropy;
            approx_kl += surrogate.ratio - 1.0 - surrogate.log_ratio;
            clipped += f32::from((surrogate.ratio - 1.0).abs() > context.settings.clip);
        });

        let standardise = self.values.standardiser();
        self.critic.net.differentiate(observations, pass, of_critic, |index, output, of_output| {
            let error = output[0] - standardise(targets[rows[index]]);
            of_output[0] = weight * 2.0 * error;
            value_loss += error * error;
        });
        [policy_loss, value_loss, entropy, approx_kl, clipped]
    }
}

/// Each step's generalised advantage, from the values of the states before and after it.
pub(super) fn advantages(outcomes: &[Outcome], before: &[f32], after: &[f32], lambda: f32) -> Vec<f32> {
    let mut advantages = vec![0.0; outcomes.len()];
    // For each lane, the advantage of its next step, if that is in the same episode.
    let mut later: HashMap<u32, f32> = HashMap::new();
    for (index, outcome) in outcomes.iter().enumerate().rev() {
        let later = later.entry(outcome.lane).or_default();
        advantages[index] = outcome.target(after[index]) - before[index] + outcome.discount * lambda * *later;
        *later = if outcome.continues { advantages[index] } else { 0.0 };
    }
    advantages
}

/// The policy's loss on one transition, and what it was made of.
pub(super) struct Surrogate {
    pub loss: f32,
    entropy: f32,
    /// The action's probability now, over that when it was taken.
    ratio: f32,
    log_ratio: f32,
}

/// −min(ratio × A, clip(ratio) × A), less the entropy bonus. Adds `weight` times its gradient, which at the policy
/// that acted is A2C's.
pub(super) fn clipped_loss(
    policy: &dyn Distribution,
    row: &Row,
    advantage: f32,
    settings: &Settings,
    weight: f32,
    gradient: &mut [f32],
) -> Surrogate {
    // A narrow Gaussian that has moved can give ratios beyond the range of an `f32`.
    let log_ratio = (policy.log_p(row.action) - row.outcome.log_p).clamp(-20.0, 20.0);
    let ratio = log_ratio.exp();
    let plain = ratio * advantage;
    let clipped = ratio.clamp(1.0 - settings.clip, 1.0 + settings.clip) * advantage;
    let of_log_p = if plain <= clipped { -plain } else { 0.0 };
    policy.add_gradient(row.action, weight * of_log_p, -weight * settings.entropy, gradient);
    let entropy = policy.entropy();
    Surrogate { loss: -plain.min(clipped) - settings.entropy * entropy, entropy, ratio, log_ratio }
}

fn shuffle(order: &mut [usize], rng: &mut Rng) {
    (1..order.len()).for_each(|place| order.swap(place, below(rng, place + 1)));
}
