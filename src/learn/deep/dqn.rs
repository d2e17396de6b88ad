//! Double, duelling DQN, whose first steps are an expert's if there is one.
//!
//! Mnih et al. 2015, "Human-level control through deep reinforcement learning", with the target of van Hasselt, Guez
//! and Silver 2016 and the two streams of Wang et al. 2016. The target network follows by Polyak averaging.

use serde::{Deserialize, Serialize};

use super::replay::Replaying;
use super::{Agent, Context, Member, Mlp, Pass, Row, Sampling, Settings, Team, Trained, Turn, argmax};
use crate::Result;
use crate::engine::{Rng, Weights};
use crate::env::{ActionSpace, Spaces, legal_actions};

/// For one choice. The network gives each action's advantage, and then the state's value.
#[derive(Clone, Serialize, Deserialize)]
pub struct Dqn {
    pub(crate) online: Trained,
    pub(crate) target: Mlp,
}

impl Dqn {
    /// For [`Deep::new`](super::Deep::new).
    ///
    /// # Panics
    /// If the actions are not [`Discrete`](ActionSpace::Discrete).
    pub fn new(spaces: &Spaces, settings: &Settings, rng: &mut Rng) -> Self {
        let ActionSpace::Discrete(actions) = spaces.actions else { panic!("DQN cannot take {}", spaces.actions) };
        let target = Mlp::new(spaces.inputs, &settings.hidden, actions + 1, rng);
        Self { online: Trained::new(target.clone()), target }
    }
}

impl Agent for Dqn {
    type Memory = Replaying<Pass>;

    const IS_OFF_POLICY: bool = true;
    const DIAGNOSTICS: &[&str] = &["value_loss", "mean_q", "epsilon"];

    fn actor(&self) -> &Mlp {
        &self.online.net
    }

    fn actor_mut(&mut self) -> &mut Mlp {
        &mut self.online.net
    }

    fn act(turn: &mut Turn, action: &mut [f32]) -> f32 {
        let epsilon = if turn.is_warming_up { 1.0 } else { epsilon(turn.settings, turn.steps) };
        if let Some(expert) = turn.expert.filter(|_| 5 * turn.steps < turn.settings.exploring_steps) {
            action[0] = expert as f32;
        } else if !turn.explore(epsilon, action) {
            action[0] = argmax(turn.outputs, turn.legal) as f32;
        }
        0.0
    }

    fn memory(&self, spaces: &Spaces, settings: &Settings, learners: usize) -> Self::Memory {
        Replaying::new(spaces, settings, Sampling::UNIFORM, learners)
    }

    fn remember(memory: &mut Self::Memory, row: Row) {
        memory.replay.add(row);
    }

    fn learn(&mut self, team: &mut impl Team<Self::Memory>, context: &Context) -> Result<Option<Vec<f32>>> {
        let settings = context.settings;
        let mut diagnostics = None;
        for _ in 0..settings.batches_due(context.steps.clone()) {
            let (mut gradient, [loss, mean_q]) =
                team.gradient(self.online.size(), |member, gradient| self.add_gradient(member, context, gradient))?;
            self.online.step(&mut gradient, settings.descent(context.steps.start))?;
            self.target.follow(&self.online.net, settings.tau);
            let mean_q = mean_q * context.reward_scale.unwrap_or(1.0);
            diagnostics = Some(vec![loss, mean_q, epsilon(settings, context.steps.end)]);
        }
        Ok(diagnostics)
    }

    fn import(&mut self, _policy: &Weights) {
        self.target = self.online.net.clone();
    }
}

impl Dqn {
    /// Adds the gradient of this worker's part of a batch. Returns its part of the mean loss and the mean target.
    fn add_gradient(&self, member: &mut Member<Replaying<Pass>>, context: &Context, gradient: &mut [f32]) -> [f32; 2] {
        let (batch, pass) = Replaying::draw(member, context);
        let weight = 1.0 / context.settings.batch as f32;

        // The online network picks the next action, and the target network values it.
        let mut best = Vec::with_capacity(batch.len());
        self.online.net.predict(&batch.to, pass, |row, outputs| best.push(argmax(outputs, batch.legal_after(row))));
        let mut targets = Vec::with_capacity(batch.len());
        self.target.predict(&batch.to, pass, |row, outputs| {
            targets.push(batch.outcomes[row].target(action_value(outputs, batch.legal_after(row), best[row])));
        });

        let mut loss = 0.0;
        self.online.net.differentiate(&batch.from, pass, gradient, |row, outputs, of_outputs| {
            let action = batch.action(row)[0] as usize;
            loss += duelling_loss(outputs, batch.legal(row), action, targets[row], weight, of_outputs);
        });
        [weight * loss, weight * targets.iter().sum::<f32>()]
    }
}

fn epsilon(settings: &Settings, steps: u64) -> f32 {
    (1.0 - steps as f32 / settings.exploring_steps as f32).max(settings.epsilon)
}

/// Q = V + A − the legal actions' mean A.
fn action_value(outputs: &[f32], legal: &[bool], action: usize) -> f32 {
    let mean = legal_actions(legal).map(|action| outputs[action]).sum::<f32>() / legal_actions(legal).count() as f32;
    outputs[legal.len()] + outputs[action] - mean
}

/// The squared error of an action's value. Adds `weight` times its gradient.
pub(super) fn duelling_loss(
    outputs: &[f32],
    legal: &[bool],
    action: usize,
    target: f32,
    weight: f32,
    gradient: &mut [f32],
) -> f32 {
    let error = action_value(outputs, legal, action) - target;
    let of_value = weight * 2.0 * error;
    let of_mean = of_value / legal_actions(legal).count() as f32;
    gradient[legal.len()] += of_value;
    gradient[action] += of_value;
    legal_actions(legal).for_each(|other| gradient[other] -= of_mean);
    error * error
}
