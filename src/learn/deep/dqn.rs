//! Double, duelling DQN, whose first steps are an expert's.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::masked::{argmax, legal_actions, squared_error};
use super::mlp::{Mlp, Scratch, Trained};
use super::replay::{Batch, Replay, Sampling};
use super::sac::FOLLOW;
use super::{Agent, Settings};
use crate::engine::{Rng, Weights};
use crate::env::{Sight, Step, any_of};

const LAST_EPSILON: f32 = 0.01;

/// The network gives each action's advantage, and then the state's value.
#[derive(Clone, Serialize, Deserialize)]
pub struct Dqn {
    online: Trained,
    target: Mlp,
    replay: Replay,
    exploring_steps: u64,
    #[serde(skip)]
    buffers: Buffers,
}

#[derive(Clone, Default)]
struct Buffers {
    scratch: Scratch,
    batch: Batch,
    best: Vec<usize>,
    returns: Vec<f32>,
}

/// Q = V + A − the legal actions' mean A.
fn action_value(outputs: &[f32], legal: &[bool], action: usize) -> f32 {
    let mean = legal_actions(legal).map(|action| outputs[action]).sum::<f32>() / legal_actions(legal).count() as f32;
    outputs[legal.len()] + outputs[action] - mean
}

pub(super) fn duelling_loss(outputs: &[f32], legal: &[bool], action: usize, target: f32, slopes: &mut [f32]) -> f32 {
    let loss = squared_error(action_value(outputs, legal, action), target, &mut slopes[legal.len()]);
    let (slope, count) = (slopes[legal.len()], legal_actions(legal).count() as f32);
    legal_actions(legal).for_each(|other| slopes[other] += slope * (f32::from(other == action) - 1.0 / count));
    loss
}

impl Dqn {
    /// For [`Deep::new`](super::Deep::new).
    pub fn new((inputs, actions): (usize, usize), settings: &Settings, rng: &mut Rng) -> Self {
        let target = Mlp::new(inputs, &settings.hidden, actions + 1, rng);
        let replay = Replay::new(settings.capacity, Sampling::UNIFORM);
        Self {
            online: Trained::new(target.clone()),
            target,
            replay,

            exploring_steps: settings.exploring_steps,
            buffers: Buffers::default(),
        }
    }

    fn update(&mut self, settings: &Settings, rng: &mut Rng) -> f32 {
        let Buffers { scratch, batch, best, returns } = &mut self.buffers;
        self.replay.sample(settings.batch, rng, batch);
        best.clear();
        self.online
            .net
            .predict(&batch.to, scratch, |row, advantages| best.push(argmax(advantages, batch.legal_after(row))));
        returns.clear();
        self.target.predict(&batch.to, scratch, |row, outputs| {
            returns
                .push(batch.rows[row].target(settings.gamma, action_value(outputs, batch.legal_after(row), best[row])));
        });
        let loss = self.online.fit(&batch.from, settings.alpha, scratch, |row, outputs, slopes| {
            duelling_loss(outputs, batch.legal(row), batch.rows[row].action, returns[row], slopes)
        });
        self.target.follow(&self.online.net, FOLLOW);
        loss
    }
}

impl Agent for Dqn {
    fn act(&mut self, sight: &Sight, expert: Option<usize>, rng: &mut Rng) -> usize {
        let (epsilon, actions) = (
            (1.0 - self.replay.steps as f32 / self.exploring_steps as f32).max(LAST_EPSILON),
            legal_actions(&sight.legal),
        );
        let random = || (rng.random::<f32>() < epsilon).then(|| any_of(actions, rng)).flatten();
        let guided = expert.filter(|_| 5 * self.replay.steps < self.exploring_steps).or_else(random);
        guided.unwrap_or_else(|| {
            argmax(self.online.net.outputs(&sight.observation, &mut self.buffers.scratch), &sight.legal)
        })
    }

    fn observe(&mut self, step: &Step, settings: &Settings, rng: &mut Rng) -> Option<f32> {
        self.replay.add(step);
        self.replay.steps.is_multiple_of(settings.update_every).then(|| self.update(settings, rng))
    }

    fn shared(&mut self) -> Vec<&mut [f32]> {
        vec![&mut self.online.net.weights]
    }

    fn export(&self, shared: &[f32]) -> Weights {
        self.target.export(shared)
    }
}
