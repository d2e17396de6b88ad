//! Soft actor-critic for actions in a box.
//!
//! Haarnoja et al. 2018, "Soft actor-critic algorithms and applications". The steps of the networks, of their targets
//! and of the temperature are those of [the discrete form](super::sac).

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use serde::{Deserialize, Serialize};

use super::distribution::Squashed;
use super::replay::Replaying;
use super::sac::{DIAGNOSTICS, Gradients, Means, Networks, keep_lower};
use super::{Agent, Context, Mlp, Pass, Row, Sampling, Settings, Team, Transitions, Turn};
use crate::Result;
use crate::engine::{Rng, Weights};
use crate::env::Spaces;

/// The temperature is tuned so that each number of an action has this entropy.
const TARGET_ENTROPY: f32 = -1.0;

/// The actor gives a mean and a log deviation for each number of the action. A critic takes the observation and
/// then the action.
#[derive(Clone, Serialize, Deserialize)]
pub struct ContinuousSac {
    pub(super) networks: Networks,
}

#[doc(hidden)]
#[derive(Default)]
pub struct Buffers {
    of_actor: Pass,
    of_critics: [Pass; 2],
    /// An action for each row, number by number.
    drawn: Vec<Squashed>,
    /// Each row's observation and action.
    pairs: Vec<f32>,
}

impl ContinuousSac {
    /// For [`Deep::new`](super::Deep::new).
    ///
    /// # Panics
    /// If the actions are not a box with bounds.
    pub fn new(spaces: &Spaces, settings: &Settings, rng: &mut Rng) -> Self {
        assert!(spaces.actions.is_bounded_box(), "`ContinuousSac` cannot take {}", spaces.actions);
        let width = spaces.actions.width();
        let actor = Mlp::new(spaces.inputs, &settings.hidden, 2 * width, rng);
        let critics = [(); 2].map(|()| Mlp::new(spaces.inputs + width, &settings.hidden, 1, rng));
        Self { networks: Networks::new(actor, critics, settings) }
    }
}

impl Agent for ContinuousSac {
    type Memory = Replaying<Buffers>;

    const IS_OFF_POLICY: bool = true;
    const DIAGNOSTICS: &[&str] = DIAGNOSTICS;
    const SQUASHES: bool = true;

    fn actor(&self) -> &Mlp {
        &self.networks.actor.net
    }

    fn actor_mut(&mut self) -> &mut Mlp {
        &mut self.networks.actor.net
    }

    fn act(turn: &mut Turn, action: &mut [f32]) -> f32 {
        if !(turn.is_warming_up && turn.explore(1.0, action)) {
            action.iter_mut().zip(draw(turn.outputs, turn.rng)).for_each(|(number, drawn)| *number = drawn.action);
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
        self.networks.learn(team, context, |networks, member, Gradients { actor, critics }| {
            let mut rng = member.rng.fork();
            let (batch, buffers) = Replaying::draw(member, context);
            let weight = 1.0 / context.settings.batch as f32;
            let targets = targets(networks, batch, &mut rng, buffers);
            let value_loss = critic_loss(networks, batch, &targets, weight, buffers, critics);
            let policy_loss = actor_loss(networks, &batch.from, weight, &mut rng, buffers, actor);
            let target_entropy = context.settings.target_entropy.unwrap_or(TARGET_ENTROPY);
            Means {
                policy_loss,
                value_loss,
                entropy: -weight * log_p(&buffers.drawn),
                target_entropy: weight * target_entropy * buffers.drawn.len() as f32,
                target_value: weight * targets.iter().sum::<f32>(),
            }
        })
    }

    fn export(&self, policy: Weights) -> Weights {
        self.networks.export(policy)
    }

    fn import(&mut self, policy: &Weights) {
        self.networks.import(policy);
    }
}

/// The reward, plus the lower target network's value of an action drawn in the next state, less its log-probability.
fn targets(networks: &Networks, batch: &Transitions, rng: &mut Rng, buffers: &mut Buffers) -> Vec<f32> {
    buffers.draw_actions(&networks.actor.net, &batch.to, rng);
    let mut values = vec![f32::MAX; batch.len()];
    for target in &networks.targets {
        keep_lower(&mut values, target.forward(&buffers.pairs, &mut buffers.of_critics[0]));
    }
    let temperature = networks.temperature();
    let actions = buffers.drawn.chunks_exact(networks.actor.net.outputs() / 2);
    for ((value, outcome), action) in values.iter_mut().zip(&batch.outcomes).zip(actions) {
        *value = outcome.target(*value - temperature * log_p(action));
    }
    values
}

/// The two critics' mean squared error. Adds each one's gradient.
fn critic_loss(
    networks: &Networks,
    batch: &Transitions,
    targets: &[f32],
    weight: f32,
    buffers: &mut Buffers,
    gradients: [&mut [f32]; 2],
) -> f32 {
    buffers.pairs.clear();
    batch.rows().for_each(|row| buffers.pairs.extend(row.from.iter().chain(row.action)));
    let mut loss = 0.0;
    for (critic, gradient) in networks.critics.iter().zip(gradients) {
        critic.net.differentiate(&buffers.pairs, &mut buffers.of_critics[0], gradient, |row, value, of_value| {
            let error = value[0] - targets[row];
            of_value[0] = weight * 2.0 * error;
            loss += weight * error * error / 2.0;
        });
    }
    loss
}

/// The mean of temperature × log p − the lower critic's value, for actions drawn anew. Adds its gradient, which goes
/// back through that critic and the action into the actor.
pub(super) fn actor_loss(
    networks: &Networks,
    observations: &[f32],
    weight: f32,
    rng: &mut Rng,
    buffers: &mut Buffers,
    gradient: &mut [f32],
) -> f32 {
    let actor = &networks.actor.net;
    let width = actor.outputs() / 2;
    buffers.draw_actions(actor, observations, rng);
    let Buffers { of_actor, of_critics, drawn, pairs } = buffers;
    for (critic, pass) in networks.critics.iter().zip(&mut *of_critics) {
        critic.net.forward(pairs, pass);
    }
    let values = || of_critics[0].outputs().iter().zip(of_critics[1].outputs());
    let lower: Vec<usize> = values().map(|(first, second)| usize::from(second < first)).collect();
    let temperature = networks.temperature();
    let loss = weight * (temperature * log_p(drawn) - values().map(|(first, second)| first.min(*second)).sum::<f32>());

    let mut of_outputs = vec![0.0; 2 * drawn.len()];
    for (which, (critic, pass)) in networks.critics.iter().zip(of_critics).enumerate() {
        let rows: Vec<usize> = (0..lower.len()).filter(|&row| lower[row] == which).collect();
        critic.net.keep_rows(&rows, pass);
        let mut of_actions = vec![0.0; rows.len() * width];
        critic.net.input_gradient(&vec![-weight; rows.len()], pass, actor.inputs(), &mut of_actions);
        for (row, of_action) in rows.into_iter().zip(of_actions.chunks_exact(width)) {
            let (of_means, of_log_stds) = of_outputs[2 * width * row..].split_at_mut(width);
            for (number, drawn) in drawn[width * row..][..width].iter().enumerate() {
                [of_means[number], of_log_stds[number]] = drawn.gradient(of_action[number], weight * temperature);
            }
        }
    }
    actor.backward(observations, &of_outputs, of_actor, gradient);
    loss
}

impl Buffers {
    /// Fills `drawn` and `pairs`.
    fn draw_actions(&mut self, actor: &Mlp, observations: &[f32], rng: &mut Rng) {
        self.drawn.clear();
        let outputs = actor.forward(observations, &mut self.of_actor);
        outputs.chunks_exact(actor.outputs()).for_each(|outputs| self.drawn.extend(draw(outputs, rng)));
        self.pairs.clear();
        for (observation, action) in observations.chunks(actor.inputs()).zip(self.drawn.chunks(actor.outputs() / 2)) {
            self.pairs.extend(observation.iter().copied().chain(action.iter().map(|drawn| drawn.action)));
        }
    }
}

fn draw(outputs: &[f32], rng: &mut Rng) -> impl Iterator<Item = Squashed> {
    let (means, log_stds) = outputs.split_at(outputs.len() / 2);
    means.iter().zip(log_stds).map(|(&mean, &log_std)| Squashed::new(mean, log_std, rng.sample(StandardNormal)))
}

fn log_p(numbers: &[Squashed]) -> f32 {
    numbers.iter().map(|number| number.log_p).sum()
}
