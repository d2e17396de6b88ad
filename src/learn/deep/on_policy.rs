//! A2C and PPO: an actor and a critic that learn from each rollout, and then drop it.

use serde::{Deserialize, Serialize};

use super::masked::{Softmax, squared_error};
use super::mlp::{Mlp, Scratch, Trained};
use super::replay::{Batch, Row};
use super::{Agent, Settings};
use crate::engine::{Rng, Weights};
use crate::env::{Sight, Step, below};

/// The λ of the generalised advantage, and PPO's clip, as its authors have them.
const LAMBDA: f32 = 0.95;
const CLIP: f32 = 0.2;
const ENTROPY_BONUS: f32 = 0.01;

/// A2C takes one step on a whole rollout. PPO takes several on parts of it, with a clipped objective.
#[derive(Clone, Serialize, Deserialize)]
pub struct OnPolicy {
    actor: Trained,
    critic: Trained,
    epochs: usize,
    minibatches: usize,
    rollout: Batch,
    /// Each action's log-probability when it was taken.
    log_ps: Vec<f32>,
    #[serde(skip)]
    buffers: (Scratch, Scratch, Softmax),
}

/// Each step's generalised advantage, from the values of the states before and after it. The lanes take turns.
pub(super) fn advantages(rows: &[Row], before: &[f32], after: &[f32], gamma: f32, lanes: usize) -> Vec<f32> {
    let mut advantages = vec![0.0; rows.len()];
    for (index, row) in rows.iter().enumerate().rev() {
        let later = advantages.get(index + lanes).copied().unwrap_or(0.0);
        let carried = if row.has_ended || row.is_cut_off { 0.0 } else { gamma * LAMBDA * later };
        advantages[index] = row.target(gamma, after[index]) - before[index] + carried;
    }
    advantages
}

/// PPO's loss, less the entropy bonus. At the policy that acted, its slopes are A2C's.
pub(super) fn policy_loss(policy: &Softmax, action: usize, old_log_p: f32, advantage: f32, slopes: &mut [f32]) -> f32 {
    let ratio = (policy.log_p[action] - old_log_p).exp();
    let (plain, clipped) = (ratio * advantage, ratio.clamp(1.0 - CLIP, 1.0 + CLIP) * advantage);
    if plain <= clipped {
        slopes
            .iter_mut()
            .enumerate()
            .for_each(|(other, slope)| *slope -= plain * (f32::from(other == action) - policy.p[other]));
    }
    policy.soft_loss(ENTROPY_BONUS, |_| 0.0, slopes) - plain.min(clipped)
}

impl OnPolicy {
    /// For [`Deep::new`](super::Deep::new).
    pub fn a2c((inputs, actions): (usize, usize), settings: &Settings, rng: &mut Rng) -> Self {
        let [actor, critic] =
            [actions, 1].map(|outputs| Trained::new(Mlp::new(inputs, &settings.hidden, outputs, rng)));
        Self {
            actor,
            critic,
            epochs: 1,
            minibatches: 1,
            rollout: Batch::default(),
            log_ps: Vec::new(),
            buffers: Default::default(),
        }
    }

    /// For [`Deep::new`](super::Deep::new).
    pub fn ppo(shape: (usize, usize), settings: &Settings, rng: &mut Rng) -> Self {
        Self { epochs: 4, minibatches: 4, ..Self::a2c(shape, settings, rng) }
    }

    fn update(&mut self, settings: &Settings, rng: &mut Rng) -> f32 {
        let ((actor_scratch, critic_scratch, policy), rollout) = (&mut self.buffers, &self.rollout);
        let [before, after] = [&rollout.from, &rollout.to].map(|states| {
            let mut values = Vec::new();
            self.critic.net.predict(states, critic_scratch, |_, value| values.push(value[0]));
            values
        });
        let advantages = advantages(&rollout.rows, &before, &after, settings.gamma, settings.lanes);
        let mean = advantages.iter().sum::<f32>() / advantages.len() as f32;
        let spread = (advantages.iter().map(|advantage| (advantage - mean).powi(2)).sum::<f32>()
            / advantages.len() as f32)
            .sqrt()
            + 1e-8;

        let (mut order, mut batch, mut loss) = (Vec::from_iter(0..advantages.len()), Batch::default(), 0.0);
        for _ in 0..self.epochs {
            (1..order.len()).for_each(|place| order.swap(place, below(rng, place + 1)));
            for part in order.chunks(advantages.len().div_ceil(self.minibatches)) {
                batch.clear();
                part.iter().for_each(|&step| batch.copy(rollout, step));
                loss = self.actor.fit(&batch.from, settings.alpha, actor_scratch, |row, logits, slopes| {
                    let (step, policy) = (part[row], policy.of(logits, batch.legal(row)));
                    policy_loss(
                        policy,
                        batch.rows[row].action,
                        self.log_ps[step],
                        (advantages[step] - mean) / spread,
                        slopes,
                    )
                });
                self.critic.fit(&batch.from, settings.alpha, critic_scratch, |row, value, slope| {
                    squared_error(value[0], before[part[row]] + advantages[part[row]], &mut slope[0])
                });
            }
        }
        // Other lanes may have acted already.
        self.log_ps.drain(..advantages.len());
        self.rollout.clear();
        loss
    }
}

impl Agent for OnPolicy {
    fn act(&mut self, sight: &Sight, _expert: Option<usize>, rng: &mut Rng) -> usize {
        let (scratch, _, policy) = &mut self.buffers;
        let policy = policy.of(self.actor.net.outputs(&sight.observation, scratch), &sight.legal);
        let action = policy.sample(&sight.legal, rng);
        self.log_ps.push(policy.log_p[action]);
        action
    }

    fn observe(&mut self, step: &Step, settings: &Settings, rng: &mut Rng) -> Option<f32> {
        self.rollout.set(self.rollout.rows.len(), step);
        (self.rollout.rows.len() >= settings.batch).then(|| self.update(settings, rng))
    }

    fn restart(&mut self, settings: &Settings) {
        self.rollout.rows.iter_mut().rev().take(settings.lanes).for_each(|row| row.is_cut_off = true);
    }

    fn shared(&mut self) -> Vec<&mut [f32]> {
        vec![&mut self.actor.net.weights, &mut self.critic.net.weights]
    }

    fn export(&self, shared: &[f32]) -> Weights {
        self.actor.net.export(shared)
    }
}
