//! Soft actor-critic for one choice among discrete actions, and what it shares with that for a box.
//!
//! Christodoulou 2019, "Soft actor-critic for discrete action settings", after Haarnoja et al. 2018. With a layered,
//! scored replay buffer it is the HASAC of Wang, Hu, Yan and Zeng.

use serde::{Deserialize, Serialize};

use super::replay::Replaying;
use super::{
    Agent, Categorical, Context, Distribution, Member, Mlp, Pass, Row, Sampling, Settings, Team, Trained, Turn,
};
use crate::Result;
use crate::engine::{Rng, Weights};
use crate::env::{ActionSpace, Spaces, legal_actions};
use crate::learn::adam::Adam;

/// The temperature is tuned so that the policy has this share of the most entropy that it could have.
const TARGET_ENTROPY: f32 = 0.3;

/// One actor, two critics, their two targets, and the temperature.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Networks {
    pub actor: Trained,
    pub critics: [Trained; 2],
    pub targets: [Mlp; 2],
    pub log_temperature: [f32; 1],
    temperature_adam: Adam,
}

/// One worker's part of the means over a batch.
#[derive(Default)]
pub(super) struct Means {
    pub policy_loss: f32,
    pub value_loss: f32,
    pub entropy: f32,
    pub target_entropy: f32,
    pub target_value: f32,
}

/// The gradients of the actor and of the two critics.
pub(super) struct Gradients<'a> {
    pub actor: &'a mut [f32],
    pub critics: [&'a mut [f32]; 2],
}

pub(super) const DIAGNOSTICS: &[&str] = &["policy_loss", "value_loss", "entropy", "temperature", "mean_q"];

impl Networks {
    pub fn new(actor: Mlp, critics: [Mlp; 2], settings: &Settings) -> Self {
        Self {
            actor: Trained::new(actor),
            targets: critics.clone(),
            critics: critics.map(Trained::new),
            log_temperature: [settings.temperature.ln()],
            temperature_adam: Adam::new(1),
        }
    }

    pub fn temperature(&self) -> f32 {
        self.log_temperature[0].exp()
    }

    /// For each batch that is due: sums the workers' gradients, and steps. All gradients are taken before any network
    /// moves, so that one exchange serves them all.
    pub(super) fn learn<M>(
        &mut self,
        team: &mut impl Team<M>,
        context: &Context,
        add_gradients: impl Fn(&Self, &mut Member<M>, Gradients) -> Means + Sync,
    ) -> Result<Option<Vec<f32>>> {
        let settings = context.settings;
        let descent = settings.descent(context.steps.start);
        let (actor_size, critic_size) = (self.actor.size(), self.critics[0].size());
        let mut diagnostics = None;
        for _ in 0..settings.batches_due(context.steps.clone()) {
            let (mut gradient, means) = team.gradient(actor_size + 2 * critic_size, |member, gradient| {
                let means = add_gradients(self, member, Gradients::split(gradient, actor_size));
                [means.policy_loss, means.value_loss, means.entropy, means.target_entropy, means.target_value]
            })?;
            let [policy_loss, value_loss, entropy, target_entropy, target_value] = means;

            let gradients = Gradients::split(&mut gradient, actor_size);
            self.actor.step(gradients.actor, descent)?;
            for ((critic, target), gradient) in self.critics.iter_mut().zip(&mut self.targets).zip(gradients.critics) {
                critic.step(gradient, descent)?;
                target.follow(&critic.net, settings.tau);
            }
            self.temperature_adam.descend(&mut self.log_temperature, &[entropy - target_entropy], descent.rate);
            let mean_q = target_value * context.reward_scale.unwrap_or(1.0);
            diagnostics = Some(vec![policy_loss, value_loss, entropy, self.temperature(), mean_q]);
        }
        Ok(diagnostics)
    }

    pub fn export(&self, policy: Weights) -> Weights {
        let policy = policy.with("training.log_temperature", &[1], &self.log_temperature);
        self.critics[1].net.export("training.q1.", self.critics[0].net.export("training.q0.", policy))
    }

    pub fn import(&mut self, policy: &Weights) {
        for ((critic, target), prefix) in
            self.critics.iter_mut().zip(&mut self.targets).zip(["training.q0.", "training.q1."])
        {
            critic.net.adopt(prefix, policy);
            *target = critic.net.clone();
        }
        if let Ok(&[stored]) = policy.values::<f32>("training.log_temperature").as_deref()
            && stored.is_finite()
        {
            self.log_temperature = [stored];
        }
    }
}

impl<'a> Gradients<'a> {
    fn split(gradient: &'a mut [f32], actor_size: usize) -> Self {
        let (actor, critics) = gradient.split_at_mut(actor_size);
        let (first, second) = critics.split_at_mut(critics.len() / 2);
        Self { actor, critics: [first, second] }
    }
}

/// Each network has an output for each action.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sac {
    pub(crate) networks: Networks,
    sampling: Sampling,
}

impl Sac {
    /// For [`Deep::new`](super::Deep::new), which panics if the actions are not [`Discrete`](ActionSpace::Discrete).
    pub fn with(sampling: Sampling) -> impl FnOnce(&Spaces, &Settings, &mut Rng) -> Self {
        move |spaces, settings, rng| {
            let ActionSpace::Discrete(actions) = spaces.actions else { panic!("`Sac` cannot take {}", spaces.actions) };
            let [actor, first, second] = [(); 3].map(|()| Mlp::new(spaces.inputs, &settings.hidden, actions, rng));
            Self { networks: Networks::new(actor, [first, second], settings), sampling }
        }
    }
}

impl Agent for Sac {
    type Memory = Replaying<Pass>;

    const IS_OFF_POLICY: bool = true;
    const DIAGNOSTICS: &[&str] = DIAGNOSTICS;

    fn actor(&self) -> &Mlp {
        &self.networks.actor.net
    }

    fn actor_mut(&mut self) -> &mut Mlp {
        &mut self.networks.actor.net
    }

    fn act(turn: &mut Turn, action: &mut [f32]) -> f32 {
        if turn.is_warming_up && turn.explore(1.0, action) { 0.0 } else { turn.sample(action) }
    }

    fn memory(&self, spaces: &Spaces, settings: &Settings, learners: usize) -> Self::Memory {
        Replaying::new(spaces, settings, self.sampling, learners)
    }

    fn remember(memory: &mut Self::Memory, row: Row) {
        memory.replay.add(row);
    }

    fn learn(&mut self, team: &mut impl Team<Self::Memory>, context: &Context) -> Result<Option<Vec<f32>>> {
        self.networks
            .learn(team, context, |networks, member, gradients| add_gradients(networks, member, context, gradients))
    }

    fn export(&self, policy: Weights) -> Weights {
        self.networks.export(policy)
    }

    fn import(&mut self, policy: &Weights) {
        self.networks.import(policy);
    }
}

fn add_gradients(
    networks: &Networks,
    member: &mut Member<Replaying<Pass>>,
    context: &Context,
    gradients: Gradients,
) -> Means {
    let (batch, pass) = Replaying::draw(member, context);
    let weight = 1.0 / context.settings.batch as f32;
    let temperature = networks.temperature();
    let actions = context.spaces.actions.options();
    let mut policy = Categorical::new(&context.spaces.actions);
    let mut means = Means::default();

    // The target: the reward, and the policy's mean over the next state's values, each the lower of two, with its entropy.
    let mut lower = vec![f32::MAX; batch.len() * actions];
    for target in &networks.targets {
        target.predict(&batch.to, pass, |row, values| keep_lower(&mut lower[row * actions..], values));
    }
    let mut targets = Vec::with_capacity(batch.len());
    networks.actor.net.predict(&batch.to, pass, |row, logits| {
        policy.set(logits, batch.legal_after(row));
        let soft_value = policy.mean(|action, log_p| lower[row * actions + action] - temperature * log_p);
        targets.push(batch.outcomes[row].target(soft_value));
    });
    means.target_value = weight * targets.iter().sum::<f32>();

    // The critics' loss: the squared error of the action that was taken.
    lower.fill(f32::MAX);
    for (critic, gradient) in networks.critics.iter().zip(gradients.critics) {
        critic.net.differentiate(&batch.from, pass, gradient, |row, values, of_values| {
            keep_lower(&mut lower[row * actions..], values);
            let action = batch.action(row)[0] as usize;
            let error = values[action] - targets[row];
            of_values[action] = weight * 2.0 * error;
            means.value_loss += weight * error * error / 2.0;
        });
    }

    // The actor's loss: the mean of temperature × log p − value.
    let share = context.settings.target_entropy.unwrap_or(TARGET_ENTROPY);
    networks.actor.net.differentiate(&batch.from, pass, gradients.actor, |row, logits, of_logits| {
        policy.set(logits, batch.legal(row));
        means.policy_loss += weight * policy.soft_loss(temperature, &lower[row * actions..], weight, of_logits);
        means.entropy += weight * policy.entropy();
        means.target_entropy += weight * share * (legal_actions(batch.legal(row)).count() as f32).ln();
    });
    means
}

pub(super) fn keep_lower(lower: &mut [f32], values: &[f32]) {
    lower.iter_mut().zip(values).for_each(|(lower, value)| *lower = value.min(*lower));
}
