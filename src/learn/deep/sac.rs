//! Soft actor-critic for discrete actions. With a layered, scored replay buffer it is HASAC.

use serde::{Deserialize, Serialize};

use super::masked::{Softmax, legal_actions, squared_error};
use super::mlp::{Mlp, Scratch, Trained};
use super::replay::{Batch, Replay, Sampling};
use super::{Agent, Settings};
use crate::engine::{Rng, Weights};
use crate::env::{Sight, Step};
use crate::learn::adam::Adam;

/// 1 − ρ: how far the targets follow the critics at each update.
pub(super) const FOLLOW: f32 = 0.005;
/// The temperature is tuned so that the policy has this share of the most entropy that it could have.
const ENTROPY_SHARE: f32 = 0.3;
const FIRST_TEMPERATURE: f32 = 0.2;

/// One actor, two critics and their two targets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sac {
    actor: Trained,
    critics: [Trained; 2],
    targets: [Mlp; 2],
    log_temperature: [f32; 1],
    temperature_adam: Adam,
    replay: Replay,
    #[serde(skip)]
    buffers: Buffers,
}

#[derive(Clone, Default)]
struct Buffers {
    scratch: Scratch,
    batch: Batch,
    policy: Softmax,
    /// The lower of two networks' values of each action, row after row.
    lower: Vec<f32>,
    returns: Vec<f32>,
}

fn keep_lower(lower: &mut [f32], row: usize, values: &[f32]) {
    lower[row * values.len()..].iter_mut().zip(values).for_each(|(lower, value)| *lower = value.min(*lower));
}

impl Sac {
    /// For [`Deep::new`](super::Deep::new).
    pub fn with(sampling: Sampling) -> impl FnOnce((usize, usize), &Settings, &mut Rng) -> Self {
        move |(inputs, actions), settings, rng| {
            let [actor, first, second] =
                [(); 3].map(|()| Trained::new(Mlp::new(inputs, &settings.hidden, actions, rng)));
            Self {
                actor,
                targets: [first.net.clone(), second.net.clone()],
                critics: [first, second],
                log_temperature: [FIRST_TEMPERATURE.ln()],
                temperature_adam: Adam::new(1),
                replay: Replay::new(settings.capacity, sampling),

                buffers: Buffers::default(),
            }
        }
    }

    fn update(&mut self, settings: &Settings, rng: &mut Rng) -> f32 {
        let Buffers { scratch, batch, policy, lower, returns } = &mut self.buffers;
        self.replay.sample(settings.batch, rng, batch);
        let (temperature, actions) = (self.log_temperature[0].exp(), batch.legal(0).len());

        lower.clear();
        lower.resize(settings.batch * actions, f32::MAX);
        self.targets
            .iter()
            .for_each(|target| target.predict(&batch.to, scratch, |row, values| keep_lower(lower, row, values)));
        returns.clear();
        self.actor.net.predict(&batch.to, scratch, |row, logits| {
            let soft_value = policy
                .of(logits, batch.legal_after(row))
                .mean(|action, log_p| lower[row * actions + action] - temperature * log_p);
            returns.push(batch.rows[row].target(settings.gamma, soft_value));
        });

        lower.fill(f32::MAX);
        for (critic, target) in self.critics.iter_mut().zip(&mut self.targets) {
            critic.fit(&batch.from, settings.alpha, scratch, |row, values, slopes| {
                keep_lower(lower, row, values);
                let action = batch.rows[row].action;
                squared_error(values[action], returns[row], &mut slopes[action])
            });
            target.follow(&critic.net, FOLLOW);
        }

        let mut excess_entropy = 0.0;
        let loss = self.actor.fit(&batch.from, settings.alpha, scratch, |row, logits, slopes| {
            let policy = policy.of(logits, batch.legal(row));
            excess_entropy -=
                policy.mean(|_, log_p| log_p) + ENTROPY_SHARE * (legal_actions(batch.legal(row)).count() as f32).ln();
            policy.soft_loss(temperature, |action| lower[row * actions + action], slopes)
        });
        self.temperature_adam.descend(
            &mut self.log_temperature,
            &[excess_entropy / settings.batch as f32],
            settings.alpha,
        );
        loss
    }
}

impl Agent for Sac {
    fn act(&mut self, sight: &Sight, _expert: Option<usize>, rng: &mut Rng) -> usize {
        let logits = self.actor.net.outputs(&sight.observation, &mut self.buffers.scratch);
        self.buffers.policy.of(logits, &sight.legal).sample(&sight.legal, rng)
    }

    fn observe(&mut self, step: &Step, settings: &Settings, rng: &mut Rng) -> Option<f32> {
        self.replay.add(step);
        self.replay.steps.is_multiple_of(settings.update_every).then(|| self.update(settings, rng))
    }

    fn shared(&mut self) -> Vec<&mut [f32]> {
        let [first, second] = &mut self.critics;
        vec![&mut self.actor.net.weights, &mut first.net.weights, &mut second.net.weights, &mut self.log_temperature]
    }

    fn export(&self, shared: &[f32]) -> Weights {
        self.actor.net.export(shared)
    }
}
